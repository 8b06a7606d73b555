"""The support set: annotations with the pixels around them, from which a detector is fitted."""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from mmfsuav.errors import InputError, format_unknown_class
from mmfsuav.fileio.images import ArrayRaster, Bands, Raster, open_image
from mmfsuav.structures import (
    AnnotatedImage,
    AnnotationSet,
    Box,
    Window,
    compute_box_sizes,
    count_boxes,
    normalize_class_name,
    to_xyxy_array,
)
from mmfsuav.structures.annotations import MIN_LABEL_SCORE, sample_evenly

# Reserved box names. `negative:car` is a negative example for the class `car` only.
NEGATIVE_NAME, COMPLETE_AREA = 'negative', 'complete-area'
_CONTEXT_FACTOR = 10  # a crop's side divided by the object size
_MIN_CROP_SIZE = 256
_MAX_CROP_PIXELS = 1 << 26
_MAX_AREA_CROPS = 24  # over all complete areas
# In a class with more boxes than this, one of area 0 is skipped rather than reported.
_MAX_STRICT_BOX_COUNT = 32

# Opens a path with the given bands and frame index, as `open_image` does.
type Opener = Callable[[Path, Bands, int | None], Raster]


class SupportCrop(NamedTuple):
    """A window of a support image."""

    left: int
    top: int
    pixels: np.ndarray  # (H, W, 3) BGR, at the image's resolution
    box_indices: tuple[int, ...]  # the image's boxes that this crop was extracted for

    @property
    def window(self) -> Window:
        return Window(self.left, self.top, self.pixels.shape[1], self.pixels.shape[0])


class SupportImage(NamedTuple):
    """The annotations of one image, and crops around them."""

    width: int
    height: int
    fingerprint: str
    boxes: tuple[Box, ...]
    crops: tuple[SupportCrop, ...]
    reviewed: bool = False  # whether it was searched for a result that is reused as examples
    gsd: float | None = None  # the ground sample distance in meters per pixel

    @classmethod
    def from_array(cls, pixels: np.ndarray, boxes: Sequence[Box]) -> Self:
        """Build a support image whose only crop is all of the (H, W, 3) BGR ``pixels``."""
        raster = ArrayRaster(pixels)
        box_indices = tuple(index for index, box in enumerate(boxes) if box.is_target)
        crop = SupportCrop(0, 0, pixels, box_indices)
        return cls(raster.width, raster.height, raster.fingerprint, tuple(boxes), (crop,))


class SupportSet(NamedTuple):
    """The examples of a few-shot detector."""

    classes: tuple[str, ...]
    images: list[SupportImage]
    sources: tuple[Path, ...] = ()  # the files that they were read from

    def counts(self) -> dict[str, int]:
        """Return the number of examples of each class."""
        return count_boxes(self.classes, (box for image in self.images for box in image.boxes))

    def compute_digest(self) -> str:
        """Return a SHA-256 of the classes, annotations and pixels."""
        digest = hashlib.sha256(ascii(self.classes).encode())
        for image in self.images:
            digest.update(ascii(image._replace(crops=())).encode())
            for crop in image.crops:
                digest.update(crop.pixels.tobytes())
        return digest.hexdigest()


def get_negative_names(class_name: str) -> tuple[str, str]:
    """Return the two box names that are negative examples for ``class_name``."""
    return NEGATIVE_NAME, f'{NEGATIVE_NAME}:{class_name}'


def parse_reserved_name(name: str) -> str | None:
    """Return the canonical spelling of a reserved box name, or None for a class name."""
    prefix, colon, class_name = name.partition(':')
    if normalize_class_name(prefix) in (NEGATIVE_NAME, 'background'):
        return NEGATIVE_NAME + colon + class_name.strip()
    return COMPLETE_AREA if normalize_class_name(name) == COMPLETE_AREA else None


def has_low_score(box: Box) -> bool:
    """Return whether ``box`` is a detection that scores too low to serve as an example."""
    return box.score is not None and box.score < MIN_LABEL_SCORE


def extract_support_set(
    annotations: AnnotationSet, location: str, bands: Bands = None, opener: Opener = open_image
) -> SupportSet:
    """Read a crop around every example, and sample crops from the complete areas.

    Args:
        annotations: The examples. If they are a result of mmfsuav, its images are ``reviewed``.
        location: Their source, for error messages.
        bands: The raster bands to read.
        opener: Opens an image; it may be cached.
    """
    classes, images = _canonicalize_names(annotations, location)
    targets = [box for image in images for box in image.boxes if box.is_target]
    class_sizes = {
        name: float(
            np.median(compute_box_sizes(to_xyxy_array(b for b in targets if b.name == name)))
        )
        for name in classes
    }
    area_points = list(_iter_area_points(images, min(class_sizes.values())))
    area_centers = defaultdict(list)
    for image_index, box_index, x, y in sample_evenly(area_points, _MAX_AREA_CROPS):
        area_centers[image_index].append((box_index, x, y, max(class_sizes.values())))
    result_info, support_images = annotations.result_info, []
    for image_index, image in enumerate(images):
        is_reviewed = result_info is not None and result_info.includes_image(image)
        if not (image.boxes or is_reviewed):
            continue
        centers = *_iter_box_centers(image, class_sizes), *area_centers[image_index]
        windows = [
            (box_index, Window.from_center(x, y, round(_get_crop_size(size)), *image[1:3]))
            for box_index, x, y, size in centers
        ]
        with opener(image.path, bands, image.frame) as raster:
            crops = tuple(
                SupportCrop(window.left, window.top, raster.read(window).copy(), box_indices)
                for box_indices, window in _merge_windows(windows)
            )
            support_images.append(
                SupportImage(
                    image.width,
                    image.height,
                    raster.fingerprint,
                    image.boxes,
                    crops,
                    is_reviewed,
                    raster.resolution,
                )
            )
    return SupportSet(classes, support_images, tuple(image.path for image in images))


