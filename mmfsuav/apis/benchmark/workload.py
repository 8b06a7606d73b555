"""The images and examples that every benchmarked model receives."""

from collections import Counter
from typing import NamedTuple, Self

import numpy as np

from mmfsuav.errors import InputError
from mmfsuav.fileio.annotations import SupportSet
from mmfsuav.fileio.annotations.support_set import extract_support_set
from mmfsuav.fileio.images import read_image
from mmfsuav.inference.tiled_inference import MIN_TILE_SIZE
from mmfsuav.structures import AnnotatedImage, AnnotationSet
from mmfsuav.structures.annotations import sample_evenly

_SHOT_COUNT = 5


class Workload(NamedTuple):
    """The inputs of a benchmark.

    Attributes:
        annotations: The source of the examples, with classes in order of descending frequency.
        images: The decoded query images.
        class_count: The number of classes to detect.
        support_set: The user's examples, or None to sample them from ``annotations``.
    """

    annotations: AnnotationSet
    images: list[np.ndarray]
    class_count: int
    support_set: SupportSet | None = None

    @classmethod
    def from_annotations(
        cls,
        annotations: AnnotationSet,
        image_size: tuple[int, int] | None,
        image_count: int,
        class_count: int,
        support_set: SupportSet | None = None,
    ) -> Self:
        """Sample up to ``image_count`` images that contain the ``class_count`` most common classes.

        Args:
            image_size: The (width, height) to crop or pad the images to, or None to keep them.
            support_set: If given, it defines the classes, and images without objects are sampled
                too, as in a survey.
        """
        if support_set:
            class_names, class_count = support_set.classes, len(support_set.classes)
        else:
            class_names = tuple(name for name, _ in (+Counter(annotations.counts())).most_common())
        _validate_class_count(class_count, class_names)
        if image_count < 1:
            raise InputError(f'images must be at least 1, got {image_count}')
        if image_size and min(image_size) < MIN_TILE_SIZE:
            raise InputError(f'size must be at least {MIN_TILE_SIZE} px, got {image_size}')
        candidates = [
            image
            for image in annotations.images
            if support_set or any(box.name in class_names[:class_count] for box in image.boxes)
        ]
        images = [read_image(image.path) for image in sample_evenly(candidates, image_count)]
        if image_size:
            images = [_crop_or_pad(pixels, *image_size) for pixels in images]
        return cls(annotations._replace(classes=class_names), images, class_count, support_set)

    def build_support_set(self, class_count: int) -> SupportSet:
        """Return the user's examples, or five for each of the ``class_count`` first classes."""
        if self.support_set and class_count == self.class_count:
            return self.support_set
        _validate_class_count(class_count, self.annotations.classes)
        class_names, images = self.annotations.classes[:class_count], list[AnnotatedImage]()
        for name in class_names:
            instances = [
                image._replace(boxes=(box,))
                for image in self.annotations.images
                for box in image.boxes
                if box.name == name and box.is_target
            ]
            images += sample_evenly(instances, _SHOT_COUNT)
        return extract_support_set(AnnotationSet(class_names, images), 'the benchmark')


def _validate_class_count(class_count: int, class_names: tuple[str, ...]) -> None:
    if not 1 <= class_count <= len(class_names):
        raise InputError(
            f'classes must be from 1 to the number of annotated classes ({len(class_names)}), '
            f'got {class_count}'
        )


def _crop_or_pad(pixels: np.ndarray, width: int, height: int) -> np.ndarray:
    """Pad by reflection, because resizing would change the objects' size from the examples'."""
    pad_bottom, pad_right = max(height - pixels.shape[0], 0), max(width - pixels.shape[1], 0)
    padded = np.pad(pixels, [(0, pad_bottom), (0, pad_right), (0, 0)], 'reflect')
    return padded[:height, :width].copy()
