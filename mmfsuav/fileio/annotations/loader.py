"""Reading annotations of any supported format, which is detected from the files."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from mmfsuav.errors import InputError
from mmfsuav.fileio.annotations.coco import read_coco
from mmfsuav.fileio.annotations.csv_format import read_table
from mmfsuav.fileio.annotations.cvat import is_cvat, read_cvat
from mmfsuav.fileio.annotations.dota import read_dota_style
from mmfsuav.fileio.annotations.error_collection import parse_items
from mmfsuav.fileio.annotations.json_fields import read_json
from mmfsuav.fileio.annotations.labelme import is_labelme, read_labelme
from mmfsuav.fileio.annotations.normalization import (
    drop_low_scores,
    scale_normalized_boxes,
    scale_percent_scores,
)
from mmfsuav.fileio.annotations.nwpu import read_nwpu_style
from mmfsuav.fileio.annotations.points import ObjectSize, expand_points_to_boxes
from mmfsuav.fileio.annotations.text_labels import TextAnnotationReader, list_label_files
from mmfsuav.fileio.annotations.text_parser import Row, is_number
from mmfsuav.fileio.annotations.vector_files import (
    BINARY_FORMATS,
    is_geojson,
    parse_geojson_layer,
    read_vector_layers,
)
from mmfsuav.fileio.annotations.vector_layers import project_layers_to_pixels
from mmfsuav.fileio.annotations.visdrone import read_visdrone
from mmfsuav.fileio.annotations.voc import read_voc
from mmfsuav.fileio.annotations.xml_parser import parse_xml
from mmfsuav.fileio.annotations.yolo import YAML_SUFFIXES, is_yolo, read_yolo
from mmfsuav.fileio.paths import list_files_by_suffix
from mmfsuav.structures import AnnotationSet
from mmfsuav.structures.annotations import MIN_LABEL_SCORE

TABLE_SUFFIXES = ('.csv', '.tsv')
_SAMPLE_ROW_COUNT = 50

type _Reader = Callable[[Path, Path | None], AnnotationSet]


def read_labels(
    path: Path,
    image_root: Path | None = None,
    images: Sequence[Path] = (),
    *,
    class_field: str | None = None,
    object_size: ObjectSize = None,
    min_score: float = MIN_LABEL_SCORE,
) -> AnnotationSet:
    """Read an annotation file, or a directory of them.

    Args:
        path: Annotations in any format that ``docs/labels.md`` lists.
        image_root: The directory that image names are relative to, or the image that a vector
            layer is drawn on.
        images: The images that a vector layer may be drawn on, if ``image_root`` is None.
        class_field: The field of a vector layer or table that contains the class.
        object_size: The side of the squares that replace points.
        min_score: Boxes with a lower score are dropped.

    Returns:
        The classes, and the images with their boxes in pixels.

    Raises:
        InputError: If a file is missing, invalid or ambiguous.
    """
    path, image_root = Path(path), image_root and Path(image_root)
    for required_path in (path, image_root):
        if required_path is not None and not required_path.exists():
            raise InputError(f'{required_path}: no such file or directory')
    suffix = '' if path.is_dir() else path.suffix.lower()
    document = read_json(path) if suffix in ('.json', '.geojson') else None
    if suffix in BINARY_FORMATS or suffix == '.geojson' or is_geojson(document):
        is_binary = suffix in BINARY_FORMATS
        layers = read_vector_layers(path) if is_binary else [parse_geojson_layer(path, document)]
        annotations = project_layers_to_pixels(path, layers, image_root, images, class_field)
    else:
        annotations = _read_pixel_format(path, document, image_root, class_field)
        annotations = scale_normalized_boxes(annotations, path)
    annotations = expand_points_to_boxes(annotations, object_size, str(path))
    return drop_low_scores(scale_percent_scores(annotations, path), min_score, path)


def _read_pixel_format(
    path: Path, document: Any, image_root: Path | None, class_field: str | None
) -> AnnotationSet:
    """Read any format but a vector layer. ``document`` is the content of a JSON file."""
    if image_root is not None and not image_root.is_dir():
        raise InputError(f'{image_root}: image_root must be a directory for this format')
    if path.is_dir():
        return _read_directory(path, image_root)
    suffix = path.suffix.lower()
    if suffix == '.json':
        if is_labelme(document):
            return read_labelme([(path, document)], image_root)
        return read_coco(path, image_root, document)
    if suffix in TABLE_SUFFIXES:
        return read_table(path, image_root, class_field)
    if suffix == '.xml':
        return _read_xml(path, [path], image_root)
    if suffix in YAML_SUFFIXES:
        return read_yolo(path, image_root)
    if suffix == '.txt':
        return _detect_text_reader(path)(path, image_root)
    raise InputError(
        f'{path}: annotations must be a directory, or end in .json, .xml, .txt, .yaml, .csv, '
        '.tsv, .geojson, .gpkg or .shp'
    )


def _read_directory(directory: Path, image_root: Path | None) -> AnnotationSet:
    # Other files, such as an earlier result, may be among the annotations.
    json_files = list_files_by_suffix(directory, ('.json',))
    labelme_documents = parse_items(json_files, _read_if_labelme)
    xml_files = list_files_by_suffix(directory, ('.xml',))
    if labelme_documents and xml_files:
        raise InputError(
            f'{directory}: contains both {labelme_documents[0][0]} and {xml_files[0]}. Keep one '
            'format in it'
        )
    if labelme_documents:
        return read_labelme(labelme_documents, image_root)
    if xml_files:
        return _read_xml(directory, xml_files, image_root)
    if list_label_files(directory):
        return _detect_text_reader(directory)(directory, image_root)
    hint = f'. For a COCO file, name the file itself, as in {json_files[0]}' if json_files else ''
    raise InputError(f'{directory}: contains no LabelMe, VOC, CVAT or text annotations{hint}')


def _read_xml(path: Path, xml_files: list[Path], image_root: Path | None) -> AnnotationSet:
    if len(xml_files) == 1 and is_cvat(root := parse_xml(xml_files[0])):
        return read_cvat(root, image_root)
    return read_voc(path, image_root=image_root)


def _read_if_labelme(path: Path) -> tuple[Path, Any] | None:
    if not is_labelme(document := read_json(path)):
        return None
    document.pop('imageData', None)  # An embedded copy of the image, which would fill the memory.
    return path, document


def _detect_text_reader(path: Path) -> _Reader:
    """Choose the format by majority vote, so that an invalid first row is reported as such."""
    rows = list(islice(TextAnnotationReader(path).iter_rows(), _SAMPLE_ROW_COUNT))
    votes = Counter[Any](filter(None, map(_detect_row_reader, rows)))
    if rows and not votes:
        raise rows[0].make_error('a row of DOTA, NWPU, VisDrone or YOLO (with values from 0 to 1)')
    return votes.most_common(1)[0][0] if votes else read_yolo


def _detect_row_reader(row: Row) -> _Reader | None:
    field_count = len(row.fields)
    if field_count > 8 and all(map(is_number, row.fields[:8])) and not is_number(row.fields[8]):
        return read_dota_style
    if is_yolo(row):
        return read_yolo
    # Without parentheses or NWPU's directory name, the order of five numbers is unknown.
    is_nwpu = row.has_parentheses or 'truth' in row.location.lower()
    if field_count == 5 and row.is_numeric and is_nwpu:
        return read_nwpu_style
    return read_visdrone if field_count == 8 and row.is_numeric else None
