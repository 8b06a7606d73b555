"""A single-output FPN for small networks that detect objects of similar size."""

from collections.abc import Sequence

import torch.nn.functional as F
from mmcv.cnn import ConvModule
from mmdet.registry import MODELS
from torch import Tensor, nn

from mmfsuav.models.common.norm_eval import NormEvalMixin


@MODELS.register_module()
class OneMapNeck(NormEvalMixin):
    """Merges three feature maps top-down like an FPN, and outputs only the finest level.

    The output is L2-normalized at each location, which stabilizes a head at a high learning rate.

    Args:
        in_channels: The channels of each input, finest first.
        out_channels: The channels of the output.
        mid_channels: The channels at the second level, which has most of the computation.
        norm_eval: Whether to freeze the batch normalization statistics.
    """

    def __init__(
        self,
        *,
        in_channels: Sequence[int],
        out_channels: int = 96,
        mid_channels: int = 128,
        norm_eval: bool = False,
    ) -> None:
        super().__init__()
        self.norm_eval = norm_eval
        lateral_channels = out_channels, mid_channels, mid_channels
        self.laterals = nn.ModuleList(map(_build_conv, in_channels, lateral_channels, strict=True))
        self.context = nn.Sequential(
            _build_conv(mid_channels, mid_channels, 3, act=True),
            _build_conv(mid_channels, mid_channels, 3),
        )
        self.narrow = _build_conv(mid_channels, out_channels)
        self.merge = _build_conv(out_channels, out_channels, 3)

    def forward(self, inputs: Sequence[Tensor]) -> tuple[Tensor]:
        fine, middle, coarse = (
            lateral(x) for lateral, x in zip(self.laterals, inputs, strict=True)
        )
        middle = middle + _upsample_2x(coarse)
        middle = self.narrow((middle + self.context(middle.relu())).relu())
        merged = self.merge((fine + _upsample_2x(middle)).relu())
        return (merged * (merged.square().sum(dim=1, keepdim=True) + 1e-6).rsqrt(),)


def _upsample_2x(x: Tensor) -> Tensor:
    return F.interpolate(x, scale_factor=2, mode='bilinear')


def _build_conv(
    in_channels: int, out_channels: int, kernel_size: int = 1, act: bool = False
) -> ConvModule:
    layers = dict(norm_cfg=dict(type='BN'), act_cfg=dict(type='ReLU') if act else None)
    return ConvModule(in_channels, out_channels, kernel_size, padding=kernel_size // 2, **layers)
