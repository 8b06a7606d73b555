import numpy as np
import pytest
from helpers import compute_reference_iou, sample_boxes
from mmdet.models.task_modules import AnchorGenerator

from mmfsuav.evaluation.anchor_clustering import (
    AnchorLevel,
    build_anchor_levels,
    cluster_anchors,
    compute_best_possible_recall,
    compute_max_anchor_iou,
    fit_anchor_scales,
)
from mmfsuav.models.ms_rpn.anchor_generator import ExplicitAnchorGenerator

STRIDES = (8, 16, 32)


def make_boxes(*sizes, count=200):
    rng = np.random.default_rng(0)
    origins = rng.uniform(0, 500, (count * len(sizes), 2))
    return np.hstack([origins, origins + np.repeat(sizes, count, axis=0)])


@pytest.mark.parametrize('seed', range(3))
def test_max_anchor_iou_matches_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    boxes, sizes = sample_boxes(rng, 15, 50), rng.integers(4, 50, (2, 2, 2))
    cases = [
        (
            ExplicitAnchorGenerator(sizes.tolist(), [8, 16]),
            [AnchorLevel(sizes[0], 8), AnchorLevel(sizes[1], 16)],
        ),
        (AnchorGenerator([8, 16], [0.5, 3], [2]), build_anchor_levels([8, 16], [2], [0.5, 3])),
    ]
    for generator, levels in cases:
        grids = generator.grid_priors([(14, 14), (7, 7)], device='cpu')
        anchors = [anchor for grid in grids for anchor in grid.tolist()]
        expected = [
            max(compute_reference_iou(box, anchor) for anchor in anchors) for box in boxes.tolist()
        ]
        np.testing.assert_allclose(compute_max_anchor_iou(boxes, levels), expected, atol=1e-5)


def test_cluster_anchors_recovers_sizes_and_steps():
    boxes = make_boxes((10, 16), (60, 50), (300, 200))
    levels = cluster_anchors(boxes, STRIDES, count=3)
    assert [level.sizes.tolist() for level in levels] == [[[10, 16]], [[60, 50]], [[300, 200]]]
    assert [level.step for level in levels] == [4, 16, 64]
    assert compute_best_possible_recall(boxes, levels) > 0.99


def test_cluster_anchors_fills_every_level_from_one_box():
    levels = cluster_anchors(make_boxes((30, 30), count=1), STRIDES)
    assert [level.sizes.tolist() for level in levels] == [[[30, 30]], [[80, 80]], [[160, 160]]]


def test_fit_anchor_scales_covers_small_boxes():
    boxes, strides, ratios = make_boxes((10, 16), (40, 40)), (4, 8, 16, 32), (0.5, 1, 2)
    assert compute_best_possible_recall(boxes, build_anchor_levels(strides, [8], ratios)) == 0.5
    assert (
        compute_best_possible_recall(
            boxes, build_anchor_levels(strides, fit_anchor_scales(boxes, strides), ratios)
        )
        > 0.99
    )
