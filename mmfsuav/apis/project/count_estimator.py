"""Estimate a total count, with a 95% interval, from a sample of cells that the user counts.

Cells are sampled in proportion to the detector's scores, as in DISCount (Perez et al., 2024), but
without replacement. Each cell gives an unbiased total (Des Raj, 1956) for any partition and any
positive probabilities, so both may depend on the earlier cells and on a refitted detector.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from mmfsuav.structures import AnnotatedImage, Window, compute_box_sizes, to_xyxy_array

MIN_CELL_COUNT = 5
_OBJECTS_PER_CELL = 5
_CELL_SIZE_RANGE = 2.5, 8  # In units of the median object size.
_BLOCK_SIZE = 4  # In grid cells. A block with few detections is sampled as one cell.
_UNIFORM_WEIGHT = 0.6  # Spread by area, relative to the total weight of the detections.
_CLUSTER_SIZE_FACTOR = 2  # Scores are below 1, and a cluster extends beyond its densest block.
_CLUSTER_MISS_PROBABILITY = 0.05
_MAX_CLUSTER_MARGIN = 1.0  # Relative to the sum of the detections' scores.


class SampleCell(NamedTuple):
    """A sampled window, with what the estimator needs to know about its draw."""

    image_index: int
    window: Window
    probability: float
    candidate_count: int  # Cells that could have been drawn, including this one.
    cluster_margin: float  # Objects in undetected clusters that the sample cannot rule out.


class CellCount(NamedTuple):
    """The user's count of the objects whose center is in ``cell``."""

    cell: SampleCell
    object_count: int


class CountEstimate(NamedTuple):
    """An estimated total, the bounds of its 95% interval, and the number of counted cells."""

    total: float
    low: float
    high: float
    cells: int

    def __str__(self) -> str:
        interval = f'95% interval {self.low:.0f} to {self.high:.0f}'
        return f'{self.total:.0f} ({interval}), from {self.cells} checked cells'


def compute_cell_size(images: Sequence[AnnotatedImage], class_name: str) -> int:
    """Return the side in pixels of a grid cell that contains about five objects."""
    boxes = [box for image in images for box in image.boxes if box.name == class_name]
    boxes = [box for box in boxes if (box.score or 0) > 0.3] or boxes
    object_size = float(np.median(compute_box_sizes(to_xyxy_array(boxes)))) if boxes else 32
    area = sum(image.width * image.height for image in images)
    cell_size = math.sqrt(_OBJECTS_PER_CELL * area / max(len(boxes), 1))
    return math.ceil(np.clip(cell_size, *(object_size * np.array(_CELL_SIZE_RANGE))))


def compute_cell_edges(length: int, cell_size: int) -> np.ndarray:
    """Return the pixel edges of the grid cells along an image axis of ``length`` pixels."""
    return np.linspace(0, length, max(round(length / cell_size), 1) + 1).astype(int)


