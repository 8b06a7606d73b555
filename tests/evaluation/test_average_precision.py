import numpy as np
import pytest
from helpers import compute_reference_iou, sample_boxes

from mmfsuav.evaluation.average_precision import find_best_overlap


@pytest.mark.parametrize(('seed', 'other_count'), [(0, 0), (1, 1), (2, 30), (3, 30)])
def test_find_best_overlap_matches_exhaustive_search(seed, other_count):
    rng = np.random.default_rng(seed)
    bboxes, others = sample_boxes(rng, 40, 150), sample_boxes(rng, other_count, 150)
    others = np.vstack([others, others])  # Ties go to the first index.
    ious, indices = find_best_overlap(bboxes, others, 'iou')
    for bbox, iou, index in zip(bboxes.tolist(), ious, indices, strict=True):
        expected = [compute_reference_iou(bbox, other) for other in others.tolist()] or [0]
        assert (iou, index) == (pytest.approx(max(expected)), np.argmax(expected))
