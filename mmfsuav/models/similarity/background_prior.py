"""Statistics of generic background features, which regularize a fit to few examples."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmfsuav.ops import compute_second_moment

_AVERAGING_STEPS = 1000


class BackgroundPrior(nn.Module):
    """Adds the buffer `prior`: the second moment of the features of recent training images."""

    prior: Tensor  # (L, C + 1, C + 1)
    prior_steps: Tensor

    def register_prior(self, num_layers: int, channels: int) -> None:
        self.register_buffer('prior', torch.zeros(num_layers, channels + 1, channels + 1))
        self.register_buffer('prior_steps', torch.tensor(0))

    @torch.no_grad()
    def update_prior(self, features: Tensor) -> None:
        """Add (B, H, W, L, C) `features` to the moving average."""
        self.prior_steps.add_(1).clamp_(max=_AVERAGING_STEPS)
        cells = F.pad(features.flatten(0, 2), (0, 1), value=1).transpose(0, 1)
        with torch.autocast(features.device.type, enabled=False):
            moment = compute_second_moment(cells, cells.new_full([1], 1 / cells.size(1)))
        self.prior += (moment - self.prior) / self.prior_steps
