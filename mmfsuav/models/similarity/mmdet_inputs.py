"""Converts images that an mmdet pipeline has packed to rasters and support sets."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
from mmdet.structures import DetDataSample
from torch import Tensor

from mmfsuav.datasets import MarkedExamples
from mmfsuav.fileio.annotations import SupportImage, SupportSet
from mmfsuav.fileio.annotations.support_set import NEGATIVE_NAME
from mmfsuav.fileio.images import ArrayRaster, Raster, open_image
from mmfsuav.models.common.few_shot_detector import Supports
from mmfsuav.structures import Box
from mmfsuav.structures.instances import get_gt_boxes, get_ignored_boxes


class _PackedRaster(ArrayRaster):
    """A packed image, whose ground sample distance is read from its file only when needed."""

    def __init__(self, pixels: Tensor, sample: DetDataSample) -> None:
        super().__init__(_to_array(pixels))
        self.image_path = Path(sample.get('img_path') or '')

    @property
    def resolution(self) -> float | None:
        if not self.image_path.is_file():
            return None
        with open_image(self.image_path) as source:
            return source.resolution and source.resolution * source.width / self.width


def to_raster(pixels: Tensor, sample: DetDataSample) -> Raster:
    """Wrap the (3, H, W) BGR `pixels` of a query."""
    return _PackedRaster(pixels, sample)


def to_support_set(
    supports: Supports, class_names: Sequence[str], check_labels: Callable[[Iterable[int]], None]
) -> SupportSet:
    """Convert a data set of `supports`, after passing all its labels to `check_labels`."""
    if isinstance(supports, MarkedExamples):
        return supports.examples
    items = [supports[index] for index in range(len(supports))]
    labels = [item['data_samples'].gt_instances.labels.tolist() for item in items]
    check_labels(label for item_labels in labels for label in item_labels)
    names, images = (*class_names, NEGATIVE_NAME), []
    for item, item_labels in zip(items, labels, strict=True):
        pairs = zip(item_labels, get_gt_boxes(item['data_samples']).tolist(), strict=True)
        boxes = [Box(names[label], *xyxy) for label, xyxy in pairs]
        for xyxy in get_ignored_boxes(item['data_samples']).tolist():
            boxes.append(Box(NEGATIVE_NAME, *xyxy)._replace(ignored=True))
        images.append(SupportImage.from_array(_to_array(item['inputs']), boxes))
    return SupportSet(tuple(class_names), images)


def _to_array(pixels: Tensor) -> np.ndarray:
    return pixels.permute(1, 2, 0).byte().contiguous().cpu().numpy()
