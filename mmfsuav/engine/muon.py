"""timm's Muon (Jordan et al., 2024), which unlike PyTorch's takes convolutions and biases too."""

from collections.abc import Iterable
from typing import Any

import torch
from mmdet.registry import OPTIMIZERS
from torch.optim import Optimizer

from mmfsuav.stack import muon_precision

_MIN_CHANNELS = 8


@OPTIMIZERS.register_module('ConvMuon')
def build_conv_muon(params: Iterable[Any], lr: float = 1e-3, **options: Any) -> Optimizer:
    """Build an optimizer that uses Muon for weights and AdamW for the other parameters.

    Args:
        params: Parameters or parameter groups.
        lr: The learning rate of both algorithms.
        **options: Further arguments of ``timm.optim.Muon``.
    """
    from timm.optim import Muon  # slow to import, and only training needs it

    muon_precision.install()
    defaults: dict[str, Any] = dict(momentum=0.9, nesterov=True, betas=(0.9, 0.99))
    optimizer = Muon(params, lr, **defaults | options)
    # Output layers and the first convolution are too narrow to gain from orthogonal updates.
    for weight in (weight for group in optimizer.param_groups for weight in group['params']):
        if min(weight.shape[:2], default=0) < _MIN_CHANNELS:
            optimizer.state[weight]['use_muon'] = False
    optimizer.register_load_state_dict_pre_hook(_migrate_state_dict)
    return optimizer


def _migrate_state_dict(optimizer: Optimizer, state_dict: dict[str, Any]) -> dict[str, Any]:
    """Rename the moving averages in an optimizer state of release 0.1 to timm's keys."""

    def rename_keys(state: dict[str, Any]) -> dict[str, Any]:
        if 'mean' not in state:
            return state
        if 'variance' not in state:
            return dict(use_muon=True, momentum_buffer=state['mean'])
        step = torch.tensor(float(state['step']))
        return dict(use_muon=False, step=step, exp_avg=state['mean'], exp_avg_sq=state['variance'])

    return dict(
        state={key: rename_keys(state) for key, state in state_dict['state'].items()},
        param_groups=[optimizer.defaults | group for group in state_dict['param_groups']],
    )
