"""VisDrone-DET: ``x,y,w,h,score,class,truncation,occlusion`` per object."""

from pathlib import Path

from mmfsuav.errors import InputError
from mmfsuav.fileio.annotations.text_labels import TextAnnotationReader
from mmfsuav.fileio.annotations.text_parser import Row
from mmfsuav.structures import Box
from mmfsuav.structures.annotations import DONT_CARE, AnnotationSet, validate_and_clip_box

VISDRONE_CLASSES = (
    'pedestrian',
    'people',
    'bicycle',
    'car',
    'van',
    'truck',
    'tricycle',
    'awning-tricycle',
    'bus',
    'motor',
)
# 0 is an ignore region and 11 is "others", which the benchmark does not evaluate.
_NAMES_BY_ID = DONT_CARE, *VISDRONE_CLASSES, DONT_CARE


def read_visdrone(path: Path, image_root: Path | None = None) -> AnnotationSet:
    """Read one VisDrone text file, or a directory of them."""
    return AnnotationSet(VISDRONE_CLASSES, TextAnnotationReader(path, image_root).read(_parse_box))


def _parse_box(row: Row, image_size: tuple[int, int]) -> Box:
    expected = 'the eight numbers x,y,w,h,score,class,truncation,occlusion'
    x, y, width, height, score, class_id, *_ = row.parse_floats(8, expected)
    if class_id not in range(len(_NAMES_BY_ID)):
        raise InputError(f'{row.location}: the class is {class_id:g}, but must be 0 to 11')
    name = _NAMES_BY_ID[int(class_id)]
    xyxy = x, y, x + width, y + height
    box = validate_and_clip_box(row.location, name, xyxy, image_size, ignored=score == 0)
    # Ground truth has 1 in the score column, or 0 for an ignored box.
    return box if score in (0, 1) else box._replace(score=score)
