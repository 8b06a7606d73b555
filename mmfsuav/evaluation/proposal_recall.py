"""The recall of a region proposal network."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from mmdet.registry import METRICS
from mmengine.evaluator import BaseMetric
from mmengine.logging import print_log

from mmfsuav.evaluation.average_precision import find_best_overlap
from mmfsuav.evaluation.detection_metric import select_boxes
from mmfsuav.visualization.recall_curves import format_recall_key

IOU_THRESHOLDS = tuple(percent / 100 for percent in range(50, 100, 5))


@METRICS.register_module()
class ProposalRecall(BaseMetric):
    """The fraction of ground-truth boxes that a top-scoring proposal overlaps, by IoU threshold.

    The proposals come from ``ProposalHook``.

    Args:
        proposals: The number of proposals to use per image.
        iou_thresholds: The thresholds at which recall is reported.
    """

    default_prefix = 'proposals'

    def __init__(
        self,
        *,
        proposals: int = 100,
        iou_thresholds: Sequence[float] = IOU_THRESHOLDS,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.proposals = proposals
        self.iou_thresholds = iou_thresholds

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        """Append the maximum IoU of each ground-truth box, or None without proposals."""
        for sample in data_samples:
            ious = None
            if proposals := sample.get('pred_proposals'):
                order = proposals['scores'].argsort(descending=True).cpu().numpy()
                top_bboxes = select_boxes(proposals)[order[: self.proposals]]
                ious = find_best_overlap(select_boxes(sample['gt_instances']), top_bboxes, 'iou')[0]
            self.results.append(ious)

    def compute_metrics(self, results: list[Any]) -> dict[str, float]:
        """Return the recall at each of ``iou_thresholds``."""
        if any(ious is None for ious in results):
            message = 'No proposal recall: it needs an RPN, ProposalHook, and a run without --tta'
            print_log(message, 'current', logging.WARNING)
            return {}
        ious = np.concatenate(results)
        return {
            format_recall_key(self.proposals, threshold): float(np.mean(ious >= threshold))
            for threshold in (self.iou_thresholds if len(ious) else ())
        }
