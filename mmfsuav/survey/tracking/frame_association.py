"""Associating boxes from frame to frame into tracklets.

This is a constant-velocity Kalman filter with camera motion compensation, as in BoT-SORT (Aharon
et al., 2022), and low-score boxes continue tracklets, as in ByteTrack (Zhang et al., 2022). Unlike
both, it compares boxes by center distance and not by IoU, because a small object may move by more
than its size between frames. Distances are in object sizes and times in seconds, so that no
constant depends on the resolution or the frame rate.
"""

from itertools import pairwise

import numpy as np

from mmfsuav.structures.boxes import is_untruncated
from mmfsuav.survey.tracking.camera_motion import CameraPath, MotionStatus, warp_points
from mmfsuav.survey.tracking.observations import (
    Observations,
    compute_centers,
    compute_extents,
    compute_sizes,
    find_neighbors,
    solve_assignment,
)

# Standard deviations.
CENTER_NOISE, TRUNCATED_CENTER_NOISE = 0.12, 0.25
INITIAL_SPEED = 5.0  # a car on a highway covers about 10 sizes per second
_ACCELERATION = 1.5  # of the change in velocity over a second
_UNKNOWN_MOTION_ACCELERATION = 8.0  # where the camera motion could not be estimated
_LOG_EXTENT_NOISE = 0.25

DUPLICATE_IOU = 0.5
_MAX_SQUARED_MAHALANOBIS, _MAX_DISTANCE = 16, 4
_MAX_LOG_EXTENT_RATIO = 0.9
_UNMATCHED_COST, _OTHER_CLASS_COST = 10, 2  # negative log-likelihoods
_MAX_LOST_SECONDS, _MAX_LOST_FRAMES = 0.5, 2  # a tracklet ends when it exceeds both
_NEIGHBOR_COUNT = 5
_STATE = np.dtype(
    [
        ('id', int),
        ('label', int),
        ('last_frame', int),
        ('hits', int),
        ('center', float, 2),  # pixels
        ('velocity', float, 2),  # pixels per second, relative to the ground
        ('extents', float, 2),  # pixels
        ('size', float),  # pixels
        ('covariance', float, (2, 2)),  # of position and velocity, equal on both axes
    ]
)


def associate_frames(observations: Observations, path: CameraPath) -> np.ndarray:
    """Return each box's tracklet id, or -1 for a duplicate of another box in its frame."""
    measurements = _build_measurements(observations)
    duplicates = _find_duplicates(observations, len(path.times))
    tracklet_ids, states = np.full(len(measurements), -1), measurements[:0]
    offsets = np.searchsorted(observations.frames, np.arange(len(path.times) + 1))
    for frame, (start, stop) in enumerate(pairwise(offsets)):
        if len(states):
            states = _predict_states(states, path, frame)
        current, frame_ids = measurements[start:stop], tracklet_ids[start:stop]
        if len(states) and len(current):
            rows, columns = _match_boxes(states, current, observations.confidences[start:stop])
            states[rows] = _update_states(states[rows], current[columns])
            frame_ids[columns] = states['id'][rows]
        is_new = frame_ids < 0
        index, other = duplicates[frame]
        # Of two boxes on one object, only the matched or else the more confident one is tracked.
        is_weaker = observations.confidences[index] < observations.confidences[other]
        is_new[index[is_weaker | (tracklet_ids[other] >= 0)] - start] = False
        is_new |= (frame_ids < 0) & observations.marked[start:stop]
        frame_ids[is_new] = current['id'][is_new]
        states = np.concatenate([states, current[is_new]])
    return tracklet_ids


def _build_measurements(observations: Observations) -> np.ndarray:
    """Return for each box the state of a tracklet that would start with it."""
    bboxes = observations.bboxes
    states = np.zeros(len(bboxes), _STATE)
    states['id'], states['hits'] = np.arange(len(bboxes)), 1
    states['label'], states['last_frame'] = observations.labels, observations.frames
    states['center'], states['extents'] = compute_centers(bboxes), compute_extents(bboxes)
    states['size'] = compute_sizes(bboxes)
    is_complete = is_untruncated(bboxes, observations.image_size)
    states['covariance'][:, 0, 0] = np.where(is_complete, CENTER_NOISE, TRUNCATED_CENTER_NOISE) ** 2
    states['covariance'][:, 1, 1] = INITIAL_SPEED**2
    return states


