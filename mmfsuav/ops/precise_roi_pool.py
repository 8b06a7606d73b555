"""Precise RoI pooling (Jiang et al., 2018): the exact mean of a bilinear surface over bins."""

import torch
from torch import Tensor


def precise_roi_pool(features: Tensor, boxes: Tensor, output_size: int) -> Tensor:
    """Pool each box into a square grid of bins, differentiably in ``features`` and ``boxes``.

    Args:
        features: Shape (C, H, W). Cell ``i`` covers ``[i, i + 1)``, and its value lies at its
            center. The map is zero-padded.
        boxes: Shape (N, 4), as (x1, y1, x2, y2) in grid coordinates.
        output_size: The number of bins along each axis.

    Returns:
        Shape (N, C, output_size, output_size). A box with zero area gives zeros.
    """
    y_weights = _compute_bin_weights(boxes[:, 1], boxes[:, 3], output_size, features.size(1))
    x_weights = _compute_bin_weights(boxes[:, 0], boxes[:, 2], output_size, features.size(2))
    # Bilinear interpolation is separable, and so is its integral.
    pooled_rows = torch.einsum('nih,chw->nciw', y_weights.to(features.dtype), features)
    return torch.einsum('nciw,njw->ncij', pooled_rows, x_weights.to(features.dtype))


def _compute_bin_weights(start: Tensor, end: Tensor, num_bins: int, num_cells: int) -> Tensor:
    """Return the mean of each cell's triangular kernel over each bin, (N, num_bins, num_cells)."""
    width = ((end - start) / num_bins).clamp(min=0)
    edges = start[:, None] + width[:, None] * torch.arange(num_bins + 1, device=start.device)
    centers = torch.arange(num_cells, device=start.device) + 0.5
    offset = (edges[..., None] - centers).clamp(-1, 1)
    antiderivative = offset - offset * offset.abs() / 2
    return antiderivative.diff(dim=1) / width.clamp(min=1e-6)[:, None, None]
