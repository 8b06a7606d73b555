import numpy as np
import pytest
from video_helpers import detect_discs, draw_discs, encode_clip, generate_ground, track_discs

from mmfsuav.errors import InputError
from mmfsuav.fileio.images import Video
from mmfsuav.survey.tracking import CountingRegion, detect_in_video

WIDTH, HEIGHT = 256, 192
GROUND = generate_ground(WIDTH, HEIGHT)


def get_counts(result):
    return [counts['disc'] for counts in result.crossing_counts.values()]


@pytest.fixture(scope='module')
def shaky_clip(tmp_path_factory):
    """A shaking camera pans over four static discs, two that move down and one that moves up."""
    rng, ground, frames = np.random.default_rng(0), generate_ground(600, 300), []
    for step in range(0, 144, 3):
        moving = (200, 60 + step), (230, 50 + step), (260, 220 - step)
        scene = draw_discs(ground, [*((x, 90) for x in (50, 130, 330, 360)), *moving], 8)
        x, y = (20 + step, 20) + rng.integers(-9, 10, 2) * bool(step)
        frames.append(scene[y : y + 240, x : x + 320])
    return encode_clip(tmp_path_factory.mktemp('clip') / 'clip.mp4', frames, 12)


@pytest.mark.parametrize('frame_step', [1, 4])
def test_track_videos_counts_objects_lines_and_zones(shaky_clip, frame_step):
    zones = [(170, 160, 225, 230), (10, 50, 60, 90)]
    result = track_discs([shaky_clip], [(100, 120, 300, 120)], zones, frame_step)
    assert result.track_scores == pytest.approx(dict.fromkeys(range(1, 8), 0.9))
    assert [frame.frame for frame in result.frames[shaky_clip]] == list(range(0, 48, frame_step))
    directions = [key.rpartition(', ')[2] for key in result.crossing_counts]
    assert directions == ['upwards', 'downwards', *['inside at the start', 'entering'] * 2]
    assert get_counts(result) == [1, 2, 0, 2, 1, 0]
    times = [crossing.time for crossing in result.crossings if crossing.region.startswith('line')]
    assert times == pytest.approx([80 / 36, 80 / 36, 90 / 36], abs=0.05)
    assert result.notes == []


def test_track_videos_gives_separate_recordings_distinct_ids(shaky_clip, tmp_path):
    paths = [tmp_path / 'DJI_0001.mp4', tmp_path / 'DJI_0002.mp4']
    for path in paths:
        path.write_bytes(shaky_clip.read_bytes())
    result = track_discs(paths)
    assert list(result.track_scores) == list(range(1, 15))
    assert result.notes[0].startswith('2 recordings were tracked separately')


def write_split_recording(directory, names, creation_times=(None, None)):
    """Two static discs and one that crosses x = 130 at 1.125 s, which is in the second file."""
    frames = [draw_discs(GROUND, [(60, 36), (190, 156), (40 + 8 * i, 96)]) for i in range(20)]
    return [
        encode_clip(
            directory / name,
            frames[start : start + 10],
            metadata=dict(creation_time=f'2026-05-01T{time}Z') if time else {},
        )
        for name, start, time in zip(names, (0, 10), creation_times, strict=True)
    ]


@pytest.mark.parametrize(
    ('names', 'creation_times', 'frame_step'),
    [
        (['part9.mp4', 'part10.mp4'], [None, None], 1),
        (
            ['DJI_20260501100000_0007_D.MP4', 'DJI_20260501100001_0008_D.MP4'],
            ['10:00:00', '10:00:01'],
            3,
        ),
        (['GOPR0042.MP4', 'GP010042.MP4'], ['10:00:00', '10:00:00'], 1),
    ],
)
def test_track_videos_joins_consecutive_files(tmp_path, names, creation_times, frame_step):
    paths = write_split_recording(tmp_path, names, creation_times)
    result = track_discs(paths[::-1], [(130, 0, 130, HEIGHT)], frame_step=frame_step)
    assert len(result.track_scores) == 3
    [crossing] = result.crossings
    assert (crossing.path, crossing.direction) == (paths[1], 'rightwards')
    assert crossing.time == pytest.approx(0.125, abs=0.02)
    assert result.frames[paths[1]][0].time == 0
    assert result.notes[0].endswith(', '.join(names))


