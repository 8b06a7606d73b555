"""The 8 symmetries of a rectangle's grid: flips and rotations by multiples of 90 degrees."""

import torch
from torch import Tensor


def apply_dihedral_to_map(maps: Tensor, dihedral_index: int) -> Tensor:
    """Flip and transpose feature maps.

    Args:
        maps: Shape (..., H, W).
        dihedral_index: 0 to 7. Bit 0 flips x, bit 1 flips y, and bit 2 then transposes.

    Returns:
        Shape (..., H, W), or (..., W, H) if transposed.
    """
    flipped = maps.flip([axis for bit, axis in ((1, -1), (2, -2)) if dihedral_index & bit])
    return flipped.transpose(-1, -2) if dihedral_index & 4 else flipped


def apply_dihedral_to_boxes(boxes: Tensor, height: int, width: int, dihedral_index: int) -> Tensor:
    """Transform boxes as :func:`apply_dihedral_to_map` transforms their map.

    Args:
        boxes: Shape (N, 4), as (x1, y1, x2, y2).
        height: The map's height before the transform.
        width: The map's width before the transform.
        dihedral_index: 0 to 7.

    Returns:
        Shape (N, 4).
    """
    x1, y1, x2, y2 = boxes.unbind(dim=1)
    if dihedral_index & 1:
        x1, x2 = width - x2, width - x1
    if dihedral_index & 2:
        y1, y2 = height - y2, height - y1
    return torch.stack([y1, x1, y2, x2] if dihedral_index & 4 else [x1, y1, x2, y2], dim=1)
