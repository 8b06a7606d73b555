"""The features of the support crops, by cell and by box, to which a class model is fitted."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from mmfsuav.ops import compute_cell_coverage, find_nearest_boxes, get_cell_centers, pool_boxes
from mmfsuav.structures import compute_box_sizes
from mmfsuav.structures.box_roles import COMPLETE, IGNORED, NEGATIVE, POSITIVE, RoleBoxes

_RING_WIDTH = 1.5  # in cells, around an example
_BACKGROUND_CELLS_PER_CROP = 196
_CONTEXT_SCALE = 2.5  # of the region with which a box's color is compared


class FeatureBatch(NamedTuple):
    """B images of one size. A cell is one location of the backbone's feature map."""

    features: Tensor  # (B, H, W, L, C) of L layers, with unit length along C
    details: Tensor  # (B, D, 2H, 2W) learned from the pixels
    images: Tensor  # (B, 3, stride * H, stride * W)

    @property
    def stride(self) -> int:
        return self.images.size(2) // self.features.size(1)


class SupportCells(NamedTuple):
    """N cells of the support crops. Each has four subcells at half the stride."""

    indices: Tensor  # (N,) into the flattened cells of their batch
    features: Tensor  # (N, L, C)
    targets: Tensor  # (N, 2) coverage by an example, and centerness
    offsets: Tensor  # (N, 2) from the nearest example's center; 1 at its edge
    details: Tensor  # (N, 4, D)
    detail_targets: Tensor  # (N, 4, 2)
    positive_weights: Tensor  # (N,) with the same sum for each example
    ring_weights: Tensor  # (N,) of unlabeled cells next to an example
    background_weights: Tensor  # (N,) of the other unlabeled cells
    negative_weights: Tensor  # (N,) of the cells in negative examples
    is_unverified: Tensor  # (N,) unlabeled and outside complete areas, so possibly of the class


class BoxFeatures(NamedTuple):
    """The pooled features, colors and shapes of N boxes."""

    features: Tensor  # (N, L, C)
    colors: Tensor  # (N, 6): the mean color, and its contrast with the surroundings
    sizes: Tensor  # (N,) in cells
    elongations: Tensor  # (N,) absolute log aspect ratios

    @classmethod
    def from_boxes(cls, batch: FeatureBatch, image_indices: Tensor, bboxes: Tensor) -> Self:
        """Pool (N, 4) `bboxes`, each in the image of `batch` that `image_indices` gives."""
        features = pool_boxes(batch.features.flatten(3), image_indices, bboxes / batch.stride)
        contexts = ((bboxes + bboxes.roll(2, dims=1)) / 2).lerp(bboxes, _CONTEXT_SCALE)
        pixels = batch.images.permute(0, 2, 3, 1)
        inner, outer = pool_boxes(pixels, image_indices, torch.stack([bboxes, contexts]), samples=6)
        sides = (bboxes[:, 2:] - bboxes[:, :2]).clamp(min=1e-2)
        return cls(
            features.unflatten(1, batch.features.shape[3:]),
            torch.cat([inner / 2, 2 * (inner - outer)], dim=1),
            compute_box_sizes(bboxes).clamp(min=1e-2) / batch.stride,
            (sides[:, 0] / sides[:, 1]).log().abs(),
        )


class SupportFeatures(NamedTuple):
    """Everything that one class's model is fitted to."""

    cells: SupportCells
    positives: BoxFeatures
    positive_ids: Tensor
    negatives: BoxFeatures

    @classmethod
    def from_batch(cls, batch: FeatureBatch, examples: RoleBoxes, subsampling: int = 1) -> Self:
        """Keep one unlabeled cell in `subsampling`, which bounds the work for many crops."""

        def pool_role(role: int) -> BoxFeatures:
            mask = examples.roles == role
            return BoxFeatures.from_boxes(batch, mask.nonzero()[:, 0], examples.bboxes[mask])

        cells = _select_cells(batch, examples, subsampling)
        positive_ids = examples.ids[examples.roles == POSITIVE]
        return cls(cells, pool_role(POSITIVE), positive_ids, pool_role(NEGATIVE))


