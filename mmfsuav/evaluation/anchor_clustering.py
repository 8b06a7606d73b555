"""Measuring how well anchors cover a dataset's boxes, and fitting anchors to them."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from mmfsuav.structures.boxes import compute_overlaps

# At any position, a square that is this many steps long has IoU 0.5 with an anchor of its size.
_MIN_STEPS_PER_SIDE = 2.73
_MAX_BOXES = 20_000


class AnchorLevel(NamedTuple):
    """The anchors of one feature level, which are centered on multiples of ``step``."""

    sizes: np.ndarray  # (A, 2) widths and heights
    step: int


def compute_max_anchor_iou(bboxes: np.ndarray, levels: Sequence[AnchorLevel]) -> np.ndarray:
    """Return the maximum IoU of each of the (N, 4) ``bboxes`` with an anchor of ``levels``."""
    centers = (bboxes[:, :2] + bboxes[:, 2:]) / 2
    max_ious = np.zeros(len(bboxes))
    for sizes, step in levels:
        nearest_centers = step * np.round(centers / step)
        for size in sizes:
            anchors = np.hstack([nearest_centers - size / 2, nearest_centers + size / 2])
            max_ious = np.maximum(max_ious, compute_overlaps(bboxes, anchors))
    return max_ious


def compute_best_possible_recall(
    bboxes: np.ndarray, levels: Sequence[AnchorLevel], iou_threshold: float = 0.5
) -> float:
    """Return the fraction of ``bboxes`` that reach ``iou_threshold`` with some anchor."""
    return float(np.mean(compute_max_anchor_iou(bboxes, levels) >= iou_threshold))


def cluster_anchors(
    bboxes: np.ndarray, strides: Sequence[int], count: int = 8
) -> list[AnchorLevel]:
    """Cluster the shapes of ``bboxes`` into at most ``count`` anchors, and choose each step.

    An anchor is assigned to the coarsest of ``strides`` that is dense enough for it. A level that
    receives none gets one square anchor, because it cannot be empty.
    """
    bboxes = _sample_boxes(bboxes)
    log_sizes = np.log(bboxes[:, 2:] - bboxes[:, :2])
    centroids = scipy.cluster.vq.kmeans(log_sizes, min(count, len(log_sizes)), iter=5, seed=0)[0]
    sizes = np.unique(np.exp(centroids).round().clip(min=1).astype(int), axis=0)
    sizes = sizes[np.argsort(sizes.prod(axis=1))]
    max_steps = np.sqrt(sizes.prod(axis=1)) / _MIN_STEPS_PER_SIDE
    level_indices = np.digitize(max_steps, strides[1:])
    levels = []
    for index, stride in enumerate(strides):
        if index not in level_indices:
            levels.append(AnchorLevel(np.full((1, 2), 5 * stride), stride))
            continue
        max_step = max_steps[level_indices == index].min()
        step = next((step for step in (2 * stride, stride) if step <= max_step), stride // 2)
        levels.append(AnchorLevel(sizes[level_indices == index], step))
    return levels


def build_anchor_levels(
    strides: Sequence[int], scales: Sequence[float], ratios: Sequence[float]
) -> list[AnchorLevel]:
    """Return the anchors that mmdet's ``AnchorGenerator`` has for the same arguments."""
    unit_sizes = np.array(
        [(scale / ratio**0.5, scale * ratio**0.5) for ratio in ratios for scale in scales]
    )
    return [AnchorLevel(stride * unit_sizes, stride) for stride in strides]


def fit_anchor_scales(
    bboxes: np.ndarray, strides: Sequence[int], ratios: Sequence[float] = (0.5, 1.0, 2.0)
) -> list[float]:
    """Return the ``scales`` of ``AnchorGenerator`` that maximize the mean IoU with ``bboxes``.

    A feature pyramid's levels span the octaves, so it gets two scales, and a single level five.
    """
    bboxes = _sample_boxes(bboxes)
    scales = 2 ** (np.arange(-3, 11) / 2)
    ious = np.array(
        [compute_max_anchor_iou(bboxes, build_anchor_levels(strides, [s], ratios)) for s in scales]
    )
    subsets = map(list, itertools.combinations(range(len(scales)), 2 if len(strides) > 1 else 5))
    best_subset = max(subsets, key=lambda subset: ious[subset].max(axis=0).mean())
    return scales[best_subset].round(1).tolist()


def _sample_boxes(bboxes: np.ndarray) -> np.ndarray:
    return np.random.default_rng(0).permutation(bboxes)[:_MAX_BOXES]
