"""Siamese FCOS's target models: correlation (Eq. 3, 5), label maps (Eq. 4) and optimization."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

_BOXES_PER_CHUNK = 32


class RegressionData(NamedTuple):
    """Support features of one size, with the regression targets of K target models."""

    features: Tensor  # (B, C, H, W)
    labels: Tensor  # (B, K, H, W)
    weights: Tensor  # (B, K, H, W)


def correlate(features: Tensor, models: Tensor) -> Tensor:
    """Cross-correlate features with centered kernels.

    Args:
        features: Shape (B, C, H, W).
        models: Kernels of odd size S, shape (K, C, S, S).

    Returns:
        Response maps, shape (B, K, H, W).
    """
    return F.conv2d(features, models, padding=int(models.size(-1)) // 2)


def build_label_maps(boxes: Tensor, channels: Tensor, shape: tuple[int, int, int]) -> Tensor:
    """Render a Gaussian inside each box, on a background of zeros.

    Eq. 4 shifts its Gaussian to a peak of 1, which leaves it nearly flat; this one is scaled to 1.
    No tensor value is read on the host, so the function never synchronizes a GPU.

    Args:
        boxes: Shape (N, 4), as (x1, y1, x2, y2) in grid coordinates.
        channels: The output channel of each box, shape (N,).
        shape: The output shape (K, H, W).

    Returns:
        Label maps in [0, 1]. The cell that contains a box's center is 1.
    """
    num_channels, height, width = shape
    labels = boxes.new_zeros(num_channels, height * width)
    centers, sizes = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
    x_profiles = _compute_gaussian_profiles(centers[:, 0], sizes[:, 0], width)
    y_profiles = _compute_gaussian_profiles(centers[:, 1], sizes[:, 1], height)
    for indices in torch.arange(len(boxes), device=boxes.device).split(_BOXES_PER_CHUNK):
        maps = (y_profiles[indices, :, None] * x_profiles[indices, None]).flatten(1)
        labels.scatter_reduce_(0, channels[indices, None].expand_as(maps), maps, 'amax')
    x = centers[:, 0].long().clamp(0, width - 1)
    y = centers[:, 1].long().clamp(0, height - 1)
    return labels.index_put_((channels, y * width + x), boxes.new_ones(())).view(shape)


def _compute_gaussian_profiles(centers: Tensor, sizes: Tensor, num_cells: int) -> Tensor:
    """Return truncated Gaussians along one axis, shape (N, num_cells)."""
    cell_centers = torch.arange(num_cells, device=centers.device) + 0.5
    offsets = (cell_centers - centers[:, None]) / sizes[:, None].clamp(min=1e-6)
    return torch.exp(-2 * offsets**2) * (offsets.abs() <= 0.5)


def optimize_target_models(
    models: Tensor, batches: Sequence[RegressionData], *, ridge: float, steps: int
) -> Tensor:
    """Minimize ``sum(weights * (correlate(features, m) - labels)**2) + ridge * |m|**2``.

    Each model ``m`` is updated by steepest descent with exact line search. The gradients are
    analytic, so the function runs in inference mode, and its result is differentiable.

    Args:
        models: The initial target models, shape (K, C, S, S).
        batches: The support data, one entry per image size.
        ridge: The weight of the L2 penalty.
        steps: The number of descent steps.

    Returns:
        The optimized target models, shape (K, C, S, S).
    """
    if steps == 0:
        return models
    residuals = [correlate(batch.features, models) - batch.labels for batch in batches]
    for _ in range(steps):
        gradient = ridge * models
        for batch, residual in zip(batches, residuals, strict=True):
            weighted = batch.weights * residual
            gradient = gradient + _correlate_adjoint(batch.features, weighted, models)

        responses = [correlate(batch.features, gradient) for batch in batches]
        slope = gradient.square().sum(dim=(1, 2, 3))
        curvature = ridge * slope
        for batch, response in zip(batches, responses, strict=True):
            curvature = curvature + (batch.weights * response.square()).sum(dim=(0, 2, 3))

        step_size = slope / (curvature + 1e-12)
        models = models - step_size[:, None, None, None] * gradient
        residuals = [
            residual - step_size[:, None, None] * response
            for residual, response in zip(residuals, responses, strict=True)
        ]
    return models


def _correlate_adjoint(features: Tensor, maps: Tensor, models: Tensor) -> Tensor:
    """Return the gradient of ``(correlate(features, models) * maps).sum()`` in ``models``."""
    num_models, channels, size, _ = models.shape
    # Unfolding the K maps is cheaper than unfolding the C feature channels.
    shifted = F.unfold(maps, size, padding=size // 2)  # (B, K * S * S, H * W)
    products = torch.bmm(shifted, features.flatten(2).transpose(1, 2)).sum(dim=0)
    return products.view(num_models, size, size, channels).flip(1, 2).permute(0, 3, 1, 2)
