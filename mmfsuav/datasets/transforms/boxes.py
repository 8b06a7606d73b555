"""Array access to the ground-truth boxes in a pipeline's ``results``."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from mmdet.structures.bbox import BaseBoxes

type Results = dict[str, Any]


def get_boxes(results: Results) -> np.ndarray:
    """Return ``gt_bboxes`` as an (N, 4) array, whether it is an array or an mmdet box type."""
    boxes = results['gt_bboxes']
    return boxes.numpy() if isinstance(boxes, BaseBoxes) else boxes


def set_boxes(results: Results, boxes: np.ndarray) -> None:
    """Replace ``gt_bboxes`` by the (N, 4) ``boxes``, keeping its type."""
    previous = results['gt_bboxes']
    boxes = np.ascontiguousarray(boxes, dtype=np.float32)
    results['gt_bboxes'] = type(previous)(boxes) if isinstance(previous, BaseBoxes) else boxes


def add_boxes(results: Results, boxes: Sequence[np.ndarray], labels: Sequence[int]) -> None:
    """Append ``boxes`` with their ``labels`` to the ground truth. None of them is ignored."""
    set_boxes(results, np.vstack([get_boxes(results), *boxes]))
    results['gt_bboxes_labels'] = np.r_[results['gt_bboxes_labels'], np.array(labels, np.int64)]
    results['gt_ignore_flags'] = np.r_[results['gt_ignore_flags'], np.zeros(len(labels), bool)]
