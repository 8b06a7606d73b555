"""Hard negative sampling by IoU."""

from typing import Any

import torch
from mmdet.models.task_modules import AssignResult, RandomSampler
from mmdet.registry import TASK_UTILS
from torch import Tensor


@TASK_UTILS.register_module()
class IoURankedSampler(RandomSampler):
    """Sample a fraction of the negatives by descending IoU, and the remainder at random.

    Ranked negatives all lie next to objects, so the random ones cover the remaining background.

    Args:
        ranked_fraction: The fraction of negatives that are selected by IoU.
        **kwargs: The arguments of mmdet's ``RandomSampler``.
    """

    def __init__(self, *, ranked_fraction: float = 0.5, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.ranked_fraction = ranked_fraction

    def _sample_neg(self, assign_result: AssignResult, num_expected: int, **kwargs: Any) -> Tensor:
        neg_indices = torch.where(assign_result.gt_inds == 0)[0]
        # Most negatives tie at IoU 0. Without a shuffle they would all come from the top rows.
        neg_indices = neg_indices[torch.randperm(len(neg_indices), device=neg_indices.device)]
        order = assign_result.max_overlaps[neg_indices].argsort(descending=True, stable=True)
        ranked = order[: round(self.ranked_fraction * num_expected)]
        is_unranked = torch.ones_like(neg_indices, dtype=torch.bool).index_fill_(0, ranked, False)
        return torch.cat([neg_indices[ranked], neg_indices[is_unranked]])[:num_expected]
