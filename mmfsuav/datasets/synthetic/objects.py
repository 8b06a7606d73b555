"""Synthetic classes: random compositions of simple parts, rendered from above.

Seeded data depends on the order of the ``rng`` calls in this package, so keep that order.
"""

import cv2
import numpy as np

from mmfsuav.datasets.patch_pasting import (
    AlphaPatch,
    compute_convex_hull,
    find_overlaps,
    paste_patch,
    rotate_patch,
)

CANVAS_SIZE = 64
MAX_PARTS = 8
_MAX_PLACEMENT_ATTEMPTS = 8
_Y, _X = np.mgrid[-1 : 1 : CANVAS_SIZE * 1j, -1 : 1 : CANVAS_SIZE * 1j].astype(np.float32)


class SyntheticClass:
    """An object class with a random shape, colors, size and spatial arrangement.

    Args:
        rng: The generator from which all properties of the class are sampled.
        size_range: The range of the class's typical object length, in pixels.
        similar_to: A class to copy the colors and size from, so that only the shape differs.
    """

    min_opacity = 0.4

    def __init__(
        self,
        rng: np.random.Generator,
        size_range: tuple[float, float],
        similar_to: SyntheticClass | None = None,
    ) -> None:
        self.size = float(np.exp(rng.uniform(*np.log(size_range))))
        self.parts = sample_parts(rng)
        self.colors = np.array([_sample_color(rng) for _ in range(MAX_PARTS)])
        # The parts whose color is sampled per instance, like the paint of a car.
        self.has_random_color = rng.random(MAX_PARTS) < rng.choice([0, 0.7], p=[0.6, 0.4])
        if similar_to is not None:
            self.size, self.colors = similar_to.size, similar_to.colors
            self.has_random_color = similar_to.has_random_color
        noise = cv2.resize(rng.normal(size=[rng.integers(3, 24)] * 2), (CANVAS_SIZE, CANVAS_SIZE))
        self.shading = (1 + rng.uniform(0, 0.12) * noise).astype(np.float32)
        self.shadow_length = rng.uniform(0, 0.18) * (rng.random() < 0.75)  # in object lengths
        self.forms_rows = rng.random() < 0.5
        self.contour = compute_convex_hull(self.parts > 0) / CANVAS_SIZE

    def paste_sparse(
        self, image: np.ndarray, occupied_boxes: np.ndarray, count: int, rng: np.random.Generator
    ) -> list[np.ndarray]:
        """Paste instances into an image, singly or in rows.

        Args:
            image: The BGR image, which is modified in place.
            occupied_boxes: Boxes that no instance may overlap, shape (N, 4).
            count: The number of instances to try to place.
            rng: The random generator.

        Returns:
            The (x1, y1, x2, y2) boxes of the pasted instances.
        """
        image_size = np.array(image.shape[1::-1])
        size = self.size * np.exp(rng.uniform(-0.3, 0.3))
        light_direction = sample_direction(rng)
        colors = self.colors * rng.uniform(0.75, 1.2) + rng.normal(0, 8, self.colors.shape)
        opacity = min(rng.uniform(self.min_opacity, 1.8), 1)
        boxes: list[np.ndarray] = []
        for _ in range(count):
            extends_row = bool(boxes) and self.forms_rows and rng.random() < 0.8
            if not extends_row:
                degrees = rng.uniform(0, 360) if rng.random() < 0.7 else 90.0 * rng.integers(4)
            instance_size = size * rng.uniform(0.9, 1.1)
            patch = self._render_instance(instance_size, degrees, colors, light_direction, rng)
            box_size = patch.box[2:] - patch.box[:2]
            for _ in range(_MAX_PLACEMENT_ATTEMPTS):
                if extends_row:
                    offset = size * self._sample_neighbor_offset(degrees, rng)
                    top_left = (boxes[-1][:2] + boxes[-1][2:]) / 2 + offset - box_size / 2
                else:
                    top_left = rng.random(2) * (image_size - box_size)
                position = np.round(top_left - patch.box[:2]).astype(int)
                box = patch.box + np.tile(position, 2)
                is_inside = (box[:2] >= 0).all() and (box[2:] <= image_size).all()
                pasted_boxes = np.reshape(boxes, (-1, 4))
                if extends_row:  # the boxes of rotated neighbors overlap, but their centers do not
                    collisions = find_overlaps(_shrink_boxes(box), _shrink_boxes(pasted_boxes))
                else:
                    collisions = find_overlaps(box, pasted_boxes)
                if is_inside and not (collisions.any() or find_overlaps(box, occupied_boxes).any()):
                    paste_patch(image, patch._replace(pixels=opacity * patch.pixels), position)
                    boxes.append(box)
                    break
        return boxes

    def _sample_neighbor_offset(self, degrees: float, rng: np.random.Generator) -> np.ndarray:
        """Sample the offset to the next instance along either object axis, in object lengths."""
        axis = int(rng.random() < 0.8)
        length = np.ptp(self.contour[:, axis]) * rng.uniform(1.05, 1.6) * rng.choice([-1, 1])
        angle = np.radians(90 * axis - degrees)
        return length * np.array([np.cos(angle), np.sin(angle)])

    def _render_instance(
        self,
        size: float,
        degrees: float,
        colors: np.ndarray,
        light_direction: np.ndarray,
        rng: np.random.Generator,
    ) -> AlphaPatch:
        colors = colors * rng.uniform(0.9, 1.1) + rng.normal(0, 4, colors.shape)
        for part_index in np.flatnonzero(self.has_random_color):
            colors[part_index] = _sample_color(rng)
        gradient = 1 + float(rng.normal(0, 0.06)) * _X + float(rng.normal(0, 0.06)) * _Y
        shading = np.atleast_3d(self.shading) * gradient[..., None]
        shaded = colors.astype(np.float32)[self.parts] * shading
        alpha = (self.parts > 0).astype(np.float32)[..., None]
        pixels = np.dstack([shaded.clip(0, 255) * alpha, alpha])

        size = max(round(size), 3)
        margin = 2 + round(self.shadow_length * size)
        pixels = cv2.resize(pixels, (size, size), interpolation=cv2.INTER_AREA)
        pixels = cv2.copyMakeBorder(pixels, margin, margin, margin, margin, cv2.BORDER_CONSTANT)
        scale = (1.0, rng.uniform(0.88, 1.12))
        degrees += rng.normal(0, 3)
        pixels, box = rotate_patch(pixels, self.contour * size + margin, degrees, scale)

        shadow_offset = light_direction * self.shadow_length * size * rng.uniform(0.5, 1)
        shadow = cv2.warpAffine(
            pixels[..., 3], np.c_[np.eye(2), shadow_offset], pixels.shape[1::-1]
        )
        pixels[..., 3] += (1 - pixels[..., 3]) * shadow * rng.uniform(0.3, 0.8)
        return AlphaPatch(cv2.GaussianBlur(pixels, (3, 3), rng.uniform(0.1, 0.55)), box)


