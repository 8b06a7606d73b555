"""The matching terms of Siamese FCOS's loss (Eq. 8)."""

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn


@MODELS.register_module()
class TwoWayContrastiveLoss(nn.Module):
    """Focal loss for the classes that are present in a query, and cross-entropy for the others.

    The inputs are log scores, because a score is the product of two sigmoids.

    Args:
        gamma: The focal loss's exponent.
        alpha: The focal loss's weight on positives; negatives get ``1 - alpha``. None weights
            both by 1.
        negative_weight: The weight of the absent classes' term, alpha in Eq. 8.
    """

    def __init__(
        self, *, gamma: float = 2.0, alpha: float | None = 0.25, negative_weight: float = 0.5
    ) -> None:
        super().__init__()
        self.gamma = gamma
        self.alpha = alpha
        self.negative_weight = negative_weight

    def forward(
        self, log_scores: Tensor, targets: Tensor, valid_mask: Tensor, is_present: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Compute both terms.

        Args:
            log_scores: Shape (B, K, N), for B queries, K classes and N points.
            targets: Values in [0, 1], shape (B, K, N).
            valid_mask: False for ignored points, shape (B, N).
            is_present: Whether each query contains each class, shape (B, K).

        Returns:
            The present classes' loss and the absent classes' loss, summed over images and points.
        """
        log_complements = torch.log(-torch.expm1(log_scores.clamp(max=-1e-7)))
        cross_entropy = -(targets * log_scores + (1 - targets) * log_complements)
        cross_entropy = cross_entropy * valid_mask[:, None]
        focal_loss = cross_entropy * (targets - log_scores.exp()).abs() ** self.gamma
        if self.alpha is not None:
            focal_loss = focal_loss * torch.where(targets > 0, self.alpha, 1 - self.alpha)
        # The paper has one negative class per query, so several absent classes divide its weight.
        absent_weights = ~is_present / (~is_present).sum(dim=1, keepdim=True).clamp(min=1)
        negative_loss = (cross_entropy.sum(dim=2) * absent_weights).sum()
        return (focal_loss.sum(dim=2) * is_present).sum(), self.negative_weight * negative_loss
