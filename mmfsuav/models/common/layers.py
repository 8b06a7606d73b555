"""Convolutions that fuse their batch normalization at inference."""

import torch
import torch.nn.functional as F
from mmcv.cnn import ConvModule
from torch import Tensor, nn


def apply_conv_norm(x: Tensor, conv: nn.Conv2d, norm: nn.Module) -> Tensor:
    """Return ``norm(conv(x))`` for a ``conv`` without bias.

    At inference a batch normalization is fused into the weights. This is done on each call, which
    is cheap and needs no cache invalidation.
    """
    if not isinstance(norm, nn.BatchNorm2d | nn.SyncBatchNorm):
        return norm(conv(x))
    mean, variance = norm.running_mean, norm.running_var
    if torch.is_grad_enabled() or norm.training or mean is None or variance is None:
        return norm(conv(x))
    gain = norm.weight * torch.rsqrt(variance + norm.eps)
    weight, bias = conv.weight * gain[:, None, None, None], norm.bias - gain * mean
    return F.conv2d(x, weight, bias, conv.stride, conv.padding, conv.dilation, conv.groups)


class FusedConvModule(ConvModule):
    """A ``ConvModule`` that computes convolution and normalization with :func:`conv_norm`."""

    def forward(self, x: Tensor, activate: bool = True, norm: bool = True) -> Tensor:
        if not (norm and self.with_norm):
            return super().forward(x, activate, norm)
        x = apply_conv_norm(x, self.conv, self.norm)
        return self.activate(x) if activate and self.with_activation else x