class CellSampler:
    """Sample cells from a grid that covers each image exactly once.

    Args:
        images: The population, with detections down to a low score.
        class_name: The class whose detections weight the cells.
        cell_size: The side of a grid cell in pixels.
    """

    def __init__(self, images: Sequence[AnnotatedImage], class_name: str, cell_size: int) -> None:
        columns, block_offset = [], 0
        for image_index, image in enumerate(images):
            xs, ys = (compute_cell_edges(n, cell_size) for n in (image.width, image.height))
            boxes = [box for box in image.boxes if box.name == class_name]
            x, y = to_xyxy_array(boxes).reshape(-1, 2, 2).mean(axis=1).T
            scores = np.histogram2d(y, x, [ys, xs], weights=[b.score or 0 for b in boxes])[0]
            row, column = np.indices(scores.shape).reshape(2, -1)
            block_rows, block_columns = (math.ceil(n / _BLOCK_SIZE) for n in scores.shape)
            blocks = row * block_rows // scores.shape[0] * block_columns
            blocks += column * block_columns // scores.shape[1] + block_offset
            block_offset += block_rows * block_columns
            bounds = np.c_[xs[column], ys[row], xs[column + 1], ys[row + 1]]
            columns.append((np.full(len(row), image_index), bounds, scores.ravel(), blocks))
        self._image_indices, self._bounds, self._scores, self._blocks = (
            np.concatenate(column) for column in zip(*columns, strict=True)
        )
        self._areas = (self._bounds[:, 2:] - self._bounds[:, :2]).prod(axis=1).astype(float)
        self._cell_size = cell_size

    def sample_cell(
        self, counted: Sequence[CellCount], rng: np.random.Generator
    ) -> SampleCell | None:
        """Draw a cell that overlaps none of ``counted``, or return None if none is left."""
        total_score = max(self._scores.sum(), 1)
        uniform_weights = _UNIFORM_WEIGHT * total_score * self._areas / self._areas.sum()
        weights, is_counted = self._scores + uniform_weights, np.zeros(len(self._scores), bool)
        for cell, object_count in counted:
            is_inside = self._select_cells(cell, 0)
            is_counted |= is_inside
            # Missed objects are likely to have missed neighbors.
            if (missed_count := object_count - 2 * self._scores[is_inside].sum() - 1) > 0:
                is_near = self._select_cells(cell, 1.5 * self._cell_size)
                weights += is_near * missed_count / max((is_near & ~is_inside).sum(), 1)
        if is_counted.all():
            return None

        block_scores = np.bincount(self._blocks, self._scores)
        is_merged = (block_scores <= _OBJECTS_PER_CELL) & ~np.isin(
            np.arange(len(block_scores)), self._blocks[is_counted]
        )
        remaining = np.flatnonzero(~is_counted)
        blocks = self._blocks[remaining]
        keys = np.where(is_merged[blocks], -1 - blocks, remaining)
        candidates = np.unique(keys, return_inverse=True)[1]
        probabilities = np.bincount(candidates, weights[remaining]) / weights[remaining].sum()
        choice = rng.choice(len(probabilities), p=probabilities)
        members = remaining[candidates == choice]
        start, end = self._bounds[members, :2].min(axis=0), self._bounds[members, 2:].max(axis=0)
        return SampleCell(
            int(self._image_indices[members[0]]),
            Window(*start.tolist(), *(end - start).tolist()),
            float(probabilities[choice]),
            len(probabilities),
            self._compute_cluster_margin(block_scores, is_counted),
        )

    def _select_cells(self, cell: SampleCell, margin: float) -> np.ndarray:
        """Return the mask of the grid cells inside ``cell`` expanded by ``margin`` pixels."""
        left, top, width, height = cell.window
        x1, y1, x2, y2 = self._bounds.T
        is_inside = (x1 >= left - margin) & (x2 <= left + width + margin)
        is_inside &= (y1 >= top - margin) & (y2 <= top + height + margin)
        return is_inside & (self._image_indices == cell.image_index)

    def _compute_cluster_margin(self, block_scores: np.ndarray, is_counted: np.ndarray) -> float:
        """Bound the objects in clusters that both the detector and the sample may have missed.

        The sample variance cannot show a cluster that no cell has hit. Missed clusters are assumed
        to be as large as the largest excess of a block's scores over Poisson noise.
        """
        total_score = block_scores.sum()
        expected = total_score * np.bincount(self._blocks, self._areas) / self._areas.sum()
        excess = block_scores - expected - 3 * np.sqrt(expected)
        cluster_size = _CLUSTER_SIZE_FACTOR * max(excess.max(), 0)
        is_sparse = (block_scores <= expected)[self._blocks]
        if not is_sparse.any():
            return 0.0
        unchecked = self._areas[is_sparse & ~is_counted].sum() / self._areas[is_sparse].sum()
        if unchecked == 0:
            return 0.0
        # With this many clusters, all would lie in the unchecked area with the given probability.
        cluster_count = math.log(_CLUSTER_MISS_PROBABILITY) / math.log(min(unchecked, 1 - 1e-9))
        return float(min(cluster_count * cluster_size, _MAX_CLUSTER_MARGIN * total_score))


def estimate_total(counted: Sequence[CellCount]) -> CountEstimate | None:
    """Estimate the total from cells in the order in which they were drawn.

    Returns:
        The exact total if no cell is left, otherwise None for fewer than ``MIN_CELL_COUNT`` cells.
    """
    counts = np.array([object_count for _, object_count in counted], float)
    sample_size, counted_total = len(counts), float(counts.sum())
    if counted and counted[-1].cell.candidate_count == 1:
        return CountEstimate(counted_total, counted_total, counted_total, sample_size)
    if sample_size < MIN_CELL_COUNT:
        return None
    totals = counts.cumsum() - counts + counts / [cell.probability for cell, _ in counted]
    # A later draw is from fewer candidates, and so has a lower variance.
    cell_count = counted[0].cell.candidate_count
    remaining = np.maximum(cell_count - np.arange(sample_size), 2)
    weights = 1 / (remaining * (remaining - 1))
    weights /= weights.sum()
    total = max(float(weights @ totals), counted_total)
    variance = weights**2 @ (totals - total) ** 2 / (1 - weights @ weights)
    # A small sample can agree by chance, and omit the rare cell with a large error.
    uncounted = (total - counted_total) * max(1 - sample_size / cell_count, 0) + 1
    variance += ((total - counted_total) / sample_size) ** 2
    variance += uncounted * total / (16 * (counted_total + 1))
    half_width = scipy.special.stdtrit(1 / (weights @ weights) - 1, 0.975) * math.sqrt(variance)
    # The error is right-skewed: a cell can contain far more objects than predicted, not far fewer.
    upper_margin = max(total * math.expm1(min(half_width / max(total, 1), 1.5)), half_width)
    upper_margin = math.hypot(upper_margin, counted[-1].cell.cluster_margin)
    low = max(total - half_width, counted_total)
    return CountEstimate(total, float(low), total + upper_margin, sample_size)
