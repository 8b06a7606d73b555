"""Soft-NMS as an NMS type for any head's ``test_cfg``."""

from dataclasses import dataclass

import torch
from mmdet.registry import TASK_UTILS
from torch import Tensor

from mmfsuav.ops import soft_nms
from mmfsuav.stack.nms_types import register_nms_type


@TASK_UTILS.register_module()
@register_nms_type
@dataclass
class SoftNMS:
    """Selected by ``nms=dict(type='SoftNMS')``. The fields are arguments of ``ops.soft_nms``."""

    iou_threshold: float = 0.5
    method: str = 'linear'
    sigma: float = 0.5
    min_score: float = 1e-3

    def __call__(self, boxes: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
        """Return (M, 5) boxes with decayed scores in descending order, and their indices."""
        new_scores, keep = soft_nms(boxes, scores, **vars(self))
        return torch.cat([boxes[keep], new_scores[:, None]], dim=1), keep
