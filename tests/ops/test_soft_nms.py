import numpy as np
import pytest
import torch
from helpers import compute_reference_soft_nms, sample_boxes

from mmfsuav.ops import soft_nms


def assert_matches_reference(boxes, scores, device='cpu', **options):
    indices, expected = zip(*compute_reference_soft_nms(boxes, scores, **options), strict=True)
    tensors = (torch.tensor(array, device=device) for array in (boxes, scores))
    new_scores, keep = soft_nms(*tensors, **options)
    assert keep.tolist() == list(indices)
    np.testing.assert_allclose(new_scores.cpu(), expected, rtol=1e-4)


@pytest.mark.parametrize('method', ['linear', 'gaussian', 'naive'])
@pytest.mark.parametrize('seed', range(8))
def test_soft_nms_matches_reference_on_random_boxes(method, seed, device):
    rng = np.random.default_rng(seed)
    boxes = sample_boxes(rng, 150, extent=rng.choice([15, 60, 300]))
    threshold = float(rng.choice([0, 0.3, 0.5, 0.7]))
    scores = rng.random(150, np.float32) ** 3
    assert_matches_reference(boxes, scores, device, method=method, iou_threshold=threshold)


def test_soft_nms_matches_reference_when_all_boxes_overlap():
    rng = np.random.default_rng(0)
    assert_matches_reference(sample_boxes(rng, 900, 3, (30, 35)), rng.random(900, np.float32))


def test_soft_nms_matches_reference_across_chunks():
    rng = np.random.default_rng(0)
    boxes = sample_boxes(rng, 800, 10, (20, 30))
    boxes[:, 1::2] += rng.uniform(0, 500, (800, 1))
    assert_matches_reference(boxes, rng.random(800, np.float32))


def test_soft_nms_breaks_ties_by_index():
    boxes = np.array([[2 * i, 0, 2 * i + 10, 10] for i in range(9)], np.float32)[::-1].copy()
    assert_matches_reference(boxes[:3], np.full(3, 0.5, np.float32))


def test_soft_nms_threshold_is_inclusive():
    boxes = torch.tensor([[0.0, 0, 10, 10], [5, 0, 10, 10], [0, 0, 4.9, 10]])
    scores, keep = soft_nms(boxes, torch.tensor([0.9, 0.8, 0.7]))
    assert keep.tolist() == [0, 2, 1]
    assert scores.tolist() == pytest.approx([0.9, 0.7, 0.4])


def test_soft_nms_handles_empty_input_zero_area_and_unknown_method():
    assert len(soft_nms(torch.zeros(0, 4), torch.zeros(0))[1]) == 0
    assert soft_nms(torch.zeros(2, 4), torch.ones(2))[0].tolist() == [1, 1]
    with pytest.raises(ValueError, match='linear, gaussian, naive'):
        soft_nms(torch.zeros(1, 4), torch.ones(1), method='soft')
