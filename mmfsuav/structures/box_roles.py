"""The boxes in a batch of crops, with the role that each has for one class."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

# Inside a COMPLETE box, everything that is not annotated is background. UNLABELED also pads.
UNLABELED, POSITIVE, NEGATIVE, IGNORED, COMPLETE = range(5)


class RoleBoxes(NamedTuple):
    """Up to G boxes in each of B crops."""

    bboxes: Tensor  # (B, G, 4) in pixels
    roles: Tensor  # (B, G)
    ids: Tensor  # (B, G), equal for one object in different crops

    @classmethod
    def from_crops(cls, crops: Sequence[tuple[Tensor, Tensor, Tensor]]) -> Self:
        """Pad the `(bboxes, roles, ids)` of each crop to one length, without unlabeled boxes."""
        labeled = [[field[crop[1] != UNLABELED] for field in crop] for crop in crops]
        # A dummy crop makes G at least 1, so that reductions over the boxes are defined.
        labeled.append([field.new_zeros(1, *field.shape[1:]) for field in crops[0]])
        fields = zip(*labeled, strict=True)
        return cls(*(pad_sequence(list(field), batch_first=True)[:-1] for field in fields))

    def to(self, device: torch.device) -> Self:
        return type(self)(*(field.to(device) for field in self))