def _find_duplicates(observations: Observations, frame_count: int) -> list[np.ndarray]:
    pairs = observations.find_overlapping_pairs(iou=DUPLICATE_IOU)
    offsets = np.searchsorted(observations.frames[pairs[0]], np.arange(1, frame_count))
    return np.split(pairs, offsets, axis=1)


def _predict_states(states: np.ndarray, path: CameraPath, frame: int) -> np.ndarray:
    """Advance ``states`` to ``frame``, and drop those that have been lost for too long."""
    lost_seconds = path.times[frame - 1] - path.times[states['last_frame']]
    lost_frames = frame - 1 - states['last_frame']
    # A single box gives no velocity, so its gate would soon cover its neighbors.
    is_recent = (lost_seconds < _MAX_LOST_SECONDS) & (states['hits'] > 1)
    states = states[is_recent | (lost_frames <= _MAX_LOST_FRAMES)]

    interval, homography = path.times[frame] - path.times[frame - 1], path.homographies[frame]
    moved = states['center'] + interval * states['velocity']
    states['center'] = centers = warp_points(moved, homography)
    depths = moved @ homography[2, :2] + homography[2, 2]
    jacobians = (homography[:2, :2] - centers[..., None] * homography[2, :2]) / depths[
        :, None, None
    ]
    states['velocity'] = (jacobians @ states['velocity'][..., None])[..., 0]
    zooms = np.sqrt(np.abs(np.linalg.det(homography) / depths**3))
    states['extents'] *= zooms[:, None]
    states['size'] *= zooms
    is_registered = path.statuses[frame] == MotionStatus.REGISTERED
    acceleration = _ACCELERATION if is_registered else _UNKNOWN_MOTION_ACCELERATION
    states['covariance'] = predict_covariances(states['covariance'], interval, acceleration)
    return states


def predict_covariances(
    covariances: np.ndarray, interval: np.ndarray | float, acceleration: np.ndarray | float
) -> np.ndarray:
    """Advance (N, 2, 2) covariances of position and velocity under white-noise acceleration."""
    position, cross, _, velocity = covariances.reshape(-1, 4).T
    noise = acceleration**2 * interval
    position = position + interval * (2 * cross + interval * (velocity + noise / 3))
    cross = cross + interval * (velocity + noise / 2)
    return np.stack([position, cross, cross, velocity + noise], axis=1).reshape(-1, 2, 2)


def _match_boxes(
    states: np.ndarray, measurements: np.ndarray, confidences: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    rows, columns = find_neighbors(states['center'], measurements['center'], _NEIGHBOR_COUNT)
    # A thin object's box may jitter sideways by more than its width.
    units = (states['extents'] + states['size'][:, None]) / 2
    offsets = (measurements['center'][columns] - states['center'][rows]) / units[rows]
    squared_distances = (offsets**2).sum(axis=1)
    noise = measurements['covariance'][columns, 0, 0]
    variances = states['covariance'][rows, 0, 0] + noise
    mahalanobis = squared_distances / variances
    ratios = np.abs(np.log(measurements['extents'][columns] / states['extents'][rows]))
    # A box that the image edge truncates changes its extents quickly.
    ratios = ratios.mean(axis=1) * CENTER_NOISE / np.sqrt(noise)
    costs = mahalanobis / 2 + np.log(variances / CENTER_NOISE**2)
    costs += (ratios / _LOG_EXTENT_NOISE) ** 2 / 2 - np.log(confidences[columns].clip(max=1))
    costs += _OTHER_CLASS_COST * (measurements['label'][columns] != states['label'][rows])
    is_feasible = (mahalanobis < _MAX_SQUARED_MAHALANOBIS) & (ratios < _MAX_LOG_EXTENT_RATIO)
    is_feasible &= squared_distances < _MAX_DISTANCE**2
    selected = solve_assignment(rows, columns, is_feasible * (_UNMATCHED_COST - costs))
    return rows[selected], columns[selected]


def _update_states(states: np.ndarray, measurements: np.ndarray) -> np.ndarray:
    covariances = states['covariance']
    variances = covariances[:, 0, 0] + measurements['covariance'][:, 0, 0]
    gains = covariances[:, 0] / variances[:, None]
    innovations = measurements['center'] - states['center']
    states['center'] += gains[:, :1] * innovations
    states['velocity'] += gains[:, 1:] * innovations
    states['covariance'] = covariances - gains[..., None] * covariances[:, None, 0]
    for field in ('extents', 'size'):
        states[field] = (states[field] + measurements[field]) / 2
    states['label'], states['last_frame'] = measurements['label'], measurements['last_frame']
    states['hits'] += 1
    return states
