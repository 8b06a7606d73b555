"""Registering a site's photos: by their tags, their keypoints, and their detections."""

from collections.abc import Iterator, Mapping, Sequence
from enum import StrEnum
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely

from mmfsuav.fileio.images.camera_pose import CameraPose
from mmfsuav.fileio.images.georeference import wgs84_to_local
from mmfsuav.fileio.images.photo_georeference import PhotoGeoreference, apply_homography
from mmfsuav.structures import AnnotatedImage, to_xyxy_array
from mmfsuav.structures.boxes import compute_box_sizes, is_untruncated
from mmfsuav.survey.registration.bundle_adjustment import Tie
from mmfsuav.survey.registration.flights import PhotoSequence
from mmfsuav.survey.registration.geometry import label_components, to_complex
from mmfsuav.survey.registration.keypoints import TiePoints, select_neighbor_pairs
from mmfsuav.survey.registration.point_matching import (
    PointMatch,
    PointSet,
    TransformPrior,
    match_point_sets,
)
from mmfsuav.survey.registration.pose_estimation import (
    GPS_DEVIATION_METERS,
    PoseEstimate,
    SitePhotos,
    estimate_poses,
    sample_position_errors,
)

# Standard deviations of a tie point, as fractions of the footprint's and the object's size.
_KEYPOINT_DEVIATION, _DETECTION_DEVIATION, _BOX_CENTER_DEVIATION = 0.003, 0.005, 0.1
_NEIGHBOR_COUNT = 8
_MAX_ROUNDS = 8
_MAX_TIE_POINTS = 12
_CONFIDENT_MARGIN = 4
# A match that contradicts the tags needs this much evidence, and this many points.
_MIN_UNGUIDED_EVIDENCE, _MIN_UNGUIDED_POINTS = 9, 5


class RegistrationMethod(StrEnum):
    """The best evidence for a photo's pose."""

    KEYPOINTS = 'keypoints'
    DETECTIONS = 'detections'
    TAGS = 'tags'


class RegisteredPhoto(NamedTuple):
    """A photo's corrected georeference, and how it was obtained."""

    georeference: PhotoGeoreference
    method: RegistrationMethod
    altitude_factor: float  # not 1 if the GPS baselines contradict the altitude
    perturbations: np.ndarray  # (K, 3, 3) from the ground to samples of its plausible position
    tie_error: float | None  # the median offset from its neighbors, in meters


def register_photos(
    sequences: Sequence[PhotoSequence],
    poses: Mapping[Path, CameraPose],
    tie_points: Mapping[Path, TiePoints],
    images: Mapping[Path, AnnotatedImage],
    is_altitude_fixed: bool = False,
) -> dict[Path, RegisteredPhoto]:
    """Locate the photos of one site in a common metric frame.

    Args:
        sequences: The site's photos.
        poses: Their tagged poses.
        tie_points: Their keypoint matches, from ``find_tie_points``.
        images: Their detections, which tie the photos that keypoints do not.
        is_altitude_fixed: Keep the altitude even if the GPS baselines contradict it.

    Returns:
        Each photo, except those that have neither a yaw tag nor a match.
    """
    paths = [path for sequence in sequences for path in sequence.paths]
    indices = {path: index for index, path in enumerate(paths)}
    degrees = np.array([poses[path][:2] for path in paths])
    origin = poses[paths[0]][:2]
    positions = wgs84_to_local(degrees, origin)
    lengths = [len(sequence.paths) for sequence in sequences]
    photos = SitePhotos(
        [poses[path] for path in paths],
        to_complex(positions),
        np.arange(len(sequences)).repeat(lengths),
        is_altitude_fixed,
    )
    tagged = [PhotoGeoreference.from_pose(pose) for pose in photos.poses]
    ties = [
        _build_keypoint_tie(index, indices[other], pixels, tagged)
        for index, path in enumerate(paths)
        for other, pixels in tie_points[path].items()
    ]
    pairs = [
        (start + first, start + second)
        for start, end in pairwise(accumulate(lengths, initial=0))
        for first, second in select_neighbor_pairs(positions[start:end], _NEIGHBOR_COUNT)
    ]
    matcher = _DetectionMatcher(tagged, [images[path] for path in paths])
    estimate = _add_detection_ties(photos, estimate_poses(photos, ties), pairs, matcher)
    return {
        paths[index]: photo for index, photo in _iter_registered_photos(estimate, tagged, origin)
    }


