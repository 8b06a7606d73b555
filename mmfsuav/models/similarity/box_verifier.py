"""Rescores each box by the cosine between its pooled, whitened features and the examples'.

A linear filter responds to anything that contains enough of the examples, whatever else is there.
A cosine does not, once the directions in which the background varies are scaled down.
"""

import math
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmfsuav.models.similarity.support_features import BoxFeatures, SupportFeatures
from mmfsuav.ops import compute_whitening_matrix

_DIVERSITY_SAMPLE_SIZE = 48
_MAX_NEAREST_COUNT, _EXAMPLES_PER_NEAREST = 3, 16
_SHRINKAGE = 0.05


class BoxPrototypes(NamedTuple):
    """The pooled features of one class's examples, in L whitened layers."""

    whitening: Tensor  # (L, C + 1, C)
    positives: Tensor  # (L, P, C) of unit length
    negatives: Tensor  # (L, R, C) of unit length, or one row of zeros
    colors: Tensor  # (P, 6)
    mean_measures: Tensor  # (L + 2,) log norms, log size and elongation
    diversity: Tensor  # (2 * L + 2,) leave-one-out similarities, and the inverse example count

    @classmethod
    def fit(cls, support: SupportFeatures, background_moment: Tensor) -> Self:
        """Fit to `support`, given the (L, C + 1, C + 1) second moment of the background."""
        whitening = compute_whitening_matrix(background_moment, _SHRINKAGE)
        positives, measures = _whiten_boxes(support.positives, whitening)
        negatives = _whiten_boxes(support.negatives, whitening)[0]
        if not negatives.size(1):
            negatives = torch.zeros_like(positives[:, :1])

        # A sample of the examples is compared with all others, so that the work is linear.
        ids, colors = support.positive_ids, support.positives.colors
        step = max(len(ids) // _DIVERSITY_SAMPLE_SIZE, 1)
        sample, is_other = positives[:, ::step], (ids != ids[::step, None]).float()
        to_mean = (sample * F.normalize(is_other @ positives, dim=2)).sum(dim=2)
        to_nearest = (sample @ positives.mT * is_other).amax(dim=2)
        color = (compute_color_similarity(colors[::step], colors) * is_other).amax(dim=1)
        inverse_count = (1 - is_other).mean(dim=1)
        diversity = torch.cat([to_mean, to_nearest, color[None], inverse_count[None]]).mean(dim=1)
        return cls(whitening, positives, negatives, colors, measures.mean(dim=0), diversity)

    def compare_boxes(self, boxes: BoxFeatures) -> tuple[Tensor, Tensor]:
        """Return (N, 6 * L + 5) similarities of about unit scale, and the (L, N, C) embeddings."""
        embeddings, measures = _whiten_boxes(boxes, self.whitening)
        mean = F.normalize(self.positives.mean(dim=1, keepdim=True), dim=2)
        nearest_count = min(math.ceil(len(self.colors) / _EXAMPLES_PER_NEAREST), _MAX_NEAREST_COUNT)
        similarities = (
            (embeddings * mean).sum(dim=2),
            (embeddings @ self.positives.mT).topk(nearest_count, dim=2).values.mean(dim=2),
            (embeddings @ self.negatives.mT).amax(dim=2),
            compute_color_similarity(boxes.colors, self.colors).amax(dim=1)[None],
            self.diversity[:, None].expand(-1, len(measures)),
        )
        differences = (measures - self.mean_measures).clamp(-2, 2)
        return torch.cat([4 * torch.cat(similarities).T - 1, 2 * differences], dim=1), embeddings


class BoxVerifier(nn.Module):
    """Predicts whether each candidate box is on an object of the class.

    Args:
        num_layers: The number of backbone layers.
        context_channels: The number of further inputs for each box.
        channels: The width of the hidden layers.
    """

    def __init__(self, num_layers: int, context_channels: int, channels: int) -> None:
        super().__init__()
        self.mlp = nn.Sequential(
            nn.Linear(6 * num_layers + 6 + context_channels, channels),
            nn.SiLU(),
            nn.Linear(channels, channels),
            nn.SiLU(),
        )
        self.predictor = nn.Linear(channels, 1)

    def forward(
        self, logits: Tensor, similarities: Tensor, context: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the (N,) corrected `logits` and the (N, channels) hidden features."""
        hidden = self.mlp(torch.cat([logits[:, None], similarities, context], dim=1))
        return logits + self.predictor(hidden)[:, 0], hidden


def compute_color_similarity(first: Tensor, second: Tensor) -> Tensor:
    """Return the (..., M, N) similarities, from 0 to 1, of (..., M, 6) and (..., N, 6) colors."""
    return torch.exp(-torch.cdist(first, second) / 2)


def _whiten_boxes(boxes: BoxFeatures, whitening: Tensor) -> tuple[Tensor, Tensor]:
    """Return (L, N, C) whitened directions, and (N, L + 2) log norms, log sizes and elongations."""
    whitened = boxes.features.transpose(0, 1) @ whitening[:, :-1] + whitening[:, -1:]
    norms = whitened.norm(dim=2).clamp(min=1e-6)
    shapes = torch.stack([boxes.sizes.log(), boxes.elongations], dim=1)
    return whitened / norms[..., None], torch.cat([norms.log().T, shapes], dim=1)
