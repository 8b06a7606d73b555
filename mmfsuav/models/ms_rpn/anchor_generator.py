"""Anchors with explicit sizes, which the MS-RPN paper calls sliding windows."""

from collections.abc import Sequence

import torch
from mmdet.models.task_modules import AnchorGenerator
from mmdet.registry import TASK_UTILS
from torch import Tensor

from mmfsuav.errors import InputError

AnchorSize = float | Sequence[float]  # a side length, or (width, height)


def parse_anchor_sizes(sizes: Sequence[AnchorSize]) -> Tensor:
    """Convert one level's entry of ``windows`` to widths and heights, shape (A, 2)."""
    pairs = [size if isinstance(size, Sequence) else (size, size) for size in sizes]
    if not pairs or any(len(pair) != 2 or min(pair) <= 0 for pair in pairs):
        raise InputError(
            'each level of windows must list at least one positive side length or (width, height), '
            f'got {sizes}'
        )
    return torch.tensor(pairs, dtype=torch.float32)


@TASK_UTILS.register_module()
class ExplicitAnchorGenerator(AnchorGenerator):
    """Generate anchors from sizes in pixels. Their number and spacing may differ between levels.

    Args:
        windows: Each level's anchor sizes.
        steps: Each level's anchor spacing in pixels.
    """

    def __init__(self, windows: Sequence[Sequence[AnchorSize]], steps: Sequence[int]) -> None:
        self.sizes = [parse_anchor_sizes(level_sizes) for level_sizes in windows]
        super().__init__(strides=list(steps), ratios=[1.0], scales=[1])

    def gen_base_anchors(self) -> list[Tensor]:
        return [torch.cat([-sizes, sizes], dim=1) / 2 for sizes in self.sizes]
