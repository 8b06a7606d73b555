"""``--launcher pytorch`` and ``--launcher slurm`` on CPUs, where mmengine assumes a GPU."""

from typing import Any

from mmengine.device import get_device
from mmengine.model import MMDistributedDataParallel
from mmengine.registry import MODEL_WRAPPERS
from mmengine.runner import runner

from mmfsuav.stack.dist_init import start_gloo


class CpuDataParallel(MMDistributedDataParallel):
    """``MMDistributedDataParallel`` that ignores ``device_ids``."""

    def __init__(self, module: Any, device_ids: Any = None, **kwargs: Any) -> None:
        super().__init__(module, **kwargs)


def install() -> None:
    if get_device() == 'cpu':
        runner.init_dist, runner.MMDistributedDataParallel = start_gloo, CpuDataParallel
        MODEL_WRAPPERS.register_module('MMDistributedDataParallel', True, CpuDataParallel)
