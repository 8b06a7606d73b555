"""The normalized Wasserstein distance (NWD), a box similarity that is nonzero without overlap."""

import torch
from torch import Tensor


def compute_nwd(bboxes1: Tensor, bboxes2: Tensor, scale: float) -> Tensor:
    """Compute ``exp(-W / scale)`` for all pairs of boxes.

    W is the 2-Wasserstein distance between Gaussians that are centered on the boxes, and whose
    standard deviations are half the boxes' width and height.

    Args:
        bboxes1: Shape (N, 4), as (x1, y1, x2, y2).
        bboxes2: Shape (M, 4).
        scale: The distance in pixels at which the similarity is 1/e.

    Returns:
        Similarities in (0, 1], shape (N, M).
    """
    # The matrix product that cdist uses by default loses small distances at large coordinates.
    distances = torch.cdist(
        _to_gaussians(bboxes1), _to_gaussians(bboxes2), compute_mode='donot_use_mm_for_euclid_dist'
    )
    return torch.exp(-distances / scale)


def _to_gaussians(bboxes: Tensor) -> Tensor:
    top_left, bottom_right = bboxes.float().chunk(2, dim=1)
    return torch.cat([bottom_right + top_left, bottom_right - top_left], dim=1) / 2
