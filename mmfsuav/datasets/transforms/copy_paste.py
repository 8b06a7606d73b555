"""Copy-paste augmentation for small objects (Siamese FCOS, section 5.1)."""

import cv2
import numpy as np
from mmcv.transforms import BaseTransform
from mmdet.registry import TRANSFORMS

from mmfsuav.datasets.patch_pasting import (
    AlphaPatch,
    compute_convex_hull,
    find_overlaps,
    paste_patch,
    rotate_patch,
)
from mmfsuav.datasets.transforms.boxes import Results, add_boxes, get_boxes
from mmfsuav.structures.boxes import compute_box_areas


@TRANSFORMS.register_module()
class SmallObjectCopyPaste(BaseTransform):
    """Paste scaled and rotated copies of an image's small objects onto its background.

    An object is copied only if it is not ignored, and touches neither another box nor the image's
    border. A copy overlaps no other box, including ignored and pasted ones.

    Args:
        max_size: Objects with an area below ``max_size**2`` are small.
        copies: The number of copies of each object.
        max_pastes: The maximum number of copies per image.
        scale_range: The range of a copy's scale factor.
        max_angle: The maximum rotation in either direction, in degrees.
        prob: The probability that an image is augmented.
        attempts: The maximum number of positions to try for each copy.
    """

    def __init__(
        self,
        max_size: float = 32,
        copies: int = 1,
        max_pastes: int = 20,
        scale_range: tuple[float, float] = (0.8, 1.2),
        max_angle: float = 15,
        prob: float = 0.5,
        attempts: int = 20,
    ) -> None:
        self.max_size = max_size
        self.copies = copies
        self.max_pastes = max_pastes
        self.scale_range = scale_range
        self.max_angle = max_angle
        self.prob = prob
        self.attempts = attempts

    def transform(self, results: Results) -> Results:
        if np.random.rand() >= self.prob:
            return results
        original, boxes = results['img'], get_boxes(results)
        image, all_boxes, new_labels = original.copy(), boxes, []
        source_indices = np.repeat(self._find_copyable_indices(results), self.copies)
        for index in np.random.permutation(source_indices)[: self.max_pastes]:
            patch = self._extract_patch(original, boxes[index])
            position = self._sample_free_position(patch, image, all_boxes)
            if position is not None:
                paste_patch(image, patch, position)
                all_boxes = np.vstack([all_boxes, patch.box + np.tile(position, 2)])
                new_labels.append(results['gt_bboxes_labels'][index])
        results['img'] = image
        add_boxes(results, list(all_boxes[len(boxes) :]), new_labels)
        return results

    def _find_copyable_indices(self, results: Results) -> np.ndarray:
        boxes, image_size = get_boxes(results), np.array(results['img'].shape[1::-1])
        is_small = compute_box_areas(boxes) < self.max_size**2
        has_min_size = (boxes[:, 2:] - boxes[:, :2] >= 2).all(axis=1)
        is_inside = (boxes[:, :2] >= 1).all(axis=1) & (boxes[:, 2:] <= image_size - 1).all(axis=1)
        indices = np.flatnonzero(is_small & has_min_size & is_inside & ~results['gt_ignore_flags'])
        return indices[[find_overlaps(boxes[index], boxes).sum() == 1 for index in indices]]

    def _extract_patch(self, image: np.ndarray, box: np.ndarray) -> AlphaPatch:
        x1, y1, x2, y2 = box.round().astype(int)
        padded_crop = np.atleast_3d(image)[y1 - 1 : y2 + 1, x1 - 1 : x2 + 1].astype(np.float32)
        crop = padded_crop[1:-1, 1:-1]
        scale = np.random.uniform(*self.scale_range)
        return rotate_patch(
            np.dstack([crop, np.ones(crop.shape[:2], np.float32)]),
            compute_convex_hull(_estimate_object_mask(padded_crop)),
            np.random.uniform(-self.max_angle, self.max_angle),
            (scale, scale),
        )

    def _sample_free_position(
        self, patch: AlphaPatch, image: np.ndarray, occupied_boxes: np.ndarray
    ) -> np.ndarray | None:
        size = np.array(patch.pixels.shape[1::-1])
        max_position = np.array(image.shape[1::-1]) - size
        for _ in range(self.attempts if (max_position >= 0).all() else 0):
            position = np.random.randint(max_position + 1)
            if not find_overlaps(np.r_[position, position + size], occupied_boxes).any():
                return position
        return None


def _estimate_object_mask(padded_crop: np.ndarray) -> np.ndarray:
    """Segment the object in a crop with a 1 px margin, falling back to a mask of the entire box.

    The bounding box of a rotated box would be up to 22% too large for a round or diagonal object.
    """
    border = np.vstack([padded_crop[0], padded_crop[-1], padded_crop[:, 0], padded_crop[:, -1]])
    difference = np.abs(padded_crop - np.median(border, axis=0))
    contrast = difference.max(axis=2).clip(0, 255).astype(np.uint8)
    threshold = cv2.threshold(contrast, 0, 1, cv2.THRESH_OTSU)[0]
    mask = contrast[1:-1, 1:-1] > threshold
    spans_box = all(mask.any(axis=axis).mean() >= 0.9 for axis in (0, 1))
    return mask if spans_box else np.ones_like(mask)
