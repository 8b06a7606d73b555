"""Estimating the poses of a site's photos from their tags and their ties.

The tags are checked against the ties first, because three of their errors are common and too
large for a local optimization: a yaw that is missing or reversed, and a wrong altitude.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from mmfsuav.fileio.images.camera_pose import CameraPose
from mmfsuav.fileio.images.photo_georeference import apply_homography
from mmfsuav.survey.registration.bundle_adjustment import (
    LOG_SCALE,
    PARAMETER_COUNT,
    TILT_X,
    YAW,
    Adjustment,
    Priors,
    Tie,
    adjust_bundle,
    compute_corrections,
)
from mmfsuav.survey.registration.geometry import (
    fit_similarity,
    group_indices,
    label_components,
    to_complex,
    to_xy,
)

GPS_DEVIATION_METERS = 2.0  # along each axis
MAX_SCALE_RATIO = 5  # between the tagged and the true altitude
_SCALE_DEVIATION = 0.03
_YAW_DEVIATION, _TILT_DEVIATION, _ASSUMED_TILT_DEVIATION = np.radians([3.5, 1, 6])
_UNKNOWN_DEVIATION = 0.5  # of a yaw or a logarithmic scale that the tags do not give
_MIN_RIGID_TIE_POINTS = 4  # that determine a pair's relative rotation and scale
# A tag is replaced if its error exceeds both this many standard errors and the minimum below.
_SIGNIFICANCE = 3.5
_MIN_SCALE_ERROR, _MIN_YAW_ERROR = 0.05, np.radians(10)
_MAX_TIE_ERROR = 4  # in standard deviations


class SitePhotos(NamedTuple):
    """The photos that are registered together."""

    poses: Sequence[CameraPose]
    positions: np.ndarray  # (N,) complex: the GPS positions in the site's coordinates
    sequence_indices: np.ndarray  # (N,)
    is_altitude_fixed: bool  # the user gave it


class PoseEstimate(NamedTuple):
    """The corrected poses, with their uncertainty."""

    corrections: np.ndarray  # (N, 3, 3) from tagged ground coordinates to the site's
    perturbations: np.ndarray  # (N, K, 3, 3) from the site's coordinates to posterior samples
    ties: list[Tie]  # those that agree with the solution
    tie_errors: np.ndarray  # (T,) the median residual of each, in meters
    altitude_factors: np.ndarray  # (N,) not 1 where the GPS baselines contradict the altitude
    has_orientation: np.ndarray  # (N,) bool: a tag or a tie determines the yaw


def sample_position_errors(perturbations: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return (P, K) errors of a photo's (P,) complex ``points`` under its ``perturbations``."""
    return to_complex(apply_homography(perturbations, to_xy(points)[:, None])) - points[:, None]


def estimate_poses(photos: SitePhotos, ties: Sequence[Tie]) -> PoseEstimate:
    """Correct the tagged poses of ``photos`` so that the points of ``ties`` coincide."""
    estimate, adjustment = _estimate_once(photos, ties)
    is_consistent = adjustment.tie_errors < _MAX_TIE_ERROR
    if not is_consistent.all():
        consistent_ties = [ties[index] for index in np.flatnonzero(is_consistent)]
        estimate, _ = _estimate_once(photos, consistent_ties)
    return estimate


