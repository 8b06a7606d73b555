"""Deciding which tracks are distinct objects."""

from collections import Counter

import numpy as np

from mmfsuav.structures.boxes import compute_box_areas
from mmfsuav.survey.tracking.camera_motion import CameraPath
from mmfsuav.survey.tracking.observations import (
    Observations,
    compute_centers,
    compute_exit_time,
    compute_extents,
    estimate_outward_velocity,
    iter_tracks,
)
from mmfsuav.survey.tracking.stitching import MAX_GAP_SECONDS

_MIN_SECONDS, _MIN_HITS = 0.2, 2
_MAX_CONFIDENCE = 1.5
_WINDOW_SECONDS, _WINDOW_FRACTION = 2.0, 1 / 3
_LOOKAROUND_SECONDS = 0.5
_MERGE_IOU, _PART_IOF = 0.4, 0.7
_MIN_DUPLICATE_FRACTION = 0.6


def merge_duplicate_tracks(observations: Observations, track_ids: np.ndarray) -> np.ndarray:
    """Merge tracks whose boxes coincide in most of their common frames.

    The merged track keeps the most confident box of each frame, and the others get the id -1.
    """
    pairs = observations.find_overlapping_pairs(iou=_MERGE_IOU)
    pairs = pairs[:, (track_ids[pairs] >= 0).all(axis=0)]
    coinciding = set(map(tuple, pairs.T.tolist()))
    candidates = Counter((a, b) for a, b in track_ids[pairs].T.tolist() if a < b)
    involved_ids = np.where(np.isin(track_ids, track_ids[pairs]), track_ids, -1)
    boxes_by_frame = {
        int(track_ids[indices[0]]): dict(
            zip(observations.frames[indices].tolist(), indices.tolist(), strict=True)
        )
        for indices in iter_tracks(involved_ids)
    }
    parents: dict[int, int] = {}
    for pair, _ in candidates.most_common():
        roots = {_find_root(parents, track_id) for track_id in pair}
        if len(roots) == 1:
            continue
        source_id, target_id = sorted(roots, key=lambda root: len(boxes_by_frame[root]))
        source, target = boxes_by_frame[source_id], boxes_by_frame[target_id]
        common = [(index, target[frame]) for frame, index in source.items() if frame in target]
        if sum(pair in coinciding for pair in common) < _MIN_DUPLICATE_FRACTION * len(common):
            continue
        if any(observations.marked[list(pair)].all() for pair in common):
            continue
        for frame, index in boxes_by_frame.pop(source_id).items():
            other = target.get(frame, index)
            target[frame] = max(other, index, key=observations.confidences.__getitem__)
        parents[source_id] = target_id
    merged_ids = np.where(involved_ids >= 0, -1, track_ids)
    for track_id, boxes in boxes_by_frame.items():
        merged_ids[list(boxes.values())] = track_id
    return merged_ids


def _find_root(parents: dict[int, int], track_id: int) -> int:
    while track_id in parents:
        track_id = parents[track_id]
    return track_id


def confirm_tracks(
    observations: Observations, path: CameraPath, track_ids: np.ndarray, min_confidence: float
) -> np.ndarray:
    """Return ``track_ids`` with -1 for the tracks that do not count as objects."""
    frame_count = len(path.times)
    interval = float(np.median(np.diff(path.times))) if frame_count > 1 else 1
    min_hits = min(max(_MIN_HITS, round(_MIN_SECONDS / interval)), frame_count // 2)
    confirmed_ids = np.full(len(track_ids), -1)
    for indices in iter_tracks(track_ids):
        if observations.marked[indices].any() or (
            len(indices) >= min_hits
            and observations.confidences[indices].max() >= 1
            and any(
                _compute_confidence(observations, path, segment, interval) >= min_confidence
                for segment in _split_at_gaps(indices, path.times[observations.frames[indices]])
                if len(segment) >= min_hits
            )
        ):
            confirmed_ids[indices] = track_ids[indices]
    return _remove_part_tracks(observations, confirmed_ids)


def _split_at_gaps(indices: np.ndarray, times: np.ndarray) -> list[np.ndarray]:
    return np.split(indices, np.flatnonzero(np.diff(times) > MAX_GAP_SECONDS) + 1)


def _compute_confidence(
    observations: Observations, path: CameraPath, indices: np.ndarray, interval: float
) -> float:
    """Return a track's highest moving average of confidence over the frames with it in view.

    A miss counts as 0. So do the frames just before and after the track in which it would have
    been in view, because real objects rarely appear or vanish away from the image edge.
    """
    frames, bboxes = observations.frames[indices], observations.bboxes[indices]
    times, centers = path.times[frames], compute_centers(bboxes)
    margins = []
    for order in (slice(None), slice(None, None, -1)):
        seconds = compute_exit_time(
            centers[order][0],
            estimate_outward_velocity(centers[order], times[order]),
            compute_extents(bboxes[order][0]),
            observations.image_size,
        )
        margins.append(int(min(seconds, _LOOKAROUND_SECONDS) / interval))
    first, last = max(frames[0] - margins[0], 0), min(frames[-1] + margins[1], len(path.times) - 1)
    confidences = np.zeros(last - first + 1)
    confidences[frames - first] = observations.confidences[indices].clip(max=_MAX_CONFIDENCE)
    window = max(_WINDOW_SECONDS / interval, _WINDOW_FRACTION * len(confidences), 1)
    window = min(round(window), len(confidences))
    sums = np.append(0, confidences.cumsum())
    return float((sums[window:] - sums[:-window]).max() / window)


def _remove_part_tracks(observations: Observations, track_ids: np.ndarray) -> np.ndarray:
    """Remove the tracks that mostly lie within larger tracked boxes of their class."""
    inner, outer = observations.find_overlapping_pairs(iof=_PART_IOF)
    areas = compute_box_areas(observations.bboxes)
    is_part = (track_ids[outer] >= 0) & (areas[inner] < areas[outer])
    is_part &= observations.labels[inner] == observations.labels[outer]
    is_covered = np.zeros(len(track_ids), bool)
    is_covered[inner[is_part]] = True
    remaining_ids = track_ids.copy()
    for indices in iter_tracks(track_ids):
        is_duplicate = is_covered[indices].mean() > _MIN_DUPLICATE_FRACTION
        if is_duplicate and not observations.marked[indices].any():
            remaining_ids[indices] = -1
    return remaining_ids