def _build_keypoint_tie(
    first: int, second: int, pixels: np.ndarray, tagged: Sequence[PhotoGeoreference]
) -> Tie:
    points = np.stack([tagged[first].to_meters(pixels[0]), tagged[second].to_meters(pixels[1])])
    return Tie(first, second, points, _KEYPOINT_DEVIATION * tagged[first].footprint.area ** 0.5)


def _add_detection_ties(
    photos: SitePhotos,
    estimate: PoseEstimate,
    pairs: Sequence[tuple[int, int]],
    matcher: _DetectionMatcher,
) -> PoseEstimate:
    """Match detections in rounds, each within the uncertainty that the previous one left."""
    photo_count = len(photos.poses)
    labels = label_components(photo_count, [tie[:2] for tie in estimate.ties])
    open_pairs = {pair for pair in pairs if labels[pair[0]] != labels[pair[1]]}
    for round_index in range(_MAX_ROUNDS):
        matches = {
            pair: match
            for pair in sorted(open_pairs)
            if (match := matcher.match_pair(estimate, *pair, allow_unguided=round_index == 0))
        }
        accepted = [pair for pair, match in matches.items() if match.margin > _CONFIDENT_MARGIN]
        if round_index or not accepted:
            labels = label_components(photo_count, [*(t[:2] for t in estimate.ties), *accepted])
            accepted += _select_bridges(matches, labels)
        if not accepted:
            break
        open_pairs.difference_update(accepted)
        new_ties = [matcher.build_tie(*pair, matches[pair]) for pair in accepted]
        estimate = estimate_poses(photos, [*estimate.ties, *new_ties])
    return estimate


def _select_bridges(
    matches: Mapping[tuple[int, int], PointMatch], labels: np.ndarray
) -> list[tuple[int, int]]:
    """Select ambiguous matches that cannot conflict: one for each component of ``labels``."""
    bridges, joined_labels = [], set[int]()
    for pair in sorted(matches, key=lambda pair: -matches[pair].margin):
        pair_labels = set(labels[list(pair)].tolist())
        if len(pair_labels) == 2 and joined_labels.isdisjoint(pair_labels):
            joined_labels |= pair_labels
            bridges.append(pair)
    return bridges


class _DetectionMatcher:
    """Holds the centers of each photo's untruncated boxes, in tagged ground coordinates."""

    def __init__(
        self, tagged: Sequence[PhotoGeoreference], images: Sequence[AnnotatedImage]
    ) -> None:
        class_indices: dict[str, int] = {}
        self.centers, self.labels, self.outlines, self.deviations = [], [], [], []
        for georeference, image in zip(tagged, images, strict=True):
            bboxes, size = to_xyxy_array(image.boxes), georeference.pose.size
            labels = [class_indices.setdefault(b.name, len(class_indices)) for b in image.boxes]
            is_usable = is_untruncated(bboxes, size)
            bboxes = bboxes[is_usable]
            box_size = float(np.median(compute_box_sizes(bboxes))) if len(bboxes) else 0
            # An object is untruncated if its center is half its size from the image's border.
            margin = min(box_size / 2 + 3, min(size) / 4)
            outline = georeference.outline.clip(margin, np.subtract(size, margin))
            self.centers.append(georeference.to_meters((bboxes[:, :2] + bboxes[:, 2:]) / 2))
            self.labels.append(np.array(labels, int)[is_usable])
            self.outlines.append(georeference.to_meters(outline))
            self.deviations.append(
                np.hypot(
                    _DETECTION_DEVIATION * georeference.footprint.area**0.5,
                    _BOX_CENTER_DEVIATION * box_size * georeference.pose.gsd,
                )
            )

    def match_pair(
        self, estimate: PoseEstimate, first: int, second: int, allow_unguided: bool
    ) -> PointMatch | None:
        """Match two photos' detections. With ``allow_unguided``, the tags may be far off."""
        point_count = min(len(self.centers[first]), len(self.centers[second]))
        if not point_count:
            return None
        source, target = (self._project_points(estimate, index) for index in (first, second))
        scale = abs(np.linalg.det(estimate.corrections[first])) ** 0.5
        deviation = scale * self.deviations[first]
        match = None
        overlap = source.region.intersection(target.region)
        if overlap.area and estimate.has_orientation[[first, second]].all():
            prior = _build_posterior_prior(estimate, first, second, overlap, deviation)
            match = match_point_sets(source, target, prior, deviation)
        is_weak = match is None or match.evidence < _MIN_UNGUIDED_EVIDENCE
        if is_weak and allow_unguided and point_count >= _MIN_UNGUIDED_POINTS:
            unguided = match_point_sets(
                source, target, _build_flat_prior(source, target), deviation
            )
            if (
                unguided
                and unguided.margin > _MIN_UNGUIDED_EVIDENCE
                and unguided.indices.shape[1] >= _MIN_UNGUIDED_POINTS
            ):
                return unguided
        return match if match and match.evidence > 0 else None

    def build_tie(self, first: int, second: int, match: PointMatch) -> Tie:
        """Convert ``match`` to a tie of a bounded number of points."""
        count = match.indices.shape[1]
        selected = np.linspace(0, count - 1, min(count, _MAX_TIE_POINTS)).astype(int)
        sources, targets = match.indices[:, selected]
        points = np.stack([self.centers[first][sources], self.centers[second][targets]])
        return Tie(first, second, points, self.deviations[first], is_from_keypoints=False)

    def _project_points(self, estimate: PoseEstimate, index: int) -> PointSet:
        correction = estimate.corrections[index]
        points = to_complex(apply_homography(correction, self.centers[index]))
        region = shapely.make_valid(
            shapely.Polygon(apply_homography(correction, self.outlines[index]))
        )
        return PointSet(points, self.labels[index], region)


