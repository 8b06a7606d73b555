"""The feature pyramid of Siamese FCOS (section 4.2)."""

from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import Any

from mmcv.cnn import build_activation_layer, build_norm_layer
from mmdet.registry import MODELS
from mmdet.utils import OptConfigType, OptMultiConfig
from mmengine.model import BaseModule
from torch import Tensor, nn

from mmfsuav.models.common.layers import FusedConvModule
from mmfsuav.models.common.pyramid import PyramidLevels


@MODELS.register_module()
class ProductFPN(BaseModule):
    """A top-down pyramid that deconvolves each level and multiplies it into the next finer one.

    Args:
        in_channels: The inputs' channels, from fine to coarse. The stride doubles at each input.
        out_channels: The number of channels of every output.
        norm_cfg: The normalization layer. Defaults to batch normalization.
        act_cfg: The activation. Defaults to Swish.
        **level_options: ``num_outs``, ``start_level`` and the other arguments of mmdet's ``FPN``
            that :class:`PyramidLevels` accepts.
    """

    def __init__(
        self,
        *,
        in_channels: Sequence[int],
        out_channels: int = 64,
        norm_cfg: OptConfigType = None,
        act_cfg: OptConfigType = None,
        init_cfg: OptMultiConfig = None,
        **level_options: Any,
    ) -> None:
        super().__init__(init_cfg)
        self.levels = PyramidLevels(in_channels, out_channels, **level_options)
        in_channels = self.levels.channels
        norm_cfg = norm_cfg or dict(type='BN')
        act_cfg = act_cfg or dict(type='SiLU')
        build_conv = partial(FusedConvModule, out_channels=out_channels, norm_cfg=norm_cfg)
        self.laterals = nn.ModuleList(
            build_conv(channels, kernel_size=1, act_cfg=None) for channels in in_channels
        )
        self.upsamplers = nn.ModuleList(
            nn.Sequential(
                nn.ConvTranspose2d(out_channels, out_channels, 2, stride=2, bias=False),
                build_norm_layer(norm_cfg, out_channels)[1],
            )
            for _ in in_channels[1:]
        )
        self.activation = build_activation_layer(act_cfg)
        self.outputs = nn.ModuleList(
            build_conv(out_channels, kernel_size=3, padding=1, act_cfg=act_cfg) for _ in in_channels
        )
        self._init_factor_norms()

    def init_weights(self) -> None:
        super().init_weights()
        if not self.init_cfg:
            self._init_factor_norms()

    def _init_factor_norms(self) -> None:
        """Center both factors on 1, so that the product (1 + a)(1 + b) starts close to a sum."""
        for name, parameter in chain(
            self.laterals[:-1].named_parameters(), self.upsamplers.named_parameters()
        ):
            if parameter.dim() == 1:  # only the normalization layers have 1-D parameters
                nn.init.constant_(parameter, 1.0 if name.endswith('bias') else 0.5)

    def forward(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """Fuse the backbone's feature maps. Inputs and outputs are ordered from fine to coarse."""
        inputs = inputs[self.levels.used]
        outputs: list[Tensor] = []
        for index in reversed(range(len(self.laterals))):
            fused = self.laterals[index](inputs[index])
            if outputs:
                upsampled = self.upsamplers[index](outputs[0])
                fused = fused * upsampled[..., : fused.size(2), : fused.size(3)]
            outputs.insert(0, self.outputs[index](self.activation(fused)))
        return self.levels(outputs, inputs)
