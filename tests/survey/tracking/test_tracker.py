from itertools import permutations
from pathlib import Path

import numpy as np
import pytest

from mmfsuav.structures import AnnotatedImage, Box
from mmfsuav.survey.tracking.camera_motion import CameraPath, MotionStatus
from mmfsuav.survey.tracking.observations import solve_assignment
from mmfsuav.survey.tracking.tracker import track_objects

FRAME_RATE = 15
THRESHOLDS = dict(car=0.5, van=0.5)


def make_box(x, y, score=0.9, name='car', width=30, height=20, **fields):
    return Box(name, x, y, x + width, y + height, score=score, **fields)


def run_tracker(get_boxes, frame_count=60, frame_rate=FRAME_RATE, edit_path=lambda path: None):
    """Return the output boxes of each frame, given a function from an index to the input boxes."""
    frames = [
        AnnotatedImage(Path('v.mp4'), 1000, 1000, tuple(get_boxes(index)), index)
        for index in range(frame_count)
    ]
    path = CameraPath.from_static_camera(np.arange(frame_count) / frame_rate)
    edit_path(path)
    return [frame.boxes for frame in track_objects(frames, path, THRESHOLDS)]


def get_track_ids(frames):
    return {box.track for boxes in frames for box in boxes}


@pytest.mark.parametrize('seed', range(5))
def test_track_objects_survives_misses_wrong_classes_and_flicker(seed):
    rng = np.random.default_rng(seed)
    speeds = rng.uniform(-4, 4, 8)

    def get_boxes(index):
        for lane, speed in enumerate(speeds):
            x, y = np.array([500 + speed * index, 40 * lane + 10]) + rng.normal(0, 1, 2)
            if rng.random() < 0.8:
                yield make_box(x, y, 0.8 + lane / 100, 'van' if rng.random() < 0.1 else 'car')
        if index % 20 == 0:
            yield make_box(15 * index, 900, 1)

    frames = run_tracker(get_boxes)
    identities = {(box.score, box.track, box.name) for boxes in frames for box in boxes}
    assert (1, None, 'car') in identities
    assert len(identities) == len(get_track_ids(frames)) == 9
    assert {name for *_, name in identities} == {'car'}


def test_track_objects_continues_but_never_counts_low_score_boxes():
    def get_boxes(index):
        fading = make_box(10 + 9 * index, 50, 0.3 if 20 < index < 50 else 0.9)
        return fading, make_box(500, 500, 0.45), make_box(700, 700, 0.1)

    frames = run_tracker(get_boxes)
    assert [(box.track, box.y1) for boxes in frames for box in boxes] == [(1, 50)] * 60


def test_track_objects_rejects_a_persistent_distractor_with_score_peaks():
    frames = run_tracker(lambda index: [make_box(500, 500, 0.6 if index % 10 == 0 else 0.22)])
    assert [box.track for boxes in frames for box in boxes] == [None] * 6


def test_track_objects_counts_a_brief_track_only_at_the_image_edge():
    def get_boxes(index):
        if 20 <= index < 25:
            return [make_box(300 + 3 * index, 500, 0.7), make_box(300 + 3 * index, 1, 0.7)]
        return []

    assert {(box.y1, box.track) for box in run_tracker(get_boxes)[22]} == {(500, None), (1, 1)}


@pytest.mark.parametrize(('speed', 'gap_seconds'), [(0, 30), (2, 2.5), (6, 2)])
def test_track_objects_bridges_an_occlusion_without_swapping_lanes(speed, gap_seconds):
    gap = range(30, 30 + round(gap_seconds * FRAME_RATE))

    def get_boxes(index):
        return [make_box(50 + speed * index, y) for y in (100, 135, 170) if index not in gap]

    frames = run_tracker(get_boxes, gap.stop + 30)
    assert len({(box.y1, box.track) for boxes in frames for box in boxes}) == 3


def test_track_objects_separates_an_exiting_object_from_an_entering_one():
    def get_boxes(index):
        if index < 30:
            return [make_box(300 - 10 * index, 100)]
        return [make_box(10 * (index - 35), 110)] if index >= 35 else []

    assert get_track_ids(run_tracker(get_boxes)) == {1, 2}


