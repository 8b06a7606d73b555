"""Relations between the cells of a feature grid and boxes.

Boxes are (x1, y1, x2, y2) in grid coordinates, and may have any batch dimensions.
"""

import torch
import torch.nn.functional as F
from torch import Tensor


def get_cell_centers(height: int, width: int, device: torch.device) -> Tensor:
    """Return the (x, y) centers of a grid's cells in row-major order, shape (H * W, 2)."""
    ys, xs = (torch.arange(length, device=device) + 0.5 for length in (height, width))
    return torch.cartesian_prod(ys, xs).flip(1)


def compute_cell_coverage(points: Tensor, boxes: Tensor) -> Tensor:
    """Compute the fraction of each unit cell that each box covers.

    Args:
        points: Cell centers, shape (N, 2).
        boxes: Shape (..., G, 4).

    Returns:
        Fractions in [0, 1], shape (..., N, G).
    """
    centers, boxes = points[:, None], boxes.unsqueeze(-3)
    sizes = (centers + 0.5).minimum(boxes[..., 2:]) - (centers - 0.5).maximum(boxes[..., :2])
    return sizes.clamp(min=0).prod(dim=-1)


def find_nearest_boxes(points: Tensor, boxes: Tensor, valid_mask: Tensor) -> tuple[Tensor, Tensor]:
    """Find, for each point, the valid box with the smallest normalized center offset.

    Args:
        points: Shape (N, 2).
        boxes: Shape (..., G, 4).
        valid_mask: The boxes to consider, shape (..., G). If none is valid, the first is returned.

    Returns:
        The nearest boxes, shape (..., N, 4), and each point's offset from its box's center,
        shape (..., N, 2). An offset is 1 or -1 at the box's edge.
    """

    def compute_offsets(points: Tensor, boxes: Tensor) -> Tensor:
        sizes = (boxes[..., 2:] - boxes[..., :2]).clamp(min=1e-3)
        return (2 * points - boxes[..., :2] - boxes[..., 2:]) / sizes

    distances = compute_offsets(points[:, None], boxes.unsqueeze(-3)).abs().amax(dim=-1)
    indices = distances.masked_fill(~valid_mask.unsqueeze(-2), torch.inf).argmin(dim=-1)
    nearest_boxes = boxes.take_along_dim(indices[..., None], dim=-2)
    return nearest_boxes, compute_offsets(points, nearest_boxes)


def pool_boxes(maps: Tensor, batch_indices: Tensor, boxes: Tensor, samples: int = 4) -> Tensor:
    """Average a regular grid of bilinear samples from the interior of each box.

    Args:
        maps: Channels-last feature maps, shape (B, H, W, C).
        batch_indices: The index of each box's map, shape (...).
        boxes: Shape (..., 4).
        samples: The number of samples along each axis.

    Returns:
        Pooled features, shape (..., C).
    """
    _, height, width, channels = maps.shape
    steps = torch.arange(1, samples + 1, device=maps.device) / (samples + 1)

    def compute_taps(axis: int, length: int) -> tuple[Tensor, Tensor]:
        positions = boxes[..., axis, None].lerp(boxes[..., axis + 2, None], steps) - 0.5
        lower, fraction = positions.floor(), positions % 1
        indices = torch.cat([lower, lower + 1], dim=-1).clamp(0, length - 1).long()
        return indices, torch.cat([1 - fraction, fraction], dim=-1) / samples

    (x, x_weights), (y, y_weights) = compute_taps(0, width), compute_taps(1, height)
    indices = (batch_indices[..., None, None] * height + y[..., None]) * width + x[..., None, :]
    weights = y_weights[..., None] * x_weights[..., None, :]
    indices, weights = (tensor.reshape(-1, 4 * samples**2) for tensor in (indices, weights))
    sums = F.embedding_bag(indices, maps.flatten(0, 2), mode='sum', per_sample_weights=weights)
    return sums.view(*boxes.shape[:-1], channels)


def sample_indices_evenly(mask: Tensor, count: int) -> Tensor:
    """Select evenly spaced indices among the true elements of each row of ``mask``.

    Args:
        mask: Shape (M, N).
        count: The number of indices per row. Indices repeat if a row has fewer true elements.

    Returns:
        Indices, shape (M, count).
    """
    ranks = mask.cumsum(dim=1).float()
    steps = (torch.arange(count, device=mask.device) + 0.5) / count
    return torch.searchsorted(ranks, steps * ranks[:, -1:]).clamp(max=mask.size(1) - 1)
