"""Converting points and polygons to boxes."""

import math
import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import shapely

from mmfsuav.errors import InputError
from mmfsuav.fileio.images import open_image
from mmfsuav.structures import DONT_CARE, AnnotatedImage, AnnotationSet, Box, normalize_class_name
from mmfsuav.structures.annotations import validate_and_clip_box

# Pixels, or text such as '40', '40px' or '2.5m'. A mapping has sizes by class; '*' is the default.
type ObjectSize = float | str | Mapping[str, float | str] | None

_SIZE = re.compile(r'\s*(\d+[.,]?\d*|[.,]\d+)\s*(px|m|cm)?\s*', re.IGNORECASE)
_METERS_PER_UNIT = dict(m=1.0, cm=0.01)


def flag_as_point(box: Box) -> Box:
    """Mark a box of area 0 as a point, which ``expand_points_to_boxes`` gives a size."""
    return box._replace(is_point=True, ignored=box.name == DONT_CARE)


def build_box_from_points(
    location: str, class_name: str, points: Sequence[Sequence[float]], image_size: tuple[int, int]
) -> Box:
    """Return the clipped bounds of (x, y) ``points``. A single point is flagged as a point."""
    xs, ys = zip(*points, strict=True)
    if not all(map(math.isfinite, xs + ys)):
        raise InputError(f'{location}: a coordinate is not a finite number')
    xyxy = min(xs), min(ys), max(xs), max(ys)
    box = validate_and_clip_box(location, class_name, xyxy, image_size)
    return flag_as_point(box) if len(points) == 1 else box


def split_geometry(location: str, geometry: Any) -> list[np.ndarray]:
    """Return the (N, 2) vertices of each object in a Shapely geometry.

    A polygon is one object even if it has several parts. Each point is an object of its own.
    """
    dimension_count, points = shapely.get_dimensions(geometry), shapely.get_coordinates(geometry)
    if dimension_count == 1:
        raise InputError(f'{location}: a {geometry.geom_type} has no size. Draw polygons or points')
    return [points] if dimension_count == 2 and len(points) else list(points[:, None])


def expand_points_to_boxes(
    annotations: AnnotationSet, object_size: ObjectSize, location: str
) -> AnnotationSet:
    """Replace each point with a square of its class's size.

    Args:
        annotations: The annotations, which may have no points.
        object_size: The squares' side. A size in meters requires a georeferenced image.
        location: The source of ``annotations``, for error messages.
    """
    stated_sizes = object_size if isinstance(object_size, Mapping) else {'*': object_size}
    sizes = {
        normalize_class_name(name): _parse_size(size)
        for name, size in stated_sizes.items()
        if size is not None
    }

    def get_class_size(class_name: str) -> tuple[float, str]:
        # A point named `negative:car` has the size of a car.
        for name in (class_name, class_name.partition(':')[2], '*'):
            if normalize_class_name(name) in sizes:
                return sizes[normalize_class_name(name)]
        raise InputError(
            f'{location}: annotates a {class_name} with a point, which has no size. Pass '
            '--object-size in pixels or meters, as in 40 or 2.5m'
        )

    def expand_image_points(image: AnnotatedImage) -> AnnotatedImage:
        get_gsd = cache(lambda: _read_gsd(image))

        def expand_point(box: Box) -> Box:
            length, unit = get_class_size(box.name)
            x_step, y_step = (1.0, 1.0) if unit == 'px' else get_gsd()
            width, height = length / x_step, length / y_step
            square = box._replace(x2=box.x1 + width, y2=box.y1 + height, is_point=False)
            centered_square = square.translate_by(-width / 2, -height / 2)
            return centered_square.clip_to_image(image.width, image.height)

        boxes = tuple(expand_point(box) if box.is_point else box for box in image.boxes)
        return image._replace(boxes=boxes)

    return annotations._replace(images=list(map(expand_image_points, annotations.images)))


def _parse_size(size: float | str) -> tuple[float, str]:
    """Return a length and its unit, which is 'px' or 'm'."""
    match = _SIZE.fullmatch(str(size))
    if not match or not (length := float(match[1].replace(',', '.'))):
        raise InputError(f'object_size must be pixels or meters, as in 40 or 2.5m; got {size!r}')
    unit = (match[2] or 'px').lower()
    return (length, unit) if unit == 'px' else (length * _METERS_PER_UNIT[unit], 'm')


def _read_gsd(image: AnnotatedImage) -> tuple[float, float]:
    """Return the meters per pixel along x and y, at the image's center."""
    if image.frame is None:
        with open_image(image.path) as raster:
            if raster.georeference:
                return raster.georeference.compute_gsd(image.width / 2, image.height / 2)
    raise InputError(f'{image.path}: is not georeferenced, so pass --object-size in pixels')
