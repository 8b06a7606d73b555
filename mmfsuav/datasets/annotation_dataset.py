"""Datasets that read annotations of any supported format, for any mmdet detector."""

from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from cachetools import LRUCache
from mmdet.datasets import BaseDetDataset
from mmdet.registry import DATASETS

from mmfsuav.datasets.utils import build_data_info, build_metainfo, fill_missing_ids
from mmfsuav.errors import InputError, format_unknown_class
from mmfsuav.fileio.annotations import read_labels
from mmfsuav.fileio.images import read_image
from mmfsuav.structures import DONT_CARE, normalize_class_name
from mmfsuav.structures.annotations import MIN_LABEL_SCORE

# The scores at which a pseudo-label is kept with probability 0 and 1.
_PSEUDO_LABEL_SCORE_RANGE = 0.15, 0.85
_IMAGE_CACHE_BYTES = 4 << 30


@DATASETS.register_module()
class LabelledImages(BaseDetDataset):
    """Any annotations that ``mmfsuav data check`` reads. Ignore regions apply to every class.

    Args:
        data_root: The directory that the other paths are relative to.
        classes: The classes to detect. Boxes of other classes are background.
        labels: An annotation file or directory.
        image_root: The directory that the annotations' image names are relative to.
        **kwargs: The arguments of mmdet's ``BaseDetDataset``.
    """

    min_score = MIN_LABEL_SCORE

    def __init__(
        self,
        *,
        data_root: str,
        classes: Sequence[str],
        labels: str = '.',
        image_root: str | None = None,
        **kwargs: Any,
    ) -> None:
        self.labels, self.image_root = labels, image_root
        metainfo = build_metainfo(classes, kwargs.pop('metainfo', None))
        super().__init__(data_root=data_root, metainfo=metainfo, **kwargs)

    def load_data_list(self) -> list[dict[str, Any]]:
        """Read the annotations, and return one entry per image in mmdet's format."""
        root = Path(self.data_root).expanduser()
        image_root = None if self.image_root is None else root / self.image_root
        annotations = read_labels(root / self.labels, image_root, min_score=self.min_score)
        classes = self.metainfo['classes']
        label_by_key = {normalize_class_name(name): label for label, name in enumerate(classes)}
        label_by_name = {
            name: label_by_key[key]
            for name in annotations.classes
            if (key := normalize_class_name(name)) in label_by_key
        }
        for label, name in enumerate(classes):
            if label not in label_by_name.values():
                message = format_unknown_class(name, annotations.classes)
                raise InputError(f'{root / self.labels}: {message}')
        selected_names = {*label_by_name, DONT_CARE}
        images = [
            image._replace(boxes=tuple(box for box in image.boxes if box.name in selected_names))
            for image in annotations.images
        ]
        if annotations.category_ids:  # for CocoMetric
            ids = {label: annotations.category_ids[name] for name, label in label_by_name.items()}
            self._metainfo['category_ids'] = [ids[label] for label in sorted(ids)]
        image_ids = fill_missing_ids([image.id for image in images])
        return [
            build_data_info(image_id, image, label_by_name)
            for image_id, image in zip(image_ids, images, strict=True)
        ]


@DATASETS.register_module()
class ModelLabelledImages(LabelledImages):
    """A detector's results as pseudo-labels. Samples include the image, so no loader is needed.

    Each time an image is sampled, a box is kept with a probability that increases with its score.
    An ordinary detection loss then transfers the teacher's uncertainty to the student.
    """

    min_score = _PSEUDO_LABEL_SCORE_RANGE[0]

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(serialize_data=False, **kwargs)
        self._image_cache: LRUCache[str, np.ndarray] = LRUCache(_IMAGE_CACHE_BYTES, _get_nbytes)

    def get_data_info(self, idx: int) -> dict[str, Any]:
        """Return image ``idx`` with its pixels and a random subset of its boxes."""
        # The base class would deep-copy every box.
        info = self.data_list[idx]
        if (pixels := self._image_cache.get(path := info['img_path'])) is None:
            pixels = self._image_cache[path] = read_image(Path(path))
        instances = info['instances']
        thresholds = np.random.uniform(*_PSEUDO_LABEL_SCORE_RANGE, len(instances))
        keep = thresholds < [instance['score'] for instance in instances]
        shapes = dict(img_shape=pixels.shape[:2], ori_shape=pixels.shape[:2])
        return info | shapes | dict(img=pixels, instances=list(compress(instances, keep)))


def _get_nbytes(pixels: np.ndarray) -> int:
    # Not a lambda, because spawned data loader workers unpickle the cache.
    return pixels.nbytes
