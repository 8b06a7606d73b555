"""Square crops of real or synthetic objects, before resizing and augmentation."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from mmfsuav.datasets.episodic.source_index import ClassIndex, SourceIndex
from mmfsuav.datasets.patch_pasting import find_overlaps
from mmfsuav.datasets.synthetic.textured_objects import TEXTURE_SIDE, TexturedSyntheticClass
from mmfsuav.fileio.annotations.box_clipping import split_into_tiles
from mmfsuav.inference.resize import crop_square
from mmfsuav.structures import AnnotatedImage, Box, to_xyxy_array

CROPS_PER_GROUP = 14
SYNTHETIC_CLASSES = ('synthetic-1', 'synthetic-2', 'synthetic-3')
_CROPS_WITH_CLASS = 10
_MAX_SCALE = 4

type ImageReader = Callable[[Path], np.ndarray]


class Crop(NamedTuple):
    pixels: np.ndarray
    boxes: Sequence[Box]


class CropSampler:
    """Samples the crops of one group from one source.

    Args:
        source: The images to crop.
        crop_size: The side to which the caller will resize each crop.
        read_image: Decodes an image file.
        rng: The source of all randomness.
    """

    def __init__(
        self,
        source: SourceIndex,
        crop_size: int,
        read_image: ImageReader,
        rng: np.random.Generator,
    ) -> None:
        self.source, self.crop_size = source, crop_size
        self.read_image, self.rng = read_image, rng
        # Images are taken from one altitude or from several.
        self.zoom_std = rng.choice([0.05, 0.2, 0.4], p=[0.5, 0.35, 0.15])

    def sample_real_crops(self, target: ClassIndex) -> Iterator[Crop]:
        """Crop around objects of `target` in different images, and then at random positions."""
        rng, images = self.rng, self.source.images
        target_size = self._sample_log_uniform(*self.source.object_sizes)
        # At 1, each crop is scaled to suit its object, as for a class detected at two scales.
        size_normalization = rng.choice([0, 0.5, 1], p=[0.7, 0.2, 0.1])
        order = np.resize(rng.permutation(len(target.occurrences)), _CROPS_WITH_CLASS)
        anchors = [target.occurrences[index] for index in order]
        for index in rng.integers(len(images), size=CROPS_PER_GROUP - _CROPS_WITH_CLASS):
            anchors.append((images[index], list(images[index].boxes) * (rng.random() < 0.3)))
        for image, boxes in anchors:
            box = boxes[rng.integers(len(boxes))] if boxes else None
            size = target.median_size
            if box and box.name in target.names and box.area:
                size *= (box.size / size) ** size_normalization
            side = self._sample_side(min(target_size / size, _MAX_SCALE))
            center = rng.random(2) * [image.width, image.height]
            if box:
                center = box.center + rng.uniform(-0.35, 0.35, 2) * side
            yield _crop_image(self.read_image(image.path), image, center, side)

    def sample_synthetic_crops(self) -> Iterator[Crop]:
        """Paste three new classes on real images: sparsely, densely, or on top of real objects."""
        rng, images = self.rng, self.source.images
        covers_objects, is_dense = rng.random() < 0.25, rng.random() < 0.35
        backgrounds = [images[index] for index in rng.integers(len(images), size=6)]
        scale = max(self._sample_log_uniform(0.4, 2.3), 0.7)
        # Water, sand and night scenes have less contrast than most photos.
        is_plain = rng.random() < 0.2
        contrast, brightness = np.exp(rng.uniform([-2.5, -1.3], [-0.5, 0.2]) * is_plain)
        classes = self._sample_synthetic_classes(backgrounds, scale, brightness)
        mixed_classes = classes[1 : 1 + rng.integers(len(classes))]
        for index in rng.integers(len(backgrounds), size=CROPS_PER_GROUP):
            image, side = backgrounds[index], self._sample_side(scale)
            # The scene is larger than the crop, so that the crop's edge truncates some objects.
            scene_size, center = round(1.15 * side), rng.random(2) * [image.width, image.height]
            span = round(scene_size * self._sample_log_uniform(0.8, 2.5))
            span = min(span, image.width, image.height)
            background = _crop_image(self.read_image(image.path), image, center, span)
            pixels = cv2.resize(background.pixels, (scene_size,) * 2, interpolation=cv2.INTER_AREA)
            offset = brightness * (1 - contrast) * np.mean(cv2.mean(pixels)[:3])
            pixels = cv2.convertScaleAbs(pixels, alpha=brightness * contrast, beta=offset)
            boxes = [box.scale_by(scene_size / span) for box in background.boxes]
            if is_dense and rng.random() < 0.85:
                pasted = classes[0].paste_dense(pixels, mixed_classes, rng)
                boxes += [Box(SYNTHETIC_CLASSES[label], *box.tolist()) for label, box in pasted]
            for label in rng.permutation(len(classes)):
                if rng.random() < (0.2 if is_dense else 0.6):
                    occupied = [
                        b for b in boxes if not covers_objects or b.name in SYNTHETIC_CLASSES
                    ]
                    count = int(self._sample_log_uniform(1, 11))
                    bboxes = classes[label].paste_sparse(
                        pixels, to_xyxy_array(occupied), count, rng
                    )
                    boxes += [Box(SYNTHETIC_CLASSES[label], *box.tolist()) for box in bboxes]
            scene = image._replace(width=scene_size, height=scene_size, boxes=tuple(boxes))
            yield _crop_image(pixels, scene, np.full(2, scene_size / 2), side)

    def _sample_synthetic_classes(
        self, backgrounds: Sequence[AnnotatedImage], scale: float, brightness: float
    ) -> list[TexturedSyntheticClass]:
        """A later class may be a variant of the previous one, or share its colors and size."""
        rng, (min_size, max_size) = self.rng, self.source.object_sizes
        lengths = 1.25 * min_size / scale, 1.25 * max_size / scale
        classes: list[TexturedSyntheticClass] = []
        for image in backgrounds[: len(SYNTHETIC_CLASSES)]:
            if classes and rng.random() < 0.15:
                classes.append(classes[-1].create_variant(rng))
                continue
            similar = classes[-1] if classes and rng.random() < 0.3 else None
            textures = self._sample_textures(image) if rng.random() < 0.55 else []
            color = brightness * np.array(cv2.mean(self.read_image(image.path))[:3])
            classes.append(TexturedSyntheticClass(rng, lengths, similar, textures, color))
        return classes

    def _sample_textures(self, image: AnnotatedImage) -> list[np.ndarray]:
        """Patches of one real class, which vary as real objects do, or else of the background."""
        rng, patches = self.rng, []
        if self.source.classes and rng.random() < 0.5:
            occurrences = self.source.sample_class(rng).occurrences
            for index in rng.permutation(len(occurrences))[:4]:
                source_image, boxes = occurrences[index]
                pixels = self.read_image(source_image.path)
                for box in boxes[:5]:
                    x, y = box.center
                    patches.append(crop_square(pixels, x, y, round(1.3 * box.size) + 1)[0])
        else:
            side = min(int(self._sample_log_uniform(32, 128)), image.width, image.height)
            occupied = to_xyxy_array(image.boxes)
            origins = (rng.random((8, 2)) * [image.width - side, image.height - side]).astype(int)
            for x, y in origins:
                if not find_overlaps(np.r_[x, y, x + side, y + side], occupied).any():
                    patches.append(self.read_image(image.path)[y : y + side, x : x + side])
            patches = sorted(patches, key=np.std)[-1:]
        return [cv2.resize(patch, (TEXTURE_SIDE, TEXTURE_SIDE)) for patch in patches]

    def _sample_side(self, scale: float) -> int:
        """The side of a crop in source pixels, at `scale` times a random zoom."""
        is_outlier = self.rng.random() < 0.15
        log_zoom = self.rng.uniform(-1, 1.2) if is_outlier else self.rng.normal(0, self.zoom_std)
        return round(self.crop_size / scale / 2**log_zoom)

    def _sample_log_uniform(self, low: float, high: float) -> float:
        return float(np.exp(self.rng.uniform(np.log(low), np.log(high))))


def _crop_image(pixels: np.ndarray, image: AnnotatedImage, center: np.ndarray, side: int) -> Crop:
    square, window = crop_square(pixels, center[0], center[1], side)
    return Crop(square, split_into_tiles(image, [window])[0].boxes)
