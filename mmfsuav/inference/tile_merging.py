"""Merge the detections of overlapping tiles into one box for each object.

Boxes from two tiles are duplicates if they agree within the intersection of the tiles. This
separates a truncated object from an adjacent one, which the IoU of the full boxes cannot. A box
that may be truncated is kept only in its tile's core: the region that is nearer to the interior of
that tile than of any other. The cores partition the image.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import scipy  # imports its subpackages on first use, which keeps command startup fast

from mmfsuav.structures import Boxes, Grid
from mmfsuav.structures.boxes import (
    compute_box_areas,
    compute_overlaps,
    find_intersecting_pairs,
    intersect_boxes,
    is_duplicate,
)

_SAME_CLASS_IOU = 0.5
_OTHER_CLASS_IOU = 0.7
# The parts of a long diagonal object have a low IoU, but both span the tiles' intersection.
_DIAGONAL_IOMIN = 0.3
_DIAGONAL_SPAN_RATIO = 0.8
# A box may be truncated if it is within ratio * side + pixels of its tile's edge.
_EDGE_MARGIN_RATIO, _EDGE_MARGIN_PIXELS = 0.15, 2
_UNBOUNDED = 1e12


def merge_tiles(grid: Grid, tile_results: Sequence[Boxes]) -> Boxes:
    """Merge per-tile detections.

    Args:
        grid: The tiles.
        tile_results: The detections in each of ``grid.list_windows()``, in tile pixels.

    Returns:
        One box for each object, in image pixels.
    """
    if len(tile_results) == 1:
        return tile_results[0]
    tile_indices = np.repeat(np.arange(len(tile_results)), list(map(len, tile_results)))
    boxes = Boxes.cat(tile_results)
    boxes.corners[:] += np.array([2 * window[:2] for window in grid.list_windows()])[tile_indices]
    extents, cores = _compute_tile_regions(grid)
    is_interior = _is_interior(boxes.corners, extents[tile_indices])
    core_areas = compute_box_areas(intersect_boxes(boxes.corners, cores[tile_indices]))
    keep = is_interior | (core_areas > 0)
    boxes, tile_indices, is_interior = boxes[keep], tile_indices[keep], is_interior[keep]

    pairs = _match_across_tiles(boxes, tile_indices, extents, cores)
    adjacency = scipy.sparse.coo_array(
        (np.ones(len(pairs), bool), tuple(pairs.T)), shape=(len(boxes), len(boxes))
    )
    groups = scipy.sparse.csgraph.connected_components(adjacency, directed=False)[1]
    is_matched = np.bincount(groups)[groups] > 1
    centers, box_cores = (boxes.corners[:, :2] + boxes.corners[:, 2:]) / 2, cores[tile_indices]
    is_in_core = ((centers >= box_cores[:, :2]) & (centers < box_cores[:, 2:])).all(axis=1)
    fused = _fuse_groups(boxes[is_matched], groups[is_matched], is_interior[is_matched])
    return Boxes.cat([boxes[~is_matched & (is_in_core | is_interior)], fused])


def _compute_tile_regions(grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """Return the (T, 4) extents and cores of the tiles, both unbounded at the image's edges."""

    def compute_bounds(spans: list[slice]) -> np.ndarray:
        middles = [-_UNBOUNDED, *((a.stop + b.start) / 2 for a, b in pairwise(spans)), _UNBOUNDED]
        starts = [-_UNBOUNDED, *(span.start for span in spans[1:])]
        stops = [*(span.stop for span in spans[:-1]), _UNBOUNDED]
        return np.array([[starts, stops], [middles[:-1], middles[1:]]])

    x = np.tile(compute_bounds(grid.columns), len(grid.rows))
    y = np.repeat(compute_bounds(grid.rows), len(grid.columns), axis=2)
    extents, cores = np.stack([x[:, 0], y[:, 0], x[:, 1], y[:, 1]], axis=2)
    return extents, cores


def _match_across_tiles(
    boxes: Boxes, tile_indices: np.ndarray, extents: np.ndarray, cores: np.ndarray
) -> np.ndarray:
    """Return (P, 2) indices of boxes that are each other's best duplicate in the other's tile."""
    # Cores are disjoint, so at least one box of a pair extends beyond its core.
    clipped = intersect_boxes(boxes.corners, cores[tile_indices])
    crossing = np.flatnonzero((clipped != boxes.corners).any(axis=1))
    second, first = find_intersecting_pairs(boxes.corners, boxes.corners[crossing])
    first = crossing[first]
    in_other_tile = tile_indices[first] != tile_indices[second]
    first, second = first[in_other_tile], second[in_other_tile]

    regions = intersect_boxes(extents[tile_indices[first]], extents[tile_indices[second]])
    first_parts = intersect_boxes(boxes.corners[first], regions)
    second_parts = intersect_boxes(boxes.corners[second], regions)
    min_sides = np.minimum(_compute_sides(first_parts), _compute_sides(second_parts))
    spans_region = (min_sides > _DIAGONAL_SPAN_RATIO * _compute_sides(regions)).any(axis=1)
    is_same_class = boxes.labels[first] == boxes.labels[second]
    is_match = is_duplicate(
        first_parts,
        second_parts,
        iou=np.where(is_same_class, _SAME_CLASS_IOU, _OTHER_CLASS_IOU),
        iomin=np.where(is_same_class & spans_region, _DIAGONAL_IOMIN, np.inf),
    )

    mean_scores = np.sqrt(boxes.scores[first] * boxes.scores[second])
    quality = is_same_class + compute_overlaps(first_parts, second_parts) * mean_scores
    order = np.flatnonzero(is_match)[np.argsort(-quality[is_match], kind='stable')]
    pairs = np.stack([first[order], second[order]], axis=1)
    # A key identifies (box, other tile). Its first occurrence is the box's best match there.
    keys = pairs * len(extents) + tile_indices[pairs[:, ::-1]]
    is_best = np.zeros(keys.size, bool)
    is_best[np.unique(keys, return_index=True)[1]] = True
    return pairs[is_best.reshape(-1, 2).all(axis=1)]


def _is_interior(bboxes: np.ndarray, extents: np.ndarray) -> np.ndarray:
    """Return whether each box is too far from its tile's edges to be truncated."""
    margins = np.minimum(bboxes[:, :2] - extents[:, :2], extents[:, 2:] - bboxes[:, 2:])
    return (margins - _EDGE_MARGIN_RATIO * _compute_sides(bboxes)).min(axis=1) > _EDGE_MARGIN_PIXELS


def _fuse_groups(boxes: Boxes, groups: np.ndarray, is_interior: np.ndarray) -> Boxes:
    """Return each group's highest-scoring interior box, or else the bounding box of the group."""
    order = np.lexsort((-boxes.scores, ~is_interior, groups))
    boxes, starts = boxes[order], np.unique(groups[order], return_index=True)[1]
    top_left = np.minimum.reduceat(boxes.corners[:, :2], starts)
    bottom_right = np.maximum.reduceat(boxes.corners[:, 2:], starts)
    best, bounds = boxes[starts], np.hstack([top_left, bottom_right])
    return best.with_corners(np.where(is_interior[order][starts, None], best.corners, bounds))


def _compute_sides(bboxes: np.ndarray) -> np.ndarray:
    return np.maximum(bboxes[:, 2:] - bboxes[:, :2], 0)
