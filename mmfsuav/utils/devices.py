"""Selection of the default device."""

from functools import cache

import torch
import torchvision
from torch import Tensor

from mmfsuav import ops


@cache
def get_default_device() -> str:
    """Return ``cuda``, ``mps`` or ``cpu``. Some releases of MPS lack ops, so it is tested first."""
    if torch.cuda.is_available():
        return 'cuda'
    return 'mps' if torch.backends.mps.is_available() and check_ops_match_cpu('mps') else 'cpu'


def check_ops_match_cpu(device: str) -> bool:
    """Return whether the detectors' less common ops give the CPU's outputs on ``device``."""
    try:
        pairs = zip(_run_ops(device), _run_ops('cpu'), strict=True)
        return all(torch.allclose(output.cpu(), expected, 0.02, 0.02) for output, expected in pairs)
    except RuntimeError, TypeError:
        return False


def _run_ops(device: str) -> list[Tensor]:
    feature_maps = torch.rand(1, 8, 8, 6, generator=torch.Generator().manual_seed(0)).to(device)
    boxes = torch.tensor([[1.0, 1, 5, 6], [1, 1, 5, 5]], device=device)
    features, batch_indices = (
        feature_maps.flatten(0, 2),
        torch.zeros(2, dtype=torch.long, device=device),
    )
    moment = ops.compute_second_moment(features, features[:, 0]) + torch.eye(6, device=device)
    channels_first = feature_maps.permute(0, 3, 1, 2).contiguous()
    return [
        torch.linalg.solve_triangular(torch.linalg.cholesky(moment), features.T, upper=False),
        torch.linalg.solve(moment, features.T),
        ops.pool_boxes(feature_maps, batch_indices, boxes),
        ops.sample_indices_evenly(features.T > 0.5, 9).float(),
        ops.average_in_boxes(channels_first, boxes[None]),
        torch.cdist(features, features + 1),
        torchvision.ops.nms(boxes, features[:2, 0], 0.5).float(),
        torchvision.ops.roi_align(channels_first, [boxes], 2),
    ]
