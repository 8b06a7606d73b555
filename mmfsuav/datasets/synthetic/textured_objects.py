"""Synthetic classes with intra-class variation in shape, texture, color and size."""

import copy
from collections.abc import Sequence
from typing import Self

import cv2
import numpy as np

from mmfsuav.datasets.patch_pasting import AlphaPatch, compute_convex_hull, paste_patch
from mmfsuav.datasets.synthetic.objects import (
    CANVAS_SIZE,
    MAX_PARTS,
    SyntheticClass,
    sample_direction,
    sample_parts,
)
from mmfsuav.datasets.synthetic.procedural_shapes import ShapeGenerator, sample_shape_generator
from mmfsuav.structures.boxes import compute_overlaps

_CANVAS_COORDINATES = np.mgrid[:CANVAS_SIZE, :CANVAS_SIZE][::-1].transpose(1, 2, 0).astype('f4')
_TEXTURE_MARGIN = 12  # the maximum shift of a texture relative to the canvas
TEXTURE_SIDE = CANVAS_SIZE + 2 * _TEXTURE_MARGIN
# A dense scene reuses a few rendered instances.
_NUM_DENSE_TEMPLATES = 7
_MAX_DENSE_INSTANCES = 130
_MAX_DENSE_OVERLAP = 0.4  # of the smaller box's area


