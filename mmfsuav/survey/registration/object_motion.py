"""Linking the boxes of objects that move between photos.

A moving object leaves a trail of tracklets, each of which vanishes from ground that later photos
show again. Tracklets are linked only if the flight as a whole shows motion: if boxes appear near
those that have just vanished, more often than chance explains.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import scipy

from mmfsuav.survey.registration.geometry import to_xy
from mmfsuav.survey.registration.grouping import BoxGroups
from mmfsuav.survey.registration.observations import Observations

_MAX_TRANSIENT_RATE = 0.6  # a position with a higher detection rate holds a stationary object
_MAX_TRACK_RATE = 1.5  # a track with a higher rate would contain more than one object
_MAX_STEP_SIZES = 10  # the longest step between consecutive photos, in object sizes
_MIN_MOTION_EVIDENCE = 4  # logarithm of a likelihood ratio
_STEP_MARGIN = 1.5
_CANDIDATE_COUNT = 48


class _Tracklet(NamedTuple):
    members: list[int]  # in order of time
    rate: float
    has_appeared: bool  # an earlier photo shows its ground without it
    has_vanished: bool  # a later photo does


def link_moving_objects(
    observations: Observations, groups: Sequence[list[int]], footprint_size: float
) -> list[list[int]]:
    """Merge the ``groups`` of one class that are successive positions of moving objects.

    Args:
        observations: All boxes of a sequence.
        groups: The indices of the boxes at each position, in order of time.
        footprint_size: The typical side of a photo on the ground, in meters.

    Returns:
        The new groups, or ``groups`` if there is no evidence of motion.
    """
    tracklets = [tracklet for group in groups for tracklet in _split_group(observations, group)]
    size = float(np.median(observations.sizes[[group[0] for group in groups]]))
    max_step = _estimate_max_step(observations, tracklets, size, footprint_size)
    if max_step is None:
        return list(groups)
    tracks = BoxGroups(observations.photo_indices.tolist())
    for tracklet in tracklets:
        for index in tracklet.members[1:]:
            tracks.merge_groups(tracklet.members[0], index)
    linked_ends, linked_starts = set[int](), set[int]()
    for end, start in _list_candidate_links(observations, tracklets, max_step, footprint_size):
        if end in linked_ends or start in linked_starts:
            continue
        members = tracks.get_members(end) + tracks.get_members(start)
        if observations.compute_detection_rate(members) <= _MAX_TRACK_RATE:
            tracks.merge_groups(end, start)
            linked_ends.add(end)
            linked_starts.add(start)
    starts = (tracklet.members[0] for tracklet in tracklets)
    return [sorted(tracks.get_members(start)) for start in starts if start not in linked_starts]


def _split_group(observations: Observations, group: list[int]) -> Iterator[_Tracklet]:
    """Split a transient position at the photos that show it empty: others may pass there later."""
    runs, photos = [[group[0]]], observations.photo_indices
    is_transient = observations.compute_detection_rate(group) <= _MAX_TRANSIENT_RATE
    for index in group[1:]:
        previous = photos[runs[-1][-1]]
        has_gap = any(previous < photo < photos[index] for photo in observations.coverage[index])
        if is_transient and has_gap:
            runs.append([])
        runs[-1].append(index)
    for run in runs:
        yield _Tracklet(
            run,
            observations.compute_detection_rate(run),
            min(observations.coverage[run[0]]) < photos[run[0]],
            max(observations.coverage[run[-1]]) > photos[run[-1]],
        )


def _estimate_max_step(
    observations: Observations, tracklets: Sequence[_Tracklet], size: float, footprint_size: float
) -> float | None:
    """Return the distance that objects move between consecutive photos, or None if they do not."""
    photos, centers = observations.photo_indices, observations.centers
    transient = [tracklet for tracklet in tracklets if tracklet.rate <= _MAX_TRANSIENT_RATE]
    starts = defaultdict(list)
    for tracklet in transient:
        starts[photos[tracklet.members[0]]].append(centers[tracklet.members[0]])
    # For each box that the next photo should have shown: the distance to the nearest new box in
    # that photo, and the density of such boxes.
    rows = [
        (np.abs(np.subtract(points, centers[end])).min(initial=np.inf), len(points))
        for end in (tracklet.members[-1] for tracklet in transient)
        if photos[end] + 1 in observations.coverage[end] and observations.is_untruncated[end]
        for points in [starts[photos[end] + 1]]
    ]
    if not rows:
        return None
    distances, counts = np.array(rows).T
    radii = np.geomspace(size / 2, max(min(_MAX_STEP_SIZES * size, footprint_size / 2), size), 24)
    is_near = distances <= radii[:, None]
    chances = -np.expm1(-np.pi * (radii[:, None] / footprint_size) ** 2 * counts)
    chances = chances.clip(1e-9, 1 - 1e-9)
    # A mixture in which some fraction of the boxes is certain to have a successor within a radius.
    fractions = np.array([0.1, 0.3, 0.5, 0.7, 0.9, 0.99])[:, None, None]
    evidence = np.log(1 - fractions + fractions * is_near / chances).sum(axis=-1).max(axis=0)
    if evidence.max() < _MIN_MOTION_EVIDENCE:
        return None
    return _STEP_MARGIN * float(radii[evidence.argmax()])


def _list_candidate_links(
    observations: Observations,
    tracklets: Sequence[_Tracklet],
    max_step: float,
    footprint_size: float,
) -> list[tuple[int, int]]:
    """Return pairs of a tracklet's last box and a later tracklet's first, the likeliest first."""
    photos, centers = observations.photo_indices, observations.centers
    starts, ends = np.array([(t.members[0], t.members[-1]) for t in tracklets]).T
    has_appeared, has_vanished = np.array([(t.has_appeared, t.has_vanished) for t in tracklets]).T
    # Successors in the next photo, and then those that a later flight line finds.
    time_scale = 2 * max_step
    next_tree = scipy.spatial.KDTree(np.c_[to_xy(centers[starts]), time_scale * photos[starts]])
    queries = np.c_[to_xy(centers[ends]), time_scale * (photos[ends] + 1)]
    pairs = [
        (first, second)
        for first, neighbors in enumerate(next_tree.query_ball_point(queries, max_step))
        for second in neighbors
        if has_vanished[first] or has_appeared[second]
    ]
    if len(appeared := np.flatnonzero(has_appeared)):
        vanished = np.flatnonzero(has_vanished)
        ranks = np.arange(min(_CANDIDATE_COUNT, len(appeared))) + 1
        tree = scipy.spatial.KDTree(to_xy(centers[starts[appeared]]))
        nearest = appeared[tree.query(to_xy(centers[ends[vanished]]), ranks)[1]]
        pairs += zip(vanished.repeat(len(ranks)).tolist(), nearest.ravel().tolist(), strict=True)
    first_indices, second_indices = np.array(pairs, int).reshape(-1, 2).T
    links = np.c_[ends[first_indices], starts[second_indices]]
    gaps, distances = np.diff(photos[links])[:, 0], np.abs(np.diff(centers[links]))[:, 0]
    is_reachable = (gaps > 0) & (distances < np.minimum(max_step * gaps, footprint_size))
    links, gaps, distances = links[is_reachable], gaps[is_reachable], distances[is_reachable]
    # The negative log-likelihood of a random walk.
    costs = 2 * np.log(gaps) + (distances / max_step) ** 2 / gaps
    return [(end, start) for end, start in links[np.argsort(costs, kind='stable')].tolist()]
