"""Assignment of feature points to ground-truth boxes."""

from collections.abc import Sequence

import torch
from mmdet.registry import TASK_UTILS
from mmdet.structures import SampleList
from torch import Tensor

from mmfsuav.structures.instances import get_gt_boxes, get_ignored_boxes

BACKGROUND = -1
IGNORED = -2


@TASK_UTILS.register_module()
class CenterPointAssigner:
    """FCOS's center sampling, with ignore regions and at least one positive per object.

    Args:
        size_ranges: For each level, the range of the longer box side that is assigned to it.
        radius: The maximum distance of a positive from its box's center, in strides.
    """

    def __init__(self, size_ranges: Sequence[tuple[float, float]], radius: float = 1.5) -> None:
        self.size_ranges = size_ranges
        self.radius = radius

    def get_targets(self, priors: Sequence[Tensor], samples: SampleList) -> tuple[Tensor, Tensor]:
        """Compute the classification and regression targets of a batch.

        Args:
            priors: For each level, its points as (x, y, stride, stride).
            samples: The annotations of B images.

        Returns:
            Each point's class label, ``BACKGROUND`` or ``IGNORED``, shape (B, N), and its target
            box, shape (B, N, 4), which is zero unless the point is positive.
        """
        batch_labels, batch_bbox_targets = [], []
        for sample in samples:
            gt_boxes = get_gt_boxes(sample)
            labels = self.assign(priors, gt_boxes, get_ignored_boxes(sample))
            pos_mask = labels >= 0
            gt_indices = labels[pos_mask]
            bbox_targets = gt_boxes.new_zeros(len(labels), 4)
            bbox_targets[pos_mask] = gt_boxes[gt_indices]
            labels[pos_mask] = sample.gt_instances.labels[gt_indices]
            batch_labels.append(labels)
            batch_bbox_targets.append(bbox_targets)
        return torch.stack(batch_labels), torch.stack(batch_bbox_targets)

    def assign(self, priors: Sequence[Tensor], gt_boxes: Tensor, ignored_boxes: Tensor) -> Tensor:
        """Assign the points of one image.

        Args:
            priors: For each level, its points as (x, y, stride, stride).
            gt_boxes: Shape (G, 4).
            ignored_boxes: Regions that are neither foreground nor background, shape (I, 4).

        Returns:
            For each point, an index into ``gt_boxes``, ``BACKGROUND`` or ``IGNORED``, shape (N,).
        """
        points, strides = torch.cat(list(priors)).split(2, dim=1)
        # An ignored box that is too small to contain a point still covers the nearest one.
        offsets, half_sizes = _compute_center_offsets(points, ignored_boxes)
        is_ignored = (offsets <= half_sizes.maximum(strides[:, None] / 2)).all(dim=2).any(dim=1)
        gt_indices = torch.where(is_ignored, IGNORED, BACKGROUND)
        if len(gt_boxes) == 0:
            return gt_indices

        offsets, half_sizes = _compute_center_offsets(points, gt_boxes)  # (N, G, 2), (G, 2)
        size_ranges = torch.cat(
            [
                points.new_tensor(size_range).expand(len(level_priors), 2)
                for level_priors, size_range in zip(priors, self.size_ranges, strict=True)
            ]
        )
        longer_sides = 2 * half_sizes.amax(dim=1)
        in_range = (longer_sides >= size_ranges[:, :1]) & (longer_sides < size_ranges[:, 1:])
        in_center = (offsets < half_sizes.minimum(self.radius * strides[:, None])).all(dim=2)
        # A point that lies in several boxes is assigned to the smallest.
        costs = torch.where(in_range & in_center, half_sizes.prod(dim=1), torch.inf)
        min_costs, best_indices = costs.min(dim=1)
        gt_indices = torch.where(min_costs < torch.inf, best_indices, gt_indices)

        pos_counts = torch.bincount(gt_indices[gt_indices >= 0], minlength=len(gt_boxes))
        for gt_index in torch.nonzero(pos_counts == 0).flatten().tolist():
            # Use the nearest point that is not another box's only positive, preferably on a level
            # whose size range includes this box.
            distances = offsets[:, gt_index].norm(dim=1) + 1e4 * ~in_range[:, gt_index]
            is_only_positive = (gt_indices >= 0) & (pos_counts[gt_indices.clamp(min=0)] == 1)
            point_index = distances.masked_fill(is_only_positive, torch.inf).argmin()
            if gt_indices[point_index] >= 0:
                pos_counts[gt_indices[point_index]] -= 1
            gt_indices[point_index] = gt_index
            pos_counts[gt_index] = 1
        return gt_indices


def _compute_center_offsets(points: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Return the absolute offsets of points from box centers, and half of each box's size."""
    centers = (boxes[:, :2] + boxes[:, 2:]) / 2
    return (points[:, None] - centers).abs(), boxes[:, 2:] - centers
