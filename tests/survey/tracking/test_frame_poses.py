import cv2
import numpy as np
import pyproj
import pytest
from video_helpers import draw_discs, encode_clip, generate_ground, track_discs, write_subtitles

from mmfsuav.fileio.images.camera_pose import CameraOverrides

SIZE, FRAME_COUNT, ALTITUDE, GSD = (256, 192), 40, 40, 0.2
FOCAL_LENGTH_35MM = ALTITUDE / GSD * 43.27 / 320
TO_DEGREES = pyproj.Proj(proj='tmerc', lon_0=179.9995, lat_0=-17)  # the flight crosses 180 degrees
POSITIONS = np.array([50, -55]) + np.outer(np.arange(FRAME_COUNT), [0.9, -0.3])  # east, north
YAWS = 150 + 1.5 * np.arange(FRAME_COUNT)
DISC_POSITION = np.array([70, -60])


@pytest.fixture(scope='module')
def clip_content(tmp_path_factory):
    """A nadir camera flies at 10 m/s while it turns. The scene's top is north."""
    scene = draw_discs(generate_ground(700, 600), [DISC_POSITION * [1, -1] / GSD], 8)
    frames = []
    for position, yaw in zip(POSITIONS * [1, -1] / GSD, YAWS, strict=True):
        matrix = cv2.getRotationMatrix2D(position.tolist(), yaw, 1)
        matrix[:, 2] += np.divide(SIZE, 2) - position
        frames.append(cv2.warpAffine(scene, matrix, SIZE))
    return encode_clip(tmp_path_factory.mktemp('clip') / 'a.mp4', frames).read_bytes()


@pytest.fixture
def track_flight(tmp_path, clip_content):
    def track_with_fields(fields, overrides=None, positions=POSITIONS, entry_count=FRAME_COUNT):
        (path := tmp_path / 'DJI_0001.MP4').write_bytes(clip_content)
        entries = [
            '[latitude: {1:.7f}] [longitude: {0:.7f}] '.format(*TO_DEGREES(*position, inverse=True))
            + fields.format(yaw=(yaw + 180) % 360 - 180, focal=FOCAL_LENGTH_35MM)
            for position, yaw in zip(positions, YAWS, strict=True)
        ]
        write_subtitles(path.with_suffix('.SRT'), entries[:entry_count], 0.1)
        return track_discs([path], frame_step=2, overrides=overrides)

    return track_with_fields


@pytest.mark.parametrize(
    ('fields', 'overrides'),
    [
        ('[rel_alt: 40] [focal_len: {focal:.2f}] [gb_yaw: {yaw} gb_pitch: -90 gb_roll: 0]', None),
        ('[rel_alt: 40] [focal_len: {focal:.2f}]', None),
        ('[rel_alt: 40]', None),
        ('[rel_alt: 9] [focal_len: 90] [gb_pitch: 0]', CameraOverrides(40, -90, 65.24)),
    ],
)
def test_locate_frames_puts_a_track_at_its_ground_position(track_flight, fields, overrides):
    result = track_flight(fields, overrides)
    [frames], positions = result.frames.values(), []
    for frame in frames:
        pose = result.poses[frame.path, frame.frame]
        for box in frame.boxes:
            center = np.reshape(box.corners, (2, 2)).mean(axis=0)
            *offset, depth = pose.compute_ground_homography() @ [*pose.normalize_pixels(center), 1]
            positions.append(TO_DEGREES(pose.longitude, pose.latitude) + np.divide(offset, depth))
    assert len(positions) >= 15
    assert np.linalg.norm(positions - DISC_POSITION, axis=1).max() < 0.6
    assert result.notes[0].startswith('DJI_0001.MP4: 20 of 20 frames were located')
    assert ('nadir view is assumed' in result.notes[0]) == ('gb_pitch' not in fields)


@pytest.mark.parametrize(
    ('fields', 'positions', 'reason'),
    [
        ('[focal_len: 24.00] [gb_yaw: 0]', POSITIONS, 'pass --height'),
        ('[rel_alt: 40] [focal_len: 24.00]', 0 * POSITIONS, 'no gimbal yaw'),
        ('[rel_alt: 40] [gb_yaw: 0]', 0 * POSITIONS, 'pass --fov'),
        ('[rel_alt: 40] [focal_len: 24.00] [gb_yaw: 0 gb_pitch: -30]', POSITIONS, 'too oblique'),
        ('[rel_alt: 40] [focal_len: {focal:.2f}]', 2 * POSITIONS, 'does not fit a nadir view'),
    ],
)
def test_locate_frames_reports_why_frames_have_no_pose(track_flight, fields, positions, reason):
    result = track_flight(fields, positions=positions)
    assert (result.poses, len(result.track_scores)) == ({}, 1)
    assert reason in result.notes[-1]


def test_locate_frames_does_not_extrapolate_short_telemetry(track_flight):
    result = track_flight(
        '[rel_alt: 40] [focal_len: 24.00] [gb_yaw: 0 gb_pitch: -90]', entry_count=5
    )
    assert [index for _, index in result.poses] == list(range(0, 20, 2))
    assert result.notes[-1] == 'DJI_0001.MP4: 10 frames have no map position (no GPS position).'
