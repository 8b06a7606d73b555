"""Corrects a class's boxes and scores by how the head detects that class's own examples.

Heads that were trained without pseudo-labels and a count loss need it.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
import torch
from mmdet.structures.bbox import bbox_overlaps
from mmengine.structures import InstanceData
from torch import Tensor

from mmfsuav.structures import compute_box_sizes
from mmfsuav.structures.box_roles import POSITIVE, UNLABELED, RoleBoxes

_MIN_IOU = 0.25  # of a detection that matches an example
_MIN_NEIGHBOR_SCORE = 0.05
_MISSED_LOGIT, _TARGET_LOGIT, _MAX_EXCESS = -3.0, 2.5, 1.4
# A few examples are noisy evidence, so only a fraction of each error is corrected.
_SIZE_GAIN, _SCORE_GAIN = 0.8, 0.5
# Unannotated neighbors in a crop, from no crowd offset to all of it. Fewer may be the intact parts
# beside a defect.
_CROWD_SIZES = 12, 20
_MAX_CROWD_OFFSET = 1.5


class Calibration(NamedTuple):
    box_scale: float = 1.0  # users draw boxes tight or with a margin
    logit_offset: float = 0.0  # varied objects and unannotated neighbors lower all scores

    @classmethod
    def fit(cls, crops: Iterable[tuple[RoleBoxes, InstanceData]]) -> Self:
        """Fit to the annotations and the candidate boxes of each of some support crops."""
        logits, size_errors, neighbor_scores = [], [], []
        for (bboxes, roles, _), candidates in crops:
            examples, annotated = bboxes[roles == POSITIVE], bboxes[roles != UNLABELED]
            is_neighbor = (bbox_overlaps(candidates.bboxes, annotated, 'iof') < _MIN_IOU).all(dim=1)
            is_neighbor &= candidates.scores > _MIN_NEIGHBOR_SCORE
            neighbor_scores.append(candidates.scores[is_neighbor])
            matches = bbox_overlaps(examples, candidates.bboxes) > _MIN_IOU
            for example, is_match in zip(examples, matches, strict=True):
                if not is_match.any():
                    logits.append(_MISSED_LOGIT)
                    continue
                score, index = (candidates.scores * is_match).max(dim=0)
                logits.append(max(float(score.logit(1e-6)), _MISSED_LOGIT))
                ratio = compute_box_sizes(example) / compute_box_sizes(candidates.bboxes[index])
                size_errors.append(math.log(ratio))
        size_error = sum(size_errors) / max(len(size_errors), 1)
        shortfall = max(_TARGET_LOGIT - sum(logits) / len(logits), -_MAX_EXCESS) if logits else 0
        logit_offset = _SCORE_GAIN * shortfall + _compute_crowd_offset(neighbor_scores)
        return cls(math.exp(_SIZE_GAIN * size_error), logit_offset)

    def correct_boxes(self, bboxes: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
        centers = (bboxes + bboxes.roll(2, dims=1)) / 2
        return centers.lerp(bboxes, self.box_scale), (scores.logit() + self.logit_offset).sigmoid()


def _compute_crowd_offset(neighbor_scores: list[Tensor]) -> float:
    """Return the offset at which about half of a crowd of unannotated neighbors is detected.

    Such a crowd is most likely of the class. It was fitted as background, which lowers all scores.
    """
    if not neighbor_scores or not len(scores := torch.cat(neighbor_scores)):
        return 0.0
    fraction = np.interp(len(scores) / len(neighbor_scores), _CROWD_SIZES, (0, 1))
    return float(fraction * np.clip(0.5 - float(scores.median().logit()), 0, _MAX_CROWD_OFFSET))
