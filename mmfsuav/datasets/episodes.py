"""Seeded training episodes for Siamese FCOS, and a batch sampler that never splits one."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from mmdet.registry import DATA_SAMPLERS
from mmengine.dataset import DefaultSampler
from torch.utils.data import BatchSampler

from mmfsuav.errors import InputError
from mmfsuav.fileio.annotations.box_clipping import Tile


class EpisodeItem(NamedTuple):
    """One image of an episode."""

    role: str  # query, positive, negative or mirror
    tile_index: int
    class_name: str  # the class that the tile was sampled for
    seed: tuple[int, ...]  # the same for all items of an episode

    @property
    def group_index(self) -> int:
        """0 or 1. The images of each group are the support set of the other group."""
        return int(self.role in ('positive', 'negative'))


class EpisodeSampler:
    """Sample a query, a positive support of one of its classes, and a negative support.

    Classes are sampled uniformly. The negative support has a class that the query lacks.

    Args:
        tiles: The training tiles.
        mirror: Add a second image of the negative class to the query's group, so that every image
            is both a query and a support.
    """

    def __init__(self, tiles: Sequence[Tile], *, mirror: bool) -> None:
        self.tiles = tiles
        self.mirror = mirror
        self.indices_by_class: dict[str, list[int]] = defaultdict(list)
        for index, tile in enumerate(tiles):
            for name in {box.name for box in tile.boxes if not box.ignored}:
                self.indices_by_class[name].append(index)
        if not self.indices_by_class:
            raise InputError(
                'no training image has a box of a base class that is not ignored. Check '
                'novel_classes and excluded_classes'
            )
        self.classes = sorted(self.indices_by_class)

    def sample_episode(self, *seed: int) -> list[EpisodeItem]:
        """Sample the episode that ``seed`` determines.

        Returns:
            The query and the positive support, then the negative support and the mirror image,
            unless the query contains every class.
        """
        rng = np.random.default_rng(seed)
        class_name = self.classes[rng.integers(len(self.classes))]
        query, positive = self._sample_tile_pair(class_name, rng)
        items = [
            EpisodeItem('query', query, class_name, seed),
            EpisodeItem('positive', positive, class_name, seed),
        ]

        query_classes = {box.name for box in self.tiles[query].boxes}
        absent_classes = [name for name in self.classes if name not in query_classes]
        if absent_classes:
            negative_class = absent_classes[rng.integers(len(absent_classes))]
            negative, mirror = self._sample_tile_pair(negative_class, rng)
            items.append(EpisodeItem('negative', negative, negative_class, seed))
            if self.mirror:
                items.append(EpisodeItem('mirror', mirror, negative_class, seed))
        return items

    def _sample_tile_pair(self, class_name: str, rng: np.random.Generator) -> tuple[int, int]:
        """Sample two tiles that contain the class, from different images if possible."""
        indices = self.indices_by_class[class_name]
        first = indices[rng.integers(len(indices))]
        image = self.tiles[first].image
        candidates = [index for index in indices if self.tiles[index].image is not image] or indices
        return first, candidates[rng.integers(len(candidates))]


@contextmanager
def seed_numpy_temporarily(*seed: int) -> Iterator[None]:
    """Seed numpy's global generator, which mmdet's transforms use, and restore it on exit."""
    state = np.random.get_state()
    np.random.seed(np.random.SeedSequence(seed).generate_state(4))
    try:
        yield
    finally:
        np.random.set_state(state)


@DATA_SAMPLERS.register_module()
class EpisodeBatchSampler(BatchSampler):
    """Yield batches of ``batch_size`` complete episodes, which are resampled in each epoch.

    An episode depends only on the run's seed, the epoch and its index, and not on the rank or the
    worker that loads it.
    """

    sampler: DefaultSampler

    def __init__(self, sampler: DefaultSampler, batch_size: int, drop_last: bool = False) -> None:
        super().__init__(sampler, batch_size, drop_last)

    def __iter__(self) -> Iterator[list[EpisodeItem]]:  # type: ignore[override]
        sampler = self.sampler
        sample_episode = sampler.dataset.episodes.sample_episode
        for indices in super().__iter__():
            episodes = (sample_episode(sampler.seed, sampler.epoch, index) for index in indices)
            yield [item for episode in episodes for item in episode]
