import numpy as np
import pytest
import torch
from helpers import sample_boxes
from scipy import ndimage

from mmfsuav.ops import (
    compute_cell_coverage,
    find_nearest_boxes,
    get_cell_centers,
    pool_boxes,
    sample_indices_evenly,
)


@pytest.mark.parametrize('seed', range(3))
def test_cell_coverage_and_nearest_boxes_match_brute_force(seed, device):
    rng = np.random.default_rng(seed)
    boxes = (4 * sample_boxes(rng, 5, 4, (0.5, 3))).round() / 4
    valid_mask = np.arange(5) != seed
    points, inputs = get_cell_centers(5, 7, device), torch.from_numpy(boxes).to(device)[None]
    coverage = compute_cell_coverage(points, inputs)[0].cpu()
    for box, actual in zip((4 * boxes).astype(int), coverage.T, strict=True):
        supersampled = np.zeros((20, 28))
        supersampled[box[1] : box[3], box[0] : box[2]] = 1
        np.testing.assert_allclose(
            actual, supersampled.reshape(5, 4, 7, 4).mean(axis=(1, 3)).ravel()
        )

    _, offsets = find_nearest_boxes(points, inputs, torch.from_numpy(valid_mask).to(device)[None])
    for point, offset in zip(points.cpu().numpy(), offsets[0].cpu(), strict=True):
        all_offsets = [
            (point - (b[:2] + b[2:]) / 2) / (b[2:] - b[:2]) * 2 for b in boxes[valid_mask]
        ]
        assert offset.abs().max() == pytest.approx(np.abs(all_offsets).max(axis=1).min())


@pytest.mark.parametrize('seed', range(3))
def test_pool_boxes_matches_scipy_interpolation(seed, device):
    rng = np.random.default_rng(seed)
    maps, batch_indices = torch.randn(2, 6, 9, 3), rng.integers(2, size=8)
    boxes = sample_boxes(rng, 8, 8, (0.2, 5)) - 2
    inputs = maps, torch.from_numpy(batch_indices), torch.from_numpy(boxes)
    pooled = pool_boxes(*(x.to(device) for x in inputs)).cpu()
    for batch_index, (x1, y1, x2, y2), actual in zip(
        batch_indices, boxes - 0.5, pooled, strict=True
    ):
        positions = np.meshgrid(np.linspace(y1, y2, 6)[1:-1], np.linspace(x1, x2, 6)[1:-1])
        planes = maps[batch_index].permute(2, 0, 1).numpy()
        expected = [ndimage.map_coordinates(p, positions, order=1, mode='nearest') for p in planes]
        np.testing.assert_allclose(actual, np.mean(expected, axis=(1, 2)), atol=1e-5)


def test_sample_indices_evenly_repeats_or_subsamples(device):
    chosen = torch.tensor([[0, 1, 0, 0, 0, 0, 1, 0], [1] * 8], device=device).bool()
    assert sample_indices_evenly(chosen, 4).tolist() == [[1, 1, 6, 6], [0, 2, 4, 6]]
