"""The boxes of one shot as arrays, and operations on their grouping into tracks."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy  # loads its submodules on first use, after the command has validated its arguments

from mmfsuav.structures.boxes import compute_box_sizes, find_duplicate_pairs, is_untruncated

_VELOCITY_WINDOW_SECONDS = 0.3


class Observations(NamedTuple):
    """Boxes in order of their frames."""

    bboxes: np.ndarray  # (N, 4) xyxy in pixels
    frames: np.ndarray  # (N,) indices into the shot's CameraPath
    confidences: np.ndarray  # (N,) score over the class's threshold
    labels: np.ndarray  # (N,) class indices
    marked: np.ndarray  # (N,) whether the user drew the box
    image_size: tuple[int, int]

    def find_overlapping_pairs(self, **thresholds: float) -> np.ndarray:
        """Return the (2, P) pairs of distinct boxes in one frame, in order of their frames.

        Args:
            thresholds: The minimum overlaps, as for ``find_duplicate_pairs``.
        """
        starts = np.flatnonzero(np.diff(self.frames, prepend=-1))
        pairs = [np.zeros((2, 0), int)]
        for start, bboxes in zip(starts, np.split(self.bboxes, starts[1:]), strict=False):
            pairs.append(start + find_duplicate_pairs(bboxes, bboxes, **thresholds))
        indices = np.hstack(pairs)
        return indices[:, indices[0] != indices[1]]


def compute_centers(bboxes: np.ndarray) -> np.ndarray:
    return (bboxes[..., :2] + bboxes[..., 2:]) / 2


def compute_extents(bboxes: np.ndarray) -> np.ndarray:
    """Return the widths and heights, at least 1 pixel each."""
    return (bboxes[..., 2:] - bboxes[..., :2]).clip(min=1)


def compute_sizes(bboxes: np.ndarray) -> np.ndarray:
    """Return the object sizes, at least 1 pixel each. The tracker measures distances in them."""
    return compute_box_sizes(bboxes).clip(min=1)


def iter_tracks(track_ids: np.ndarray) -> Iterator[np.ndarray]:
    """Yield each track's increasing box indices. A negative id means no track."""
    order = np.flatnonzero(track_ids >= 0)
    order = order[np.argsort(track_ids[order], kind='stable')]
    if len(order):
        yield from np.split(order, np.flatnonzero(np.diff(track_ids[order])) + 1)


def complete_truncated_boxes(bboxes: np.ndarray, image_size: tuple[int, int]) -> np.ndarray:
    """Extend one track's boxes past the image edge, to the size of its nearest complete box."""
    is_complete = is_untruncated(bboxes, image_size)
    if is_complete.all() or not is_complete.any():
        return bboxes
    indices, complete_indices = np.arange(len(bboxes)), np.flatnonzero(is_complete)
    nearest = np.interp(indices, complete_indices, np.arange(len(complete_indices))).round()
    extents = compute_extents(bboxes)
    missing = (extents[complete_indices[nearest.astype(int)]] - extents).clip(min=0)
    margins = np.hstack([bboxes[:, :2], image_size - bboxes[:, 2:]])
    is_at_edge = margins <= margins.min(axis=1, keepdims=True).clip(min=0) + 1
    return bboxes + is_at_edge * np.hstack([-missing, missing])


def estimate_outward_velocity(points: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return the displacement per second of a track extrapolated past its ``points[0]``.

    Reverse both arrays to extrapolate past the last point.
    """
    elapsed = np.abs(times - times[0])
    index = min(np.searchsorted(elapsed, _VELOCITY_WINDOW_SECONDS), len(times) - 1)
    return (points[0] - points[index]) / (elapsed[index] or 1)


def compute_exit_time(
    center: np.ndarray, velocity: np.ndarray, margins: np.ndarray, image_size: tuple[int, int]
) -> float:
    """Return the seconds until ``center`` leaves the image shrunk by the (x, y) ``margins``."""
    lower, upper = center - margins, image_size - margins - center
    if min(*lower, *upper) < 0:
        return 0
    return float((np.where(velocity < 0, lower, upper) / np.abs(velocity).clip(min=1e-9)).min())


def find_neighbors(queries: np.ndarray, points: np.ndarray, count: int) -> tuple[np.ndarray, ...]:
    """Return the index pairs of each query with its ``count`` nearest ``points``."""
    if not (count := min(count, len(points))):
        return np.zeros(0, int), np.zeros(0, int)
    neighbors = scipy.spatial.cKDTree(points).query(queries, count)[1]
    return np.arange(len(queries)).repeat(count), neighbors.ravel()


def solve_assignment(rows: np.ndarray, columns: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """Select candidate pairs with the maximum total gain, using each row and column at most once.

    Returns:
        Indices of the selected pairs. A pair whose gain is not positive is never selected.
    """
    candidates = np.flatnonzero(gains > 0)
    rows, columns = rows[candidates], columns[candidates]
    is_alone = (np.bincount(rows)[rows] == 1) & (np.bincount(columns)[columns] == 1)
    if is_alone.all():
        return candidates
    contested = candidates[~is_alone]
    rows, columns = (np.unique_inverse(side[~is_alone])[1] for side in (rows, columns))
    # Each row has an extra column, which stands for leaving it unassigned.
    all_rows, column_count = np.arange(rows.max() + 1), columns.max() + 1
    # Integers, because the sparse solver may not terminate on floating-point near-ties.
    weights = np.append(np.ceil(1e4 * gains[contested]) + 1, np.ones(len(all_rows)))
    coordinates = np.append(rows, all_rows), np.append(columns, column_count + all_rows)
    graph = scipy.sparse.csr_array((weights, coordinates))
    assigned = scipy.sparse.csgraph.min_weight_full_bipartite_matching(graph, maximize=True)[1]
    return np.append(candidates[is_alone], contested[assigned[rows] == columns])
