"""Prefetching of items on a background thread."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager


@contextmanager
def prefetch_items[Item](items: Iterable[Item], enabled: bool = True) -> Iterator[Iterable[Item]]:
    """Yield an iterable that computes the next item while the caller processes the current one.

    The thread is joined when the block exits, so the source of ``items`` may then be closed. If
    ``enabled`` is False, ``items`` is yielded unchanged.
    """
    wrapped = ([item] for item in items)

    def iter_prefetched() -> Iterator[Item]:
        future = pool.submit(next, wrapped, None)
        while result := future.result():
            future = pool.submit(next, wrapped, None)
            yield result[0]

    with ThreadPoolExecutor(1) as pool:
        yield iter_prefetched() if enabled else items
