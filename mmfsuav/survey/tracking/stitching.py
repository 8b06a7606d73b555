"""Joining tracklets across gaps, with the motion on both sides of each gap.

Distances are in object sizes and times in seconds.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from mmfsuav.structures.boxes import is_untruncated
from mmfsuav.survey.tracking.camera_motion import CameraPath, MotionStatus, warp_points
from mmfsuav.survey.tracking.frame_association import (
    CENTER_NOISE,
    INITIAL_SPEED,
    TRUNCATED_CENTER_NOISE,
    predict_covariances,
)
from mmfsuav.survey.tracking.observations import (
    Observations,
    complete_truncated_boxes,
    compute_centers,
    compute_sizes,
    find_neighbors,
    iter_tracks,
    solve_assignment,
)

MAX_GAP_SECONDS = 3.0  # for a moving object
_MIN_HITS = 2
_FIT_SECONDS = 1.0  # at each end of a tracklet
# Standard deviations.
_POSITION_BIAS, _VELOCITY_BIAS = 0.15, 0.3  # that averaging does not remove
_BASE_ACCELERATION, _ACCELERATION_PER_SPEED = 0.4, 0.25
_LOG_SIZE_NOISE = 0.25
_DRIFT_PER_TRAVEL = 0.01  # of the camera path's position, per pixel that the camera travels

_MAX_STATIC_SPEED, _MAX_STATIC_SIGMAS, _MAX_STATIC_DISTANCE = 0.4, 3, 1.5
_MAX_TRAVEL_DIAGONALS = 20  # beyond which the drift makes a static object's position unknown
_NEW_OBJECT_AREA = 100  # squared sizes in which one unrelated tracklet is expected to start
_EDGE_COST = 3  # new objects are about 20 times as likely at the image edge
_OTHER_CLASS_COST = 2
_NEIGHBOR_COUNT = 5


class _Endpoints(NamedTuple):
    """The state of each tracklet at its first frame, or at its last."""

    frames: np.ndarray  # (T,)
    centers: np.ndarray  # (T, 2) pixels
    velocities: np.ndarray  # (T, 2) pixels per second, relative to the ground
    sizes: np.ndarray  # (T,) pixels
    covariances: np.ndarray  # (T, 2, 2) of position and velocity
    labels: np.ndarray  # (T,)
    is_at_edge: np.ndarray  # (T,) whether the box is within half its size of the image edge

    @property
    def speeds(self) -> np.ndarray:
        return np.linalg.norm(self.velocities, axis=1) / self.sizes

    def group_by_frame(self, is_selected: np.ndarray) -> dict[int, list[int]]:
        groups = defaultdict(list)
        for index in np.flatnonzero(is_selected).tolist():
            groups[self.frames[index]].append(index)
        return groups


def stitch_tracklets(
    observations: Observations, path: CameraPath, tracklet_ids: np.ndarray
) -> np.ndarray:
    """Return ``tracklet_ids`` with one id for all the tracklets of an object."""
    tracklets = [indices for indices in iter_tracks(tracklet_ids) if len(indices) >= _MIN_HITS]
    if not tracklets:
        return tracklet_ids
    bboxes = observations.bboxes.copy()
    for indices in tracklets:
        bboxes[indices] = complete_truncated_boxes(bboxes[indices], observations.image_size)
    completed = observations._replace(bboxes=bboxes)
    starts = _fit_endpoints(completed, path, tracklets)
    ends = _fit_endpoints(completed, path, [indices[::-1] for indices in tracklets])
    successors = np.full(len(tracklets), -1)
    _link_static_tracklets(ends, starts, path, observations.image_size, successors)
    _link_moving_tracklets(ends, starts, path, successors)
    track_ids = tracklet_ids.copy()
    for index in np.argsort(starts.frames):
        if successors[index] >= 0:
            track_ids[tracklets[successors[index]]] = track_ids[tracklets[index][0]]
    return track_ids


def _fit_endpoints(
    observations: Observations, path: CameraPath, tracklets: list[np.ndarray]
) -> _Endpoints:
    """Fit a constant velocity on the ground to the boxes near each tracklet's first index."""
    times, windows = path.times[observations.frames], []
    for indices in tracklets:
        count = np.searchsorted(np.abs(times[indices] - times[indices[0]]), _FIT_SECONDS, 'right')
        windows.append(indices[: max(count, _MIN_HITS)])
    counts, indices = np.array(list(map(len, windows))), np.concatenate(windows)
    offsets, bboxes = counts.cumsum() - counts, observations.bboxes[indices]
    frames = observations.frames[indices[offsets]]
    centers = path.warp_between(
        compute_centers(bboxes), observations.frames[indices], frames.repeat(counts)
    )
    is_complete = is_untruncated(bboxes, observations.image_size)
    weights = np.where(is_complete, CENTER_NOISE, TRUNCATED_CENTER_NOISE) ** -2
    design = np.stack(
        [np.ones(len(indices)), times[indices] - path.times[frames].repeat(counts)], 1
    )
    weighted = (weights[:, None] * design)[..., None]
    precisions = np.add.reduceat(weighted * design[:, None], offsets)
    covariances = np.linalg.inv(precisions + np.diag([0, INITIAL_SPEED**-2]))
    solutions = covariances @ np.add.reduceat(weighted * centers[:, None], offsets)
    sizes = np.add.reduceat(compute_sizes(bboxes), offsets) / counts
    margins = np.outer(sizes / 2, [-1, -1, 1, 1])
    return _Endpoints(
        frames,
        solutions[:, 0],
        solutions[:, 1],
        sizes,
        covariances + np.diag([_POSITION_BIAS**2, _VELOCITY_BIAS**2]),
        np.array([np.bincount(observations.labels[window]).argmax() for window in windows]),
        ~is_untruncated(bboxes[offsets] + margins, observations.image_size),
    )


