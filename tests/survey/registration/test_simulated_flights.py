"""Counts on flights with 2 m of GPS error and 3 degrees of yaw error, without rendering."""

from pathlib import Path

import numpy as np
import pytest
from survey_helpers import aggregate_discs, simulate_flight

from mmfsuav.datasets.synthetic.disc_scene import DiscScene
from mmfsuav.datasets.synthetic.flight import FlightPlan
from mmfsuav.fileio.images.camera_pose import CameraPose
from mmfsuav.structures import Box
from mmfsuav.survey.registration.flights import group_photos

SCENE_SIZE = 700, 560


def simulate_scene(object_count, seed, plan_options=(), moving_fraction=0, speed=1, **options):
    scene = DiscScene(SCENE_SIZE, object_count, 6, False, moving_fraction, speed, seed)
    plan = FlightPlan(**dict(overlap=0.6, seed=seed) | dict(plan_options))
    return simulate_flight(scene.get_centers, SCENE_SIZE, plan, **options)


@pytest.mark.parametrize('seed', [0, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ('object_count', 'options', 'tolerance'),
    [
        (60, dict(), 0),
        (60, dict(plan_options=dict(reverses_yaw=True)), 0),
        (60, dict(yaw=None, altitude=15), 0),
        (60, dict(miss_rate=0.2, false_count=1), 0.05),
        (60, dict(moving_fraction=1 / 3), 0.1),
        (60, dict(moving_fraction=1 / 3, speed=3), 0.1),
        (60, dict(is_textured=False), 0),
        (13, dict(is_textured=False), 0),
        (60, dict(is_textured=False, moving_fraction=1 / 3), 0.1),
    ],
    ids=str,
)
def test_count_is_within_tolerance(object_count, options, tolerance, seed):
    result = aggregate_discs(simulate_scene(object_count, seed, **options))
    assert result.counts()['disc'] == pytest.approx(object_count, rel=tolerance)
    has_motion_warning = any('moved between photos' in text for text in result.warnings)
    assert has_motion_warning == ('moving_fraction' in options)


@pytest.mark.parametrize(
    'options',
    [dict(yaw=None), dict(plan_options=dict(reverses_yaw=True)), dict(altitude=17)],
    ids=str,
)
@pytest.mark.slow
def test_detections_correct_wrong_tags_on_featureless_ground(options):
    result = aggregate_discs(simulate_scene(70, 0, is_textured=False, **options))
    assert result.counts() == {'disc': 70}


def test_detections_register_a_regular_grid_on_featureless_ground():
    centers = np.mgrid[40:670:70, 40:530:70].reshape(2, -1).T
    plan = FlightPlan(overlap=0.6)
    result = aggregate_discs(simulate_flight(lambda _: centers, SCENE_SIZE, plan, False))
    assert result.counts()['disc'] == pytest.approx(len(centers), rel=0.1)


@pytest.mark.parametrize('seed', range(4))
def test_every_box_is_in_a_track_or_reported(seed):
    options = dict(moving_fraction=seed / 4, miss_rate=0.3, false_count=2)
    files = simulate_scene(30, seed, **options)
    result = aggregate_discs(files)
    tracks = [[box.track for box in image.boxes] for image in result.labels.images]
    all_tracks = [track for image_tracks in tracks for track in image_tracks]
    assert len(all_tracks) == sum(len(file.images[0].boxes) for file in files.values())
    assert set(all_tracks) - {None} == set(range(1, result.counts()['disc'] + 1))
    assert all_tracks.count(None) == sum(c['disc'] for c in result.group_counts.values()) > 0
    for image_tracks in tracks:
        assert len(set(image_tracks) - {None}) == len(image_tracks) - image_tracks.count(None)
    assert all(box.track is None for file in files.values() for box in file.images[0].boxes)


def test_objects_count_if_the_detector_misses_most_views():
    result = aggregate_discs(simulate_scene(60, 0, dict(overlap=0.8), miss_rate=0.7))
    assert result.counts()['disc'] == pytest.approx(60, rel=0.15)


@pytest.mark.parametrize('is_marked', [False, True])
def test_a_box_that_other_photos_contradict_counts_only_if_marked(is_marked):
    files = simulate_scene(10, 0)
    (image,) = files[path := Path('7.jpg')].images
    box = Box('disc', 200, 150, 212, 162, score=0.55, marked=is_marked)
    files[path] = files[path]._replace(images=[image._replace(boxes=(*image.boxes, box))])
    result = aggregate_discs(files)
    assert result.counts() == {'disc': 10 + is_marked}
    assert any(note.startswith('1 box left out') for note in result.notes) != is_marked


def test_group_photos_splits_by_site_flight_and_sensor():
    changes = dict(
        first={},
        nearby=dict(longitude=-179.999, time=1060),
        thermal=dict(sensor='thermal', time=1061),
        later=dict(time=3000),
        distant=dict(latitude=51, time=1001),
        next_day=dict(time=90_000),
    )
    pose = CameraPose(179.999, 50, 40, 500, (400, 300), time=1000)
    sites = group_photos({name: pose._replace(**change) for name, change in changes.items()})
    assert [[(sequence.flight, sequence.paths) for sequence in site] for site in sites] == [
        [(1, ['first', 'nearby']), (1, ['thermal']), (2, ['later'])],
        [(3, ['distant'])],
        [(4, ['next_day'])],
    ]
