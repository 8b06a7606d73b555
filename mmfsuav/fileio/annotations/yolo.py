"""YOLO: a class ID, then a center and size or the vertices of an outline, normalized to [0, 1]."""

from pathlib import Path

import yaml

from mmfsuav.errors import InputError
from mmfsuav.fileio.annotations.text_labels import TextAnnotationReader
from mmfsuav.fileio.annotations.text_parser import MAX_TEXT_BYTES, Row, read_lines
from mmfsuav.structures import AnnotationSet, Box
from mmfsuav.structures.annotations import ClassNameIndex, validate_and_clip_box
from mmfsuav.utils.files import read_bytes

YAML_SUFFIXES = ('.yaml', '.yml')
_CLASS_LIST_FILES = ('classes.txt', 'labels.txt', 'names.txt')
_EXPECTED_ROW = 'a class ID, then x y width height or vertices, as fractions of the image size'
_MARGIN = 1.0  # The vertices of a truncated object may lie outside its image.


def read_yolo(path: Path, image_root: Path | None = None) -> AnnotationSet:
    """Read YOLO annotations. An image without a text file has no objects.

    Args:
        path: A dataset's YAML file, a directory, or one text file.
        image_root: The images' directory, if it is not at the standard location.
    """
    is_yaml = path.suffix.lower() in YAML_SUFFIXES
    reader = TextAnnotationReader(path.parent if is_yaml else path, image_root)
    if not reader.files:
        raise InputError(f'{reader.path}: contains no .txt label files')
    names_path, stated_names = (
        (path, _read_yaml_names(path)) if is_yaml else _find_class_names(reader.files[0].parent)
    )
    class_names = ClassNameIndex()
    names_by_id = {
        class_id: class_names.get_canonical_name(name)
        for class_id, name in sorted(stated_names.items())
    }

    def parse_box(row: Row, image_size: tuple[int, int]) -> Box:
        if not is_yolo(row):
            raise row.make_error(_EXPECTED_ROW)
        class_id, *values = map(float, row.fields)
        if names_by_id and class_id not in names_by_id:
            raise InputError(f'{row.location}: {names_path} names no class {class_id:g}')
        score = values.pop() if len(values) % 2 else None
        xs, ys = ([value * image_size[axis] for value in values[axis::2]] for axis in (0, 1))
        if len(values) == 4:
            xyxy = xs[0] - xs[1] / 2, ys[0] - ys[1] / 2, xs[0] + xs[1] / 2, ys[0] + ys[1] / 2
        else:
            xyxy = min(xs), min(ys), max(xs), max(ys)
        name = names_by_id.get(int(class_id), f'class-{class_id:.0f}')
        return validate_and_clip_box(row.location, name, xyxy, image_size)._replace(score=score)

    images = reader.read(parse_box, if_unlabeled='empty')
    if names_by_id:
        return AnnotationSet(class_names.classes, images)
    generated_names = {box.name for image in images for box in image.boxes}
    classes = tuple(sorted(generated_names, key=lambda name: (len(name), name)))
    return AnnotationSet(classes, images, omits_empty_classes=True)


def is_yolo(row: Row) -> bool:
    """Return whether ``row`` is a class ID and at least four normalized coordinates."""
    if len(row.fields) < 5 or not row.is_numeric:
        return False
    class_id, *values = map(float, row.fields)
    is_normalized = all(-_MARGIN <= value <= 1 + _MARGIN for value in values)
    return class_id >= 0 and class_id.is_integer() and is_normalized


def _find_class_names(label_directory: Path) -> tuple[Path | None, dict[int, str]]:
    """Return the nearest class list, at most two levels above ``label_directory``, and its path."""
    for directory in (label_directory, *label_directory.resolve().parents[:2]):
        names_by_path = {}
        for path in sorted(directory.glob('[!.]*')):
            if path.suffix.lower() in YAML_SUFFIXES:
                names_by_path[path] = _read_yaml_names(path)
            elif path.name.lower() in _CLASS_LIST_FILES or path.suffix.lower() == '.names':
                names_by_path[path] = dict(enumerate(line for _, line in read_lines(path)))
        class_lists = [(path, names) for path, names in names_by_path.items() if names]
        for path, names in class_lists[1:]:
            if names != class_lists[0][1]:
                raise InputError(
                    f'{path}: names other classes than {class_lists[0][0]}. Pass the YAML file '
                    'that applies as the labels, or keep only one list'
                )
        if class_lists:
            return class_lists[0]
    return None, {}


def _read_yaml_names(path: Path) -> dict[int, str]:
    try:
        # BaseLoader returns only strings, so that a class named `no` does not become False.
        document = yaml.load(read_bytes(path, MAX_TEXT_BYTES), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f'{path}: not valid YAML ({" ".join(str(error).split())})') from error
    if not isinstance(document, dict) or 'names' not in document:
        return {}
    if 'kpt_shape' in document:
        raise InputError(f'{path}: has kpt_shape, but pose labels are not supported')
    names = document['names']
    names = dict(enumerate(names)) if isinstance(names, list) else names
    if not isinstance(names, dict) or not all(
        str(class_id).isdecimal() and isinstance(name, str) for class_id, name in names.items()
    ):
        raise InputError(f'{path}: `names` must be a list of names, or map class IDs to names')
    return {int(class_id): name for class_id, name in names.items()}
