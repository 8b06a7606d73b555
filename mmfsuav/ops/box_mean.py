"""The mean of a feature map inside boxes: the matching score of Siamese FCOS, Eq. 6 and 7."""

import torch
import torch.nn.functional as F
from torch import Tensor


def average_in_boxes(maps: Tensor, boxes: Tensor) -> Tensor:
    """Average ``maps`` over ``boxes``, weighting each grid cell by the area that a box covers.

    Boxes are clipped to the map and expanded to at least one cell. They receive no gradient.

    Args:
        maps: Shape (B, K, H, W). Cell ``i`` covers the interval ``[i, i + 1)``.
        boxes: Shape (B, N, 4), as (x1, y1, x2, y2) in grid coordinates.

    Returns:
        The means, shape (B, K, N), in at least single precision.
    """
    maps = maps.to(torch.promote_types(maps.dtype, torch.float32))
    boxes = boxes.detach().to(maps.dtype)
    map_size = boxes.new_tensor([maps.size(3), maps.size(2)])
    start = boxes[..., :2].clamp(min=0).minimum(map_size)
    end = boxes[..., 2:].clamp(min=0).minimum(map_size)
    sizes = (end - start).clamp(min=1)
    start = ((start + end - sizes) / 2).clamp(min=0).minimum(map_size - sizes)

    # Subtracting the mean keeps the integral image small, which limits its rounding error.
    map_means = maps.mean(dim=(2, 3), keepdim=True)
    integral = F.pad((maps - map_means).cumsum(2).cumsum(3), (1, 0, 1, 0))
    # Between grid points, the integral of a piecewise constant map is exactly bilinear.
    unit_square = boxes.new_tensor([[0, 0], [1, 0], [0, 1], [1, 1]])
    vertices = start[:, :, None] + sizes[:, :, None] * unit_square
    sums = F.grid_sample(
        integral, 2 * vertices / map_size - 1, padding_mode='border', align_corners=True
    )
    box_sums = sums[..., 0] - sums[..., 1] - sums[..., 2] + sums[..., 3]
    return box_sums / sizes.prod(dim=-1)[:, None] + map_means[..., 0]
