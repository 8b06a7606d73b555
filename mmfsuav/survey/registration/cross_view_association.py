"""Finding the boxes of a registered photo sequence that show one object."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy

from mmfsuav.structures import AnnotatedImage
from mmfsuav.survey.registration.geometry import group_indices, to_xy
from mmfsuav.survey.registration.grouping import BoxGroups
from mmfsuav.survey.registration.object_motion import link_moving_objects
from mmfsuav.survey.registration.observations import Observations, compute_relative_uncertainty
from mmfsuav.survey.registration.photo_registration import RegisteredPhoto

UNCERTAINTY_FACTOR = 2  # the gate grows by this many RMS errors of the poses
_NEIGHBOR_COUNT = 24
_MIN_RELATIVE_RATE = 0.5  # of the typical detection rate, for an object to count by itself
_MIN_SCORE_QUANTILE = 0.25


class GroundObject(NamedTuple):
    """One object, as one sensor saw it on one flight."""

    members: list[tuple[Path, int]]  # each box's photo, and its index there
    class_name: str
    score: float  # the mean over the photos of its ground, with 0 where it was missed
    center: complex  # in meters
    tolerance: float  # around ``center``, within which it was seen
    errors: np.ndarray  # (K,) complex samples of the error of ``center``
    is_moving: bool


def associate_across_photos(
    images: Sequence[AnnotatedImage], photos: Sequence[RegisteredPhoto]
) -> list[GroundObject]:
    """Group the boxes of one sequence into objects.

    Args:
        images: The detections of each photo, in order of capture.
        photos: Their georeferences.

    Returns:
        The objects. Boxes that the other photos of their ground do not confirm are in none.
    """
    if not any(image.boxes for image in images):
        return []
    observations = Observations.from_photos(images, photos)
    footprint_size = (
        float(np.median([photo.georeference.footprint.area for photo in photos])) ** 0.5
    )
    positions = _group_by_position(observations)
    position_starts = {index: group[0] for group in positions for index in group}
    groups = []
    for indices in group_indices(observations.labels[[group[0] for group in positions]]):
        class_positions = [positions[index] for index in indices]
        tracks = link_moving_objects(observations, class_positions, footprint_size)
        groups += _select_confirmed(observations, tracks)
    first_indices = list(accumulate((len(image.boxes) for image in images), initial=0))
    objects = []
    for group in sorted(groups):
        photo_indices = observations.photo_indices[group].tolist()
        members = [
            (images[photo_index].path, index - first_indices[photo_index])
            for index, photo_index in zip(group, photo_indices, strict=True)
        ]
        complete = observations.select_complete(group)
        is_moving = len({position_starts[index] for index in complete}) > 1
        objects.append(_build_object(observations, group, members, is_moving))
    return objects


def _group_by_position(observations: Observations) -> list[list[int]]:
    """Merge the closest pairs first, while the groups' centers are within the pair's gate."""
    centers = observations.centers
    groups = BoxGroups(observations.photo_indices.tolist())
    for first, second, gate in _iter_close_pairs(observations):
        if groups.can_merge(first, second):
            first_center, second_center = (
                centers[observations.select_complete(groups.get_members(index))].mean()
                for index in (first, second)
            )
            if abs(first_center - second_center) < gate:
                groups.merge_groups(first, second)
    return groups.list_groups()


def _iter_close_pairs(observations: Observations) -> Iterator[tuple[int, int, float]]:
    _, photos, labels, centers, _, tolerances, errors, is_untruncated, _ = observations
    ranks = np.arange(min(_NEIGHBOR_COUNT, len(centers))) + 1
    distances, neighbors = scipy.spatial.KDTree(to_xy(centers)).query(to_xy(centers), ranks)
    uncertainties = np.stack(
        [compute_relative_uncertainty(errors, errors[column]) for column in neighbors.T], axis=1
    )
    gates = np.maximum(tolerances[:, None], tolerances[neighbors])
    gates += UNCERTAINTY_FACTOR * uncertainties
    is_close = (distances < gates) & (photos[:, None] != photos[neighbors])
    is_close &= labels[:, None] == labels[neighbors]
    first, second = np.nonzero(is_close)[0], neighbors[is_close]
    # A truncated box's center is not its object's, so those are merged last.
    order = np.lexsort((distances[is_close], ~(is_untruncated[first] & is_untruncated[second])))
    return zip(*(array[order].tolist() for array in (first, second, gates[is_close])), strict=True)


def _select_confirmed(observations: Observations, groups: Sequence[list[int]]) -> list[list[int]]:
    """Drop the groups of one class that most photos of their ground contradict.

    The standard is the detection rate of the class on this flight, so a detector that misses
    often loses no objects by it. A group far below that rate is a false detection, or a fragment
    of an object that could not be followed. Fragments with a typical score add up: the best of
    them count, as many as would give their total rate.
    """
    boxes = observations.boxes
    rates = np.array([observations.compute_detection_rate(group) for group in groups])
    typical_rate = min(float(np.median(rates.repeat([len(group) for group in groups]))), 1)
    rates /= typical_rate
    is_marked = np.array([any(boxes[index].marked for index in group) for group in groups])
    is_confirmed = is_marked | (rates > _MIN_RELATIVE_RATE - 1e-6)
    scores = np.array([np.mean([boxes[index].score or 0 for index in group]) for group in groups])
    min_score = np.quantile(scores[is_confirmed], _MIN_SCORE_QUANTILE) - 1e-6
    fragments = np.flatnonzero(~is_confirmed & (scores >= min_score))
    fragments = fragments[np.argsort(-rates[fragments] * scores[fragments], kind='stable')]
    is_confirmed[fragments[: round(rates[fragments].sum())]] = True
    return [groups[index] for index in np.flatnonzero(is_confirmed)]


def _build_object(
    observations: Observations, group: list[int], members: list[tuple[Path, int]], is_moving: bool
) -> GroundObject:
    boxes, complete = observations.boxes, observations.select_complete(group)
    score = float(np.mean([boxes[index].score or 0 for index in complete]))
    score *= min(observations.compute_detection_rate(group), 1)
    center = complex(observations.centers[complete].mean())
    travel = np.abs(observations.centers[complete] - center).max() if is_moving else 0
    return GroundObject(
        members,
        boxes[group[0]].name,
        1.0 if any(boxes[index].marked for index in group) else score,
        center,
        float(observations.tolerances[group].max() + travel),
        observations.errors[complete].mean(axis=0),
        is_moving,
    )
