"""The few-shot dataset: DOTA and NWPU VHR-10 (DAN), either of them, or any annotation files."""

import logging
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mmdet.datasets import BaseDetDataset
from mmdet.registry import DATASETS
from mmengine.logging import print_log

from mmfsuav.datasets.episodes import EpisodeItem, EpisodeSampler, seed_numpy_temporarily
from mmfsuav.datasets.shot_sampling import sample_shots
from mmfsuav.datasets.sources import DatasetSplit, load_sources, resolve_classes
from mmfsuav.datasets.tiles import assign_boxes_to_tiles, get_or_write_tile
from mmfsuav.datasets.utils import build_instances, fill_missing_ids
from mmfsuav.errors import InputError
from mmfsuav.fileio.annotations.box_clipping import Tile, split_into_tiles
from mmfsuav.structures import AnnotatedImage, Grid, Window
from mmfsuav.visualization.boxes import generate_palette

SUBSETS = ('train', 'test', 'support')
DEFAULT_HOLDOUT = 0.2


@DATASETS.register_module()
class FewShotDAN(BaseDetDataset):
    """The training episodes, test images or K-shot supports of one base and novel class split.

    The ``test`` subset keeps a COCO file's image and category ids, for ``CocoMetric``.

    Args:
        data_root: The directory that the sources' paths are relative to.
        sources: Any of ``dict(format='dota', root=...)``, ``dict(format='nwpu', root=...)``,
            ``dict(format='voc', root=..., train=..., test=...)`` and
            ``dict(format='any', train=..., test=..., image_root=...)``.
        subset: ``train``, ``test`` or ``support``.
        novel_classes: Classes that are ignored in training, and detected from their shots.
        excluded_classes: Classes that are ignored in training, and neither detected nor evaluated.
        shots: The number of boxes per class in ``support``. Every subset checks that they exist.
        shot_seed: The seed for sampling the shots. None selects NWPU's published shots if it is the
            only source and has them for this number of shots, and otherwise means seed 0.
        holdout: The fraction of the training images to test on, instead of the test images.
            Defaults to 0, or to 0.2 if the sources have no test images.
        tile_size: The size of training and support tiles. None disables tiling. Test images are
            never tiled here.
        tile_overlap: The minimum overlap of adjacent tiles.
        tile_dir: The directory in which tiles are cached.
        episodes_per_epoch: Defaults to the number of tiles that contain a base class.
        mirror: Add a fourth image to each episode, so that each is both a query and a support.
        **kwargs: The arguments of mmdet's ``BaseDetDataset``.
    """

    def __init__(
        self,
        *,
        data_root: str,
        sources: Sequence[Mapping[str, Any]],
        subset: str,
        novel_classes: Sequence[str] = (),
        excluded_classes: Sequence[str] = (),
        shots: int = 10,
        shot_seed: int | None = None,
        holdout: float | None = None,
        tile_size: int | None = 640,
        tile_overlap: int = 160,
        tile_dir: str = 'work_dirs/tiles',
        episodes_per_epoch: int | None = None,
        mirror: bool = False,
        **kwargs: Any,
    ) -> None:
        if subset not in SUBSETS:
            raise InputError(f'subset must be one of {", ".join(SUBSETS)}, got {subset!r}')
        if holdout is not None and not 0 <= holdout < 1:
            raise InputError(f'holdout must be in [0, 1), got {holdout}')
        self.subset = subset
        self.sources = sources
        self.novel_classes = novel_classes
        self.excluded_classes = excluded_classes
        self.shots = shots
        self.shot_seed = shot_seed
        self.holdout = holdout
        self.tile_size = tile_size
        self.tile_overlap = tile_overlap
        self.tile_dir = Path(tile_dir)
        self.episodes_per_epoch = episodes_per_epoch
        self.mirror = mirror
        kwargs.update(test_mode=subset != 'train', serialize_data=False)
        super().__init__(data_root=data_root, **kwargs)

    def load_data_list(self) -> list[dict[str, Any]]:
        """Read the sources, and return one entry per episode (in training) or per tile."""
        split = load_sources(Path(self.data_root).expanduser(), self.sources)
        try:
            self.tiles = self._load_tiles(split)
        except InputError as error:
            raise InputError(
                f'{error} (sources={list(self.sources)}, data_root={self.data_root})'
            ) from None
        # Only in the test subset is a tile the same as an image.
        self._image_ids = fill_missing_ids(
            [tile.image.id if self.subset == 'test' else None for tile in self.tiles]
        )
        if self.subset != 'train':
            return [dict(tile_index=index) for index in range(len(self.tiles))]
        self.episodes = EpisodeSampler(self.tiles, mirror=self.mirror)
        usable_indices = set().union(*self.episodes.indices_by_class.values())
        episode_count = self.episodes_per_epoch or len(usable_indices)
        return [dict(episode_index=index) for index in range(episode_count)]

    def get_data_info(self, idx: int) -> dict[str, Any]:
        """Return tile ``idx`` in mmdet's format or, in training, the query of episode ``idx``."""
        entry = super().get_data_info(idx)
        if self.subset == 'train':
            query, *_ = self.episodes.sample_episode(entry['episode_index'])
            return self._build_item_info(query)
        return self._build_tile_info(entry['tile_index'])

    def __getitem__(self, key: int | EpisodeItem) -> dict[str, Any]:
        if not isinstance(key, EpisodeItem):
            packed = super().__getitem__(key)
            if self.subset == 'train' and 'data_samples' in packed:
                self._remove_synthetic_instances(packed['data_samples'])
            return packed
        with seed_numpy_temporarily(*key.seed, zlib.crc32(key.role.encode())):
            for _ in range(self.max_refetch):
                packed = self.pipeline(self._build_item_info(key))
                if packed is not None:
                    packed['data_samples'].set_metainfo(dict(group_index=key.group_index))
                    return packed
        raise InputError(
            f'{self.tiles[key.tile_index].image.path}: the pipeline returned None in '
            f'{self.max_refetch} attempts. Relax its filters'
        )

    def _remove_synthetic_instances(self, sample: Any) -> None:
        """Remove the labels that have no class name, which ``browse_dataset.py`` cannot draw."""
        instances = sample.gt_instances
        sample.gt_instances = instances[instances.labels < len(self._label_by_name)]

    def _load_tiles(self, split: DatasetSplit) -> list[Tile]:
        classes, novel_classes = self._select_classes(split)
        self._metainfo.update(classes=tuple(classes), novel_classes=tuple(novel_classes))
        self._metainfo.setdefault('palette', generate_palette(len(classes)))
        self._label_by_name = {name: label for label, name in enumerate(classes)}

        supports = sample_shots(split, classes, novel_classes, self.shots, self.shot_seed)
        if self.subset == 'support':
            return [
                tile
                for image in supports
                for tile in assign_boxes_to_tiles(image, self._list_windows(image))
            ]

        holdout = DEFAULT_HOLDOUT if self.holdout is None and not split.test else self.holdout
        if holdout:
            split = _hold_out_images(split, supports, holdout)
        if self.subset == 'train':
            base_classes = set(classes) - set(novel_classes)
            images = [_ignore_other_classes(image, base_classes) for image in split.train]
        elif split.test:
            images = [_remove_other_classes(image, set(classes)) for image in split.test]
            if ids := split.test_category_ids:  # for CocoMetric
                all_ids = fill_missing_ids([ids.get(name) for name in classes], ids.values())
                self._metainfo['category_ids'] = all_ids
        else:
            raise InputError(
                f'there are no test images with holdout={holdout}. Set `test` in a source, or '
                'increase holdout'
            )
        return [
            tile for image in images for tile in split_into_tiles(image, self._list_windows(image))
        ]

    def _select_classes(self, split: DatasetSplit) -> tuple[list[str], list[str]]:
        """Return all classes to detect, and the novel ones among them."""
        novel = resolve_classes('novel_classes', self.novel_classes, split.classes)
        excluded = resolve_classes('excluded_classes', self.excluded_classes, split.classes)
        annotated = {box.name for image in split.train for box in image.boxes if not box.ignored}
        empty = [name for name in split.classes if name not in annotated and name not in novel]
        if empty:
            message = f'Base classes without a training box are excluded: {", ".join(empty)}'
            print_log(message, 'current', logging.WARNING)
        classes = [name for name in split.classes if name not in excluded + empty]
        return classes, [name for name in novel if name in classes]

    def _list_windows(self, image: AnnotatedImage) -> list[Window]:
        size = None if self.subset == 'test' else self.tile_size
        grid = Grid.from_tile_size(image.width, image.height, size, self.tile_overlap)
        return grid.list_windows()

    def _build_tile_info(self, index: int) -> dict[str, Any]:
        tile = self.tiles[index]
        return dict(
            img_id=self._image_ids[index],
            img_path=str(get_or_write_tile(tile, self._list_windows(tile.image), self.tile_dir)),
            width=tile.window.width,
            height=tile.window.height,
            instances=build_instances(tile.boxes, self._label_by_name),
        )

    def _build_item_info(self, item: EpisodeItem) -> dict[str, Any]:
        label = self._label_by_name[item.class_name]
        info = self._build_tile_info(item.tile_index)
        return dict(info, episode_seed=item.seed, episode_label=label)


def _hold_out_images(
    split: DatasetSplit, supports: list[AnnotatedImage], fraction: float
) -> DatasetSplit:
    """Replace the test images by a fixed ``fraction`` of the training images, but no support."""
    support_paths = {image.path for image in supports}
    paths = [image.path for image in split.train if image.path not in support_paths]
    order = np.random.default_rng(0).permutation(len(paths))
    test_paths = {paths[index] for index in order[: round(fraction * len(split.train))]}
    return split._replace(
        train=[image for image in split.train if image.path not in test_paths],
        test=[image for image in split.train if image.path in test_paths],
        test_category_ids=split.train_category_ids,
    )


def _ignore_other_classes(image: AnnotatedImage, names: set[str]) -> AnnotatedImage:
    boxes = (box if box.name in names else box._replace(ignored=True) for box in image.boxes)
    return image._replace(boxes=tuple(boxes))


def _remove_other_classes(image: AnnotatedImage, names: set[str]) -> AnnotatedImage:
    return image._replace(boxes=tuple(box for box in image.boxes if box.name in names))
