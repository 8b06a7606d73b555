"""Statistics of weighted feature vectors, and the similarity of neighboring features."""

import torch
import torch.nn.functional as F
from torch import Tensor


def compute_second_moment(features: Tensor, weights: Tensor) -> Tensor:
    """Sum the weighted outer products of feature vectors.

    Args:
        features: Shape (..., N, C).
        weights: Shape (..., N).

    Returns:
        Shape (..., C, C).
    """
    return (features * weights[..., None]).mT @ features


def compute_whitening_matrix(moment: Tensor, shrinkage: float) -> Tensor:
    """Compute the affine transform that gives features zero mean and identity covariance.

    Args:
        moment: The second moment of the features with a 1 appended, shape (..., C + 1, C + 1).
        shrinkage: This multiple of the mean variance is added to the covariance's diagonal.

    Returns:
        A matrix to right-multiply the features with a 1 appended by, shape (..., C + 1, C).
    """
    moment = moment / moment[..., -1:, -1:].clamp(min=1e-12)
    mean = moment[..., -1:, :-1]
    covariance = moment[..., :-1, :-1] - mean.mT @ mean
    ridge = shrinkage * covariance.diagonal(dim1=-2, dim2=-1).mean(dim=-1) + 1e-6
    identity = torch.eye(mean.size(-1)).to(moment)
    factor = torch.linalg.cholesky(covariance + ridge[..., None, None] * identity)
    linear = torch.linalg.solve_triangular(factor, identity, upper=False).mT
    return torch.cat([linear, -mean @ linear], dim=-2)


def run_spherical_kmeans(features: Tensor, num_clusters: int, num_iterations: int = 2) -> Tensor:
    """Cluster unit vectors by their cosine similarity, summed over L backbone layers.

    Args:
        features: Shape (..., L, N, C).
        num_clusters: The number of centroids.
        num_iterations: The number of assignment and update steps.

    Returns:
        Unit-length centroids, shape (..., L, num_clusters, C).
    """
    seed_positions = torch.linspace(0, features.size(-2) - 1, num_clusters, device=features.device)
    centroids = features[..., seed_positions.round().long(), :]
    for _ in range(num_iterations):
        assignments = (features @ centroids.mT).sum(dim=-3, keepdim=True).argmax(dim=-1)
        membership = F.one_hot(assignments, num_clusters).to(features)
        # The second term keeps the centroid of an empty cluster unchanged.
        centroids = F.normalize(membership.mT @ features + 1e-3 * centroids, dim=-1)
    return centroids


def compute_neighbor_similarity(features: Tensor) -> Tensor:
    """Compute each location's cosine similarity to the right, downward and along both diagonals.

    Args:
        features: Unit vectors from L backbone layers, shape (B, H, W, L, C).

    Returns:
        Shape (B, 4 * L, H, W). The value is 1 where the neighbor lies outside the map.
    """
    top, bottom = features[:, :-1], features[:, 1:]
    pairs = (
        (features[:, :, :-1], features[:, :, 1:], (0, 1, 0, 0)),
        (top, bottom, (0, 0, 0, 1)),
        (top[:, :, :-1], bottom[:, :, 1:], (0, 1, 0, 1)),
        (top[:, :, 1:], bottom[:, :, :-1], (0, 1, 0, 1)),
    )
    maps = [
        F.pad((a * b).sum(dim=4).permute(0, 3, 1, 2), padding, value=1) for a, b, padding in pairs
    ]
    return torch.cat(maps, dim=1)
