import itertools
import math

import pytest
import torch
import torch.nn.functional as F

from mmfsuav.ops import RegressionData, build_label_maps, correlate, optimize_target_models

RIDGE = 0.3


def unfold_patches(features, size):
    """Build the design matrix of Eq. 3, with one row per patch."""
    padded = F.pad(features, [size // 2] * 4)
    count, _, height, width = features.shape
    cells = itertools.product(range(count), range(height), range(width))
    return torch.stack([padded[b, :, y : y + size, x : x + size].flatten() for b, y, x in cells])


def sample_problem(size=3):
    def sample_batch(*shape):
        map_shape = (shape[0], 2, *shape[2:])
        return RegressionData(
            torch.randn(shape).double().requires_grad_(),
            torch.rand(map_shape).double(),
            torch.rand(map_shape).double(),
        )

    return torch.randn(2, 2, size, size).double().requires_grad_(), [
        sample_batch(2, 2, 4, 5),
        sample_batch(1, 2, 6, 3),
    ]


def build_normal_equations(batches, label, size):
    x = torch.cat([unfold_patches(batch.features, size) for batch in batches])
    y = torch.cat([batch.labels[:, label].flatten() for batch in batches])
    w = torch.cat([batch.weights[:, label].flatten() for batch in batches])
    return x.T @ (w[:, None] * x) + RIDGE * torch.eye(x.size(1)).double(), x.T @ (w * y)


def test_correlate_centers_the_kernel():
    features, models = torch.randn(2, 3, 4, 5), torch.randn(2, 3, 3, 3)
    expected = unfold_patches(features, 3) @ models.flatten(1).T
    torch.testing.assert_close(
        correlate(features, models).permute(0, 2, 3, 1).reshape(-1, 2), expected
    )


@pytest.mark.parametrize('size', [1, 3, 5])
def test_optimizer_matches_reference_steepest_descent(size, device):
    models, batches = sample_problem(size)
    expected = []
    for label, model in enumerate(models.flatten(1)):
        a, b = build_normal_equations(batches, label, size)
        for _ in range(3):
            residual = b - a @ model
            model = model + residual.dot(residual) / residual.dot(a @ residual) * residual
        expected.append(model)
    expected = torch.stack(expected).view_as(models)
    device_batches = [RegressionData(*(tensor.to(device) for tensor in batch)) for batch in batches]
    actual = optimize_target_models(models.to(device), device_batches, ridge=RIDGE, steps=3).cpu()
    torch.testing.assert_close(actual, expected)

    inputs, output_gradient = (
        [models, *(batch.features for batch in batches)],
        torch.randn_like(models),
    )
    torch.testing.assert_close(
        *(torch.autograd.grad(y, inputs, output_gradient) for y in (actual, expected))
    )


def test_optimizer_converges_to_ridge_solution_in_inference_mode():
    with torch.inference_mode():
        models, batches = sample_problem()
        solved = optimize_target_models(models, batches, ridge=RIDGE, steps=300)
        for label in range(2):
            expected = torch.linalg.solve(*build_normal_equations(batches, label, 3))
            torch.testing.assert_close(solved[label].flatten(), expected, atol=1e-5, rtol=0)


def test_optimizer_returns_input_for_zero_steps():
    models, batches = sample_problem()
    assert optimize_target_models(models, batches, ridge=RIDGE, steps=0) is models


@pytest.mark.parametrize('seed', range(5))
def test_label_maps_match_formula(seed):
    torch.manual_seed(seed)
    start = torch.rand(5, 2) * 7
    boxes = torch.cat([start, start + 0.05 + torch.rand(5, 2) ** 2 * 5], dim=1)
    expected = torch.zeros(12, 13)
    for x1, y1, x2, y2 in boxes.tolist():
        for y, x in itertools.product(range(12), range(13)):
            if x1 <= x + 0.5 <= x2 and y1 <= y + 0.5 <= y2:
                dx = (x + 0.5 - (x1 + x2) / 2) / (x2 - x1)
                dy = (y + 0.5 - (y1 + y2) / 2) / (y2 - y1)
                expected[y, x] = max(expected[y, x], math.exp(-2 * (dx**2 + dy**2)))
        expected[int((y1 + y2) / 2), int((x1 + x2) / 2)] = 1
    torch.testing.assert_close(
        build_label_maps(boxes, torch.ones(len(boxes)).long(), (2, 12, 13))[1], expected
    )
