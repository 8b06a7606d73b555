"""Transforms that use the seed or the class of an image's episode."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from mmcv.transforms import BaseTransform, Compose
from mmdet.registry import TRANSFORMS

from mmfsuav.datasets.episodes import seed_numpy_temporarily
from mmfsuav.datasets.transforms.boxes import Results, get_boxes, set_boxes
from mmfsuav.fileio.annotations.box_clipping import MIN_VISIBLE_FRACTION
from mmfsuav.structures.boxes import compute_box_areas


def get_episode_seed(results: Results) -> tuple[int, ...]:
    """Return the episode's seed, or a random one if the dataset has no episodes."""
    return results.get('episode_seed') or (int(np.random.randint(2**31 - 1)),)


@TRANSFORMS.register_module()
class SharedInEpisode(BaseTransform):
    """Apply random transforms with the same random parameters to all images of an episode.

    A strong color change then acts as a new class, because queries still match their supports.

    Args:
        transforms: The configs of the transforms.
    """

    def __init__(self, transforms: Sequence[dict[str, Any]]) -> None:
        self.transforms = Compose(list(transforms))

    def transform(self, results: Results) -> Results | None:
        with seed_numpy_temporarily(*get_episode_seed(results), 1):
            return self.transforms(results)


@TRANSFORMS.register_module()
class RandomObjectCrop(BaseTransform):
    """Rescale an image, and crop a square that contains an object of the episode's class.

    Without episodes, the class is sampled uniformly from the image's, which oversamples rare ones.

    Args:
        size: The output's width and height. A smaller image is padded with its mean color.
        scale_range: The range of the scale factor, which is sampled log-uniformly.
        anywhere_prob: The probability of a uniformly random position, regardless of objects.
    """

    def __init__(
        self, size: int, scale_range: tuple[float, float] = (1.0, 1.0), anywhere_prob: float = 0.0
    ) -> None:
        self.size = size
        self.scale_range = scale_range
        self.anywhere_prob = anywhere_prob

    def transform(self, results: Results) -> Results:
        crop_size = round(self.size / np.exp(np.random.uniform(*np.log(self.scale_range))))
        left, top = self._sample_position(results, crop_size)
        crop = results['img'][top : top + crop_size, left : left + crop_size]
        actual_size = np.array(crop.shape[1::-1])
        width, height = np.maximum(np.round(actual_size * self.size / crop_size), 1).astype(int)
        interpolation = cv2.INTER_AREA if crop_size > self.size else cv2.INTER_LINEAR
        resized = cv2.resize(crop, (width, height), interpolation=interpolation)
        padding = 0, self.size - height, 0, self.size - width
        results['img'] = cv2.copyMakeBorder(
            resized, *padding, cv2.BORDER_CONSTANT, value=cv2.mean(resized)
        )
        results['img_shape'] = (self.size, self.size)

        boxes = (get_boxes(results) - [left, top] * 2) * np.tile([width, height] / actual_size, 2)
        clipped = boxes.clip(0, [width, height] * 2)
        visible_fractions = compute_box_areas(clipped) / np.maximum(compute_box_areas(boxes), 1e-6)
        keep = visible_fractions > 0
        set_boxes(results, clipped[keep])
        results['gt_bboxes_labels'] = results['gt_bboxes_labels'][keep]
        ignore_flags = results['gt_ignore_flags'] | (visible_fractions < MIN_VISIBLE_FRACTION)
        results['gt_ignore_flags'] = ignore_flags[keep]
        return results

    def _sample_position(self, results: Results, crop_size: int) -> np.ndarray:
        max_position = np.maximum(np.array(results['img'].shape[1::-1]) - crop_size, 0)
        labels = results['gt_bboxes_labels']
        is_candidate = ~results['gt_ignore_flags']
        if 'episode_label' in results:
            is_candidate &= labels == results['episode_label']
        elif is_candidate.any():
            is_candidate &= labels == np.random.choice(np.unique(labels[is_candidate]))
        if not is_candidate.any() or np.random.rand() < self.anywhere_prob:
            return np.random.randint(max_position + 1)
        box = get_boxes(results)[np.random.choice(np.flatnonzero(is_candidate))]
        low, high = box[2:] - crop_size, box[:2]
        return np.round(low + np.random.rand(2) * (high - low)).clip(0, max_position).astype(int)
