"""Synthetic aerial scenes of fields, roads and trees, with objects of synthetic classes."""

import colorsys
from collections.abc import Mapping, Sequence
from pathlib import Path

import cv2
import numpy as np

from mmfsuav.datasets.synthetic.objects import SyntheticClass
from mmfsuav.fileio.annotations import write_coco
from mmfsuav.fileio.images import write_png
from mmfsuav.structures import AnnotatedImage, AnnotationSet, Box, to_xyxy_array

_FIELD_COLORS = np.array([(62, 104, 78), (70, 120, 104), (88, 122, 140), (96, 104, 108)])  # BGR


def render_scene(
    classes: Mapping[str, SyntheticClass],
    size: int,
    rng: np.random.Generator,
    counts: tuple[int, int] = (2, 6),
) -> tuple[np.ndarray, list[Box]]:
    """Render a square scene.

    Args:
        classes: The classes to paste, by name.
        size: The image's width and height.
        rng: The random generator.
        counts: The half-open range of the number of objects per class.

    Returns:
        The BGR image and its boxes.
    """
    image = _render_background(size, rng)
    boxes: list[Box] = []
    for name, synthetic_class in classes.items():
        count = int(rng.integers(*counts))
        pasted_boxes = synthetic_class.paste_sparse(image, to_xyxy_array(boxes), count, rng)
        boxes += [Box(name, *box.round(1).tolist()) for box in pasted_boxes]
    return image, boxes


def write_scene(path: Path, pixels: np.ndarray, boxes: Sequence[Box]) -> AnnotatedImage:
    """Write ``pixels`` as a PNG file, and return its annotation record."""
    write_png(path, pixels)
    return AnnotatedImage(path, pixels.shape[1], pixels.shape[0], tuple(boxes))


def write_scenes(
    output_directory: Path,
    *,
    base: int = 8,
    novel: int = 2,
    train: int = 120,
    test: int = 30,
    size: int = 256,
    seed: int = 0,
) -> None:
    """Write a few-shot dataset: images, and the COCO files ``train.json`` and ``test.json``.

    A training image contains either base or novel classes, so training never sees a novel object.
    A test image contains every novel class, and some base classes as distractors.

    Args:
        output_directory: The directory to write to.
        base: The number of base classes, which are named ``base-1`` and so on.
        novel: The number of novel classes, which are named ``novel-1`` and so on.
        train: The number of training images.
        test: The number of test images.
        size: The images' width and height.
        seed: The random seed.
    """
    rng = np.random.default_rng(seed)
    base_names = [f'base-{index + 1}' for index in range(base)]
    novel_names = [f'novel-{index + 1}' for index in range(novel)]
    classes = {
        name: _sample_easy_class(index, rng) for index, name in enumerate(base_names + novel_names)
    }
    for subset, image_count in (('train', train), ('test', test)):
        images = []
        for index in range(image_count):
            names = rng.permutation(base_names)[: min(3, base - 1)].tolist()
            if subset == 'test':
                names = novel_names + names[:2]
            elif index % 10 == 0:
                names = novel_names
            pixels, boxes = render_scene({name: classes[name] for name in names}, size, rng)
            images.append(write_scene(output_directory / f'{subset}-{index:03}.png', pixels, boxes))
        write_coco(output_directory / f'{subset}.json', AnnotationSet(tuple(classes), images))


def _sample_easy_class(index: int, rng: np.random.Generator) -> SyntheticClass:
    """Sample a class that is learned in minutes: it has a unique hue, and never forms rows."""
    synthetic_class = SyntheticClass(rng, (20, 32))
    synthetic_class.colors[1] = 255 * np.array(colorsys.hsv_to_rgb(index * 0.382 % 1, 0.65, 0.95))
    synthetic_class.has_random_color[:] = synthetic_class.forms_rows = False
    return synthetic_class


def _render_background(size: int, rng: np.random.Generator) -> np.ndarray:
    # Fields are the Voronoi cells of random points, by Manhattan distance.
    centers = rng.uniform(0, size, (6, 2))
    coordinates = np.indices((size, size)).transpose(1, 2, 0)
    field_indices = np.abs(coordinates[:, :, None] - centers).sum(axis=3).argmin(axis=2)
    colors = rng.choice(_FIELD_COLORS, len(centers)) + rng.normal(0, 6, (len(centers), 3))
    image = colors[field_indices].clip(0, 255).astype(np.uint8)

    for _ in range(rng.integers(1, 3)):  # roads
        endpoints = np.c_[[-size // 8, size + size // 8], rng.integers(0, size, 2)]
        start, end = endpoints[:, :: rng.choice([1, -1])].tolist()
        cv2.line(image, start, end, (112, 112, 112), int(rng.integers(6, 14)), cv2.LINE_AA)
        cv2.line(image, start, end, (170, 170, 170), 1, cv2.LINE_AA)
    for cluster_center in rng.uniform(0, size, (3, 2)):  # trees, each with a shadow
        for x, y in rng.normal(cluster_center, 12, (rng.integers(3, 14), 2)).astype(int).tolist():
            radius = int(rng.integers(3, 7))
            cv2.circle(image, (x + 2, y + 2), radius, (30, 42, 32), -1, cv2.LINE_AA)
            cv2.circle(image, (x, y), radius, (42, int(rng.integers(70, 95)), 48), -1, cv2.LINE_AA)

    coarse_noise = cv2.resize(rng.normal(0, 5, (size // 12, size // 12)), (size, size))
    noise = coarse_noise[..., None] + rng.normal(0, 3, image.shape)
    return (image + noise).clip(0, 255).astype(np.uint8)
