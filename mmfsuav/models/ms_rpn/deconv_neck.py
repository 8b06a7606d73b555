"""The necks of MS-RPN, which upsample the feature map that RoIs are pooled from."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.registry import MODELS
from mmengine.model import BaseModule
from torch import Tensor, nn

from mmfsuav.errors import InputError
from mmfsuav.models.common.layers import FusedConvModule
from mmfsuav.models.common.pyramid import PyramidLevels


@MODELS.register_module()
class DeconvNeck(BaseModule):
    """Upsample the first feature map by 2, and pass the others through.

    The upsampling is a depthwise 4x4 deconvolution. It is initialized to bilinear interpolation,
    so that its output matches ImageNet weights in the RoI head.

    With ``num_outs``, the neck replaces mmdet's ``FPN`` instead: each output level is the
    deconvolved input of the next coarser level.

    Args:
        in_channels: The first map's number of channels; with ``num_outs``, every input's.
        out_channels: With ``num_outs``, the number of channels of every output.
        num_outs: The number of pyramid levels, as in ``FPN``.
        **level_options: With ``num_outs``, the other arguments of :class:`PyramidLevels`.
    """

    def __init__(
        self,
        in_channels: Any,
        out_channels: int | None = None,
        num_outs: int | None = None,
        **level_options: Any,
    ) -> None:
        super().__init__()
        self.is_pyramid = num_outs is not None
        if self.is_pyramid:
            self._init_pyramid_layers(in_channels, out_channels, num_outs=num_outs, **level_options)
        elif level_options:
            raise InputError(
                f'{type(self).__name__} got {level_options} without num_outs. Set num_outs to use '
                'the neck as an FPN, or remove these arguments'
            )
        else:
            self._init_layers(in_channels, out_channels)

    def _init_layers(self, in_channels: Any, out_channels: Any) -> None:
        if out_channels is not None:
            raise InputError(
                f'DeconvNeck got out_channels={out_channels} without num_outs. Set num_outs to use '
                'the neck as an FPN, or remove out_channels'
            )
        self.deconv = _build_bilinear_deconv(in_channels)

    def _init_pyramid_layers(
        self, in_channels: Sequence[int], out_channels: Any, **level_options: Any
    ) -> None:
        self.levels = PyramidLevels(in_channels, out_channels, **level_options)
        level_channels = self.levels.channels
        self.laterals = nn.ModuleList(
            nn.Conv2d(channels, out_channels, 1)
            for channels in self._select_lateral_channels(level_channels)
        )
        self.doublers = nn.ModuleList(DeconvNeck(out_channels) for _ in level_channels[1:])
        self.blends = nn.ModuleList(
            nn.Conv2d(out_channels, out_channels, 3, padding=1) for _ in level_channels
        )

    def _select_lateral_channels(self, level_channels: list[int]) -> list[int]:
        # The finest input only determines an output's size, unless it is the only input.
        return level_channels[1:] or level_channels

    def forward(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """Transform the backbone's feature maps as the class describes."""
        return self._forward_pyramid(inputs) if self.is_pyramid else self._forward_roi_map(inputs)

    def _forward_roi_map(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        return (self.deconv(inputs[0]), *inputs[1:])

    def _forward_pyramid(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        inputs = inputs[self.levels.used]
        lateral_inputs = inputs[-len(self.laterals) :]
        laterals = [conv(x) for conv, x in zip(self.laterals, lateral_inputs, strict=True)]
        outputs = self._merge_levels(laterals, inputs)
        return self.levels([conv(x) for conv, x in zip(self.blends, outputs, strict=True)], inputs)

    def _merge_levels(self, laterals: list[Tensor], inputs: Sequence[Tensor]) -> list[Tensor]:
        upsampled = [
            _crop_like(upsampler([laterals[level]])[0], inputs[level])
            for level, upsampler in enumerate(self.doublers)
        ]
        return [*upsampled, laterals[-1]]


@MODELS.register_module()
class FusedDeconvNeck(DeconvNeck):
    """Add finer feature maps to the deconvolved one. Not in the paper.

    The first input is deconvolved and added to the second, which feeds the RPN's first level. That
    sum is deconvolved again and added to the third input, which gives the map for the RoI head.
    The outputs are the second sum, the first sum, and the remaining inputs.

    With ``num_outs``, the neck replaces mmdet's ``FPN`` instead: each output level is its own
    input plus the deconvolved next coarser level.

    Args:
        in_channels: The channels of the first three inputs, whose stride halves from one to the
            next; with ``num_outs``, those of every input, from fine to coarse.
        out_channels: The number of channels of the sums.
        num_outs: The number of pyramid levels, as in ``FPN``.
        **level_options: With ``num_outs``, the other arguments of :class:`PyramidLevels`.
    """

    def __init__(
        self,
        in_channels: Sequence[int],
        out_channels: int,
        num_outs: int | None = None,
        **level_options: Any,
    ) -> None:
        super().__init__(in_channels, out_channels, num_outs, **level_options)

    def _init_layers(self, in_channels: Sequence[int], out_channels: int) -> None:
        norm_cfg = dict(type='BN')
        self.deconv = _build_bilinear_deconv(out_channels)
        self.context, self.detail, self.finest = (
            FusedConvModule(channels, out_channels, 1, norm_cfg=norm_cfg, act_cfg=None)
            for channels in in_channels
        )
        self.blend = FusedConvModule(out_channels, out_channels, 3, padding=1, norm_cfg=norm_cfg)
        self.second = DeconvNeck(out_channels)

    def _select_lateral_channels(self, level_channels: list[int]) -> list[int]:
        return level_channels

    def _forward_roi_map(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        upsampled, lateral = self.deconv(self.context(inputs[0])), self.detail(inputs[1])
        rpn_map = self.blend(_crop_like(upsampled, lateral) + lateral)
        upsampled, lateral = self.second.deconv(rpn_map), self.finest(inputs[2])
        return (_crop_like(upsampled, lateral) + lateral, rpn_map, *inputs[3:])

    def _merge_levels(self, laterals: list[Tensor], inputs: Sequence[Tensor]) -> list[Tensor]:
        outputs = [laterals[-1]]
        for level in reversed(range(len(laterals) - 1)):
            upsampled = self.doublers[level]([outputs[0]])[0]
            outputs.insert(0, _crop_like(upsampled, laterals[level]) + laterals[level])
        return outputs


def _build_bilinear_deconv(channels: int) -> nn.ConvTranspose2d:
    deconv = nn.ConvTranspose2d(
        channels, channels, 4, stride=2, padding=1, groups=channels, bias=False
    )
    kernel = torch.tensor([0.25, 0.75, 0.75, 0.25])
    deconv.weight.data.copy_(kernel.outer(kernel))
    return deconv


def _crop_like(upsampled: Tensor, reference: Tensor) -> Tensor:
    """Remove the extra row or column of ``upsampled`` where ``reference`` has an odd size."""
    return upsampled[..., : reference.size(2), : reference.size(3)]
