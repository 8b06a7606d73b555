"""ResNet's last stage, applied to each RoI."""

from typing import Any, Self

import torch
from mmdet.models.backbones.resnet import Bottleneck
from mmdet.models.layers import ResLayer
from mmdet.registry import MODELS
from torch import Tensor, nn

from mmfsuav.errors import InputError
from mmfsuav.models.ms_rpn.inception_bottleneck import InceptionBottleneck
from mmfsuav.models.ms_rpn.inception_resnet import get_stage_depths
from mmfsuav.models.ms_rpn.resnet_init import ResNetInit


@MODELS.register_module()
class Res5Head(ResNetInit):
    """A ``shared_head`` like mmdet's ``ResLayer``, with a configurable block type and width.

    Follow it with ``BBoxHead(with_avg_pool=True)`` for the global average pooling.

    Args:
        depth: The depth of the ResNet whose last stage this is.
        in_channels: The number of channels of the RoI features.
        out_channels: The number of output channels.
        stage: Must be 3. It is accepted so that this head can replace ``ResLayer`` in a config.
        stride: The stride of the first block.
        inception: Use :class:`InceptionBottleneck` instead of ResNet's bottleneck.
        norm_eval: Freeze the batch normalization statistics during training.
        **kwargs: The arguments of a ResNet stage, such as ``norm_cfg`` and ``style``.
    """

    def __init__(
        self,
        *,
        depth: int,
        in_channels: int = 1024,
        out_channels: int = 2048,
        stage: int = 3,
        stride: int = 1,
        inception: bool = True,
        norm_eval: bool = True,
        init_cfg: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(init_cfg)
        if stage != 3:
            raise InputError(f'Res5Head requires stage=3, the last stage of a ResNet, got {stage}')
        self.norm_eval = norm_eval
        block = InceptionBottleneck if inception else Bottleneck
        # The attribute has ResNet's name, so that ImageNet checkpoints load.
        self.layer4 = ResLayer(
            block, in_channels, out_channels // 4, get_stage_depths(depth)[3], stride, **kwargs
        )

    def forward(self, roi_feats: Tensor) -> Tensor:
        return self.layer4(roi_feats.contiguous(memory_format=torch.channels_last))

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self.modules():
            if self.norm_eval and isinstance(module, nn.BatchNorm2d | nn.SyncBatchNorm):
                module.eval()
        return self