def test_track_objects_keeps_identities_of_passing_objects():
    frames = run_tracker(
        lambda i: [make_box(100 + 8 * i, 100, 0.9), make_box(580 - 8 * i, 108, 0.8)]
    )
    assert {(box.score, box.track) for boxes in frames for box in boxes} == {
        (0.9, 1),
        (0.8, 2),
    }


@pytest.mark.parametrize('duplicate', [dict(name='van'), dict(width=12), dict(width=40, height=32)])
def test_track_objects_counts_two_boxes_on_one_object_once(duplicate):
    def get_boxes(index):
        return make_box(100 + 2 * index, 100), make_box(101 + 2 * index, 100, 0.7, **duplicate)

    assert get_track_ids(run_tracker(get_boxes)) == {1, None}


@pytest.mark.parametrize('frame_rate', [2, 5, 60])
def test_track_objects_is_independent_of_the_frame_rate(frame_rate):
    def get_boxes(index):
        return [make_box(50 + 25 * lane * index / frame_rate, 90 * lane) for lane in range(1, 5)]

    frames = run_tracker(get_boxes, 4 * frame_rate, frame_rate)
    assert len({(box.y1, box.track) for boxes in frames for box in boxes}) == 4
    assert get_track_ids(frames) == {1, 2, 3, 4}


def test_track_objects_compensates_camera_shake():
    offsets = np.random.default_rng(0).uniform(-60, 60, (60, 2))

    def add_shake(path):
        path.homographies[1:, :2, 2] = np.diff(offsets, axis=0)

    def get_boxes(index):
        return [make_box(*(offsets[index] + (x, 300))) for x in range(100, 500, 40)]

    frames = run_tracker(get_boxes, edit_path=add_shake)
    assert {tuple(box.track for box in boxes) for boxes in frames} == {tuple(range(1, 11))}


def test_track_objects_ends_tracks_at_a_cut():
    def add_cut(path):
        path.statuses[30] = MotionStatus.CUT

    frames = run_tracker(lambda index: [make_box(100, 100)], edit_path=add_cut)
    assert [boxes[0].track for boxes in frames] == [1] * 30 + [2] * 30


def test_track_objects_counts_a_marked_box_with_its_class():
    def get_boxes(index):
        if index == 5:
            return [make_box(x, 100, 1, 'van', marked=True) for x in (100, 500)]
        return [make_box(100, 100)]

    frames = run_tracker(get_boxes)
    assert {(box.track, box.name) for boxes in frames for box in boxes} == {(1, 'van'), (2, 'van')}


@pytest.mark.parametrize('seed', range(12))
def test_track_objects_keeps_confident_boxes_and_unique_ids_on_random_input(seed):
    rng = np.random.default_rng(seed)
    inputs = [
        [
            make_box(*rng.uniform(0, 90, 2), rng.random(), 'car', *rng.uniform(0, 40, 2))
            for _ in range(rng.integers(12))
        ]
        for _ in range(4 * seed)
    ]
    frames = run_tracker(inputs.__getitem__, len(inputs))
    for expected, boxes in zip(inputs, frames, strict=True):
        assert {b.corners for b in expected if b.score >= 0.5} <= {b.corners for b in boxes}
        track_ids = [box.track for box in boxes if box.track]
        assert len(track_ids) == len(set(track_ids))
    track_ids = get_track_ids(frames) - {None}
    assert track_ids == set(range(1, len(track_ids) + 1))


@pytest.mark.parametrize('seed', range(10))
def test_solve_assignment_matches_exhaustive_search(seed):
    gains = np.random.default_rng(seed).normal(-0.3, 1, (4, 5))
    rows, columns = np.indices(gains.shape).reshape(2, -1)
    selected = solve_assignment(rows, columns, gains.ravel())
    expected = max(gains.clip(0)[range(4), order].sum() for order in permutations(range(5), 4))
    assert gains.ravel()[selected].sum() == pytest.approx(expected, abs=1e-3)
    assert len(set(rows[selected])) == len(set(columns[selected])) == len(selected)
