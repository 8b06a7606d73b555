"""NWPU VHR-10: a ``(x1,y1),(x2,y2),class`` row per object."""

from pathlib import Path

from mmfsuav.errors import InputError
from mmfsuav.fileio.annotations.text_labels import TextAnnotationReader
from mmfsuav.fileio.annotations.text_parser import Row
from mmfsuav.fileio.paths import require_subdirectory
from mmfsuav.structures import Box
from mmfsuav.structures.annotations import AnnotationSet, validate_and_clip_box

NWPU_CLASSES = (
    'airplane',
    'ship',
    'storage-tank',
    'baseball-diamond',
    'tennis-court',
    'basketball-court',
    'ground-track-field',
    'harbor',
    'bridge',
    'vehicle',
)


def read_nwpu(root: Path) -> AnnotationSet:
    """Read the positive images of the directory that contains ``ground truth``."""
    image_directory = require_subdirectory(root, 'positive image set')
    reader = TextAnnotationReader(require_subdirectory(root, 'ground truth'), image_directory)
    return AnnotationSet(NWPU_CLASSES, reader.read(_parse_box, if_unlabeled='error'))


def read_nwpu_style(path: Path, image_root: Path | None = None) -> AnnotationSet:
    """Read NWPU text files in any directory layout."""
    return AnnotationSet(NWPU_CLASSES, TextAnnotationReader(path, image_root).read(_parse_box))


def _parse_box(row: Row, image_size: tuple[int, int]) -> Box:
    *xyxy, class_id = row.parse_floats(5, 'the five numbers of (x1,y1),(x2,y2),class')
    if class_id not in range(1, len(NWPU_CLASSES) + 1):
        raise InputError(f'{row.location}: the class is {class_id:g}, but must be 1 to 10')
    return validate_and_clip_box(row.location, NWPU_CLASSES[int(class_id) - 1], xyxy, image_size)
