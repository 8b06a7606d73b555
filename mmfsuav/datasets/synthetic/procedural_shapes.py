"""Procedural shapes, for synthetic classes in which every instance has a different outline."""

from collections.abc import Callable

import cv2
import numpy as np

from mmfsuav.datasets.synthetic.objects import CANVAS_SIZE, MAX_PARTS

# Returns one instance's part map, in the format of ``sample_parts``.
type ShapeGenerator = Callable[[np.random.Generator], np.ndarray]


def sample_shape_generator(rng: np.random.Generator) -> tuple[ShapeGenerator, float]:
    """Sample a family of shapes.

    Returns:
        The family's generator, and a factor for the class's size, which is above 1 for thin shapes.
    """
    family = rng.choice(4, p=[0.3, 0.4, 0.15, 0.15])
    sample_generator, size_factor = (
        (_sample_rosette_generator, 1),
        (_sample_cluster_generator, 1),
        (_sample_chain_generator, 1.9),
        (_sample_branch_generator, 1.3),
    )[family]
    return sample_generator(rng), size_factor


def _sample_rosette_generator(rng: np.random.Generator) -> ShapeGenerator:
    """Ellipses around a center, like leaves or rotor blades."""
    mean_count, aspect_ratio = np.exp(rng.uniform([1, -2.6], [3.4, -0.7]))
    jitter, center_radius = rng.uniform(0, 0.5), rng.uniform(0, 0.25)

    def generate_shape(rng: np.random.Generator) -> np.ndarray:
        parts, count = _create_canvas(), max(round(mean_count * np.exp(rng.normal(0, jitter))), 2)
        for angle in 2 * np.pi * (np.arange(count) + rng.normal(0, jitter, count)) / count:
            radius = (1 - 1.3 * jitter * rng.random()) / 2
            center = radius * np.array([np.cos(angle), np.sin(angle)])
            part_index = rng.integers(1, MAX_PARTS - 1)
            _draw_ellipse(parts, center, (radius, radius * aspect_ratio), angle, part_index)
        return _draw_ellipse(parts, np.zeros(2), (center_radius, center_radius), 0, MAX_PARTS - 1)

    return generate_shape


def _sample_cluster_generator(rng: np.random.Generator) -> ShapeGenerator:
    """Overlapping blobs, like a tree crown. Part indices increase toward the center."""
    radius, aspect_ratio = np.exp(rng.uniform(-2.6, -1)), rng.choice([1, 1, rng.uniform(0.4, 1)])
    count, jitter = int(np.clip(rng.uniform(0.6, 2) / radius**2, 5, 90)), rng.uniform(0.3, 2.5)

    def generate_shape(rng: np.random.Generator) -> np.ndarray:
        parts, angles = _create_canvas(), rng.uniform(0, 2 * np.pi, count)
        extents = 1 - 0.12 * jitter * (1 + np.cos(rng.integers(2, 5) * angles)) * rng.random()
        distances = np.sort(rng.random(count) ** 0.5)[::-1]
        directions = np.c_[np.cos(angles), np.sin(angles)]
        centers = ((1 - radius) * extents * distances)[:, None] * directions * [1, aspect_ratio]
        part_indices = MAX_PARTS - 5 * distances + rng.normal(-1, jitter, count)
        part_indices = part_indices.clip(1, MAX_PARTS - 1)
        _draw_ellipse(parts, np.zeros(2), (0.6, 0.6 * aspect_ratio), 0, 1)
        for center, part_index, angle in zip(centers, part_indices, angles, strict=True):
            _draw_ellipse(parts, center, (radius, 0.7 * radius), 5 * angle, part_index)
        return parts

    return generate_shape


def _sample_chain_generator(rng: np.random.Generator) -> ShapeGenerator:
    """Ellipses along a line, like the discs of an insulator."""
    mean_count, half_width = rng.integers(4, 14), rng.uniform(0.08, 0.25)
    fill_ratio, num_colors = rng.uniform(0.5, 1.2), rng.integers(1, 3)

    def generate_shape(rng: np.random.Generator) -> np.ndarray:
        parts = _draw_ellipse(_create_canvas(), np.zeros(2), (1, half_width / 4), 0, 1)
        count = mean_count + rng.integers(-1, 2)
        for index in range(count):
            center = np.array([(2 * index + 1) / count - 1, 0])
            _draw_ellipse(
                parts, center, (fill_ratio / count, half_width), 0, 2 + index % num_colors
            )
        return parts

    return generate_shape


def _sample_branch_generator(rng: np.random.Generator) -> ShapeGenerator:
    """A random tree of line segments, like a crack, optionally with an ellipse at each node."""
    count, half_width = rng.integers(4, 24), rng.uniform(0.02, 0.07)
    leaf_radius = rng.choice([0, rng.uniform(0.08, 0.25)])

    def generate_shape(rng: np.random.Generator) -> np.ndarray:
        parts, nodes = _create_canvas(), [np.zeros(2)]
        for _ in range(count):
            start = nodes[rng.integers(len(nodes))]
            end = (1.2 * start + rng.normal(0, 0.35, 2)).clip(leaf_radius - 1, 1 - leaf_radius)
            nodes.append(end)
            x, y = (end - start) / 2
            angle = np.arctan2(y, x)
            _draw_ellipse(parts, (start + end) / 2, (np.hypot(x, y), half_width), angle, 1)
            part_index = rng.integers(2, MAX_PARTS)
            _draw_ellipse(parts, end, (leaf_radius, leaf_radius / 2), angle, part_index)
        return parts

    return generate_shape


def _create_canvas() -> np.ndarray:
    return np.zeros((CANVAS_SIZE, CANVAS_SIZE), np.uint8)


def _draw_ellipse(
    parts: np.ndarray,
    center: np.ndarray,
    radii: tuple[float, float],
    radians: float,
    part_index: float,
) -> np.ndarray:
    """Fill an ellipse in place. Coordinates run from -1 to 1 across the canvas."""
    x, y = (CANVAS_SIZE / 2 * (1 + float(value)) for value in center)
    axes = CANVAS_SIZE * float(radii[0]), CANVAS_SIZE * float(radii[1])
    return cv2.ellipse(parts, ((x, y), axes, 57.3 * float(radians)), (int(part_index),), -1)
