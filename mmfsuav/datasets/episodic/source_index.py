"""A training source, indexed by class."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from mmfsuav.structures import AnnotatedImage, Box

MIN_BOXES_PER_CLASS = 10


class ClassIndex(NamedTuple):
    """Where the objects of one class are."""

    names: tuple[str, ...]  # several, if classes were merged
    median_size: float
    box_count: int
    occurrences: list[tuple[AnnotatedImage, list[Box]]]


class SourceIndex:
    """The images of one data set, and its classes that have enough boxes to train on.

    Args:
        images: The annotated training images.
        excluded_classes: Classes that are neither targets nor background.
        weight: The relative frequency with which this source is sampled.
        merge_probability: The probability that a task treats all classes as one, as a user who
            counts coins does with their denominations.
        object_sizes: The range of a class's median size in a group of crops, in pixels.
    """

    def __init__(
        self,
        images: Sequence[AnnotatedImage],
        excluded_classes: Collection[str] = (),
        weight: float = 1.0,
        merge_probability: float = 0.0,
        object_sizes: tuple[float, float] = (34, 68),
    ) -> None:
        self.images, self.weight, self.merge_probability = images, weight, merge_probability
        self.object_sizes = object_sizes
        names = sorted({box.name for image in images for box in image.boxes} - {*excluded_classes})
        self.classes = self._index_classes({name: (name,) for name in names})
        self.merged_classes = self._index_classes(dict.fromkeys(names, tuple(names)))

    def sample_class(self, rng: np.random.Generator) -> ClassIndex:
        """Sample a class, with a probability proportional to the square root of its box count."""
        if rng.random() < self.merge_probability:
            return self.merged_classes[0]
        weights = np.sqrt([entry.box_count for entry in self.classes])
        return self.classes[rng.choice(len(weights), p=weights / weights.sum())]

    def _index_classes(self, keys: dict[str, tuple[str, ...]]) -> list[ClassIndex]:
        boxes: dict[tuple[str, ...], dict[int, list[Box]]] = defaultdict(lambda: defaultdict(list))
        for image_index, image in enumerate(self.images):
            for box in image.boxes:
                if box.name in keys and not box.ignored and box.area > 0:
                    boxes[keys[box.name]][image_index].append(box)
        classes = []
        for names, by_image in boxes.items():
            sizes = [box.size for image_boxes in by_image.values() for box in image_boxes]
            if len(sizes) >= MIN_BOXES_PER_CLASS:
                occurrences = [(self.images[index], entry) for index, entry in by_image.items()]
                classes.append(ClassIndex(names, float(np.median(sizes)), len(sizes), occurrences))
        return classes
