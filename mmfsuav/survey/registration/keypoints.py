"""Tie points between neighboring photos, from SIFT keypoints."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from pathlib import Path
from typing import NamedTuple, Self

import cv2
import numpy as np
import scipy

from mmfsuav.fileio.images.camera_pose import CameraPose
from mmfsuav.fileio.images.georeference import wgs84_to_local
from mmfsuav.fileio.images.photo_georeference import PhotoGeoreference
from mmfsuav.survey.registration.flights import PhotoSequence, group_photos
from mmfsuav.survey.registration.pose_estimation import MAX_SCALE_RATIO

KEYPOINT_IMAGE_SIZE = 1024  # the longest side of the overview in which keypoints are detected
_MAX_KEYPOINTS = 1500
_LOWE_RATIO = 0.8
_NEIGHBOR_COUNT = 4
_MIN_INLIERS, _TIE_POINT_COUNT = 15, 12
# RANSAC thresholds, as fractions of the footprint's size.
_SIMILARITY_THRESHOLD, _HOMOGRAPHY_THRESHOLD = 0.03, 0.004
_MAX_GPS_ERROR_METERS = 8

# For each later photo of a pair, the (2, N, 2) pixels of the same ground in both photos.
type TiePoints = dict[Path, np.ndarray]


class Keypoints(NamedTuple):
    """The SIFT keypoints of one image."""

    positions: np.ndarray  # (N, 2) in pixels
    descriptors: np.ndarray  # (N, 128) uint8

    @classmethod
    def from_image(cls, pixels: np.ndarray, downscale_factor: float = 1) -> Self:
        """Detect keypoints in an overview that is ``downscale_factor`` times smaller."""
        sift = cv2.SIFT.create(_MAX_KEYPOINTS, contrastThreshold=0.02)
        points, descriptors = sift.detectAndCompute(pixels, None)
        if not points:
            return cls(np.zeros((0, 2)), np.zeros((0, 128), np.uint8))
        positions = (np.array([point.pt for point in points]) + 0.5) * downscale_factor
        return cls(positions, descriptors.astype(np.uint8))

    def match_descriptors(self, other: Keypoints) -> np.ndarray:
        """Return the (2, N, 2) positions, here and in ``other``, that pass Lowe's ratio test."""
        if not len(self.positions) or len(other.positions) < 2:
            return np.zeros((2, 0, 2))
        first, second = (points.descriptors.astype(np.float32) for points in (self, other))
        # One matrix product is several times as fast as OpenCV's matcher.
        distances = (second**2).sum(axis=1) - 2 * first @ second.T + (first**2).sum(axis=1)[:, None]
        indices, nearest = np.arange(len(first)), distances.argmin(axis=1)
        best_distances = distances[indices, nearest]
        distances[indices, nearest] = np.inf
        is_distinct = best_distances < _LOWE_RATIO**2 * distances.min(axis=1)
        return np.stack([self.positions[is_distinct], other.positions[nearest[is_distinct]]])


def find_tie_points(
    poses: Mapping[Path, CameraPose], keypoints: Mapping[Path, Keypoints]
) -> dict[Path, TiePoints]:
    """Match each photo with a few neighbors, so that the time is linear in the photo count.

    Args:
        poses: The tagged pose of each photo.
        keypoints: The keypoints of the same photos.

    Returns:
        The tie points of each photo. A pair is listed under only one of its photos.
    """
    tie_points: dict[Path, TiePoints] = {path: {} for path in poses}
    georeferences = {path: PhotoGeoreference.from_pose(pose) for path, pose in poses.items()}
    for sequences in group_photos(poses):
        paths = [path for sequence in sequences for path in sequence.paths]
        degrees = np.array([poses[path][:2] for path in paths])
        positions = wgs84_to_local(degrees, tuple(degrees[0]))
        for first_index, second_index in _select_site_pairs(sequences, positions):
            first, second = paths[first_index], paths[second_index]
            baseline = float(np.linalg.norm(positions[first_index] - positions[second_index]))
            matches = keypoints[first].match_descriptors(keypoints[second])
            inliers = _verify_matches(
                matches, georeferences[first], georeferences[second], baseline
            )
            if inliers is not None:
                tie_points[first][second] = inliers
    return tie_points