def _is_static(endpoints: _Endpoints) -> np.ndarray:
    """Return whether each speed is near zero, allowing for the uncertainty of a short fit."""
    fit_variances = endpoints.covariances[:, 1, 1] - _VELOCITY_BIAS**2
    return endpoints.speeds < _MAX_STATIC_SPEED + np.sqrt(fit_variances).clip(max=_MAX_STATIC_SPEED)


def _compute_appearance_costs(size_ratios: np.ndarray, is_other_class: np.ndarray) -> np.ndarray:
    return (np.log(size_ratios) / _LOG_SIZE_NOISE) ** 2 / 2 + _OTHER_CLASS_COST * is_other_class


def _link_static_tracklets(
    ends: _Endpoints,
    starts: _Endpoints,
    path: CameraPath,
    image_size: tuple[int, int],
    successors: np.ndarray,
) -> None:
    """Link tracklets that end and start at rest at one ground position, after any time."""
    ending, starting = (side.group_by_frame(_is_static(side)) for side in (ends, starts))
    center, diagonal = np.divide(image_size, 2), np.hypot(*image_size)
    steps = np.linalg.norm(warp_points(center, path.homographies) - center, axis=1)
    # Net displacement over a second, so that the vibration of a hovering camera is no travel.
    seconds = np.unique_inverse(path.times.astype(int))[1]
    shifts = warp_points(center, path.homographies) - center
    net = np.hypot(np.bincount(seconds, shifts[:, 0]), np.bincount(seconds, shifts[:, 1]))
    travel = np.cumsum(steps * (net / np.bincount(seconds, steps).clip(min=1e-9))[seconds])
    # In homogeneous coordinates, which stay valid while a point is behind the camera.
    waiting, points = np.zeros(0, int), np.zeros((0, 3))
    for frame, homography in enumerate(path.homographies):
        points = points @ (homography / np.cbrt(np.linalg.det(homography))).T
        if frame in starting and len(waiting):
            traveled = travel[frame] - travel[ends.frames[waiting]]
            is_kept = traveled < _MAX_TRAVEL_DIAGONALS * diagonal
            in_front = np.flatnonzero(is_kept & (points[:, 2] > 1e-3))
            new, positions = np.array(starting[frame]), points[in_front, :2] / points[in_front, 2:]
            is_near = np.abs(positions - center).max(axis=1) < diagonal
            in_view, positions = in_front[is_near], positions[is_near]
            rows, neighbors = find_neighbors(starts.centers[new], positions, _NEIGHBOR_COUNT)
            columns, start = in_view[neighbors], new[rows]
            end, sizes = waiting[columns], starts.sizes[start]
            distances = np.linalg.norm(starts.centers[start] - positions[neighbors], axis=1) / sizes
            variances = ends.covariances[end, 0, 0] + starts.covariances[start, 0, 0]
            variances += (_DRIFT_PER_TRAVEL * traveled[columns] / sizes) ** 2
            costs = distances**2 / variances / 2 + _compute_appearance_costs(
                ends.sizes[end] * points[columns, 2] ** -1.5 / sizes,
                ends.labels[end] != starts.labels[start],
            )
            gains = (distances < _MAX_STATIC_DISTANCE) * (_MAX_STATIC_SIGMAS**2 / 2 - costs)
            selected = solve_assignment(rows, columns, gains)
            successors[end[selected]] = start[selected]
            is_kept[columns[selected]] = False
            waiting, points = waiting[is_kept], points[is_kept]
        if frame in ending:
            waiting = np.append(waiting, ending[frame])
            points = np.vstack([points, np.insert(ends.centers[ending[frame]], 2, 1, axis=1)])


