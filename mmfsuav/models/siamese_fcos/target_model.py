"""Fitting one correlation kernel per class to the support images (section 4.3)."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from mmdet.registry import TASK_UTILS
from mmdet.structures import SampleList
from torch import Tensor

from mmfsuav.ops import (
    RegressionData,
    build_label_maps,
    correlate,
    optimize_target_models,
    precise_roi_pool,
)
from mmfsuav.structures.instances import get_gt_boxes, get_ignored_boxes


class SupportImages(NamedTuple):
    """The features of B images of one size, with each image's boxes in grid coordinates."""

    features: Tensor  # (B, C, H, W), L2-normalized along C
    boxes: list[Tensor]  # each (N, 4)
    labels: list[Tensor]  # each (N,)
    ignored_boxes: list[Tensor]  # each (I, 4)
    pooling_features: Tensor  # the source of the initial target models; by default ``features``

    @classmethod
    def from_samples(cls, features: Tensor, samples: SampleList, stride: int) -> Self:
        """Combine ``features`` with the boxes of ``samples``, divided by the features' stride."""
        return cls(
            features,
            [get_gt_boxes(sample) / stride for sample in samples],
            [sample.gt_instances.labels for sample in samples],
            [get_ignored_boxes(sample) / stride for sample in samples],
            features,
        )

    def build_label_maps(self, classes: Tensor) -> tuple[Tensor, Tensor]:
        """Build the regression targets of Eq. 4.

        Args:
            classes: The class labels to build maps for, shape (K,).

        Returns:
            The label maps, and the mask of cells that lie in neither a box of the class nor an
            ignored box. Both have shape (B, K, H, W).
        """
        num_classes, label_maps = len(classes), []
        # Channel K collects the boxes of other classes, and channel K + 1 the ignored boxes.
        shape = num_classes + 2, self.features.size(2), self.features.size(3)
        for boxes, labels, ignored in zip(self.boxes, self.labels, self.ignored_boxes, strict=True):
            matches = F.pad(labels[:, None] == classes, (0, 1), value=True)
            ignored_channels = labels.new_full([len(ignored)], num_classes + 1)
            channels = torch.cat([matches.byte().argmax(dim=1), ignored_channels])
            label_maps.append(build_label_maps(torch.cat([boxes, ignored]), channels, shape))
        stacked = torch.stack(label_maps).to(self.features.dtype)
        class_maps = stacked[:, :num_classes]
        return class_maps, (class_maps == 0) & (stacked[:, -1:] == 0)


@TASK_UTILS.register_module()
class TargetModelBuilder:
    """Average each class's pooled support features (Eq. 2), then optimize by ridge regression.

    Args:
        size: The kernel size S of a target model. Must be odd.
        steps: The number of steepest descent steps. 0 keeps the average.
        ridge: The weight of the L2 penalty on a target model.
        background_weight: The total weight of the background, relative to the foreground's 1.
        rival_weight: The additional total weight of other classes' boxes, which are hard negatives.
        lookalike_ratio: An unannotated cell whose response to the initial model exceeds this
            multiple of the support boxes' mean response may be an unannotated object, and is
            excluded from the background. None excludes no cell.
    """

    def __init__(
        self,
        *,
        size: int = 3,
        steps: int = 5,
        ridge: float = 0.05,
        background_weight: float = 8.0,
        rival_weight: float = 2.0,
        lookalike_ratio: float | None = None,
    ) -> None:
        if size < 1 or size % 2 == 0:
            raise ValueError(f'target_model.size must be a positive odd integer, got {size}')
        self.size = size
        self.steps = steps
        self.ridge = ridge
        self.background_weight = background_weight
        self.rival_weight = rival_weight
        self.lookalike_ratio = lookalike_ratio

    def __call__(self, supports: Sequence[SupportImages], classes: Tensor) -> Tensor:
        """Fit the target models.

        Args:
            supports: The support images, one entry per image size.
            classes: The class labels, shape (K,). Each needs at least one support box.

        Returns:
            The target models, shape (K, C, S, S).
        """
        models = self.initialize_models(supports, classes)
        if self.steps == 0:
            return models
        label_maps, background_masks = zip(
            *(images.build_label_maps(classes) for images in supports), strict=True
        )
        if self.lookalike_ratio is not None:
            similar_masks = _find_similar_cells(supports, label_maps, models, self.lookalike_ratio)
            background_masks = tuple(
                background & ~similar
                for background, similar in zip(background_masks, similar_masks, strict=True)
            )
        weights = self.compute_cell_weights(label_maps, background_masks)
        features = (images.features for images in supports)
        batches = list(map(RegressionData, features, label_maps, weights, strict=True))
        return optimize_target_models(models, batches, ridge=self.ridge, steps=self.steps)

    def initialize_models(self, supports: Sequence[SupportImages], classes: Tensor) -> Tensor:
        """Return Eq. 2's averages, (K, C, S, S), scaled so that a response is a mean cosine."""
        pooled = torch.cat(
            [
                precise_roi_pool(features, boxes, self.size)
                for images in supports
                for features, boxes in zip(images.pooling_features, images.boxes, strict=True)
            ]
        )
        labels = torch.cat([labels for images in supports for labels in images.labels])
        membership = (classes[:, None] == labels).to(pooled)  # (K, N)
        weights = membership / (membership.sum(dim=1, keepdim=True) * self.size**2)
        return torch.einsum('kn,ncij->kcij', weights, pooled)

    def compute_cell_weights(
        self, label_maps: Sequence[Tensor], background_masks: Sequence[Tensor]
    ) -> list[Tensor]:
        """Balance the regression weights of foreground, other classes and background.

        Args:
            label_maps: For each batch of support images, shape (B, K, H, W).
            background_masks: The corresponding background masks.

        Returns:
            For each batch, weights of shape (B, K, H, W).
        """
        foreground = _normalize_per_class([maps > 0 for maps in label_maps])
        other_classes = _normalize_per_class(
            [
                mask * weights.sum(dim=1, keepdim=True)
                for mask, weights in zip(background_masks, foreground, strict=True)
            ]
        )
        background = _normalize_per_class(background_masks)
        return [
            positive + self.rival_weight * hard_negative + self.background_weight * negative
            for positive, hard_negative, negative in zip(
                foreground, other_classes, background, strict=True
            )
        ]


def _normalize_per_class(batches: Sequence[Tensor]) -> list[Tensor]:
    """Scale (B, K, H, W) tensors so that each class sums to 1 over all of them, unless all 0."""
    total = _sum_per_class(batches).clamp(min=1e-12)
    return [maps / total for maps in batches]


def _sum_per_class(batches: Sequence[Tensor]) -> Tensor:
    """Sum several (B, K, H, W) tensors to shape (K, 1, 1)."""
    return torch.stack([maps.sum(dim=(0, 2, 3)) for maps in batches]).sum(dim=0)[:, None, None]


def _find_similar_cells(
    supports: Sequence[SupportImages], label_maps: Sequence[Tensor], models: Tensor, ratio: float
) -> list[Tensor]:
    """Mask the unannotated cells whose response exceeds ``ratio`` times the support boxes' mean."""
    pairs = [
        (correlate(images.features, models), maps)
        for images, maps in zip(supports, label_maps, strict=True)
    ]
    weighted_sum = _sum_per_class([response * maps for response, maps in pairs])
    mean_response = weighted_sum / _sum_per_class(label_maps)
    return [
        (response > ratio * mean_response) & (maps == 0).all(dim=1, keepdim=True)
        for response, maps in pairs
    ]
