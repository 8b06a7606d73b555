"""Measure the operation count and memory of a prediction, and the device's throughput."""

import threading
import timeit
from collections.abc import Callable

import psutil
import torch
from torch.utils.flop_counter import FlopCounterMode

from mmfsuav.stack.onednn import FrozenLinear, get_custom_flop_formulas
from mmfsuav.utils.memory import trim_heap

_MATRIX_SIZE = 1536
_MEMORY_POLL_SECONDS = 0.001


def count_gmac(predict: Callable[[], object]) -> float:
    """Return the billions of multiply-adds in the convolutions and matmuls of ``predict()``."""
    with FlopCounterMode(display=False, custom_mapping=get_custom_flop_formulas()) as counter:
        predict()
    return counter.get_total_flops() / 2e9


def measure_peak_memory(predict: Callable[[], object], device: torch.device) -> float:
    """Return the peak increase in MiB during ``predict()``: of RSS, or of PyTorch's CUDA memory."""
    if device.type == 'cuda':
        torch.cuda.reset_peak_memory_stats(device)
        initial_bytes = torch.cuda.memory_allocated(device)
        predict()
        return (torch.cuda.max_memory_allocated(device) - initial_bytes) / 2**20
    trim_heap()
    process, finished = psutil.Process(), threading.Event()
    rss_samples = [process.memory_info().rss]

    def poll_rss() -> None:
        while not finished.wait(_MEMORY_POLL_SECONDS):
            rss_samples.append(process.memory_info().rss)

    threading.Thread(target=poll_rss, daemon=True).start()
    try:
        predict()
    finally:
        finished.set()
    return (max(rss_samples) - rss_samples[0]) / 2**20


@torch.no_grad()
def measure_matmul_throughput(device: torch.device) -> float:
    """Return the GMAC/s of the fastest available float32 matrix multiplication."""
    matrix = torch.rand(_MATRIX_SIZE, _MATRIX_SIZE, device=device)
    layer = FrozenLinear(matrix, matrix[0])
    # item() synchronizes a GPU.
    kernels = lambda: (matrix @ matrix)[0, 0].item(), lambda: layer(matrix)[0, 0].item()
    seconds = min(min(timeit.repeat(kernel, number=1, repeat=8)) for kernel in kernels)
    return _MATRIX_SIZE**3 / 1e9 / seconds
