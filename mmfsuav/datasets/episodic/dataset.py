"""Training episodes for a head on frozen features."""

from collections import deque
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from mmdet.registry import DATASETS
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from torch import Tensor
from torch.utils.data import Dataset

from mmfsuav.datasets.episodic.crop_groups import CropGroup, CropGroupSampler
from mmfsuav.datasets.episodic.feature_store import FeatureStore
from mmfsuav.datasets.episodic.source_index import SourceIndex
from mmfsuav.datasets.episodic.tasks import FewShotTask, sample_task
from mmfsuav.datasets.sources import DatasetSplit, load_sources, resolve_classes
from mmfsuav.errors import InputError
from mmfsuav.fileio.images import IMAGE_SUFFIXES, read_image_size
from mmfsuav.stack.pytree import tree_map
from mmfsuav.structures import DONT_CARE, AnnotatedImage

_RECENT_GROUP_COUNT = 24
_SAMPLING_KEYS = 'weight', 'merge_probability', 'object_sizes'


class Episode(NamedTuple):
    """The tasks in one group of crops, and the crops' features if they are cached."""

    tasks: list[FewShotTask]
    features: Tensor | None

    def to(self, device: torch.device, **options: Any) -> Episode:
        """Move all tensors, as `DetDataSample.to` expects of its fields."""
        return tree_map(lambda value: value if value is None else value.to(device, **options), self)


@DATASETS.register_module()
class ViewEpisodes(Dataset):
    """Episodes for `EpisodeBatchSampler`: 14 crops of real or synthetic classes, and tasks in them.

    Args:
        data_root: As in `FewShotDAN`.
        sources: As in `FewShotDAN`, or `dict(format='backgrounds', root=...)` for a directory of
            images without annotations. Each may have the `weight`, `merge_probability` and
            `object_sizes` of `SourceIndex`.
        novel_classes: Classes that are neither targets nor background, in any source.
        invented_share: The fraction of an annotated source's episodes with synthetic classes.
        tasks: The number of tasks in an episode. Each has up to 8 support and 6 query crops.
        crop_size: The side of a crop, in pixels.
        reuse: Without `cache`, the fraction of episodes that sample new tasks in recent crops.
        episodes_per_epoch: The length of the data set.
        cache: Limits training to `groups` groups of crops, whose features are computed once.
            Its other keys are the arguments of `FeatureStore`. With no groups, each episode has
            new crops, which the model encodes.
    """

    def __init__(
        self,
        *,
        data_root: str,
        sources: Sequence[Mapping[str, Any]],
        novel_classes: Sequence[str] = (),
        invented_share: float = 0.22,
        tasks: int = 2,
        crop_size: int = 196,
        reuse: float = 0.0,
        episodes_per_epoch: int = 1000,
        cache: Mapping[str, Any] | None = None,
    ) -> None:
        splits = [_load_source(Path(data_root).expanduser(), source) for source in sources]
        class_names = list(dict.fromkeys(name for split in splits for name in split.classes))
        excluded = {DONT_CARE, *resolve_classes('novel_classes', novel_classes, class_names)}
        indexes = [
            SourceIndex(
                split.train, excluded, **{k: source[k] for k in _SAMPLING_KEYS if k in source}
            )
            for split, source in zip(splits, sources, strict=True)
        ]
        self.sampler = CropGroupSampler(indexes, excluded, invented_share, crop_size)
        self.task_count, self.reuse = tasks, reuse
        self.recent_groups: deque[CropGroup] = deque(maxlen=_RECENT_GROUP_COUNT)
        self.episodes_per_epoch = episodes_per_epoch
        self.metainfo = dict(classes=('object',))
        self.episodes = self

        store_options = dict(cache or {})
        self.group_count = store_options.pop('groups', 0)
        if self.group_count:
            settings = [_describe_sources(indexes, excluded), invented_share, crop_size]
            self.store = FeatureStore(settings, **store_options)

    def __len__(self) -> int:
        return self.episodes_per_epoch

    def sample_episode(self, *seed: int) -> list[tuple[int, ...]]:
        """Return the keys of an episode's items. It has one item, which holds all its crops."""
        return [seed]

    def __getitem__(self, key: tuple[int, ...] | int) -> dict[str, Any]:
        """Return the episode with the seed `key`, or for an integer one crop to browse."""
        rng = np.random.default_rng(range(len(self))[key] if isinstance(key, int) else key)
        group = self._sample_group(rng).apply_dihedral(int(rng.integers(8)))
        if isinstance(key, int):
            is_target = (group.crop_indices == 0) & torch.isin(group.labels, group.target_labels)
            bboxes = group.bboxes[is_target]
            instances = InstanceData(bboxes=bboxes, labels=torch.zeros(len(bboxes)).long())
            sample = DetDataSample(gt_instances=instances, metainfo=dict(img_path=f'{key}.png'))
            return dict(inputs=group.pixels[0], data_samples=sample)

        tasks = [sample_task(group, rng) for _ in range(self.task_count)]
        # The head must not memorize the colors of the few cached groups.
        pixels = group.pixels[:, rng.permutation(3)] if rng.random() < 0.5 else group.pixels
        return dict(
            inputs=pixels, data_samples=DetDataSample(episode=Episode(tasks, group.features))
        )

    def _sample_group(self, rng: np.random.Generator) -> CropGroup:
        if self.group_count:
            index = int(rng.integers(self.group_count))
            group_rng = np.random.default_rng(index)
            return self.store.get_or_create(index, lambda: self.sampler.sample_group(group_rng))
        if rng.random() < self.reuse and len(self.recent_groups) == _RECENT_GROUP_COUNT:
            return self.recent_groups[rng.integers(_RECENT_GROUP_COUNT)]
        self.recent_groups.append(self.sampler.sample_group(rng))
        return self.recent_groups[-1]


def _load_source(data_root: Path, source: Mapping[str, Any]) -> DatasetSplit:
    options = {key: value for key, value in source.items() if key not in _SAMPLING_KEYS}
    if options.get('format') != 'backgrounds':
        return load_sources(data_root, [options])
    directory = data_root / options.get('root', '')
    paths = sorted(path for path in directory.rglob('*') if path.suffix.lower() in IMAGE_SUFFIXES)
    if not paths:
        raise InputError(f'The backgrounds source {directory} has no images; check its `root`')
    return DatasetSplit((), [AnnotatedImage(p, *read_image_size(p), ()) for p in paths], [], {})


def _describe_sources(sources: Sequence[SourceIndex], excluded: Collection[str]) -> list[Any]:
    """Everything about the sources that changes the sampled groups."""

    def describe_image(image: AnnotatedImage) -> list[Any]:
        boxes = [[box.name, *map(float, box.corners), box.ignored] for box in image.boxes]
        return [image.path.name, image.path.stat().st_size, boxes]

    images = [
        [*(getattr(source, key) for key in _SAMPLING_KEYS), *map(describe_image, source.images)]
        for source in sources
    ]
    return [sorted(excluded), images]
