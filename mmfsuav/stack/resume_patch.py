"""On resume, mmengine loads and discards every earlier batch, which can take hours."""

from itertools import chain, repeat
from typing import Any

from mmengine.dataset import DefaultSampler, InfiniteSampler
from mmengine.runner.loops import _InfiniteDataloaderIterator


def reseed_dataloader_on_resume(loop: Any) -> None:
    """Give ``loop`` a reseeded data iterator whose first ``loop.iter`` items cost nothing."""
    sampler = loop.dataloader.sampler
    if isinstance(sampler, DefaultSampler | InfiniteSampler):
        sampler.seed += loop.iter
        if isinstance(sampler, InfiniteSampler):
            sampler.indices = sampler._indices_of_rank()
        batches = _InfiniteDataloaderIterator(loop.dataloader)
        loop.dataloader_iterator = chain(repeat(None, loop.iter), iter(batches.__next__, None))