def _estimate_once(photos: SitePhotos, ties: Sequence[Tie]) -> tuple[PoseEstimate, Adjustment]:
    altitudes = np.array([pose.altitude for pose in photos.poses])
    rigid_ties = [tie for tie in ties if tie.points.shape[1] >= _MIN_RIGID_TIE_POINTS]
    labels = label_components(len(altitudes), [tie[:2] for tie in rigid_ties])
    components = [indices for indices in group_indices(labels) if len(indices) > 1]
    parameters = _chain_ties(len(altitudes), rigid_ties, components)
    parameters, priors, factors = _align_to_tags(photos, parameters, components)
    if components:
        # Errors accumulate along the chain, so the tags are judged after a free adjustment.
        priors.deviations[:, [LOG_SCALE, YAW]] = _UNKNOWN_DEVIATION
        parameters = adjust_bundle(parameters, priors, rigid_ties, altitudes).parameters
        parameters, priors, factors = _align_to_tags(photos, parameters, components)
    adjustment = adjust_bundle(parameters, priors, ties, altitudes)
    corrections = compute_corrections(adjustment.parameters, altitudes)
    perturbations = compute_corrections(adjustment.samples, altitudes) @ np.linalg.inv(corrections)
    scales = np.exp(adjustment.parameters[:, LOG_SCALE])
    tie_errors = adjustment.tie_errors * [tie.deviation * scales[tie.first] for tie in ties]
    has_orientation = _has_yaw(photos) | (np.bincount(labels)[labels] > 1)
    estimate = PoseEstimate(
        corrections, perturbations.swapaxes(0, 1), list(ties), tie_errors, factors, has_orientation
    )
    return estimate, adjustment


def _chain_ties(
    photo_count: int, ties: Sequence[Tie], components: Sequence[np.ndarray]
) -> np.ndarray:
    """Return each photo's parameters relative to the first photo of its component."""
    similarities = {}
    for first, second, points, *_ in ties:
        target, source = to_complex(points)
        factor, shift = similarities[first, second] = fit_similarity(source, target)
        similarities[second, first] = 1 / factor, -shift / factor
    parameters = np.zeros((photo_count, PARAMETER_COUNT))
    if not ties:
        return parameters
    # The spanning tree prefers the ties whose points are most widely spread.
    costs = [tie.deviation / (np.std(to_complex(tie.points[0])) + 1e-6) for tie in ties]
    edges = tuple(np.array([tie[:2] for tie in ties]).T)
    graph = scipy.sparse.csr_array((costs, edges), shape=(photo_count, photo_count))
    tree = scipy.sparse.csgraph.minimum_spanning_tree(graph)
    factors, shifts = np.ones(photo_count, complex), np.zeros(photo_count, complex)
    for indices in components:
        order, parents = scipy.sparse.csgraph.breadth_first_order(tree, indices[0], directed=False)
        for index, parent in zip(order[1:].tolist(), parents[order[1:]].tolist(), strict=True):
            factor, shift = similarities[parent, index]
            factors[index] = factors[parent] * factor
            shifts[index] = factors[parent] * shift + shifts[parent]
    parameters[:, :TILT_X] = np.c_[to_xy(shifts), to_xy(np.log(factors))]
    return parameters