@pytest.mark.parametrize(
    ('names', 'creation_times'),
    [(['north.mp4', 'south.mp4'], [None, None]), (['1.mp4', '2.mp4'], ['10:00:00', '10:05:00'])],
)
def test_track_videos_does_not_join_other_recordings_of_a_scene(tmp_path, names, creation_times):
    assert (
        len(track_discs(write_split_recording(tmp_path, names, creation_times)).track_scores) == 6
    )


def test_track_videos_ends_tracks_at_a_scene_cut(tmp_path):
    centers = np.array([(50, 50), (130, 140), (200, 60)])
    shots = [
        draw_discs(generate_ground(WIDTH, HEIGHT, seed), centers + 5 * seed) for seed in (0, 1)
    ]
    result = track_discs([encode_clip(tmp_path / 'a.mp4', [shots[0]] * 5 + [shots[1]] * 5)])
    assert len(result.track_scores) == 6
    assert result.notes == ['a.mp4: scene cut at frame 5. A cut ends all tracks.']


@pytest.mark.parametrize('pause_frames', [0, 120])
def test_track_videos_recognizes_static_objects_after_a_returning_pan(tmp_path, pause_frames):
    centers = [(x, y) for x in (40, 75, 110, 200) for y in (50, 85, 150)]
    scene = draw_discs(generate_ground(WIDTH + 600, HEIGHT), centers)
    offsets = [*[0] * 4, *range(0, 600, 20), *[600] * pause_frames, *range(600, -1, -20), 0, 0]
    path = encode_clip(tmp_path / 'a.mp4', [scene[:, x : x + WIDTH] for x in offsets])
    result = track_discs([path], [(150, 0, 150, HEIGHT)])
    assert len(result.track_scores) == len(centers)
    assert (result.crossings, result.notes) == ([], [])


def test_track_videos_reports_failed_motion_estimates(tmp_path):
    blank = np.full((HEIGHT, WIDTH, 3), 90, np.uint8)
    frames = [draw_discs(blank, [(30 + 9 * index, 90)]) for index in range(20)]
    result = track_discs([encode_clip(tmp_path / 'a.mp4', frames)], [(120, 0, 120, HEIGHT)])
    assert (len(result.track_scores), get_counts(result)) == (1, [1, 0])
    assert 'camera motion estimation failed in 19 of 19 frames' in result.notes[0]


@pytest.mark.parametrize('min_height', [1, 22])
def test_track_videos_counts_lines_at_the_frame_edge(tmp_path, min_height):
    """With a `min_height` of 22, the detector finds only discs that are entirely in the frame."""

    def detect(frame):
        return [box for box in detect_discs(frame) if box.y2 - box.y1 >= min_height]

    frames = [
        draw_discs(GROUND, [(70, 12 * i - 30), (180, 12 * i - 54), (20, 13)]) for i in range(24)
    ]
    lines = [(0, y, WIDTH, y) for y in (1, 10, 90, HEIGHT - 4)]
    result = track_discs([encode_clip(tmp_path / 'a.mp4', frames)], lines, detect=detect)
    assert get_counts(result) == [0, 2] * 4


def test_track_videos_ignores_jitter_on_a_line_and_passes_beyond_its_end(tmp_path):
    frames = [
        draw_discs(GROUND, [(60, 96 + 4 * (i % 2) - 2), (200, 40 + 6 * i)]) for i in range(20)
    ]
    assert (
        track_discs([encode_clip(tmp_path / 'a.mp4', frames)], [(0, 96, 150, 96)]).crossings == []
    )


def test_detect_in_video_keeps_the_frames_before_a_truncation(tmp_path):
    path = encode_clip(tmp_path / 'a.avi', [np.roll(GROUND, 50 * i, 1) for i in range(12)])
    path.write_bytes(path.read_bytes()[: int(0.92 * path.stat().st_size)])
    with Video(path) as video:
        frames, motion, failure = detect_in_video(video, detect_discs)
    assert 0 < len(frames) == len(motion.frame_indices) < 12
    assert f'damaged after {len(frames)} of 12 frames' in failure


@pytest.mark.parametrize(
    ('values', 'is_line', 'message'),
    [
        ((1, 2, 3), True, 'needs x1,y1,x2,y2; got 1,2,3'),
        ((1, 2, 3, np.nan), True, 'got 1,2,3,nan'),
        ((1, 1, 1, 1), True, 'is empty'),
        ((0, 0, 9, 9, 9, 0, 0, 9), False, 'intersects itself'),
    ],
)
def test_counting_region_rejects_invalid_coordinates(values, is_line, message):
    with pytest.raises(InputError, match=message):
        CountingRegion.from_coordinates(values, is_line)
