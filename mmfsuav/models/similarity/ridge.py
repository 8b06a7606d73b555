"""Weighted ridge regression that is differentiable in its weights, targets and penalty."""

import torch
from torch import Tensor

from mmfsuav.ops import compute_second_moment


@torch.no_grad()
def compute_sparse_moment(inputs: Tensor, weights: Tensor) -> Tensor:
    """Return the (L, C, C) second moment of (L, N, C) `inputs`, skipping those of weight 0."""
    indices = weights.nonzero()[:, 0]
    return compute_second_moment(inputs.index_select(1, indices), weights[indices])


class RidgeSystem:
    """Minimizes `sum(weights * (inputs @ f - targets) ** 2) + f @ penalty @ f` in each of L layers.

    The system is factorized once, for any number of targets.

    Args:
        inputs: (L, N, C).
        weights: (N,).
        moment: The (L, C, C) weighted second moment of `inputs`, which fits can share parts of.
        penalty: (L, C, C).
    """

    def __init__(self, inputs: Tensor, weights: Tensor, moment: Tensor, penalty: Tensor) -> None:
        self.inputs, self.weights, self.penalty = inputs, weights[:, None], penalty
        self.factor = torch.linalg.cholesky((moment + penalty).detach())

    def solve(self, targets: Tensor) -> Tensor:
        """Return the (L, T, C) filters for (N, T) `targets`."""
        with torch.no_grad():
            solution = self._apply_inverse(((self.weights * targets).T @ self.inputs).mT)
        if torch.is_grad_enabled():
            # A Newton step from the optimum is zero, and by the implicit function theorem it has
            # the solution's gradient. That avoids differentiating the factorization.
            residuals = self.weights * (targets - self.inputs @ solution)
            step = self._apply_inverse((residuals.mT @ self.inputs).mT - self.penalty @ solution)
            solution = solution + step - step.detach()
        return solution.mT

    def _apply_inverse(self, right_side: Tensor) -> Tensor:
        half = torch.linalg.solve_triangular(self.factor, right_side, upper=False)
        return torch.linalg.solve_triangular(self.factor.mT, half, upper=True)
