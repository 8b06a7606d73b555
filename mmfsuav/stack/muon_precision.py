"""timm's Muon always works in bfloat16, which is 20 times as slow on a CPU that lacks it."""

from functools import cache, wraps
from typing import Any

import torch
from torch import Tensor

from mmfsuav.stack.cpu_amp import has_bfloat16


@cache
def install() -> None:
    from timm.optim import muon  # slow to import, and only training needs it

    original_function: Any = muon.zeropower_via_newtonschulz

    @wraps(original_function)
    def orthogonalize(update: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        dtype = torch.bfloat16 if has_bfloat16(update.device) else torch.float32
        return original_function(update, *args, **kwargs | dict(dtype=dtype))

    vars(muon).update(zeropower_via_newtonschulz=orthogonalize)
