"""Swish-DenseNet, the backbone of Siamese FCOS (Table 1)."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from mmdet.utils import OptConfigType, OptMultiConfig
from mmengine.model import BaseModule
from torch import Tensor, nn

from mmfsuav.models.common.layers import FusedConvModule

_RESNET_ARGUMENTS = {'num_stages', 'strides', 'dilations', 'frozen_stages', 'norm_eval', 'style'}


class DenseBlock(nn.Module):
    """``depth`` layers, each of which appends ``growth_rate`` channels to its input."""

    def __init__(
        self, in_channels: int, depth: int, growth_rate: int, build_conv: Callable[..., nn.Module]
    ) -> None:
        super().__init__()
        self.out_channels = in_channels + depth * growth_rate
        mid_channels = 4 * growth_rate
        self.layers = nn.ModuleList(
            nn.Sequential(
                build_conv(channels, mid_channels, 1),
                build_conv(mid_channels, growth_rate, 3, padding=1),
            )
            for channels in range(in_channels, self.out_channels, growth_rate)
        )

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = torch.cat([x, layer(x)], dim=1)
        return x


@MODELS.register_module()
class SwishDenseNet(BaseModule):
    """A DenseNet without max pooling and with a shallow first block, to preserve small objects.

    By default the blocks have 224, 256, 416 and 496 channels at strides 4, 8, 16 and 32. The
    attributes ``out_channels`` and ``out_strides`` describe the returned blocks.

    Args:
        out_indices: The blocks to return. Later blocks are not built.
        growth_rate: The number of channels that each layer appends.
        depths: The number of layers in each block.
        stem_channels: The channels of the first two convolutions.
        norm_cfg: The normalization layer. Defaults to batch normalization.
        act_cfg: The activation. Defaults to Swish.
        depth: Set if this backbone replaces a ResNet in an upstream config. Each output is then
            zero-padded or truncated to that ResNet's number of channels.
        **resnet_options: That ResNet's other arguments. They and ``init_cfg`` are ignored, because
            this network has no pretrained weights.
    """

    def __init__(
        self,
        *,
        out_indices: Sequence[int] = (0, 1, 2),
        growth_rate: int = 24,
        depths: Sequence[int] = (4, 6, 12, 12),
        stem_channels: tuple[int, int] = (64, 128),
        norm_cfg: OptConfigType = None,
        act_cfg: OptConfigType = None,
        init_cfg: OptMultiConfig = None,
        depth: int | None = None,
        **resnet_options: Any,
    ) -> None:
        if unexpected := resnet_options.keys() - (_RESNET_ARGUMENTS if depth else set()):
            raise TypeError(f'SwishDenseNet got unexpected arguments: {sorted(unexpected)}')
        super().__init__(None if depth else init_cfg)
        norm_cfg = dict(norm_cfg, requires_grad=True) if norm_cfg and depth else norm_cfg
        if not out_indices or not set(out_indices) <= set(range(len(depths))):
            raise ValueError(f'out_indices must be in [0, {len(depths) - 1}], got {out_indices}')
        self.out_indices = sorted(set(out_indices))
        build_conv = partial(
            FusedConvModule,
            norm_cfg=norm_cfg or dict(type='BN'),
            act_cfg=act_cfg or dict(type='SiLU'),
        )
        first_channels, channels = stem_channels
        downsample: list[nn.Module] = [
            build_conv(3, first_channels, 3, 2, padding=1),
            build_conv(first_channels, channels, 3, 2, padding=1),
        ]
        self.stages = nn.ModuleList()
        stage_channels: list[int] = []
        for num_layers in depths[: self.out_indices[-1] + 1]:
            if stage_channels:
                # Average pooling commutes with a 1x1 convolution; pooling first saves 75% of FLOPs.
                channels = stage_channels[-1] // 2
                pool = nn.AvgPool2d(2, ceil_mode=True)
                downsample = [pool, build_conv(stage_channels[-1], channels, 1)]
            block = DenseBlock(channels, num_layers, growth_rate, build_conv)
            self.stages.append(nn.Sequential(*downsample, block))
            stage_channels.append(block.out_channels)
        self.out_channels = [stage_channels[index] for index in self.out_indices]
        self.out_strides = [4 * 2**index for index in self.out_indices]
        self.replaces_resnet = bool(depth)
        if depth:
            self.out_channels = [
                (256 if depth >= 50 else 64) << index for index in self.out_indices
            ]

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        """Return the outputs of the blocks in ``out_indices``, for images (B, 3, H, W)."""
        x = x.contiguous(memory_format=torch.channels_last)
        stage_outputs = []
        for stage in self.stages:
            x = stage(x)
            stage_outputs.append(x)
        outputs = [stage_outputs[index] for index in self.out_indices]
        if not self.replaces_resnet:
            return tuple(outputs)
        # Padding has no parameters. A projection would get no gradient on a level that the neck
        # skips, which fails in distributed training.
        return tuple(
            F.pad(output, (0, 0, 0, 0, channels - output.size(1), 0))
            for output, channels in zip(outputs, self.out_channels, strict=True)
        )
