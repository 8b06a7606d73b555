import cv2
import numpy as np
import pytest
from video_helpers import draw_discs, generate_ground

from mmfsuav.survey.tracking.camera_motion import (
    CameraMotionEstimator,
    CameraPath,
    MotionStatus,
    warp_points,
)

REGISTERED, FAILED, CUT = MotionStatus


def estimate_path(frames):
    estimator = CameraMotionEstimator()
    for index, pixels in enumerate(frames):
        estimator.add_frame(pixels, index / 10)
    return estimator.get_path()


@pytest.mark.parametrize('shift', [(3, -2), (150, 60)])
def test_estimator_recovers_small_and_large_homographies(shift):
    ground = cv2.resize(generate_ground(600, 400), None, fx=2, fy=2)
    expected = np.vstack([cv2.getRotationMatrix2D((0, 0), 3, 1.02), [1e-5, 3e-5, 1]])
    expected[:2, 2] = shift
    path = estimate_path([ground[:500, :760], cv2.warpPerspective(ground, expected, (760, 500))])
    points = np.array([[400.0, 250], [100, 100], [500, 350]])
    reference = cv2.perspectiveTransform(points[None], expected)[0]
    np.testing.assert_allclose(warp_points(points, path.homographies[1]), reference, atol=1)


def test_estimator_does_not_drift_while_hovering_over_slow_traffic():
    ground, rng = generate_ground(260, 200), np.random.default_rng(0)
    offsets = [(10, 10), *rng.integers(5, 15, (98, 2)), (10, 10)]
    frames = [
        draw_discs(ground, [(x + index / 2, y) for x in range(0, 220, 45) for y in (60, 140)])
        for index in range(100)
    ]
    path = estimate_path(
        f[y : y + 180, x : x + 240] for f, (x, y) in zip(frames, offsets, strict=True)
    )
    point = np.array([[120.0, 90]])
    np.testing.assert_allclose(
        path.warp_between(point, np.array([0]), np.array([99])), point, atol=0.5
    )


@pytest.mark.parametrize(
    ('scenes', 'expected'),
    [
        ('aaabbb', [REGISTERED] * 3 + [CUT] + [REGISTERED] * 2),
        ('aaa.aa', [REGISTERED] * 3 + [FAILED] + [REGISTERED] * 2),  # a flash
        ('......', [REGISTERED] + [FAILED] * 5),
        ('abcdef', [REGISTERED] + [FAILED] * 5),  # waves
    ],
)
def test_estimator_distinguishes_cuts_from_failures(scenes, expected):
    blank = np.full((180, 240, 3), 230, np.uint8)
    frames = [blank if scene == '.' else generate_ground(240, 180, ord(scene)) for scene in scenes]
    assert estimate_path(frames).statuses.tolist() == expected


def test_estimator_extrapolates_the_motion_through_a_failure():
    ground = generate_ground(400, 180)
    frames = [ground[:, 10 * index :][:, :240] * (index != 3) for index in range(6)]
    path = estimate_path(frames)
    assert path.statuses[3] == FAILED
    np.testing.assert_allclose(
        warp_points(np.array([120, 90]), path.homographies[1:]), [[110, 90]] * 5, atol=0.3
    )


def test_camera_path_composes_skipped_frames():
    rng = np.random.default_rng(0)
    homographies = np.eye(3) + rng.normal(0, 1, (7, 3, 3)) * [
        [0.05, 0.05, 5],
        [0.05, 0.05, 5],
        [1e-4] * 3,
    ]
    path = CameraPath(np.arange(7.0), homographies, np.array([0, 0, CUT, 0, 0, FAILED, 0]))
    selected, point = path.select_frames(np.array([0, 3, 6])), np.array([[20.0, 30]])
    np.testing.assert_allclose(selected.homographies[1], np.linalg.multi_dot(homographies[3:0:-1]))
    assert selected.statuses.tolist() == [REGISTERED, CUT, FAILED]
    warped = warp_points(point, selected.homographies[2])
    np.testing.assert_allclose(path.warp_between(warped, np.array([6]), np.array([3])), point)