def _build_posterior_prior(
    estimate: PoseEstimate, first: int, second: int, overlap: shapely.Polygon, deviation: float
) -> TransformPrior:
    """Return the distribution of the similarity transform between two photos in ``overlap``."""
    center, radius = complex(*overlap.centroid.coords[0]), overlap.area**0.5 / 2 + deviation
    arms = radius * 1j ** np.arange(4)
    errors = sample_position_errors(estimate.perturbations[first], center + arms)
    errors -= sample_position_errors(estimate.perturbations[second], center + arms)
    samples = np.stack([(errors / arms[:, None]).mean(axis=0), errors.mean(axis=0)])
    floor = np.diag([deviation / radius, deviation]) ** 2
    covariance = samples @ samples.conj().T / samples.shape[1] + floor
    return TransformPrior(center, np.zeros(2, complex), covariance)


def _build_flat_prior(source: PointSet, target: PointSet) -> TransformPrior:
    """Return a prior that allows any rotation, and baselines that are wrong by half."""
    source_center, target_center = (
        complex(*point_set.region.centroid.coords[0]) for point_set in (source, target)
    )
    shift_deviation = 2 * GPS_DEVIATION_METERS + abs(source_center - target_center)
    covariance = np.diag([1, shift_deviation**2]).astype(complex)
    return TransformPrior(source_center, np.array([-1, 0], complex), covariance)


def _iter_registered_photos(
    estimate: PoseEstimate, tagged: Sequence[PhotoGeoreference], origin: tuple[float, float]
) -> Iterator[tuple[int, RegisteredPhoto]]:
    methods = [RegistrationMethod.TAGS] * len(tagged)
    tie_errors: list[list[float]] = [[] for _ in tagged]
    for tie, error in zip(estimate.ties, estimate.tie_errors.tolist(), strict=True):
        for index in (tie.first, tie.second):
            tie_errors[index].append(error)
            if tie.is_from_keypoints:
                methods[index] = RegistrationMethod.KEYPOINTS
            elif methods[index] is RegistrationMethod.TAGS:
                methods[index] = RegistrationMethod.DETECTIONS
    for index in np.flatnonzero(estimate.has_orientation).tolist():
        homography = estimate.corrections[index] @ tagged[index].homography
        photo = RegisteredPhoto(
            PhotoGeoreference(tagged[index].pose, homography, origin),
            methods[index],
            float(estimate.altitude_factors[index]),
            estimate.perturbations[index],
            float(np.median(tie_errors[index])) if tie_errors[index] else None,
        )
        yield index, photo