def select_neighbor_pairs(positions: np.ndarray, neighbor_count: int) -> list[tuple[int, int]]:
    """Pair each of (N, 2) ``positions`` with its nearest neighbors, and across flight lines."""
    if len(positions) <= neighbor_count + 1:
        return list(combinations(range(len(positions)), 2))
    nearest = scipy.spatial.KDTree(positions).query(positions, neighbor_count + 1)[1].tolist()
    pairs = {(index, other) for index, neighbors in enumerate(nearest) for other in neighbors}
    # The nearest photos are all on one flight line. Delaunay triangles connect the lines.
    if np.ptp(positions, axis=0).any():
        for triangle in scipy.spatial.Delaunay(positions, qhull_options='QJ').simplices.tolist():
            pairs.update(combinations(triangle, 2))
    return sorted({(min(pair), max(pair)) for pair in pairs if pair[0] != pair[1]})


def _select_site_pairs(
    sequences: Sequence[PhotoSequence], positions: np.ndarray
) -> list[tuple[int, int]]:
    pairs, start = [], 0
    sensors = np.array([sequence.sensor for sequence in sequences for _ in sequence.paths])
    for sequence in sequences:
        sequence_positions = positions[start : start + len(sequence.paths)]
        neighbors = select_neighbor_pairs(sequence_positions, _NEIGHBOR_COUNT)
        pairs += [(start + first, start + second) for first, second in neighbors]
        # Each photo is also tied to one of an earlier sequence, by preference of its own sensor.
        earlier = np.flatnonzero(sensors[:start] == sequence.sensor)
        earlier = earlier if len(earlier) else np.arange(start)
        if start:
            nearest = scipy.spatial.KDTree(positions[earlier]).query(sequence_positions)[1]
            pairs += [(int(other), start + index) for index, other in enumerate(earlier[nearest])]
        start += len(sequence.paths)
    return pairs


def _verify_matches(
    matches: np.ndarray, first: PhotoGeoreference, second: PhotoGeoreference, baseline: float
) -> np.ndarray | None:
    """Return a sample of the ``matches`` that fit one plausible ground plane, if enough do."""
    if baseline > 1:
        # Fixed-pattern noise and overlays are at the same pixels in every photo.
        matches = matches[:, np.linalg.norm(matches[0] - matches[1], axis=1) > 1]
    matches = matches[:, np.unique(matches[1], axis=0, return_index=True)[1]]
    if matches.shape[1] < _MIN_INLIERS:
        return None
    target, source = first.to_meters(matches[0]), second.to_meters(matches[1])
    size = first.footprint.area**0.5
    similarity, mask = cv2.estimateAffinePartial2D(
        source, target, ransacReprojThreshold=_SIMILARITY_THRESHOLD * size
    )
    if similarity is None or len(inliers := np.flatnonzero(mask)) < _MIN_INLIERS:
        return None
    # Repetitive ground can match at a wrong offset, which the GPS baseline contradicts.
    scale, shift = np.hypot(*similarity[:, 0]), np.hypot(*similarity[:, 2])
    shorter, longer = sorted((shift, baseline))
    if not 0.4 < scale < 2.5 or longer > MAX_SCALE_RATIO * shorter + _MAX_GPS_ERROR_METERS:
        return None
    homography, mask = cv2.findHomography(
        source[inliers], target[inliers], cv2.RANSAC, _HOMOGRAPHY_THRESHOLD * size
    )
    if homography is None or len(inliers := inliers[np.flatnonzero(mask)]) < _MIN_INLIERS:
        return None
    return matches[:, inliers[np.linspace(0, len(inliers) - 1, _TIE_POINT_COUNT).astype(int)]]
