"""Assigners of anchors or proposals to ground-truth boxes."""

import math
from typing import Any

import torch
from mmdet.models.task_modules import AssignResult, MaxIoUAssigner
from mmdet.registry import TASK_UTILS
from mmdet.structures.bbox import bbox_overlaps, get_box_tensor
from mmengine.structures import InstanceData
from torch import Tensor

from mmfsuav.ops import compute_nwd
from mmfsuav.structures.boxes import compute_box_areas

_IGNORE_IOF_THRESHOLD = 0.5


@TASK_UTILS.register_module()
class IgnoringIoUAssigner(MaxIoUAssigner):
    """A ``MaxIoUAssigner`` that ignores negatives which lie in an ignored box or would match it.

    It replaces mmdet's ``ignore_iof_thr``, which has no effect in an image whose boxes are all
    ignored, and which removes the positives of an object inside an ignore region.
    """

    def assign(
        self,
        pred_instances: InstanceData,
        gt_instances: InstanceData,
        gt_instances_ignore: InstanceData | None = None,
        **kwargs: Any,
    ) -> AssignResult:
        """Assign ``pred_instances.priors``, with the arguments and result of ``MaxIoUAssigner``."""
        result = super().assign(pred_instances, gt_instances, None, **kwargs)
        if gt_instances_ignore is not None and len(gt_instances_ignore):
            priors = get_box_tensor(pred_instances.priors)[:, :4]
            ignored_boxes = get_box_tensor(gt_instances_ignore.bboxes)
            iou_thr = self.neg_iou_thr
            iou_thr = iou_thr[1] if isinstance(iou_thr, tuple) else iou_thr
            is_inside = bbox_overlaps(priors, ignored_boxes, 'iof') > _IGNORE_IOF_THRESHOLD
            is_ignored = (is_inside | (bbox_overlaps(priors, ignored_boxes) >= iou_thr)).any(dim=1)
            result.gt_inds[is_ignored & (result.gt_inds == 0)] = -1
        return result


@TASK_UTILS.register_module()
class NWDAssigner(IgnoringIoUAssigner):
    """Assign by IoU, and additionally assign each tiny object its nearest priors.

    A shift of a few pixels reduces a tiny box's IoU to 0, and a large anchor never reaches the IoU
    threshold. The normalized Wasserstein distance (NWD; Wang et al., 2021) ranks priors even if
    they do not overlap the box.

    Args:
        max_size: Objects with an area below ``max_size**2`` are tiny. None includes all objects.
        topk: The number of nearest priors per tiny object. A prior that is among the nearest of
            several objects is assigned to the one with the highest NWD.
        min_similarity: The minimum NWD of such an assignment, in [0, 1].
        scale: The distance in pixels at which NWD is 1/e.
        **kwargs: The arguments of ``MaxIoUAssigner``.
    """

    def __init__(
        self,
        *,
        max_size: float | None = 16,
        topk: int = 3,
        min_similarity: float = 0.1,
        scale: float = 12.8,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.max_size = math.inf if max_size is None else max_size
        self.topk = topk
        self.min_similarity = min_similarity
        self.scale = scale

    def assign(
        self,
        pred_instances: InstanceData,
        gt_instances: InstanceData,
        gt_instances_ignore: InstanceData | None = None,
        **kwargs: Any,
    ) -> AssignResult:
        """Assign ``pred_instances.priors``, with the arguments and result of ``MaxIoUAssigner``."""
        result = super().assign(pred_instances, gt_instances, gt_instances_ignore, **kwargs)
        gt_boxes = get_box_tensor(gt_instances.bboxes)
        tiny_indices = torch.where(compute_box_areas(gt_boxes) < self.max_size**2)[0]
        if len(tiny_indices) and len(pred_instances):
            priors = get_box_tensor(pred_instances.priors)
            prior_indices, matched_indices = self._match_by_nwd(gt_boxes[tiny_indices], priors)
            gt_indices = tiny_indices[matched_indices]
            result.gt_inds[prior_indices] = gt_indices + 1
            result.labels[prior_indices] = gt_instances.labels[gt_indices]
        return result

    def _match_by_nwd(self, gt_boxes: Tensor, priors: Tensor) -> tuple[Tensor, Tensor]:
        """Return the indices of the matched priors, and the index of each one's box."""
        similarity = compute_nwd(gt_boxes, priors[:, :4], self.scale)
        topk_scores, topk_indices = similarity.topk(min(self.topk, len(priors)), dim=1)
        prior_indices, columns = topk_indices.unique(return_inverse=True)
        scores = topk_scores.new_full((len(gt_boxes), len(prior_indices)), -1)
        max_scores, gt_indices = scores.scatter_(1, columns, topk_scores).max(dim=0)
        keep = max_scores >= self.min_similarity
        return prior_indices[keep], gt_indices[keep]