def _align_to_tags(
    photos: SitePhotos, relative: np.ndarray, components: Sequence[np.ndarray]
) -> tuple[np.ndarray, Priors, np.ndarray]:
    """Fit each component to its tags as a rigid whole, and replace the tags that it contradicts.

    Returns:
        The initial parameters, their priors, and each photo's altitude factor.
    """
    priors, has_yaw = _build_tag_priors(photos), _has_yaw(photos)
    parameters, factors = priors.means.copy(), np.full(len(relative), np.nan)
    for indices in components:
        gps, shifts = photos.positions[indices], to_complex(relative[indices])
        scales, yaws = np.exp(relative[indices, LOG_SCALE]), relative[indices, YAW]
        gps_factor, gps_shift = fit_similarity(shifts, gps)
        gps_residual = np.std(gps_factor * shifts + gps_shift - gps) / 2**0.5
        # The root of the summed squares of the baselines, if the tagged altitudes are right.
        spread = np.std(shifts) / np.median(scales) * len(indices) ** 0.5
        standard_error = max(GPS_DEVIATION_METERS, gps_residual) / max(spread, 1e-6)
        if not 1 / MAX_SCALE_RATIO < abs(gps_factor) * np.median(scales) < MAX_SCALE_RATIO:
            standard_error = np.inf  # The receiver did not follow the aircraft.

        rotation = _find_tagged_rotation(yaws[has_yaw[indices]], gps_factor, standard_error)
        is_yaw_trusted = has_yaw[indices] & (rotation is not None)
        rotation = float(np.angle(gps_factor)) if rotation is None else rotation
        yaws = yaws + rotation
        priors.means[indices, YAW] = np.where(is_yaw_trusted, np.round(yaws / np.pi) * np.pi, yaws)
        priors.deviations[indices[~is_yaw_trusted], YAW] = _UNKNOWN_DEVIATION

        for members in group_indices(photos.sequence_indices[indices]):
            factor = abs(gps_factor) * np.median(scales[members])
            threshold = max(_SIGNIFICANCE * standard_error, _MIN_SCALE_ERROR)
            factors[indices[members]] = factor if abs(factor - 1) > threshold else 1
        if not photos.is_altitude_fixed:
            priors.means[indices, LOG_SCALE] = np.log(factors[indices])
        elif (factors[indices] != 1).any():  # The baselines must not rescale the photos.
            priors.deviations[indices, :LOG_SCALE] += 10 * spread
        scale = np.median(np.exp(priors.means[indices, LOG_SCALE]) / scales)

        shifts = gps.mean() + (shifts - shifts.mean()) * scale * np.exp(1j * rotation)
        parameters[indices] = np.c_[
            to_xy(shifts), np.log(scale * scales), yaws, relative[indices, TILT_X:]
        ]
    # A photo without ties has the altitude error of the rest of its sequence.
    for members in group_indices(photos.sequence_indices):
        is_isolated = np.isnan(factors[members])
        isolated = members[is_isolated]
        factors[isolated] = 1 if is_isolated.all() else np.median(factors[members[~is_isolated]])
        if not photos.is_altitude_fixed:
            log_factors = np.log(factors[isolated])
            priors.means[isolated, LOG_SCALE] = parameters[isolated, LOG_SCALE] = log_factors
    return parameters, priors, factors


def _find_tagged_rotation(
    yaws: np.ndarray, gps_factor: complex, standard_error: float
) -> float | None:
    """Return the rotation of a component that best undoes its ``yaws``, modulo 180 degrees.

    Returns None if there are no yaw tags, or if the GPS positions contradict them.
    """
    if not len(yaws):
        return None
    rotation = -float(np.angle(np.exp(2j * yaws).sum())) / 2
    is_gps_decisive = _SIGNIFICANCE * standard_error < 1
    reference = gps_factor if is_gps_decisive else np.exp(-1j * yaws).sum()
    if np.cos(np.angle(reference) - rotation) < 0:
        rotation += np.pi
    error = abs(np.angle(gps_factor * np.exp(-1j * rotation)))
    if is_gps_decisive and error > max(_SIGNIFICANCE * standard_error, _MIN_YAW_ERROR):
        return None
    return rotation


def _build_tag_priors(photos: SitePhotos) -> Priors:
    means = np.zeros((len(photos.poses), PARAMETER_COUNT))
    means[:, :LOG_SCALE] = to_xy(photos.positions)
    deviations = np.empty_like(means)
    deviations[:, :YAW] = GPS_DEVIATION_METERS, GPS_DEVIATION_METERS, _SCALE_DEVIATION
    deviations[:, YAW] = np.where(_has_yaw(photos), _YAW_DEVIATION, _UNKNOWN_DEVIATION)
    is_assumed = np.array([[pose.is_pitch_assumed] for pose in photos.poses])
    deviations[:, TILT_X:] = np.where(is_assumed, _ASSUMED_TILT_DEVIATION, _TILT_DEVIATION)
    return Priors(means, deviations)


def _has_yaw(photos: SitePhotos) -> np.ndarray:
    return np.array([pose.yaw is not None for pose in photos.poses])
