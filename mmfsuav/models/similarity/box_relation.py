"""Rescores each box by its neighbors."""

from typing import NamedTuple

import torch
from mmdet.structures.bbox import bbox_overlaps
from torch import Tensor, nn

from mmfsuav.models.similarity.box_verifier import compute_color_similarity
from mmfsuav.structures import compute_box_sizes

_NEIGHBOR_COUNT = 12
_RADIUS = 10  # in cells: about as far as a training crop shows
_BOXES_PER_PASS = 512


class VerifiedBoxes(NamedTuple):
    """N candidate boxes of one class."""

    image_indices: Tensor  # (N,)
    bboxes: Tensor  # (N, 4) in cells
    logits: Tensor  # (N,)
    hidden: Tensor  # (N, in_channels)
    embeddings: Tensor  # (L, N, C) of unit length
    colors: Tensor  # (N, 6)


class BoxRelation(nn.Module):
    """One round of message passing between nearby boxes.

    It learns to lower a duplicate or a part of a better box, and to raise a weak box that resembles
    confident neighbors, which share its lighting and scale as the examples may not.

    Args:
        num_layers: The number of backbone layers.
        in_channels: The width of `VerifiedBoxes.hidden`.
        channels: The width of the messages.
    """

    def __init__(self, num_layers: int, in_channels: int, channels: int = 48) -> None:
        super().__init__()
        self.node_projection = nn.Linear(in_channels, 3 * channels)
        self.edge_projection = nn.Linear(num_layers + 9, channels)
        self.message = nn.Sequential(nn.SiLU(), nn.Linear(channels, channels), nn.ReLU())
        self.update = nn.Linear(2 * channels, channels)
        self.predictor = nn.Linear(channels, 1)

    def forward(self, boxes: VerifiedBoxes) -> Tensor:
        """Return the (N,) final logits."""
        receivers, senders, nodes = self.node_projection(boxes.hidden).chunk(3, dim=1)
        pooled = []
        for indices in torch.arange(len(nodes), device=nodes.device).split(_BOXES_PER_PASS):
            neighbors, is_valid, edges = _build_edges(boxes, indices)
            inputs = receivers[indices, None] + senders[neighbors] + self.edge_projection(edges)
            messages = self.message(inputs) * is_valid[..., None]
            pooled.append(torch.cat([messages.amax(dim=1), messages.sum(dim=1) / 6], dim=1))
        hidden = nn.functional.silu(nodes + self.update(torch.cat(pooled)))
        return boxes.logits + self.predictor(hidden)[:, 0]


@torch.no_grad()
def _build_edges(boxes: VerifiedBoxes, indices: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the (M, K) neighbors of the boxes at `indices`, their validity, and edge features."""
    centers = (boxes.bboxes[:, :2] + boxes.bboxes[:, 2:]) / 2
    sizes = compute_box_sizes(boxes.bboxes).clamp(min=0.1)
    distances = torch.cdist(centers[indices], centers, compute_mode='donot_use_mm_for_euclid_dist')
    is_near = (distances < _RADIUS) & (boxes.image_indices[indices, None] == boxes.image_indices)
    is_near[torch.arange(len(indices)), indices] = False
    distances /= sizes[indices, None]
    priorities = (boxes.logits - 2 * distances).masked_fill(~is_near, -torch.inf)
    neighbors = priorities.topk(min(_NEIGHBOR_COUNT, len(centers)), dim=1).indices

    bboxes, other_bboxes = boxes.bboxes[indices, None], boxes.bboxes[neighbors]
    logit_gaps = boxes.logits[neighbors] - boxes.logits[indices, None]
    colors = compute_color_similarity(boxes.colors[indices, None], boxes.colors[neighbors])
    cosines = boxes.embeddings[:, neighbors] @ boxes.embeddings[:, indices, :, None]
    features = [
        *(4 * cosines[..., 0] - 1),
        4 * colors[:, 0] - 2,
        boxes.logits[neighbors].clamp(-6, 6) / 2,
        logit_gaps.clamp(-4, 4) / 2,
        logit_gaps.sign(),
        4 * bbox_overlaps(bboxes, other_bboxes)[:, 0],
        3 * bbox_overlaps(bboxes, other_bboxes, 'iof')[:, 0],
        3 * bbox_overlaps(other_bboxes, bboxes, 'iof')[..., 0],
        2 * (sizes[neighbors] / sizes[indices, None]).log(),
        2 * distances.gather(1, neighbors).log1p() - 2,
    ]
    return neighbors, is_near.gather(1, neighbors), torch.stack(features, dim=2)
