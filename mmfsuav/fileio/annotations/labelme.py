"""LabelMe and X-AnyLabeling: one JSON file per image."""

import math
from collections.abc import Iterable
from pathlib import Path, PureWindowsPath
from typing import Any

from mmfsuav.errors import InputError
from mmfsuav.fileio.annotations.box_attributes import apply_attributes
from mmfsuav.fileio.annotations.error_collection import parse_items
from mmfsuav.fileio.annotations.json_fields import (
    Record,
    is_true,
    iter_entries,
    load_image_record,
    require_field,
)
from mmfsuav.fileio.annotations.points import build_box_from_points
from mmfsuav.fileio.images import find_images_by_stem
from mmfsuav.fileio.paths import select_image
from mmfsuav.structures import AnnotatedImage, AnnotationSet, Box
from mmfsuav.structures.annotations import ClassNameIndex

_AREA_TYPES = ('rectangle', 'polygon', 'rotation', 'oriented_rectangle', 'quadrilateral', 'mask')


def is_labelme(document: Any) -> bool:
    """Return whether a parsed JSON document is a LabelMe file."""
    return isinstance(document, dict) and 'shapes' in document


def read_labelme(
    documents: Iterable[tuple[Path, Any]], image_root: Path | None = None
) -> AnnotationSet:
    """Convert LabelMe files to annotations. Each shape becomes its axis-aligned bounding box.

    Args:
        documents: The path and parsed content of each file.
        image_root: The images' directory; by default that of each file.
    """
    class_names = ClassNameIndex()

    def parse_document(item: tuple[Path, Any]) -> AnnotatedImage:
        path, document = item
        shapes = list(iter_entries(path, document, 'shapes', 'LabelMe'))
        image_path = _find_image(path, str(document.get('imagePath') or ''), image_root)
        image = load_image_record(str(path), document, image_path, ('imageWidth', 'imageHeight'))
        boxes = parse_items(shapes, lambda entry: _parse_shape(*entry, image, class_names))
        flags = document.get('flags')
        is_complete = isinstance(flags, dict) and is_true(flags, 'complete')
        return image._replace(boxes=tuple(boxes), complete=is_complete)

    images = parse_items(documents, parse_document)
    return AnnotationSet(class_names.classes, images, omits_empty_classes=True)


def _find_image(annotation_path: Path, stated_name: str, image_root: Path | None) -> Path:
    directory, stated_path = image_root or annotation_path.parent, PureWindowsPath(stated_name)
    # The file's own stem takes priority: imagePath goes stale when both files are renamed.
    if stated_path.stem != annotation_path.stem and (
        images := find_images_by_stem(directory / annotation_path.name)
    ):
        return select_image(annotation_path, images, stated_name)
    candidates = directory / stated_path.as_posix(), directory / stated_path.name
    return next((path for path in candidates if path.is_file()), candidates[0])


def _parse_shape(
    location: str, shape: Record, image: AnnotatedImage, class_names: ClassNameIndex
) -> Box:
    class_name = class_names.get_canonical_name(str(require_field(location, shape, 'label')))
    shape_type = str(shape.get('shape_type') or 'polygon').strip().lower()
    try:
        points = [(float(x), float(y)) for x, y in require_field(location, shape, 'points')]
        x, y = points[0]
    except (TypeError, ValueError, OverflowError, IndexError) as error:
        raise InputError(f'{location}: points is not a list of [x, y]') from error
    if shape_type == 'circle' and len(points) == 2:
        radius = math.dist(*points)
        points = [(x - radius, y - radius), (x + radius, y + radius)]
    elif shape_type in _AREA_TYPES:
        points.append((x, y))  # An outline with one vertex is a box of area 0, not a point.
    elif shape_type != 'point' or len(points) != 1:
        raise InputError(
            f'{location}: a {shape_type} has no size. Draw a rectangle, polygon, circle or point'
        )
    box = build_box_from_points(location, class_name, points, (image.width, image.height))
    return apply_attributes(box, location, shape)