def sample_direction(rng: np.random.Generator) -> np.ndarray:
    """Sample a 2-D unit vector uniformly."""
    direction = rng.normal(size=2)
    return direction / np.linalg.norm(direction)


def sample_parts(rng: np.random.Generator) -> np.ndarray:
    """Sample an object made of a body, limbs attached to it, and markings inside it.

    Returns:
        A map of part indices below ``MAX_PARTS``, shape (CANVAS_SIZE, CANVAS_SIZE). It is 0
        outside the object.
    """
    parts = np.zeros((CANVAS_SIZE, CANVAS_SIZE), np.uint8)
    y = np.abs(_Y) if rng.random() < 0.75 else _Y  # most objects are symmetric
    num_limbs = rng.choice(4, p=[0.5, 0.2, 0.2, 0.1])
    half_width = rng.uniform(0.12, 0.6) if num_limbs else min(np.exp(rng.uniform(-2, 0.4)), 1)
    parts[_sample_mask(rng, _X, y / half_width)] = 1

    def sample_part_mask(center: np.ndarray, radii: np.ndarray, angle: float) -> np.ndarray:
        dx, dy = _X - center[0], y - center[1]
        local_x = dx * np.cos(angle) + dy * np.sin(angle)
        local_y = dy * np.cos(angle) - dx * np.sin(angle)
        return _sample_mask(rng, local_x / radii[0], local_y / radii[1])

    for part_index in range(2, 2 + num_limbs):
        center = np.array([rng.uniform(-0.75, 0.75), rng.uniform(0, half_width)])
        mask = sample_part_mask(center, rng.uniform([0.3, 0.08], [0.9, 0.3]), rng.uniform(0.5, 2.6))
        parts[mask] = part_index if rng.random() < 0.4 else 1
    for part_index in range(2 + num_limbs, 2 + num_limbs + rng.integers(4)):
        center = rng.uniform(-0.6, 0.6, 2) * [1, half_width] * (rng.random(2) < 0.6)
        mask = sample_part_mask(center, rng.uniform(0.08, 0.7, 2), np.pi / 2 * rng.integers(2))
        if rng.random() < 0.35:
            mask &= cv2.erode(mask.astype(np.uint8), np.ones((5, 5))) == 0  # keep only the border
        parts[mask & (parts > 0)] = part_index
    return parts


def _shrink_boxes(boxes: np.ndarray) -> np.ndarray:
    """Shrink boxes about their centers to 30% of their width and height."""
    return 0.65 * boxes + 0.35 * np.roll(boxes, 2, axis=-1)


def _sample_color(rng: np.random.Generator) -> np.ndarray:
    """Sample a BGR color. Most have low saturation, like manufactured objects."""
    saturation = rng.choice([4, 12, 35])
    return (255 * rng.beta(1.0, 1.0) + rng.normal(0, saturation, 3)).clip(5, 250)


def _sample_mask(rng: np.random.Generator, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Sample a superellipse within [-1, 1] on both axes, optionally tapered or lobed."""
    exponent = rng.choice([1.2, 2, 2, 4, 12])
    y = y / np.maximum(1 - rng.choice([0, 0, rng.uniform(0, 0.45)]) * (1 + x), 0.05)
    power_sum = np.abs(x).clip(0, 2) ** exponent + np.abs(y).clip(0, 2) ** exponent
    lobe_depth = rng.uniform(0.05, 0.3) * (rng.random() < 0.2)
    max_radius = 1 - lobe_depth * (1 - np.cos(rng.integers(3, 7) * np.arctan2(y, x)))
    return power_sum ** (1 / exponent) <= max_radius
