import numpy as np
import pytest
import torch

from mmfsuav.models.similarity.ridge import RidgeSystem, compute_sparse_moment


def sample_problem(seed):
    generator = torch.Generator().manual_seed(seed)
    inputs = torch.randn(2, 30, 5, generator=generator).double()
    weights = torch.rand(30, generator=generator).double() * (torch.arange(30) % 4 > 0)
    return inputs, weights, torch.randn(30, 3, generator=generator).double()


def solve_ridge(inputs, weights, targets, strength):
    penalty = strength * torch.eye(5).double().expand(2, 5, 5)
    return RidgeSystem(inputs, weights, compute_sparse_moment(inputs, weights), penalty).solve(
        targets
    )


@pytest.mark.parametrize('seed', range(5))
def test_solution_matches_least_squares(seed):
    inputs, weights, targets = sample_problem(seed)
    roots = weights.sqrt().numpy()[:, None]
    for filters, layer in zip(solve_ridge(inputs, weights, targets, 0.49), inputs, strict=True):
        matrix = np.r_[roots * layer.numpy(), 0.7 * np.eye(5)]
        expected = np.linalg.lstsq(matrix, np.r_[roots * targets.numpy(), np.zeros((5, 3))])[0]
        np.testing.assert_allclose(filters.T, expected, atol=1e-10)


def test_gradients_match_finite_differences():
    inputs, weights, targets = sample_problem(0)
    variables = [x.requires_grad_() for x in (weights + 0.1, targets, torch.tensor(0.3).double())]
    assert torch.autograd.gradcheck(lambda *values: solve_ridge(inputs, *values), variables)