def _canonicalize_names(
    annotations: AnnotationSet, location: str
) -> tuple[tuple[str, ...], list[AnnotatedImage]]:
    """Return the classes that have an example, and the images with one spelling per name."""
    box_counts = Counter(box.name for image in annotations.images for box in image.boxes)
    names_by_key: dict[str, str] = {}
    for image in annotations.images:
        for box in image.boxes:
            if box.area == 0 and box_counts[box.name] <= _MAX_STRICT_BOX_COUNT:
                raise InputError(
                    f'{location}: the {box.name} at ({box.x1:g}, {box.y1:g}) in {image.path.name} '
                    'has no size, or lies outside the image'
                )
            if box.is_target and not has_low_score(box) and not parse_reserved_name(box.name):
                names_by_key.setdefault(normalize_class_name(box.name), box.name)
    class_keys = dict.fromkeys(map(normalize_class_name, annotations.classes))
    classes = tuple(names_by_key[key] for key in class_keys if key in names_by_key)
    if not classes:
        raise InputError(
            f'{location}: has no example of any class. An example is a box that is not ignored or '
            f'negative, and has no score or one of at least {MIN_LABEL_SCORE:g}'
        )

    def canonicalize_box(box: Box) -> Box:
        if (name := parse_reserved_name(box.name)) is None:
            name = names_by_key.get(normalize_class_name(box.name), box.name)
            return box._replace(name=name, below_threshold=has_low_score(box) and not box.ignored)
        if class_name := name.partition(':')[2]:
            if (key := normalize_class_name(class_name)) not in names_by_key:
                raise InputError(
                    f'{location}: {box.name} names the {format_unknown_class(class_name, classes)}'
                )
            _, name = get_negative_names(names_by_key[key])
        return box._replace(name=name.rstrip(':'))

    def canonicalize_image(image: AnnotatedImage) -> AnnotatedImage:
        boxes = list(map(canonicalize_box, image.boxes))
        if image.complete:
            boxes.append(Box(COMPLETE_AREA, 0, 0, image.width, image.height))
        return image._replace(boxes=tuple(boxes))

    return classes, list(map(canonicalize_image, annotations.images))


def _get_crop_size(object_size: float) -> float:
    return max(_CONTEXT_FACTOR * object_size, _MIN_CROP_SIZE)


def _iter_box_centers(
    image: AnnotatedImage, class_sizes: dict[str, float]
) -> Iterator[tuple[int, float, float, float]]:
    """Yield the index, center and object size of each example and negative example."""
    max_class_size = max(class_sizes.values())
    for index, box in enumerate(image.boxes):
        if box.is_target and box.name != COMPLETE_AREA:
            # The crop is at least twice as long as the box.
            min_size = 2 * max(box.x2 - box.x1, box.y2 - box.y1) / _CONTEXT_FACTOR
            yield index, *box.center, max(class_sizes.get(box.name, max_class_size), min_size)


def _iter_area_points(
    images: Iterable[AnnotatedImage], object_size: float
) -> Iterator[tuple[int, int, float, float]]:
    """Yield the image index, box index, x and y of a grid of points over the complete areas."""
    step = _get_crop_size(object_size)
    for image_index, image in enumerate(images):
        for box_index, box in enumerate(image.boxes):
            if box.name == COMPLETE_AREA and box.is_target:
                xs, ys = (
                    np.linspace(start, end, 2 * math.ceil((end - start) / step) + 1)[1::2].tolist()
                    for start, end in ((box.x1, box.x2), (box.y1, box.y2))
                )
                yield from ((image_index, box_index, x, y) for y in ys for x in xs)


def _merge_windows(items: list[tuple[int, Window]]) -> Iterator[tuple[tuple[int, ...], Window]]:
    """Merge (box index, window) items whose bounds are no larger than their total area."""
    if not items:
        return
    windows = np.array([window for _, window in items])
    start, end = windows[:, :2].min(axis=0), (windows[:, :2] + windows[:, 2:]).max(axis=0)
    total_area = windows[:, 2:].prod(axis=1).sum()
    if len(items) == 1 or (end - start).prod() <= min(total_area, _MAX_CROP_PIXELS):
        box_indices = tuple(dict.fromkeys(index for index, _ in items))
        yield box_indices, Window(*start.tolist(), *(end - start).tolist())
        return
    axis = int(np.ptp(windows[:, :2], axis=0).argmax())
    items = sorted(items, key=lambda item: item[1][axis])
    yield from _merge_windows(items[: len(items) // 2])
    yield from _merge_windows(items[len(items) // 2 :])