def concatenate_fields(parts: Sequence[Any]) -> Any:
    """Apply `torch.cat` to each tensor of named tuples with the same structure."""
    if isinstance(parts[0], Tensor):
        return torch.cat(list(parts))
    return type(parts[0])(*(concatenate_fields(field) for field in zip(*parts, strict=True)))


def compute_role_coverage(points: Tensor, boxes: RoleBoxes, role: int) -> Tensor:
    """Return the (B, N) largest fraction of each cell that one box with `role` covers."""
    coverage = compute_cell_coverage(points, boxes.bboxes)
    return (coverage * (boxes.roles == role)[:, None]).amax(dim=2)


def compute_cell_targets(points: Tensor, boxes: RoleBoxes) -> tuple[Tensor, Tensor, Tensor]:
    """Locate cells relative to the positive boxes. `points` and `boxes` are in cells.

    Returns:
        The (B, N, 2) coverage and centerness, the (B, N, 2) offsets from the nearest box's center,
        and that (B, N, 4) box.
    """
    coverage = compute_role_coverage(points, boxes, POSITIVE)
    nearest, offsets = find_nearest_boxes(points, boxes.bboxes, boxes.roles == POSITIVE)
    offsets = offsets.clamp(-9, 9)
    centerness = coverage * torch.exp(-1.5 * offsets.square().sum(dim=2))
    return torch.stack([coverage, centerness], dim=2), offsets, nearest


def _select_cells(batch: FeatureBatch, examples: RoleBoxes, subsampling: int) -> SupportCells:
    (height, width), device = batch.features.shape[1:3], batch.features.device
    points = get_cell_centers(height, width, device)
    examples = examples._replace(bboxes=examples.bboxes / batch.stride)
    targets, offsets, nearest = compute_cell_targets(points, examples)
    coverage = targets[..., 0]
    positive = coverage / (nearest[..., 2:] - nearest[..., :2]).prod(dim=2).clamp(min=1e-6)
    negative, ignored, complete = (
        compute_role_coverage(points, examples, role) for role in (NEGATIVE, IGNORED, COMPLETE)
    )
    # A crop without an example says nothing about the background, except in a complete area.
    is_inspected = (examples.roles == POSITIVE).any(dim=1, keepdim=True) | (complete > 0.5)
    unlabeled = (1 - coverage) * (1 - negative) * (ignored == 0) * is_inspected
    margins = _RING_WIDTH * examples.bboxes.new_tensor([-1, -1, 1, 1])
    ring = compute_role_coverage(
        points, examples._replace(bboxes=examples.bboxes + margins), POSITIVE
    )
    # Cells far from the examples are much alike, so a large crop contributes only some diagonals.
    step = max(round(len(points) / _BACKGROUND_CELLS_PER_CROP), 1)
    background = unlabeled * (1 - ring) * (points.sum(dim=1) % step == 1 % step)
    ring = unlabeled * ring
    is_sampled = (ring + background > 0).flatten().cumsum(dim=0).view_as(ring) % subsampling == 0
    is_sampled |= coverage > 0
    ring, background = ring * is_sampled, background * is_sampled
    unlabeled = ring + background
    negative = negative * (coverage == 0)

    subcells = get_cell_centers(2 * height, 2 * width, device)
    detail_targets = compute_cell_targets(subcells, examples._replace(bboxes=2 * examples.bboxes))[
        0
    ]
    detail_targets = detail_targets.mT.unflatten(2, (2 * height, 2 * width))
    fields = (
        batch.features.flatten(1, 2),
        targets,
        offsets,
        _group_subcells(batch.details),
        _group_subcells(detail_targets),
        positive,
        ring,
        background,
        negative,
        (unlabeled > 0) & (complete <= 0.5),
    )
    indices = (positive + unlabeled + negative).flatten().nonzero()[:, 0]
    return SupportCells(
        indices, *(field.flatten(0, 1).index_select(0, indices) for field in fields)
    )


def _group_subcells(maps: Tensor) -> Tensor:
    """Rearrange (B, C, 2H, 2W) to (B, H * W, 4, C)."""
    return F.pixel_unshuffle(maps, 2).flatten(2).unflatten(1, (-1, 4)).permute(0, 3, 2, 1)
