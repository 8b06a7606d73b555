"""Bundle adjustment of camera poses over flat ground.

Each photo has six parameters, which correct its tags: the position east and north, the logarithm
of the altitude's factor, the counterclockwise yaw correction, and two tilt angles.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from mmfsuav.fileio.images.photo_georeference import apply_homography

EAST, NORTH, LOG_SCALE, YAW, TILT_X, TILT_Y = range(PARAMETER_COUNT := 6)
_MAX_ITERATIONS = 20
_CONVERGED_STEP = 0.02  # in standard deviations of the priors
_MAX_ANGLE_STEP = 0.2  # radians
_FINITE_DIFFERENCE = 1e-6
_CAUCHY_SCALE = 3  # in standard deviations
_SAMPLE_COUNT = 32


class Tie(NamedTuple):
    """Points on the ground that two photos share."""

    first: int
    second: int
    points: np.ndarray  # (2, N, 2) in each photo, in meters from its nadir according to its tags
    deviation: float  # of each coordinate of a residual, in the same units
    is_from_keypoints: bool = True


class Priors(NamedTuple):
    """What the tags say about the parameters."""

    means: np.ndarray  # (N, 6)
    deviations: np.ndarray  # (N, 6)


class Adjustment(NamedTuple):
    """The solution, and samples of its posterior distribution."""

    parameters: np.ndarray  # (N, 6)
    samples: np.ndarray  # (K, N, 6)
    tie_errors: np.ndarray  # (T,) each tie's median residual, in units of its deviation


def compute_corrections(parameters: np.ndarray, altitudes: np.ndarray) -> np.ndarray:
    """Return the homographies from tagged ground coordinates to the site's coordinates.

    Args:
        parameters: (..., N, 6).
        altitudes: (N,) tagged altitudes.

    Returns:
        (..., N, 3, 3).
    """
    shape = (*parameters.shape[:-1], 3, 3)
    vectors = np.zeros(shape[:-1])
    vectors[..., :2] = parameters[..., TILT_X:]
    tilts = scipy.spatial.transform.Rotation.from_rotvec(vectors.reshape(-1, 3)).as_matrix()
    # The ground point (x, y) is on the ray (x, y, -altitude).
    to_rays = np.c_[np.ones((len(altitudes), 2)), -altitudes]
    tilts = tilts.reshape(shape) * to_rays[:, None, :] / to_rays[:, :, None]
    factors = np.exp(parameters[..., LOG_SCALE] + 1j * parameters[..., YAW])
    similarities = np.zeros(shape)
    similarities[..., 0, 0] = similarities[..., 1, 1] = factors.real
    similarities[..., 1, 0], similarities[..., 0, 1] = factors.imag, -factors.imag
    similarities[..., :2, 2], similarities[..., 2, 2] = parameters[..., :LOG_SCALE], 1
    return similarities @ tilts


def adjust_bundle(
    initial: np.ndarray, priors: Priors, ties: Sequence[Tie], altitudes: np.ndarray
) -> Adjustment:
    """Minimize a Cauchy loss on the ties and priors by Gauss-Newton iteration.

    Args:
        initial: (N, 6) parameters to start from.
        priors: Their means and standard deviations.
        ties: Correspondences between photos.
        altitudes: (N,) tagged altitudes.
    """
    residual_model = _TieResiduals(ties, altitudes)
    parameters = initial.copy()
    for iteration in range(_MAX_ITERATIONS):
        residuals, jacobian = residual_model.linearize(parameters)
        errors = np.linalg.norm(residuals, axis=1)
        prior_residuals = ((parameters - priors.means) / priors.deviations).ravel()
        # The ties have full weight at first, or the solution would stay at `initial`.
        tie_weights = _compute_weights(errors * (iteration > 0)).repeat(2)
        prior_weights = _compute_weights(prior_residuals)
        system = scipy.sparse.vstack(
            [
                jacobian.multiply(tie_weights[:, None]),
                scipy.sparse.diags_array(prior_weights / priors.deviations.ravel()),
            ],
            format='csr',
        )
        solver = scipy.sparse.linalg.splu(
            (system.T @ system).tocsc(),
            permc_spec='MMD_AT_PLUS_A',
            diag_pivot_thresh=0,
            options=dict(SymmetricMode=True),
        )
        weighted = np.r_[tie_weights * residuals.ravel(), prior_weights * prior_residuals]
        step = -solver.solve(system.T @ weighted).reshape(parameters.shape)
        largest_angle = np.abs(step[:, LOG_SCALE:]).max()
        parameters += step * _MAX_ANGLE_STEP / max(largest_angle, _MAX_ANGLE_STEP)
        if iteration and np.abs(step / priors.deviations).max() < _CONVERGED_STEP:
            break
    # The solutions for unit noise in every equation are distributed as the posterior.
    noise = np.random.default_rng(0).standard_normal((system.shape[0], _SAMPLE_COUNT), np.float32)
    offsets = solver.solve(system.T @ noise).T.reshape(_SAMPLE_COUNT, *parameters.shape)
    tie_errors = [np.median(part) for part in np.split(errors, residual_model.tie_ends)[:-1]]
    return Adjustment(parameters, parameters + offsets, np.array(tie_errors))


def _compute_weights(residuals: np.ndarray) -> np.ndarray:
    return (1 + (residuals / _CAUCHY_SCALE) ** 2) ** -0.5


class _TieResiduals:
    """The offset between the two projections of each tie point, in standard deviations."""

    def __init__(self, ties: Sequence[Tie], altitudes: np.ndarray) -> None:
        counts = [tie.points.shape[1] for tie in ties]
        self.altitudes, self.tie_ends = altitudes, np.cumsum(counts, dtype=int)
        self.photos = np.array([tie[:2] for tie in ties], int).reshape(-1, 2).repeat(counts, 0).T
        self.points = np.concatenate([np.zeros((2, 0, 2)), *(tie.points for tie in ties)], axis=1)
        self.deviations = np.array([tie.deviation for tie in ties]).repeat(counts)

    def linearize(self, parameters: np.ndarray) -> tuple[np.ndarray, scipy.sparse.csr_array]:
        """Return the (P, 2) residuals and their (2 P, 6 N) Jacobian."""
        projected = self._project(parameters)
        # Residuals are relative to the photos' scale, so shrinking the map does not reduce them.
        scales = np.exp(parameters[self.photos, LOG_SCALE].mean(axis=0))
        divisors = (self.deviations * scales)[:, None]
        residuals = (projected[0] - projected[1]) / divisors
        steps = _FINITE_DIFFERENCE * np.eye(PARAMETER_COUNT)
        derivatives = np.stack([self._project(parameters + step) - projected for step in steps], -1)
        derivatives /= _FINITE_DIFFERENCE * divisors[..., None]
        derivatives[1] *= -1
        derivatives[..., LOG_SCALE] -= residuals / 2
        rows = np.arange(residuals.size).reshape(-1, 2, 1)
        columns = PARAMETER_COUNT * self.photos[..., None, None] + np.arange(PARAMETER_COUNT)
        indices = tuple(array.ravel() for array in np.broadcast_arrays(rows, columns))
        shape = residuals.size, parameters.size
        return residuals, scipy.sparse.csr_array((derivatives.ravel(), indices), shape=shape)

    def _project(self, parameters: np.ndarray) -> np.ndarray:
        corrections = compute_corrections(parameters, self.altitudes)
        return apply_homography(corrections[self.photos], self.points)
