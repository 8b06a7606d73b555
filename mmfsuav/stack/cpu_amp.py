"""``--amp`` without a GPU, where mmengine refuses it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import torch
from mmdet.registry import OPTIM_WRAPPERS
from mmengine.device import get_device
from mmengine.optim import OptimWrapper
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only


@cache
def cpu_has_bfloat16() -> bool:
    """Return whether Linux lists bfloat16 instructions. Without them, float32 is faster."""
    cpu_info = Path('/proc/cpuinfo')
    return cpu_info.is_file() and not {'avx512_bf16', 'amx_bf16'}.isdisjoint(
        cpu_info.read_text().split()
    )


def has_bfloat16(device: torch.device) -> bool:
    """Return whether ``device`` has native bfloat16 arithmetic."""
    if device.type == 'cuda':
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == 'cpu' and cpu_has_bfloat16()


class CpuAmpOptimWrapper(OptimWrapper):
    """Runs the network in bfloat16, whose range needs no loss scaling."""

    def __init__(self, loss_scale: Any = None, dtype: Any = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)

    @contextmanager
    def optim_context(self, model: nn.Module) -> Iterator[None]:
        with super().optim_context(model), enable_bfloat16_autocast(model, 'cpu'):
            yield


@contextmanager
def enable_bfloat16_autocast(model: nn.Module, device_type: str) -> Iterator[None]:
    """Autocast to bfloat16, and cast the outputs of backbones, necks and heads to float32."""
    with torch.autocast(device_type, torch.bfloat16), ExitStack() as hooks:
        # mmdet gives boxes the dtype of these outputs, and bfloat16 is inexact above 256.
        for name, module in model.named_modules():
            if name.endswith(('backbone', 'neck', 'rpn_head', 'bbox_head')):
                hooks.enter_context(module.register_forward_hook(_to_float32))
        yield


def _to_float32(module: nn.Module, inputs: Any, outputs: Any) -> Any:
    return tree_map_only(Tensor, lambda x: x.float() if x.dtype == torch.bfloat16 else x, outputs)


def install() -> None:
    if get_device() == 'cpu':
        OPTIM_WRAPPERS.register_module('AmpOptimWrapper', force=True, module=CpuAmpOptimWrapper)
