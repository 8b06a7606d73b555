"""Fits the filters that measure how a cell resembles a class's examples."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from mmdet.registry import TASK_UTILS
from torch import Tensor, nn

from mmfsuav.models.similarity.box_verifier import BoxPrototypes
from mmfsuav.models.similarity.calibration import Calibration
from mmfsuav.models.similarity.pseudo_labeler import PseudoLabeler
from mmfsuav.models.similarity.ridge import RidgeSystem, compute_sparse_moment
from mmfsuav.models.similarity.support_features import SupportCells, SupportFeatures
from mmfsuav.ops import compute_second_moment, run_spherical_kmeans, sample_indices_evenly

_LINEAR_MAPS = 8
MAPS_PER_LAYER = _LINEAR_MAPS + 2
_CORE_CELL_COUNT, _HARD_CELL_COUNT = 320, 160
_EPSILON = 1e-6


class DenseModel(NamedTuple):
    """What the dense head knows of one class. The last entry of each filter is its bias."""

    filters: Tensor  # (L, 8 + 2 * prototypes, C + 1), for L layers
    detail_filters: Tensor  # (2, D + 1)
    shape: Tensor  # (2,) the examples' median size in cells, and their mean elongation
    statistics: Tensor  # (4 * L + 6,) how varied, distinct and crowded the examples are


class ClassModel(NamedTuple):
    dense: DenseModel
    prototypes: BoxPrototypes
    calibration: Calibration = Calibration()


def get_statistics_size(num_layers: int) -> int:
    """Return the length of `DenseModel.statistics`."""
    return 4 * num_layers + 6


def compute_similarity_maps(features: Tensor, filters: Tensor) -> Tensor:
    """Return (B, L * MAPS_PER_LAYER, H, W) maps of (B, H, W, L, C) `features`."""
    cells, filters = features.flatten(0, 2).transpose(0, 1), filters.transpose(1, 2)
    responses = torch.baddbmm(filters[:, -1:], cells, filters[:, :-1])
    nearest = responses[..., _LINEAR_MAPS:].reshape(*responses.shape[:2], 2, -1).amax(dim=3)
    maps = torch.cat([responses[..., :_LINEAR_MAPS], nearest], dim=2).clamp(-4, 4)
    return maps.transpose(0, 1).reshape(*features.shape[:3], -1).permute(0, 3, 1, 2)


def normalize_details(details: Tensor) -> Tensor:
    """Standardize (..., D) detail features, and append a 1 for the bias."""
    centered = details - details.mean(dim=-1, keepdim=True)
    normalized = centered * (centered.square().mean(dim=-1, keepdim=True) + 0.1).rsqrt()
    return F.pad(normalized, (0, 1), value=1)


@TASK_UTILS.register_module()
class SimilarityModelBuilder(nn.Module):
    """Fits a class model in closed form.

    Each layer gets ten maps: similarity to the mean example; coverage and centerness; a cell's x
    offset, y offset and centerness if it is inside an object; coverage and centerness again, fitted
    to pseudo-labels too; and similarity to the nearest positive and hard-negative prototypes.

    The weights below are initial values, relative to a total of 1 for the examples. They are
    learned, and a checkpoint replaces them.

    Args:
        num_layers: The number of backbone layers.
        ridge: The weight of a filter's squared norm.
        ring_weight: The weight of the cells next to the examples.
        background_weight: The weight of the other unlabeled cells in the support crops.
        prior_weight: The weight of the background prior.
        negative_weight: The weight of the negative examples.
        prototypes: The number of positive prototypes, and of hard-negative ones.
    """

    def __init__(
        self,
        num_layers: int,
        ridge: float = 0.003,
        ring_weight: float = 0.3,
        background_weight: float = 1.5,
        prior_weight: float = 0.8,
        negative_weight: float = 1.0,
        prototypes: int = 16,
    ) -> None:
        super().__init__()
        self.initial_weights = ridge, ring_weight, background_weight, prior_weight, negative_weight
        # The last two regularize the offset filters and the detail filters.
        self.initial_weights += (0.5, 0.05)  # type: ignore[assignment]
        self.log_weights = nn.Parameter(torch.tensor(self.initial_weights).log())
        self.prototype_count = prototypes
        self.pseudo_labeler = PseudoLabeler(num_layers)

    def forward(self, support: SupportFeatures, prior: Tensor) -> tuple[ClassModel, Tensor]:
        """Return the model, and the (N, 2) pseudo-label logits of `support.cells`.

        Args:
            support: The features of the examples and their surroundings.
            prior: The (L, C + 1, C + 1) second moment of generic background.
        """
        ridge, ring_weight, background_weight, prior_weight, negative_weight, *others = (
            self.log_weights.exp()
        )
        offset_prior_weight, detail_ridge = others
        cells, positives = support.cells, support.positives
        inputs = F.pad(cells.features.transpose(0, 1), (0, 1), value=1)  # (L, N, C + 1)
        positive = _normalize_weights(cells.positive_weights)
        unlabeled = _normalize_weights(cells.ring_weights + cells.background_weights)
        background = (
            ring_weight * _normalize_weights(cells.ring_weights)
            + background_weight * _normalize_weights(cells.background_weights)
            + negative_weight * _normalize_weights(cells.negative_weights)
        )
        positive_moment = compute_sparse_moment(inputs, positive)
        background_moment = compute_sparse_moment(inputs, background)
        identity = torch.eye(prior.size(1), device=prior.device)
        identity[-1, -1] = 0.01  # the bias is barely regularized

        penalty = prior_weight * prior + ridge * identity
        moment = positive_moment + background_moment
        system = RidgeSystem(inputs, positive + background, moment, penalty)
        classifiers = system.solve(cells.targets)
        # Features also encode a cell's position in its crop. The prior keeps the filters off that.
        penalty = offset_prior_weight * prior + ridge / 4 * identity
        offsets = torch.cat([cells.offsets.clamp(-1.5, 1.5), 2 * cells.targets[:, 1:]], dim=1)
        regressors = RidgeSystem(inputs, positive, positive_moment, penalty).solve(offsets)

        with torch.no_grad():
            # The prior's last row is its mean, which serves if the examples fill their crops.
            background_mean = (unlabeled @ inputs + (1 - unlabeled.sum()) * prior[:, -1])[
                :, None, :-1
            ]
            mean_filter = _fit_mean_filter(cells, inputs, background_mean)
            is_core = cells.targets[:, 0] >= 0.6 * cells.targets[:, 0].max()
            core_indices = sample_indices_evenly(is_core[None], _CORE_CELL_COUNT)[0]
            parts = self._cluster_cells(cells.features[core_indices])
            filters = torch.cat([mean_filter, 3 * classifiers, 2 * regressors[:, 2:]], dim=1)
            nearest_part = (inputs[..., :-1] @ parts.mT).amax(dim=2, keepdim=True)
            responses = torch.cat([inputs @ filters.mT, 4 * nearest_part - 2], dim=2).clamp(-4, 4)
            responses = responses.transpose(0, 1)  # (N, L, 5)
            inverse_count = 1 / positive.new_tensor(len(support.positive_ids.unique()))

        cell_weights = torch.stack([positive, unlabeled])
        is_ring = cells.ring_weights > 0
        logits = self.pseudo_labeler(responses.flatten(1), cell_weights, is_ring, inverse_count)
        is_candidate = cells.is_unverified * (1 - cells.targets[:, 0])
        pseudo_targets = logits.sigmoid() * is_candidate[:, None]
        self_trained = system.solve(cells.targets + pseudo_targets)

        with torch.no_grad():
            pseudo_coverage = pseudo_targets[:, 0]
            removed = background * pseudo_coverage * (pseudo_coverage > 0.2)
            moment = background_moment - compute_sparse_moment(inputs, removed)
            prototypes = BoxPrototypes.fit(support, moment + prior_weight * prior)
            is_background = (background > 0) & (positive == 0) & (pseudo_coverage < 0.5)
            hard_indices = _find_hard_cells(responses[..., 0].mean(dim=1), is_background)
            parts = torch.cat([parts, self._cluster_cells(cells.features[hard_indices])], dim=1)
            # Cosines become 0 for the mean background and about 1 for a perfect match.
            baseline = (parts @ background_mean.mT).mean(dim=1, keepdim=True)
            parts = torch.cat([parts, -baseline.expand(*parts.shape[:2], 1)], 2) / (1.05 - baseline)
            statistics = [
                (cell_weights @ responses[..., 1]).flatten() - 0.5,
                3 * prototypes.diversity - 1,
                (pseudo_coverage.sum() / cells.targets[:, 0].sum()).log1p(),
                3 * (unlabeled @ pseudo_coverage).sqrt(),
                3 * positives.sizes.log().std(correction=0),
                (cells.negative_weights > 0).any().float(),
            ]

        all_filters = [mean_filter, 3 * classifiers, 2 * regressors, 3 * self_trained, 2 * parts]
        detail_weights = (positive + background * (1 - pseudo_coverage)).detach()
        dense = DenseModel(
            torch.cat(all_filters, dim=1),
            3 * _fit_detail_filters(cells, detail_weights, detail_ridge),
            torch.stack([positives.sizes.median(), positives.elongations.mean()]),
            torch.cat([value.view(-1) for value in statistics]),
        )
        return ClassModel(dense, prototypes), logits

    def _cluster_cells(self, features: Tensor) -> Tensor:
        """Return (L, prototypes, C) unit cluster centers of (N, L, C) `features`."""
        return run_spherical_kmeans(features.transpose(0, 1), self.prototype_count)


def _fit_mean_filter(cells: SupportCells, inputs: Tensor, background_mean: Tensor) -> Tensor:
    """Return the (L, 1, C + 1) filter that is 0 at the background's mean and 1 at the examples'."""
    weights = _normalize_weights(cells.positive_weights * cells.targets[:, 1])
    difference = (weights @ inputs)[:, None, :-1] - background_mean
    direction = difference / (difference.square().sum(dim=2, keepdim=True) + _EPSILON)
    return torch.cat([direction, -(direction * background_mean).sum(dim=2, keepdim=True)], dim=2)


def _fit_detail_filters(cells: SupportCells, weights: Tensor, ridge: Tensor) -> Tensor:
    """Fit coverage and centerness to the detail features, which learn through this solve."""
    inputs = normalize_details(cells.details.float().flatten(0, 1))
    weights, targets = weights.repeat_interleave(4) / 4, cells.detail_targets.flatten(0, 1)
    penalty = ridge * torch.eye(inputs.size(1), device=inputs.device)
    system = compute_second_moment(inputs, weights) + penalty
    return torch.linalg.solve(system, inputs.T @ (weights[:, None] * targets)).T


def _find_hard_cells(similarities: Tensor, is_background: Tensor) -> Tensor:
    """Return the indices of the background cells that are most similar to the examples."""
    similarities = similarities.masked_fill(~is_background, -torch.inf)
    values, indices = similarities.topk(min(_HARD_CELL_COUNT, len(similarities)))
    return indices[sample_indices_evenly(values.isfinite()[None], _HARD_CELL_COUNT)[0]]


def _normalize_weights(weights: Tensor) -> Tensor:
    return weights / weights.sum().clamp(min=_EPSILON**2)
