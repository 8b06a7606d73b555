"""The annotation set that every reader returns, and its class names."""

import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from mmfsuav.errors import InputError
from mmfsuav.structures.boxes import Box, count_boxes

# The name of an ignore region that applies to every class.
DONT_CARE = 'DontCare'
# The minimum score at which a detection serves as an annotation.
MIN_LABEL_SCORE = 0.5


class AnnotatedImage(NamedTuple):
    """An image or a video frame, with its boxes in pixels."""

    path: Path
    width: int
    height: int
    boxes: tuple[Box, ...]
    frame: int | None = None  # the zero-based frame index, if `path` is a video
    complete: bool = False  # whether every object in the image is annotated
    time: float | None = None  # the frame's timestamp in seconds
    id: int | str | None = None  # the image ID in a COCO file


class ResultInfo(NamedTuple):
    """Marks an annotation set as a detection result of mmfsuav.

    Attributes:
        score_thresholds: The threshold that each class's detections were filtered by. It is
            empty if the file does not record them.
        default_score_threshold: The model's own threshold, which an option may have overridden.
        searched_images: The file name and frame of each image that inference ran on. None means
            all images of the annotation set; a user may have added others to a file.
    """

    score_thresholds: Mapping[str, float]
    default_score_threshold: float | None = None
    searched_images: frozenset[tuple[str, int | None]] | None = None

    def includes_image(self, image: AnnotatedImage) -> bool:
        """Return whether inference ran on ``image``."""
        key = image.path.name, image.frame
        return self.searched_images is None or key in self.searched_images


class AnnotationSet(NamedTuple):
    """Class names and annotated images.

    Attributes:
        classes: The class names, without ``DONT_CARE``.
        images: The images and video frames.
        category_ids: The category ID of each class, in a COCO file.
        result_info: Set if and only if this is a detection result of mmfsuav.
        omits_empty_classes: Whether the source cannot list a class that has no box.
        omits_empty_images: Whether the source cannot list an image that has no box.
    """

    classes: tuple[str, ...]
    images: list[AnnotatedImage]
    category_ids: Mapping[str, int | str] | None = None
    result_info: ResultInfo | None = None
    omits_empty_classes: bool = False
    omits_empty_images: bool = False

    def counts(self) -> dict[str, int]:
        """Return the number of objects of each class."""
        return count_boxes(self.classes, (box for image in self.images for box in image.boxes))


def sample_evenly[Item](items: Sequence[Item], max_count: int) -> list[Item]:
    """Return at most ``max_count`` evenly spaced ``items``, from the first to the last."""
    count = min(len(items), max_count)
    return [items[step * (len(items) - 1) // max(count - 1, 1)] for step in range(count)]


@lru_cache(maxsize=4096)
def normalize_class_name(name: str) -> str:
    """Return the key by which class names are compared.

    Letter case, Unicode normal form and word separators are ignored, so 'Storage tank' equals
    'storage-tank'.
    """
    folded_name = unicodedata.normalize('NFKC', unicodedata.normalize('NFKC', name).casefold())
    return re.sub(r'[\s_-]+', '-', folded_name.strip())


class ClassNameIndex:
    """Maps every spelling of a class name to the first one that was seen."""

    def __init__(self) -> None:
        self._names = {normalize_class_name(DONT_CARE): DONT_CARE}

    def get_canonical_name(self, name: str) -> str:
        """Return the first spelling of ``name``, and register it if it is new."""
        key = normalize_class_name(name)
        if key not in self._names:
            self._names[key] = unicodedata.normalize('NFC', ' '.join(name.split()))
        return self._names[key]

    @property
    def classes(self) -> tuple[str, ...]:
        """The canonical names in order of first appearance, without ``DONT_CARE``."""
        return tuple(name for name in self._names.values() if name != DONT_CARE)


def get_axis_aligned_box(xyxy: Sequence[float], degrees: float) -> Sequence[float]:
    """Return the bounds of the box ``xyxy`` after a rotation by ``degrees`` about its center."""
    x1, y1, x2, y2 = xyxy
    if not degrees % 180 or x2 < x1 or y2 < y1:
        return xyxy
    cos, sin = (abs(function(math.radians(degrees))) for function in (math.cos, math.sin))
    x_margin = ((x2 - x1) * (cos - 1) + (y2 - y1) * sin) / 2
    y_margin = ((y2 - y1) * (cos - 1) + (x2 - x1) * sin) / 2
    return x1 - x_margin, y1 - y_margin, x2 + x_margin, y2 + y_margin


def validate_and_clip_box(
    location: str,
    class_name: str,
    xyxy: Sequence[float],
    image_size: tuple[int, int],
    ignored: bool = False,
) -> Box:
    """Build a box that is clipped to its image.

    Args:
        location: The file and line or entry, for error messages.
        class_name: The box's class.
        xyxy: Its x1, y1, x2 and y2 in pixels.
        image_size: The image's width and height.
        ignored: Whether it is an ignore region. A ``DONT_CARE`` box and one of area 0 always are.

    Raises:
        InputError: If the box is not finite, has a negative size, or lies outside the image.
    """
    x1, y1, x2, y2 = xyxy
    width, height = image_size
    if not all(map(math.isfinite, xyxy)):
        raise InputError(f'{location}: a coordinate is not a finite number')
    if x2 < x1 or y2 < y1:
        raise InputError(f'{location}: the box has a negative size, {x2 - x1:g}x{y2 - y1:g}')
    if x1 > width or y1 > height or x2 < 0 or y2 < 0:
        raise InputError(
            f'{location}: the box lies outside its {width}x{height} image, at ({x1:g}, {y1:g})'
        )
    box = Box(class_name, x1, y1, x2, y2).clip_to_image(width, height)
    return box._replace(ignored=ignored or class_name == DONT_CARE or box.area == 0)
