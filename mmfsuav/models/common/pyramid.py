"""Level selection and extra levels, for necks that accept the arguments of mmdet's ``FPN``."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn

from mmfsuav.errors import InputError


class PyramidLevels(nn.Module):
    """Selects the input levels that a neck fuses, and appends extra output levels.

    The arguments are those of ``FPN``. By default there is one output for each input.

    Attributes:
        used: The slice of the inputs that are fused.
        channels: The channels of those inputs.
        is_plain: Whether every input is fused and there is no extra level.
    """

    def __init__(
        self,
        in_channels: Sequence[int],
        out_channels: int,
        num_outs: int | None = None,
        start_level: int = 0,
        end_level: int = -1,
        add_extra_convs: bool | str = False,
        relu_before_extra_convs: bool = False,
    ) -> None:
        super().__init__()
        self.used = slice(start_level, None if end_level == -1 else end_level + 1)
        self.channels = list(in_channels[self.used])
        extra_count = (num_outs or len(self.channels)) - len(self.channels)
        if extra_count < 0 or not self.channels:
            raise InputError(
                f'start_level={start_level} and end_level={end_level} select {len(self.channels)} '
                f'input levels, which must be from 1 to num_outs={num_outs}'
            )
        self.is_plain = not extra_count and len(self.channels) == len(in_channels)
        self.from_input = add_extra_convs in (True, 'on_input')
        self.relu = relu_before_extra_convs
        extra_channels = [
            self.channels[-1] if self.from_input else out_channels,
            *[out_channels] * extra_count,
        ]
        self.extra = nn.ModuleList(
            nn.Conv2d(channels, out_channels, 3, 2, 1) if add_extra_convs else nn.MaxPool2d(1, 2)
            for channels in extra_channels[:extra_count]
        )

    def forward(self, outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        levels, x = list(outputs), (inputs if self.from_input else outputs)[-1]
        for index, layer in enumerate(self.extra):
            levels.append(x := layer(F.relu(x) if self.relu and index else x))
        return tuple(levels)