class TexturedSyntheticClass(SyntheticClass):
    """A synthetic class whose instances differ from each other, and may be packed densely.

    Args:
        rng: The generator from which all properties of the class are sampled.
        size_range: The range of the class's typical object length, in pixels.
        similar_to: A class to copy the colors and size from.
        textures: Color patches of ``TEXTURE_SIDE`` pixels, which modulate the instances' colors.
        background_color: A BGR color that the class's color may be sampled close to.
    """

    min_opacity = 0.7

    def __init__(
        self,
        rng: np.random.Generator,
        size_range: tuple[float, float],
        similar_to: SyntheticClass | None = None,
        textures: Sequence[np.ndarray] = (),
        background_color: np.ndarray | None = None,
    ) -> None:
        super().__init__(rng, size_range, similar_to)
        self.part_maps = [self.parts]  # alternative markings within one outline
        for _ in range(rng.choice([0, 3], p=[0.6, 0.4])):
            self.part_maps.append(np.maximum(sample_parts(rng), 1) * (self.parts > 0))
        self.deformation_std = rng.choice([0, 1.5, 4.5], p=[0.45, 0.3, 0.25])
        self.log_size_std = rng.choice([0, 0.12, 0.28, 0.5], p=[0.35, 0.3, 0.22, 0.13])
        self.relief = rng.uniform(1, 5) * (rng.random() < 0.5)
        self.row_spacing = rng.uniform(0.98, 1.15) if rng.random() < 0.6 else rng.uniform(1.15, 1.7)
        self.forms_clusters = rng.random() < 0.25  # with random orientations, like a herd
        self.forms_rows = rng.random() < 0.65
        self.log_color_std = rng.choice([0, 0.06, 0.18])
        self.textures = [
            ((texture + 20.0) / (texture.mean() + 20)).astype(np.float32) for texture in textures
        ]
        self.max_texture_shift = rng.choice([2, _TEXTURE_MARGIN])
        if rng.random() < 0.12:
            self.shadow_length = rng.uniform(0.2, 0.5)
        self.box_includes_shadow = rng.random() < 0.25
        self.grid_spacing, self.grid_jitter = rng.uniform(0.7, 1.5), rng.choice([0.04, 0.12, 0.35])

        self.generate_shape: ShapeGenerator | None = None
        if rng.random() < 0.45:
            self.generate_shape, size_factor = sample_shape_generator(rng)
            self.size *= size_factor
        if similar_to is None and (self.generate_shape or (self.textures and rng.random() < 0.5)):
            self._set_monochrome_colors(background_color, rng)

    def _set_monochrome_colors(
        self, background_color: np.ndarray | None, rng: np.random.Generator
    ) -> None:
        color = rng.uniform(50, 200) * np.exp(rng.normal(0, rng.choice([0.05, 0.3]), 3))
        if background_color is not None and rng.random() < 0.5:
            color = background_color * np.exp(rng.normal(0.15, 0.3) + rng.normal(0, 0.12, 3)) + 10
        contrast = rng.uniform(0.05, 0.7) * rng.choice([1, -1], p=[0.8, 0.2])
        self.colors = color * np.exp(contrast * np.linspace(-1.2, 0.8, MAX_PARTS))[:, None]
        self.has_random_color = np.zeros(MAX_PARTS, bool)

    def create_variant(self, rng: np.random.Generator) -> Self:
        """Return a hard negative class, which differs from this one in hue or by a defect."""
        variant = copy.copy(self)
        if self.generate_shape or rng.random() < 0.4:
            variant.colors = self.colors * np.exp(rng.choice([-0.4, 0.4], 3))
        else:
            defect = cv2.resize(sample_parts(rng), None, fx=0.6, fy=0.6, interpolation=0) > 0
            x, y = rng.integers(6, CANVAS_SIZE - len(defect) - 5, 2)
            variant.part_maps = [parts.copy() for parts in self.part_maps]
            for parts in variant.part_maps:
                parts[y : y + len(defect), x : x + len(defect)][defect] = MAX_PARTS - 1
            variant.colors = np.r_[self.colors[:-1], (self.colors[1:2] + 128) % 256]
        return variant

    def paste_dense(
        self,
        image: np.ndarray,
        other_classes: Sequence[TexturedSyntheticClass],
        rng: np.random.Generator,
    ) -> list[tuple[int, np.ndarray]]:
        """Paste instances on a jittered grid, like trees in an orchard or parked cars.

        Args:
            image: The square BGR image, which is modified in place.
            other_classes: Classes to mix in at a lower frequency.
            rng: The random generator.

        Returns:
            Each instance's class index and box. Index 0 is this class, and index ``i`` is
            ``other_classes[i - 1]``.
        """
        size, light_direction = self.size * np.exp(rng.uniform(-0.1, 0.1)), sample_direction(rng)
        grid_degrees = rng.uniform(0, 360)
        is_aligned = not (self.forms_clusters or self.generate_shape)
        classes, templates = [self, *other_classes], []
        for class_index in [0] * _NUM_DENSE_TEMPLATES + list(range(1, len(classes))):
            source, degrees = classes[class_index], grid_degrees
            if not is_aligned:
                degrees = rng.uniform(0, 360)
            patch = source._render_instance(size, degrees, source.colors, light_direction, rng)
            templates.append((class_index, patch))

        offsets = self._sample_grid_offsets(len(image), size, grid_degrees, is_aligned, rng)
        keep = np.abs(offsets).max(axis=1) < len(image) / 2
        keep &= rng.random(len(offsets)) < rng.uniform(0.5, 1.3)
        keep &= offsets @ light_direction < len(image) * rng.uniform(-0.1, 1)  # a half-plane

        instances: list[tuple[int, np.ndarray]] = []
        boxes = np.zeros((0, 4))
        for center in offsets[keep][:_MAX_DENSE_INSTANCES] + len(image) / 2:
            class_index, patch = templates[rng.integers(len(templates))]
            position = np.round(center - (patch.box[:2] + patch.box[2:]) / 2).astype(int)
            box = patch.box + np.tile(position, 2)
            if is_aligned or (compute_overlaps(box, boxes, 'iomin') <= _MAX_DENSE_OVERLAP).all():
                paste_patch(image, patch, position)
                instances.append((class_index, box))
                boxes = np.r_[boxes, box[None]]
        return instances

    def _sample_grid_offsets(
        self,
        image_size: int,
        object_size: float,
        degrees: float,
        is_aligned: bool,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Sample a rotated, jittered grid that covers the image, as offsets from its center."""
        steps = object_size * (np.ptp(self.contour, axis=0) if is_aligned else np.ones(2))
        spacing = max(self.grid_spacing, 1.03) if is_aligned else self.grid_spacing
        steps = steps.clip(min=0.4 * object_size) * spacing
        angle, radius = np.radians(-degrees), int(0.7 * image_size / steps.min()) + 1
        axes = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        points = np.mgrid[-radius:radius, -radius:radius].reshape(2, -1).T + rng.random(2)
        points += rng.normal(0, self.grid_jitter / (4 if is_aligned else 1), points.shape)
        return (points * steps) @ axes

    def _render_instance(
        self,
        size: float,
        degrees: float,
        colors: np.ndarray,
        light_direction: np.ndarray,
        rng: np.random.Generator,
    ) -> AlphaPatch:
        instance = copy.copy(self)
        if self.generate_shape:
            parts = self.generate_shape(rng)
        else:
            parts = self.part_maps[rng.integers(len(self.part_maps))]
        if self.deformation_std:
            flow = rng.normal(0, self.deformation_std, (4, 4, 2)).astype(np.float32)
            flow = cv2.resize(flow, (CANVAS_SIZE, CANVAS_SIZE), interpolation=cv2.INTER_CUBIC)
            parts = cv2.remap(parts, _CANVAS_COORDINATES + flow, None, cv2.INTER_NEAREST)
        if parts.any():
            instance.parts, instance.contour = parts, compute_convex_hull(parts > 0) / CANVAS_SIZE
        if self.textures:
            x, y = _TEXTURE_MARGIN + rng.integers(
                -self.max_texture_shift, self.max_texture_shift, 2
            )
            texture = self.textures[rng.integers(len(self.textures))]
            instance.shading = texture[y : y + CANVAS_SIZE, x : x + CANVAS_SIZE]
        if self.forms_clusters:
            degrees += rng.normal(0, 40)
        if self.relief:
            lighting = instance._compute_lighting(degrees, light_direction)
            instance.shading = np.atleast_3d(instance.shading) * lighting[..., None]
        size *= np.exp(np.clip(rng.normal(0, self.log_size_std), -0.9, 0.8))
        log_gains = rng.normal(0, self.log_color_std) + rng.normal(0, self.log_color_std / 2, 3)
        pixels, box = SyntheticClass._render_instance(
            instance, size, degrees, colors * np.exp(log_gains), light_direction, rng
        )
        if self.box_includes_shadow:
            shadow_offset = 0.75 * self.shadow_length * size * light_direction
            box = box + np.r_[shadow_offset.clip(max=0), shadow_offset.clip(min=0)]
        return AlphaPatch(pixels, box)

    def _compute_lighting(self, degrees: float, light_direction: np.ndarray) -> np.ndarray:
        """Return the brightness of a convex surface, which is darkest next to its shadow."""
        dy, dx = np.gradient(cv2.blur((self.parts > 0).astype(np.float32), (13, 13)))
        angle = np.arctan2(light_direction[1], light_direction[0]) + np.radians(degrees)
        return 1 + 2 * self.relief * (dx * float(np.cos(angle)) + dy * float(np.sin(angle)))

    def _sample_neighbor_offset(self, degrees: float, rng: np.random.Generator) -> np.ndarray:
        axis = int(rng.random() < 0.75)
        length = np.ptp(self.contour[:, axis]) * self.row_spacing * rng.uniform(1, 1.08)
        angle = np.radians(90 * axis - degrees + 180 * rng.integers(2))
        if self.forms_clusters:
            length, angle = max(length, rng.uniform(0.7, 1.3)), rng.uniform(0, 2 * np.pi)
        return length * np.array([np.cos(angle), np.sin(angle)])
