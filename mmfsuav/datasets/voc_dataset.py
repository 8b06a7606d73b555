"""A dataset of Pascal VOC files with arbitrary classes."""

import logging
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmdet.datasets import BaseDetDataset
from mmdet.registry import DATASETS
from mmengine.logging import print_log

from mmfsuav.datasets.utils import build_data_info, build_metainfo, to_name_tuple
from mmfsuav.errors import InputError
from mmfsuav.fileio.annotations import VOCFiles


@DATASETS.register_module()
class VOCFolder(BaseDetDataset):
    """Pascal VOC files. Unlike mmdet's ``XMLDataset``, it drops no image or box silently.

    Args:
        data_root: The directory, with a layout that :class:`VOCFiles` accepts.
        classes: The classes to detect. Any other name in a file is an error, unless it denotes an
            ignore region or is in ``background_classes``.
        split: The name of a list in ``ImageSets/Main``, or None for all files. If there are no
            lists, ``train`` and ``val`` split the files about 3 to 1 by a hash of their names.
        background_classes: Classes whose boxes are removed.
        one_based: Whether pixel coordinates start at 1, as in the VOC challenge's files.
        **kwargs: The arguments of mmdet's ``BaseDetDataset``.
    """

    def __init__(
        self,
        *,
        data_root: str,
        classes: str | Sequence[str],
        split: str | None = None,
        background_classes: str | Sequence[str] = (),
        one_based: bool = False,
        **kwargs: Any,
    ) -> None:
        self.split = split
        self.background_classes = to_name_tuple(background_classes)
        self.one_based = one_based
        metainfo = build_metainfo(classes, kwargs.pop('metainfo', None))
        super().__init__(data_root=data_root, metainfo=metainfo, **kwargs)

    def load_data_list(self) -> list[dict[str, Any]]:
        """Read the split's files, and return one entry per image in mmdet's format."""
        files = VOCFiles(Path(self.data_root).expanduser())
        stems = self._select_stems(files)
        if not stems:
            raise InputError(f'{self.data_root}: split={self.split!r} has no images')
        annotations = files.read(
            stems, self.metainfo['classes'], self.background_classes, self.one_based
        )
        classes, images = annotations.classes, annotations.images
        if not files.lists and len(files.images) > len(files.labels):
            self._log_warning(
                f'{len(files.images) - len(files.labels)} images have no annotation file and are '
                'skipped. Add an empty .xml file to use an image without objects'
            )
        annotated = {box.name for image in images for box in image.boxes if not box.ignored}
        if empty_classes := [name for name in classes if name not in annotated]:
            self._log_warning(f'split={self.split!r} has no object of {", ".join(empty_classes)}')
        label_by_name = {name: label for label, name in enumerate(classes)}
        return [
            build_data_info(stem, image, label_by_name)
            for stem, image in zip(stems, images, strict=True)
        ]

    def get_cat_ids(self, idx: int) -> list[int]:
        """Return the labels of image ``idx``, for mmdet's ``ClassBalancedDataset``."""
        instances = self.get_data_info(idx)['instances']
        return [instance['bbox_label'] for instance in instances if not instance['ignore_flag']]

    def _select_stems(self, files: VOCFiles) -> list[str]:
        if self.split is None:
            return list(files.labels)
        if files.lists or self.split not in ('train', 'val'):
            return files.read_split(self.split)
        # The hash of the name keeps the split stable when images are added.
        is_val = self.split == 'val'
        return [stem for stem in files.labels if (zlib.crc32(stem.encode()) % 4 == 0) == is_val]

    def _log_warning(self, message: str) -> None:
        print_log(f'{self.data_root}: {message}', 'current', logging.WARNING)
