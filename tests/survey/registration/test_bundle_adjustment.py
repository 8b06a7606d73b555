import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from mmfsuav.fileio.images.photo_georeference import apply_homography
from mmfsuav.survey.registration.bundle_adjustment import (
    Priors,
    Tie,
    adjust_bundle,
    compute_corrections,
)

ALTITUDES = np.array([40.0, 50.0])


def test_compute_corrections_matches_rotated_rays():
    rng = np.random.default_rng(0)
    parameters, point = rng.normal(0, 0.2, (2, 6)), np.array([12.0, -7.0])
    corrections = compute_corrections(parameters, ALTITUDES)
    for row, altitude, correction in zip(parameters, ALTITUDES, corrections, strict=True):
        rotation = Rotation.from_euler('z', row[3]) * Rotation.from_rotvec([*row[4:], 0])
        ray = rotation.apply([*point, -altitude])
        expected = row[:2] + altitude * np.exp(row[2]) * ray[:2] / -ray[2]
        np.testing.assert_allclose(apply_homography(correction, point), expected)


def test_adjust_bundle_matches_the_linear_gaussian_posterior():
    """Two positions with a prior deviation of 2, whose difference is observed with 1."""
    means = np.zeros((2, 6))
    means[1, 0] = 10.5
    priors = Priors(means, np.array([[2, 2, 1e-6, 1e-6, 1e-6, 1e-6]] * 2))
    tie = Tie(0, 1, np.array([[[5.0, 0]], [[-5.0, 0]]]), 1.0)
    adjustment = adjust_bundle(means, priors, [tie], ALTITUDES)
    assert adjustment.parameters[:, 0] == pytest.approx([2 / 9, 10.5 - 2 / 9], abs=0.01)
    offsets = adjustment.samples[..., :2] - adjustment.parameters[:, :2]
    assert np.diff(offsets, axis=1).std() == pytest.approx((8 / 9) ** 0.5, rel=0.25)
    assert offsets.mean(axis=1).std() == pytest.approx(2**0.5, rel=0.25)
