"""A linear layer that runs in oneDNN, as MKL does not use AVX-512 on AMD CPUs."""

import math
import platform
from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmfsuav.stack.cpu_amp import cpu_has_bfloat16

_AVAILABLE = torch.backends.mkldnn.is_available() and platform.machine() in ('x86_64', 'AMD64')
# With AVX2 alone, MKL is the faster of the two.
_IS_FASTER = _AVAILABLE and torch.backends.cpu.get_cpu_capability() == 'AVX512'
_TYPICAL_ROW_COUNT = 2000


class FrozenLinear(nn.Module):
    """A linear layer with constant weights and an optional GELU, fused where a kernel exists."""

    def __init__(self, weight: Tensor, bias: Tensor, gelu: bool = False) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(weight, False), nn.Parameter(bias, False)
        self.gelu = gelu

    @cached_property
    def _packed_weight(self) -> Tensor:
        if self.weight.dtype == torch.float32:
            return self.weight
        return torch.ops.mkldnn._reorder_linear_weight(self.weight, _TYPICAL_ROW_COUNT)

    def forward(self, x: Tensor) -> Tensor:
        has_kernel = _IS_FASTER and x.is_cpu and (x.dtype == torch.float32 or cpu_has_bfloat16())
        if has_kernel and not torch.onnx.is_in_onnx_export():
            activation: tuple[object, ...] = ('gelu', [], 'none') if self.gelu else ('none', [], '')
            weight = self._packed_weight
            return torch.ops.mkldnn._linear_pointwise(x, weight, self.bias, *activation)
        x = F.linear(x, self.weight, self.bias)
        return F.gelu(x) if self.gelu else x


def get_custom_flop_formulas() -> dict[Any, Callable[..., int]]:
    """Return FLOP formulas for the CPU kernels that PyTorch's `FlopCounterMode` does not know."""

    def count_linear(input_shape: Any, *args: Any, out_shape: Any, **kwargs: Any) -> int:
        return 2 * math.prod(out_shape) * input_shape[-1]

    def count_attention(query_shape: Any, key_shape: Any, *args: Any, **kwargs: Any) -> int:
        return 4 * math.prod(query_shape) * key_shape[-2]

    formulas: dict[Any, Any] = {
        torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: count_attention
    }
    return formulas | ({torch.ops.mkldnn._linear_pointwise: count_linear} if _AVAILABLE else {})
