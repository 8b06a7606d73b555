import pytest
import torch
import torch.nn.functional as F

from mmfsuav.ops import precise_roi_pool


def integrate_numerically(features, boxes, size, samples=200):
    """Integrate PyTorch's bilinear interpolation with the midpoint rule."""
    steps = (torch.arange(size * samples, dtype=torch.double) + 0.5) / (size * samples)
    pooled = []
    for x1, y1, x2, y2 in boxes:
        xs = (x1 + (x2 - x1) * steps) / features.size(2) * 2 - 1
        ys = (y1 + (y2 - y1) * steps) / features.size(1) * 2 - 1
        grid = torch.stack(torch.meshgrid(xs, ys, indexing='xy'), dim=-1)
        surface = F.grid_sample(features[None], grid[None], align_corners=False)
        pooled.append(F.avg_pool2d(surface, samples))
    return torch.cat(pooled)


def sample_inputs(seed):
    torch.manual_seed(seed)
    start = torch.rand(3, 2).double() * 8 - 2
    boxes = torch.cat([start, start + 0.1 + torch.rand(3, 2) * 6], dim=1)
    return torch.randn(2, 7, 9).double().requires_grad_(), boxes.requires_grad_()


@pytest.mark.parametrize(('seed', 'size'), [(0, 1), (1, 2), (2, 3), (3, 3)])
def test_precise_roi_pool_matches_numerical_integration(seed, size, device):
    features, boxes = sample_inputs(seed)
    expected = integrate_numerically(features, boxes, size)
    actual = precise_roi_pool(features.to(device), boxes.to(device), size).cpu()
    torch.testing.assert_close(actual, expected, atol=3e-4, rtol=0)

    output_gradient = torch.randn_like(expected)
    actual_gradients, expected_gradients = (
        torch.autograd.grad(y, (features, boxes), output_gradient) for y in (actual, expected)
    )
    torch.testing.assert_close(actual_gradients[0], expected_gradients[0], atol=3e-4, rtol=0)
    torch.testing.assert_close(actual_gradients[1], expected_gradients[1], atol=3e-2, rtol=0)


def test_precise_roi_pool_passes_gradcheck():
    assert torch.autograd.gradcheck(lambda *args: precise_roi_pool(*args, 2), sample_inputs(4))


def test_precise_roi_pool_handles_empty_input_and_zero_area_boxes():
    features = torch.ones(2, 4, 4)
    assert precise_roi_pool(features, torch.zeros(0, 4), 3).shape == (0, 2, 3, 3)
    assert not precise_roi_pool(features, torch.tensor([[1.0, 1, 1, 3], [3, 3, 2, 2]]), 3).any()
