"""A data preprocessor that leaves the pixels as they are."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.registry import MODELS
from mmengine.model import BaseDataPreprocessor
from torch import Tensor


@MODELS.register_module()
class PassThroughPreprocessor(BaseDataPreprocessor):
    """Moves a batch to the device. The model resizes the pixels, and then calls `normalize`.

    Args:
        mean: The mean of each channel, in the order that the backbone takes.
        std: The standard deviation of each channel, in the same order.
        bgr_to_rgb: Whether the backbone takes RGB.
    """

    def __init__(
        self,
        mean: Sequence[float] = (123.675, 116.28, 103.53),
        std: Sequence[float] = (58.395, 57.12, 57.375),
        bgr_to_rgb: bool = True,
    ) -> None:
        super().__init__()
        self.register_buffer('mean', torch.tensor(mean).view(3, 1, 1), persistent=False)
        self.register_buffer('std', torch.tensor(std).view(3, 1, 1), persistent=False)
        self.bgr_to_rgb = bgr_to_rgb

    def forward(self, data: dict[str, Any], training: bool = False) -> dict[str, Any]:
        return self.cast_data(data)

    def normalize(self, pixels: Tensor) -> Tensor:
        """Convert (B, 3, H, W) BGR bytes to the input of the backbone, with channels last."""
        pixels = pixels.to(self.mean.device).contiguous(memory_format=torch.channels_last)
        pixels = pixels.flip(1) if self.bgr_to_rgb else pixels
        return pixels.to(torch.float32, copy=True).sub_(self.mean).div_(self.std)
