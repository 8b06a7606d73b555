"""Conversions between ``Boxes`` (numpy) and mmdet's ``InstanceData`` (torch)."""

import torch
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import get_box_tensor
from mmengine.structures import InstanceData
from torch import Tensor

from mmfsuav.structures.boxes import Boxes


def get_gt_boxes(sample: DetDataSample) -> Tensor:
    """Return the (N, 4) ground-truth boxes of ``sample``."""
    return get_box_tensor(sample.gt_instances.bboxes)


def get_ignored_boxes(sample: DetDataSample) -> Tensor:
    """Return the (N, 4) ignore regions of ``sample``; N is 0 if it has no such field."""
    if 'ignored_instances' in sample and 'bboxes' in sample.ignored_instances:
        return get_box_tensor(sample.ignored_instances.bboxes)
    return get_gt_boxes(sample)[:0]


def to_boxes(instances: InstanceData) -> Boxes:
    """Copy the ``bboxes``, ``scores`` and ``labels`` of ``instances`` to numpy."""
    tensors = instances.bboxes.float(), instances.scores.float(), instances.labels
    return Boxes.from_arrays(*(tensor.detach().cpu().numpy() for tensor in tensors))


def to_instance_data(boxes: Boxes) -> InstanceData:
    """Convert ``boxes`` to CPU tensors, with float32 ``bboxes`` and ``scores``."""
    bboxes, scores, labels, _ = map(torch.from_numpy, boxes.to_arrays())
    return InstanceData(bboxes=bboxes.float(), scores=scores.float(), labels=labels)
