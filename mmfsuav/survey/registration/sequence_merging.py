"""Finding the objects that several sensors or flights of one site have in common."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy
import shapely

from mmfsuav.survey.registration.cross_view_association import UNCERTAINTY_FACTOR, GroundObject
from mmfsuav.survey.registration.geometry import to_xy
from mmfsuav.survey.registration.observations import compute_relative_uncertainty

_NEIGHBOR_COUNT = 12
_MAX_OFFSET_METERS = 8  # between two sequences that no keypoints tie together
_MIN_OFFSET_VOTES = 3
_MIN_SHARED_FRACTION = 0.5
_MATCHED_FIELDS = 'center', 'tolerance', 'errors'


class SequenceObjects(NamedTuple):
    """What one sensor found on one flight."""

    flight: int
    objects: list[GroundObject]
    coverage: shapely.Geometry  # the union of the photos' footprints


def merge_sequences(sequences: Sequence[SequenceObjects]) -> list[list[GroundObject]]:
    """Group the objects of a site's ``sequences`` that are the same.

    Sensors of one flight see the same objects. Different flights do only if most objects of a
    class are at the same positions in both, as trees are; otherwise their counts add up.

    Returns:
        For each distinct object, its views in the sequences that found it.
    """
    merged: list[list[GroundObject]] = []
    for class_name in dict.fromkeys(o.class_name for s in sequences for o in s.objects):
        flights: dict[int, list[list[GroundObject]]] = {}
        coverages: dict[int, shapely.Geometry] = {}
        for flight, objects, coverage in sequences:
            views = [[item] for item in objects if item.class_name == class_name]
            flight_views = flights.setdefault(flight, [])
            _merge_views(flight_views, views, _match_objects(flight_views, views))
            coverages[flight] = shapely.union(coverages.get(flight, coverage), coverage)
        distinct: list[list[GroundObject]] = []
        earlier_coverage = shapely.Polygon()
        for flight, views in flights.items():
            pairs = _match_objects(distinct, views)
            pairs = [(i, j) for i, j in pairs if not views[j][0].is_moving]
            visible_count = min(
                _count_inside(distinct, coverages[flight]), _count_inside(views, earlier_coverage)
            )
            is_same_scene = len(pairs) > _MIN_SHARED_FRACTION * visible_count
            _merge_views(distinct, views, pairs if is_same_scene else [])
            earlier_coverage = earlier_coverage.union(coverages[flight])
        merged += distinct
    return merged


def _merge_views(
    references: list[list[GroundObject]],
    views: Sequence[list[GroundObject]],
    pairs: Sequence[tuple[int, int]],
) -> None:
    for reference_index, index in pairs:
        references[reference_index] += views[index]
    matched = {index for _, index in pairs}
    references.extend(view for index, view in enumerate(views) if index not in matched)


def _count_inside(views: Sequence[list[GroundObject]], region: shapely.Geometry) -> int:
    centers = np.array([view[0].center for view in views], complex)
    return int(shapely.contains_xy(region, centers.real, centers.imag).sum())


def _match_objects(
    first: Sequence[list[GroundObject]], second: Sequence[list[GroundObject]]
) -> list[tuple[int, int]]:
    """Return one-to-one pairs of indices, matching the closest first."""
    if not (first and second):
        return []
    (reference_centers, reference_tolerances, reference_errors), (centers, tolerances, errors) = (
        [np.array([getattr(view[0], name) for view in views]) for name in _MATCHED_FIELDS]
        for views in (first, second)
    )
    ranks = np.arange(min(_NEIGHBOR_COUNT, len(first))) + 1
    neighbors = scipy.spatial.KDTree(to_xy(reference_centers)).query(to_xy(centers), ranks)[1]
    offsets = reference_centers[neighbors] - centers[:, None]
    gates = np.maximum(tolerances[:, None], reference_tolerances[neighbors])
    uncertainties = compute_relative_uncertainty(errors[:, None], reference_errors[neighbors])
    if np.median(uncertainties) > np.median(gates) / 4:
        offsets -= _vote_for_offset(offsets, float(np.median(gates)) / 2)
    distances = np.abs(offsets)
    is_close = distances < gates + UNCERTAINTY_FACTOR * uncertainties
    candidates = np.c_[neighbors[is_close], np.nonzero(is_close)[0]]
    pairs: dict[int, int] = {}
    matched = set[int]()
    for reference_index, index in candidates[
        np.argsort(distances[is_close], kind='stable')
    ].tolist():
        if reference_index not in pairs and index not in matched:
            pairs[reference_index] = index
            matched.add(index)
    return list(pairs.items())


def _vote_for_offset(offsets: np.ndarray, radius: float) -> complex:
    """Return the most common of the complex ``offsets``, or 0 if none is common."""
    offsets = offsets[np.abs(offsets) < _MAX_OFFSET_METERS]
    offsets = offsets[np.argsort(np.abs(offsets))]
    # A bounded sample of the candidates keeps the time linear.
    candidates = offsets[:: len(offsets) // 1000 + 1]
    tree = scipy.spatial.KDTree(to_xy(offsets))
    votes = tree.query_ball_point(to_xy(candidates), radius, return_length=True)
    if votes.max(initial=0) < _MIN_OFFSET_VOTES:
        return 0
    return complex(offsets[np.abs(offsets - candidates[votes.argmax()]) <= radius].mean())
