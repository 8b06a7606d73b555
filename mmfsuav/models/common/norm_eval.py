"""Freeze batch normalization statistics, for batches that are small or from one scene."""

from typing import Self

from mmengine.model import BaseModule
from torch import nn


class NormEvalMixin(BaseModule):
    """Keeps every ``BatchNorm2d`` in evaluation mode during training if ``norm_eval`` is set."""

    norm_eval = False

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self.modules() if self.norm_eval else ():
            if isinstance(module, nn.BatchNorm2d):
                module.eval()
        return self
