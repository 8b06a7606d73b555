"""Few-shot tasks in a group of crops, annotated as sparsely and imprecisely as users do."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mmfsuav.datasets.episodic.crop_groups import EXCLUDED_LABEL, CropGroup
from mmfsuav.structures import compute_box_sizes
from mmfsuav.structures.box_roles import IGNORED, NEGATIVE, POSITIVE, UNLABELED, RoleBoxes

_QUERY_COUNT = 6
_SUPPORT_COUNTS = {1: 0.06, 2: 0.08, 3: 0.14, 4: 0.18, 5: 0.26, 6: 0.1, 8: 0.18}  # probabilities
_MIN_TARGET_SIZE = 7


class FewShotTask(NamedTuple):
    """One class to detect in the query crops, from examples in the support crops."""

    support_indices: Tensor
    examples: RoleBoxes  # what the user annotated in the support crops
    support_truth: RoleBoxes  # every object of the class in the support crops
    query_indices: Tensor
    query_truth: RoleBoxes


def sample_task(group: CropGroup, rng: np.random.Generator) -> FewShotTask:
    """Sample a target class, split the crops into supports and queries, and choose examples."""
    label = int(group.target_labels[rng.integers(len(group.target_labels))])
    crop_indices, is_ignored = group.crop_indices.numpy(), group.is_ignored.numpy()
    is_target, is_excluded = group.labels.numpy() == label, group.labels.numpy() == EXCLUDED_LABEL
    is_tiny = compute_box_sizes(group.bboxes.numpy()) < _MIN_TARGET_SIZE
    roles = np.select(
        [is_excluded | is_target & (is_ignored | is_tiny), is_target, ~is_ignored],
        [IGNORED, POSITIVE, NEGATIVE],
        UNLABELED,
    )
    bboxes = _resize_boxes(group.bboxes.numpy(), is_target, group.pixels.size(3), rng)

    order = rng.permutation(len(group.pixels))
    candidates = order[np.isin(order, crop_indices[roles == POSITIVE])]
    support_count = rng.choice(list(_SUPPORT_COUNTS), p=list(_SUPPORT_COUNTS.values()))
    supports = candidates[: min(support_count, max(len(candidates) - 2, 1))]
    queries = order[~np.isin(order, supports)][:_QUERY_COUNT]

    def select_crops(indices: np.ndarray, bboxes: np.ndarray, roles: np.ndarray) -> RoleBoxes:
        fields = [torch.from_numpy(field) for field in (bboxes, roles, np.arange(len(roles)))]
        masks = (group.crop_indices == int(index) for index in indices)
        return RoleBoxes.from_crops([(fields[0][m], fields[1][m], fields[2][m]) for m in masks])

    example_roles = _sample_examples(roles, crop_indices, supports, rng)
    sides = np.tile(bboxes[:, 2:] - bboxes[:, :2], 2)
    jitter = rng.normal(0, rng.choice([0, 0.02, 0.05]), bboxes.shape).clip(-0.2, 0.2)
    true_roles = np.where(roles == NEGATIVE, UNLABELED, roles)
    return FewShotTask(
        torch.from_numpy(supports),
        select_crops(supports, (bboxes + sides * jitter).astype(np.float32), example_roles),
        select_crops(supports, bboxes, true_roles),
        torch.from_numpy(queries),
        select_crops(queries, bboxes, true_roles),
    )


def _sample_examples(
    roles: np.ndarray, crop_indices: np.ndarray, supports: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """The roles as annotated: one, some or all objects in each crop, and sometimes a mistake."""
    random_values = rng.random(len(roles))
    fraction = rng.choice([0, 0.15, 0.4, 1], p=[0.55, 0.17, 0.14, 0.14])
    is_annotated = random_values < fraction
    for crop_index in supports:
        for role in (POSITIVE, NEGATIVE):
            indices = np.flatnonzero((crop_indices == crop_index) & (roles == role))
            if len(indices):
                is_annotated[rng.choice(indices)] = True
    if rng.random() < 0.45:
        is_annotated &= roles != NEGATIVE
    # A user's truncated neighbor is known only if it is annotated too.
    example_roles = np.where(is_annotated, roles, UNLABELED)
    other_objects = np.flatnonzero(np.isin(crop_indices, supports) & (roles == NEGATIVE))
    if len(supports) >= 4 and len(other_objects) and rng.random() < 0.03:
        example_roles[rng.choice(other_objects)] = POSITIVE
    return example_roles


def _resize_boxes(
    bboxes: np.ndarray, is_target: np.ndarray, crop_size: int, rng: np.random.Generator
) -> np.ndarray:
    """Grow or shrink all boxes of the class, as users include a margin or only an object's core."""
    factor = np.exp(rng.uniform(-0.25, 0.4)) if rng.random() < 0.35 else 1.0
    centers = (bboxes + np.roll(bboxes, 2, axis=1)) / 2
    resized = (centers + factor * (bboxes - centers)).clip(0, crop_size)
    return np.where(is_target[:, None], resized, bboxes).astype(np.float32)
