"""Output-preserving rewrites of a Swish-DenseNet detector that suit ONNX Runtime's kernels."""

from typing import Any

import torch
from torch import Tensor, nn

from mmfsuav.models import ProductFPN, SwishDenseNet

# ONNX Runtime reorders a feature map around each convolution unless its channels are a multiple.
_CHANNEL_BLOCK = 16


@torch.no_grad()
def rewrite_for_onnx(model: Any, int8: bool) -> None:
    """Rewrite ``model`` in place if it has a ``SwishDenseNet`` and a ``ProductFPN``."""
    if not isinstance(model.backbone, SwishDenseNet) or not isinstance(model.neck, ProductFPN):
        return
    stages: Any = model.backbone.stages
    # In an upstream config, other layers may consume the backbone's outputs too.
    if not int8 and not model.backbone.replaces_resnet and model.neck.levels.is_plain:
        _pad_growth_channels(model.backbone, model.neck)
    # A depthwise convolution equals the average pooling on feature maps of even size.
    if model.data_preprocessor.pad_size_divisor % model.backbone.out_strides[-1] == 0:
        for stage in stages[1:]:
            channels = stage[1].conv.in_channels
            stage[0] = nn.Conv2d(channels, channels, 2, 2, groups=channels, bias=False)
            stage[0].weight.fill_(0.25)


def _pad_growth_channels(backbone: Any, neck: Any) -> None:
    """Pad each dense layer's output to a multiple of ``_CHANNEL_BLOCK`` with unused channels."""
    laterals = dict(zip(backbone.out_indices, neck.laterals, strict=True))
    for index, stage in enumerate(backbone.stages):
        dense_layers = stage[-1].layers
        is_used = torch.ones(dense_layers[0][0].conv.in_channels, dtype=torch.bool)
        for bottleneck, growth_layer in dense_layers:
            _pad_input_channels(bottleneck.conv, is_used)
            growth_rate = growth_layer.conv.out_channels
            channels = torch.arange(growth_rate + -growth_rate % _CHANNEL_BLOCK)
            for module in (growth_layer.conv, growth_layer.norm):
                for tensor in (*module.parameters(), *module.buffers()):
                    tensor.data = tensor[channels % growth_rate] if tensor.dim() else tensor
            is_used = torch.cat([is_used, channels < growth_rate])
        transitions = (next_stage[1] for next_stage in backbone.stages[index + 1 : index + 2])
        for consumer in filter(None, [laterals.get(index), *transitions]):
            _pad_input_channels(consumer.conv, is_used)


def _pad_input_channels(conv: nn.Conv2d, is_used: Tensor) -> None:
    """Insert zero weights for the input channels where ``is_used`` is False."""
    weight = conv.weight.new_zeros(conv.out_channels, len(is_used), *conv.kernel_size)
    weight[:, is_used] = conv.weight
    conv.weight.data, conv.in_channels = weight, len(is_used)
