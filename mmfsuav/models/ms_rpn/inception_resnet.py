"""ResNet backbones that return the outputs of named blocks."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from mmdet.models.backbones.resnet import Bottleneck, ResNet
from mmdet.registry import MODELS
from torch import Tensor

from mmfsuav.errors import InputError
from mmfsuav.models.common.layers import apply_conv_norm
from mmfsuav.models.ms_rpn.inception_bottleneck import InceptionBottleneck
from mmfsuav.models.ms_rpn.resnet_init import ResNetInit

STAGE_DEPTHS = {14: (1, 1, 1, 1), 26: (2, 2, 2, 2), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3)}
# The (stage, block) indices in ResNet-101. In a shorter stage, a name refers to the last block.
TAP_INDICES = dict(res2c=(0, 2), res3d=(1, 3), res4f=(2, 5), res4w=(2, 22), res5c=(3, 2))


def get_stage_depths(depth: int) -> tuple[int, ...]:
    """Return the number of blocks in each stage of a bottleneck ResNet with ``depth`` layers."""
    if depth not in STAGE_DEPTHS:
        raise InputError(f'depth must be one of {", ".join(map(str, STAGE_DEPTHS))}, got {depth}')
    return STAGE_DEPTHS[depth]


@MODELS.register_module()
class TappedResNet(ResNetInit, ResNet):
    """mmdet's bottleneck ResNet, with two smaller depths and outputs from inside a stage.

    Args:
        depth: 14, 26, 50 or 101.
        taps: The names of the blocks whose outputs are returned, in this order.
        out_indices: The stages whose last blocks are returned. If set, it overrides ``taps``.
        num_stages: Ignored, because the stages after the last output are not built.
        **kwargs: The arguments of mmdet's ``ResNet``, such as ``base_channels``.
    """

    arch_settings: ClassVar = {depth: (Bottleneck, n) for depth, n in STAGE_DEPTHS.items()}

    def __init__(
        self,
        depth: int,
        taps: Sequence[str] = ('res3d', 'res4f', 'res4w', 'res5c'),
        out_indices: Sequence[int] | None = None,
        num_stages: int | None = None,
        **kwargs: Any,
    ) -> None:
        if not taps or not set(taps) <= set(TAP_INDICES):
            raise InputError(f'taps must list names from {", ".join(TAP_INDICES)}, got {taps}')
        stage_depths = get_stage_depths(depth)
        self.taps = [
            (stage, min(block_index, stage_depths[stage] - 1))
            for stage, block_index in (TAP_INDICES[name] for name in taps)
        ]
        if out_indices is not None:
            self.taps = [(stage, stage_depths[stage] - 1) for stage in out_indices]
        num_stages = max(self.taps)[0] + 1
        for name, default in (('strides', (1, 2, 2, 2)), ('dilations', (1, 1, 1, 1))):
            kwargs[name] = kwargs.get(name, default)[:num_stages]
        super().__init__(depth, num_stages=num_stages, out_indices=(num_stages - 1,), **kwargs)
        self.out_channels = [4 * self.base_channels * 2**stage for stage, _ in self.taps]

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        """Return the outputs of the blocks in ``taps``, for images of shape (B, 3, H, W)."""
        x = x.contiguous(memory_format=torch.channels_last)
        x = self.stem(x) if self.deep_stem else apply_conv_norm(x, self.conv1, self.norm1).relu_()
        x = self.maxpool(x)
        outputs = {}
        for stage, name in enumerate(self.res_layers):
            for block_index, block in enumerate(getattr(self, name)):
                x = block(x)
                if (stage, block_index) in self.taps:
                    # mmcv's compiled RoI ops give wrong results for channels-last tensors.
                    outputs[stage, block_index] = x.contiguous()
        return tuple(outputs[tap] for tap in self.taps)


@MODELS.register_module()
class InceptionResNet(TappedResNet):
    """The MS-RPN paper's backbone: a :class:`TappedResNet` of :class:`InceptionBottleneck`."""

    arch_settings: ClassVar = {depth: (InceptionBottleneck, n) for depth, n in STAGE_DEPTHS.items()}
