"""The losses of one few-shot task."""

import torch
import torch.nn.functional as F
from mmdet.structures.bbox import bbox_overlaps
from torch import Tensor

from mmfsuav.models.similarity.support_features import (
    FeatureBatch,
    SupportCells,
    compute_cell_targets,
    compute_role_coverage,
)
from mmfsuav.ops import find_nearest_boxes, get_cell_centers
from mmfsuav.structures.box_roles import IGNORED, POSITIVE, RoleBoxes

_CENTER_FRACTION, _MAX_CENTER_RADIUS = 0.55, 2.0  # of a box; in strides
_BBOX_WEIGHT, _COUNT_WEIGHT = 2.0, 0.25


def compute_dense_losses(
    logits: Tensor, bboxes: Tensor, truth: RoleBoxes, stride: int
) -> dict[str, Tensor]:
    """Return the quality focal and GIoU losses of (B, H, W) `logits` and (B, H, W, 4) `bboxes`."""
    points = get_cell_centers(logits.size(1), logits.size(2), logits.device)
    logits, bboxes = logits.flatten(1), bboxes.flatten(1, 2) / stride
    truth, is_object = truth._replace(bboxes=truth.bboxes / stride), truth.roles == POSITIVE
    nearest, offsets = find_nearest_boxes(points, truth.bboxes, is_object)
    half_sides = (nearest[..., 2:] - nearest[..., :2]) / 2
    # Half a cell in each direction contains a point, however thin the object is.
    radii = (_CENTER_FRACTION * half_sides).clamp(0.5, _MAX_CENTER_RADIUS)
    is_positive = (offsets.abs() * half_sides <= radii).all(dim=2) & is_object.any(1, keepdim=True)
    is_valid = is_positive | (compute_role_coverage(points, truth, IGNORED) == 0)

    quality = is_positive * bbox_overlaps(bboxes.detach(), nearest, is_aligned=True)
    entropy = F.binary_cross_entropy_with_logits(logits, quality, reduction='none')
    focal = is_valid * entropy * (quality - logits.sigmoid()).square()
    giou = bbox_overlaps(bboxes[is_positive], nearest[is_positive], 'giou', is_aligned=True)
    # Tasks weigh about the same, but one with a single small object must not outweigh the others.
    normalizer = is_positive.sum().clamp(min=36)
    return dict(
        loss_cls=focal.sum() / normalizer, loss_bbox=_BBOX_WEIGHT * (1 - giou).sum() / normalizer
    )


def compute_box_losses(
    image_indices: Tensor, bboxes: Tensor, verified: Tensor, final: Tensor, truth: RoleBoxes
) -> dict[str, Tensor]:
    """Return the losses of N candidate boxes.

    Args:
        image_indices: (N,) the image of each box.
        bboxes: (N, 4) in pixels.
        verified: (N,) logits that a box is on an object.
        final: (N,) logits that it is also the best box on that object.
        truth: The objects in each image.
    """
    objects, roles = truth.bboxes[image_indices], truth.roles[image_indices]
    ious = bbox_overlaps(bboxes[:, None], objects)[:, 0] * (roles == POSITIVE)
    best_ious, object_indices = ious.max(dim=1)
    targets = ((best_ious - 0.3) / 0.25).clamp(0, 1)
    ignored_overlaps = bbox_overlaps(bboxes[:, None], objects, 'iof')[:, 0] * (roles == IGNORED)
    weights = ((targets > 0) | (ignored_overlaps.amax(dim=1) < 0.3)).float()

    keys = image_indices * objects.size(1) + object_indices
    ranks = verified.detach().sigmoid() * targets
    is_duplicate = ((keys[:, None] == keys) & (ranks > ranks[:, None])).any(dim=1)

    counts = (truth.roles == POSITIVE).sum(dim=1).float()
    errors = (-counts).index_add(0, image_indices, weights * torch.sigmoid(3 * final))
    count_error = (errors.abs().sum() + errors.sum().abs()) / 2
    normalizer = counts.sum().clamp(min=6)

    def compute_entropy(logits: Tensor, targets: Tensor) -> Tensor:
        entropy = F.binary_cross_entropy_with_logits(logits, targets, weights, reduction='sum')
        return entropy / (3 * normalizer)

    return dict(
        loss_verify=compute_entropy(verified, targets),
        loss_relation=compute_entropy(final, targets * ~is_duplicate),
        loss_count=_COUNT_WEIGHT * count_error / normalizer,
    )


def compute_pseudo_label_loss(
    logits: Tensor, cells: SupportCells, batch: FeatureBatch, truth: RoleBoxes
) -> Tensor:
    """Compare the (N, 2) pseudo-label `logits` of `cells` with all objects in the support crops."""
    points = get_cell_centers(batch.features.size(1), batch.features.size(2), logits.device)
    truth = truth._replace(bboxes=truth.bboxes / batch.stride)
    targets = compute_cell_targets(points, truth)[0].flatten(0, 1)[cells.indices]
    is_ignored = compute_role_coverage(points, truth, IGNORED).flatten()[cells.indices] > 0
    is_valid = cells.is_unverified & (cells.targets[:, 0] == 0) & ~is_ignored
    entropy = F.binary_cross_entropy_with_logits(logits, targets, reduction='none')
    return entropy[is_valid].sum() / is_valid.sum().clamp(min=1)
