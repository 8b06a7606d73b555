"""DOTA: four vertices, a class and a difficulty per object."""

from pathlib import Path

from mmfsuav.errors import InputError, format_unknown_class
from mmfsuav.fileio.annotations.text_labels import TextAnnotationReader
from mmfsuav.fileio.annotations.text_parser import Row, is_number
from mmfsuav.fileio.paths import require_subdirectory
from mmfsuav.structures import Box
from mmfsuav.structures.annotations import (
    AnnotationSet,
    ClassNameIndex,
    normalize_class_name,
    validate_and_clip_box,
)

DOTA_CLASSES = (
    'plane',
    'ship',
    'storage-tank',
    'baseball-diamond',
    'tennis-court',
    'basketball-court',
    'ground-track-field',
    'harbor',
    'bridge',
    'small-vehicle',
    'large-vehicle',
    'helicopter',
    'roundabout',
    'soccer-ball-field',
    'swimming-pool',
)
_CLASSES_ADDED_AFTER_V1 = ('container-crane', 'airport', 'helipad')


def read_dota(root: Path) -> AnnotationSet:
    """Read a directory with ``images`` and ``labelTxt``, as axis-aligned boxes of v1.0 classes."""
    image_directory = require_subdirectory(root, 'images')
    label_directory = require_subdirectory(root, 'labelTxt', 'labelTxt-v1.0')
    # The download has the horizontal-box annotations in a sibling of this directory.
    if (label_directory / 'labelTxt').is_dir():
        label_directory /= 'labelTxt'
    reader = TextAnnotationReader(label_directory, image_directory)
    return AnnotationSet(DOTA_CLASSES, reader.read(_parse_v1_box, if_unlabeled='error'))


def read_dota_style(path: Path, image_root: Path | None = None) -> AnnotationSet:
    """Read DOTA text files in any directory layout, with any class names."""
    class_names = ClassNameIndex()

    def parse_box(row: Row, image_size: tuple[int, int]) -> Box:
        box = _parse_box(row, image_size)
        return box._replace(name=class_names.get_canonical_name(box.name))

    images = TextAnnotationReader(path, image_root).read(parse_box)
    return AnnotationSet(class_names.classes, images, omits_empty_classes=True)


def _parse_v1_box(row: Row, image_size: tuple[int, int]) -> Box | None:
    box = _parse_box(row, image_size)
    name = normalize_class_name(box.name)
    if name not in DOTA_CLASSES + _CLASSES_ADDED_AFTER_V1:
        raise InputError(f'{row.location}: {format_unknown_class(box.name, DOTA_CLASSES)}')
    return box._replace(name=name) if name in DOTA_CLASSES else None


def _parse_box(row: Row, image_size: tuple[int, int]) -> Box:
    numbers, words = row.fields[:8], row.fields[8:]
    difficulty = float(words.pop()) if words and is_number(words[-1]) else 0
    if not words or not all(map(is_number, numbers)) or any(map(is_number, words)):
        raise row.make_error('8 coordinates, a class and a difficulty')
    xs, ys = [float(x) for x in numbers[0::2]], [float(y) for y in numbers[1::2]]
    xyxy = min(xs), min(ys), max(xs), max(ys)
    box = validate_and_clip_box(row.location, ' '.join(words), xyxy, image_size)
    if 0 < difficulty < 1:  # Detectors write their score in the difficulty column.
        return box._replace(score=difficulty)
    return box._replace(ignored=box.ignored or difficulty != 0)
