"""Augmentation with objects of synthetic classes."""

from functools import lru_cache

import numpy as np
from mmcv.transforms import BaseTransform
from mmdet.registry import TRANSFORMS

from mmfsuav.datasets.synthetic.objects import SyntheticClass
from mmfsuav.datasets.transforms.boxes import Results, add_boxes, get_boxes
from mmfsuav.datasets.transforms.episode import get_episode_seed

# Far above the label of any real class.
FIRST_SYNTHETIC_LABEL = 1 << 20


@TRANSFORMS.register_module()
class PasteInventedObjects(BaseTransform):
    """Paste objects of synthetic classes, which are sampled per episode, onto the background.

    A detector that trains on few classes memorizes them. A synthetic class never recurs, so the
    detector has to learn objectness and matching against the supports.

    Args:
        classes: The number of synthetic classes per episode.
        prob: The probability that a class appears in an image.
        max_objects: The maximum number of objects per class and image.
        size_range: The range of a class's typical object length, in pixels.
    """

    def __init__(
        self,
        classes: int = 3,
        prob: float = 0.6,
        max_objects: int = 4,
        size_range: tuple[float, float] = (12, 48),
    ) -> None:
        self.classes = classes
        self.prob = prob
        self.max_objects = max_objects
        self.size_range = tuple(size_range)

    def transform(self, results: Results) -> Results:
        classes = _sample_classes(get_episode_seed(results), self.classes, self.size_range)
        rng = np.random.default_rng(np.random.randint(2**31 - 1))
        results['img'] = results['img'].copy()
        for label, synthetic_class in classes:
            if rng.random() < self.prob:
                count = int(rng.integers(1, self.max_objects + 1))
                boxes = synthetic_class.paste_sparse(results['img'], get_boxes(results), count, rng)
                add_boxes(results, boxes, [label] * len(boxes))
        return results


@lru_cache(maxsize=1)  # the images of an episode are loaded consecutively
def _sample_classes(
    seed: tuple[int, ...], count: int, size_range: tuple[float, float]
) -> list[tuple[int, SyntheticClass]]:
    rng = np.random.default_rng([*seed, 2])
    classes: list[SyntheticClass] = []
    for _ in range(count):
        similar_to = classes[-1] if classes and rng.random() < 0.5 else None
        classes.append(SyntheticClass(rng, size_range, similar_to))
    labels = [int(rng.integers(FIRST_SYNTHETIC_LABEL, 2**31)) for _ in classes]
    return list(zip(labels, classes, strict=True))