def _link_moving_tracklets(
    ends: _Endpoints, starts: _Endpoints, path: CameraPath, successors: np.ndarray
) -> None:
    """Link the remaining tracklets where a smooth motion explains the gap better than chance."""
    ending = ends.group_by_frame(successors < 0)
    starting = starts.group_by_frame(~np.isin(np.arange(len(successors)), successors))
    failure_counts = np.cumsum(path.statuses != MotionStatus.REGISTERED)
    waiting, centers, velocities = np.zeros(0, int), np.zeros((0, 2)), np.zeros((0, 2))
    candidates = []
    for frame, homography in enumerate(path.homographies):
        gaps = path.times[frame] - path.times[ends.frames[waiting]]
        is_kept = gaps <= MAX_GAP_SECONDS
        waiting, gaps = waiting[is_kept], gaps[is_kept]
        interval = path.times[frame] - path.times[frame - 1] if frame else 1
        previous = warp_points(centers[is_kept], homography)
        centers = warp_points((centers + interval * velocities)[is_kept], homography)
        velocities = (centers - previous) / interval
        if frame in starting and len(waiting):
            new = np.array(starting[frame])
            rows, columns = find_neighbors(starts.centers[new], centers, _NEIGHBOR_COUNT)
            start, end = new[rows], waiting[columns]
            speeds = np.maximum(ends.speeds[end], starts.speeds[start])
            accelerations = _BASE_ACCELERATION + _ACCELERATION_PER_SPEED * speeds
            accelerations *= 1 + (failure_counts[frame] > failure_counts[ends.frames[end]])
            covariances = predict_covariances(ends.covariances[end], gaps[columns], accelerations)
            residuals = np.stack(
                [
                    starts.centers[start] - centers[columns],
                    starts.velocities[start] - velocities[columns],
                ],
                axis=1,
            )
            gains = _compute_log_likelihood_ratios(
                residuals / starts.sizes[start, None, None], covariances + starts.covariances[start]
            ) - _compute_appearance_costs(
                ends.sizes[end] / starts.sizes[start], ends.labels[end] != starts.labels[start]
            )
            gains -= _EDGE_COST * starts.is_at_edge[start]
            candidates.append((end, start, gains))
        if frame in ending:
            waiting = np.append(waiting, ending[frame])
            centers = np.vstack([centers, ends.centers[ending[frame]]])
            velocities = np.vstack([velocities, ends.velocities[ending[frame]]])
    if candidates:
        end, start, gains = map(np.concatenate, zip(*candidates, strict=True))
        selected = solve_assignment(end, start, gains)
        successors[end[selected]] = start[selected]


def _compute_log_likelihood_ratios(residuals: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    """Compare (N, position and velocity, 2 axes) ``residuals`` with an unrelated new object."""
    mahalanobis = (residuals * np.linalg.solve(covariances, residuals)).sum(axis=(1, 2))
    prior_volume = _NEW_OBJECT_AREA * INITIAL_SPEED**2 / (2 * np.pi)
    return np.log(prior_volume / np.linalg.det(covariances)) - mahalanobis / 2
