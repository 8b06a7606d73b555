"""Matching detections to ground truth, and computing average precision (AP)."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from mmdet.evaluation.functional import average_precision

from mmfsuav.errors import InputError
from mmfsuav.structures.boxes import (
    OverlapMode,
    compute_box_areas,
    compute_overlaps,
    find_intersecting_pairs,
)

_MODE_NAMES = {'area': 'area', '11points': '11-point'}


class Matches(NamedTuple):
    """The matching result of one class. A size is the square root of a box's area.

    Attributes:
        scores: (D,) The score of each detection that is evaluated.
        is_true_positive: (D,) Whether it matches a ground-truth box.
        sizes: (D,) The size of that box for a true positive, and otherwise of the detection.
        gt_sizes: (G,) The size of each ground-truth box.
    """

    scores: np.ndarray
    is_true_positive: np.ndarray
    sizes: np.ndarray
    gt_sizes: np.ndarray


def concatenate_matches(parts: Iterable[Matches]) -> Matches:
    """Concatenate the results of one or more images or classes."""
    return Matches(*map(np.concatenate, zip(*parts, strict=True)))


def match_detections(
    bboxes: np.ndarray,
    scores: np.ndarray,
    gt_bboxes: np.ndarray,
    ignored_bboxes: np.ndarray,
    iou_threshold: float,
) -> Matches:
    """Match one image's detections of one class by Pascal VOC's rule, without its extra pixel.

    A detection is a true positive if it has the highest score among those that reach
    ``iou_threshold`` with the ground-truth box that they overlap most. One that reaches it with no
    such box is not evaluated if that fraction of its area lies in an ignore region.

    Args:
        bboxes: (D, 4) detections.
        scores: (D,) their scores.
        gt_bboxes: (G, 4) ground-truth boxes.
        ignored_bboxes: (I, 4) ignore regions.
        iou_threshold: The minimum IoU of a true positive.
    """
    order = np.argsort(-scores, kind='stable')
    bboxes, scores = bboxes[order], scores[order]
    ious, gt_indices = find_best_overlap(bboxes, gt_bboxes, 'iou')
    candidates = np.flatnonzero(ious >= iou_threshold)
    true_positives = candidates[np.unique(gt_indices[candidates], return_index=True)[1]]
    is_true_positive = np.zeros(len(bboxes), bool)
    is_true_positive[true_positives] = True

    sizes, gt_sizes = np.sqrt(compute_box_areas(bboxes)), np.sqrt(compute_box_areas(gt_bboxes))
    sizes[true_positives] = gt_sizes[gt_indices[true_positives]]
    is_in_ignore_region = find_best_overlap(bboxes, ignored_bboxes, 'iof')[0] >= iou_threshold
    keep = (ious >= iou_threshold) | ~is_in_ignore_region
    return Matches(scores[keep], is_true_positive[keep], sizes[keep], gt_sizes)


def find_best_overlap(
    bboxes: np.ndarray, other_bboxes: np.ndarray, mode: OverlapMode
) -> tuple[np.ndarray, np.ndarray]:
    """Return each box's maximum overlap with ``other_bboxes``, and the first index that has it.

    Both are 0 for a box that overlaps none. ``mode`` is as for ``compute_overlaps``.
    """
    bboxes, other_bboxes = (np.asarray(b, float).reshape(-1, 4) for b in (bboxes, other_bboxes))
    indices, other_indices = find_intersecting_pairs(bboxes, other_bboxes)
    overlaps = compute_overlaps(bboxes[indices], other_bboxes[other_indices], mode)
    order = np.lexsort((other_indices, -overlaps))
    best_pairs = order[np.unique(indices[order], return_index=True)[1]]
    max_overlaps, best_indices = np.zeros(len(bboxes)), np.zeros(len(bboxes), int)
    max_overlaps[indices[best_pairs]] = overlaps[best_pairs]
    best_indices[indices[best_pairs]] = other_indices[best_pairs]
    return max_overlaps, best_indices


def compute_ap(matches: Matches, mode: str, size_range: tuple[float, float] = (0, np.inf)) -> float:
    """Return the AP over the ground-truth boxes in ``size_range``, or NaN if there are none.

    ``mode`` is ``area`` for the area under the curve, or ``11points`` for VOC 2007's average.
    """
    min_size, max_size = size_range
    gt_count = np.count_nonzero((matches.gt_sizes >= min_size) & (matches.gt_sizes < max_size))
    if gt_count == 0:
        return np.nan
    keep = (matches.sizes >= min_size) & (matches.sizes < max_size)
    tp_counts, precision = _accumulate(matches.is_true_positive[keep], matches.scores[keep])
    if mode == 'area':
        return float(average_precision(tp_counts / gt_count, precision))
    # Compared as integers, because a recall of 0.3 is below 3 * 0.1 in floating point.
    samples = [precision[10 * tp_counts >= step * gt_count].max(initial=0) for step in range(11)]
    return float(np.mean(samples))


def compute_pr_curve(matches: Matches) -> tuple[np.ndarray, np.ndarray]:
    """Return precision and recall after each detection, by descending score.

    ``matches`` must have at least one ground-truth box.
    """
    tp_counts, precision = _accumulate(matches.is_true_positive, matches.scores)
    return precision, tp_counts / len(matches.gt_sizes)


def check_ap_mode(mode: str) -> None:
    """Raise ``InputError`` unless ``compute_ap`` supports ``mode``."""
    if mode not in _MODE_NAMES:
        raise InputError(f"mode must be 'area' or '11points'; got {mode!r}")


def format_ap_name(iou_threshold: float, mode: str | None = None) -> str:
    """Return a name such as ``AP50``, or with ``mode`` such as ``AP50 (11-point)``."""
    name = f'AP{round(100 * iou_threshold)}'
    return f'{name} ({_MODE_NAMES[mode]})' if mode else name


def _accumulate(is_true_positive: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the cumulative count of true positives and the precision, by descending score."""
    tp_counts = is_true_positive[np.argsort(-scores, kind='stable')].cumsum()
    return tp_counts, tp_counts / np.arange(1, len(tp_counts) + 1)
