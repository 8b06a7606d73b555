"""Finds the objects that a user left unannotated in the support crops."""

import torch
from torch import Tensor, nn

RESPONSES_PER_LAYER = 5


class PseudoLabeler(nn.Module):
    """Predicts the coverage and centerness that a support cell would have if all were annotated.

    Without it, the unannotated neighbors of an example in a crowd are fitted as background.

    Args:
        num_layers: The number of backbone layers.
        channels: The width of the hidden layers.
    """

    def __init__(self, num_layers: int, channels: int = 48) -> None:
        super().__init__()
        self.mlp = nn.Sequential(
            nn.Linear(3 * RESPONSES_PER_LAYER * num_layers + 2, channels),
            nn.SiLU(),
            nn.Linear(channels, channels),
            nn.SiLU(),
        )
        self.predictor = nn.Linear(channels, 2)
        nn.init.constant_(self.predictor.bias, -3)

    def forward(
        self, responses: Tensor, cell_weights: Tensor, is_ring: Tensor, inverse_count: Tensor
    ) -> Tensor:
        """Return (N, 2) logits.

        Args:
            responses: (N, 5 * L) responses of the filters that were fitted to the annotations.
            cell_weights: (2, N) normalized weights of the positive and the unlabeled cells.
            is_ring: (N,) whether a cell is next to an example.
            inverse_count: The reciprocal of the number of examples.
        """
        context = torch.cat([(cell_weights @ responses).flatten(), 2 * inverse_count.view(1)])
        inputs = [responses, is_ring[:, None].to(responses), context.expand(len(responses), -1)]
        return self.predictor(self.mlp(torch.cat(inputs, dim=1)))
