"""A replacement for ``mmcv._ext``, the compiled ops that ``mmcv-lite`` omits.

Each function has the signature of the op it replaces, and writes in place where that op does.
"""

import importlib.machinery
import importlib.util
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn

import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor

from mmfsuav.ops import soft_nms

MODULE_NAME = 'mmcv._ext'
_SOFT_NMS_METHODS = ('naive', 'linear', 'gaussian')
_AVERAGE_POOLING = 1


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    boxes = _apply_offset(boxes.float(), offset)
    return torchvision.ops.nms(boxes, scores.float(), iou_threshold)


def softnms(
    boxes: Tensor,
    scores: Tensor,
    dets: Tensor,
    iou_threshold: float,
    sigma: float,
    min_score: float,
    method: int,
    offset: int,
) -> Tensor:
    new_scores, keep_indices = soft_nms(
        _apply_offset(boxes, offset),
        scores,
        iou_threshold=iou_threshold,
        sigma=sigma,
        min_score=min_score,
        method=_SOFT_NMS_METHODS[method],
    )
    dets[: len(keep_indices)] = torch.cat([boxes[keep_indices], new_scores[:, None]], dim=1)
    return keep_indices


def roi_align_forward(
    features: Tensor,
    rois: Tensor,
    output: Tensor,
    argmax_y: Tensor,
    argmax_x: Tensor,
    aligned_height: int,
    aligned_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    pool_mode: int,
    aligned: bool,
) -> None:
    if pool_mode != _AVERAGE_POOLING:
        _raise_unsupported("roi_align with pool_mode='max'")
    size = (aligned_height, aligned_width)
    rois = rois.to(features.dtype)
    output.copy_(
        torchvision.ops.roi_align(features, rois, size, spatial_scale, sampling_ratio, aligned)
    )


def roi_align_backward(
    grad_output: Tensor,
    rois: Tensor,
    argmax_y: Tensor,
    argmax_x: Tensor,
    grad_input: Tensor,
    aligned_height: int,
    aligned_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    pool_mode: int,
    aligned: bool,
) -> None:
    gradient = torch.ops.torchvision._roi_align_backward(
        grad_output,
        rois.to(grad_output.dtype),
        spatial_scale,
        aligned_height,
        aligned_width,
        *grad_input.shape,
        sampling_ratio,
        aligned,
    )
    grad_input.copy_(gradient)


def sigmoid_focal_loss_forward(
    logits: Tensor, target: Tensor, weight: Tensor, output: Tensor, gamma: float, alpha: float
) -> None:
    output.copy_(_compute_focal_loss(logits, target, weight, gamma, alpha))


def sigmoid_focal_loss_backward(
    logits: Tensor, target: Tensor, weight: Tensor, grad_input: Tensor, gamma: float, alpha: float
) -> None:
    with torch.enable_grad():
        leaf = logits.detach().requires_grad_()
        loss = _compute_focal_loss(leaf, target, weight, gamma, alpha).sum()
    grad_input.copy_(torch.autograd.grad(loss, leaf)[0])


def _compute_focal_loss(
    logits: Tensor, target: Tensor, weight: Tensor, gamma: float, alpha: float
) -> Tensor:
    # A target equal to the number of classes is background.
    one_hot = F.one_hot(target, logits.size(1) + 1)[:, :-1].float()
    loss = torchvision.ops.sigmoid_focal_loss(logits.float(), one_hot, alpha, gamma)
    return loss * weight[target, None] if weight.numel() else loss


def _apply_offset(boxes: Tensor, offset: int) -> Tensor:
    """Apply mmcv's ``offset``, which counts a box's last pixel in its size."""
    return boxes + boxes.new_tensor([0, 0, offset, offset])


def _raise_unsupported(op: str) -> NoReturn:
    raise NotImplementedError(
        f'The mmcv op {op} needs compiled mmcv, and this environment has mmcv-lite. Build mmcv 2.1 '
        'from source to replace it.'
    )


def _get_unsupported_op(name: str) -> Callable[..., Any]:
    # mmcv asserts at import that every op exists, so the error is deferred to the call.
    if name.startswith('__'):
        raise AttributeError(name)
    return lambda *args, **kwargs: _raise_unsupported(name)


def install() -> None:
    """Provide ``mmcv._ext`` unless the compiled module is installed."""
    if importlib.util.find_spec(MODULE_NAME) is not None:
        return
    module = ModuleType(MODULE_NAME, __doc__)
    module.__spec__ = importlib.machinery.ModuleSpec(MODULE_NAME, loader=None)
    ops: list[Callable[..., Any]] = [
        nms,
        softnms,
        roi_align_forward,
        roi_align_backward,
        sigmoid_focal_loss_forward,
        sigmoid_focal_loss_backward,
    ]
    vars(module).update({op.__name__: op for op in ops}, __getattr__=_get_unsupported_op)
    sys.modules[MODULE_NAME] = module
