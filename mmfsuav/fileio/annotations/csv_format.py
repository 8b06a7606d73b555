"""CSV with one row per box, point or polygon, such as DeepForest's and mmfsuav's results."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import shapely

from mmfsuav.errors import InputError
from mmfsuav.fileio.annotations.box_attributes import apply_attributes
from mmfsuav.fileio.annotations.class_fields import infer_class_field
from mmfsuav.fileio.annotations.csv_columns import (
    IMAGE_SIZE_COLUMNS,
    SIZE_COLUMNS,
    WKT_COLUMNS,
    GeometryColumns,
    find_columns,
    find_geometry_columns,
    find_image_column,
)
from mmfsuav.fileio.annotations.csv_parser import (
    FORMULA_PREFIXES,
    Table,
    normalize_numbers,
    parse_table,
)
from mmfsuav.fileio.annotations.error_collection import parse_items
from mmfsuav.fileio.annotations.json_fields import (
    Record,
    load_image_record,
    parse_float,
    parse_frame_index,
    require_field,
    to_finite_float,
)
from mmfsuav.fileio.annotations.path_resolver import ImagePathResolver
from mmfsuav.fileio.annotations.points import build_box_from_points, split_geometry
from mmfsuav.fileio.annotations.result_metadata import (
    RESULT_FIELDS,
    apply_result_metadata,
    read_sidecar,
)
from mmfsuav.fileio.images import VIDEO_SUFFIXES, read_image_size
from mmfsuav.fileio.output_manifest import open_output_file
from mmfsuav.structures import AnnotatedImage, AnnotationSet, Box
from mmfsuav.structures.annotations import ClassNameIndex, validate_and_clip_box

# GEOS parses a collection recursively, without a limit on its depth.
_SIMPLE_WKT = re.compile(r'(MULTI)?(POLYGON|POINT|LINESTRING)\b', re.IGNORECASE)
_SIZE_TOLERANCE = 1.01  # pixels, for a box size that was rounded or counts both edges


def read_table(path: Path, image_root: Path | None, class_field: str | None) -> AnnotationSet:
    """Read a CSV or TSV file, and the sidecar of a result.

    Args:
        path: The table.
        image_root: The directory that image names are relative to; by default that of ``path``.
        class_field: The column that contains the class; by default it is inferred.
    """
    table = parse_table(path, _is_header)
    image_column, geometry = find_image_column(table.header), find_geometry_columns(table.header)
    if image_column is None or geometry is None:
        raise InputError(
            f'{path}: expected a header with image_path, and xmin, ymin, xmax, ymax or x, y or a '
            f'WKT geometry; got {", ".join(table.header)[:120]!r}'
        )
    for name in (image_column, *geometry.names):
        if table.header.count(name) > 1:
            raise InputError(f'{path}: has two columns named {name!r}; rename or delete one')
    size_columns = [
        name
        for keys in (*IMAGE_SIZE_COLUMNS, *SIZE_COLUMNS)
        for name in find_columns(table.header, keys) or ()
    ]
    numeric_columns = () if geometry.encoding == 'wkt' else geometry.names
    normalize_numbers(table, list(dict.fromkeys([*numeric_columns, *size_columns, 'frame'])))
    image_size_columns = _find_image_size_columns(table, image_column, geometry)

    reserved_columns = {image_column, *geometry.names, *size_columns, *WKT_COLUMNS}
    reserved_columns |= {'width', 'height', ''}
    class_column = infer_class_field(
        str(path),
        [{k: v for k, v in row.items() if k not in reserved_columns} for _, row in table.rows],
        class_field,
    )
    class_names, resolver = ClassNameIndex(), ImagePathResolver(image_root or path.parent)
    read_size = cache(read_image_size)
    images: dict[tuple[Path, int | None], tuple[AnnotatedImage, list[Box]]] = {}

    def add_row(entry: tuple[str, Record]) -> None:
        location, row = entry
        image_path = resolver(location, require_field(location, row, image_column))
        if geometry.encoding == 'point':
            _check_not_box(location, row, geometry, table.header, read_size(image_path))
        image = load_image_record(location, row, image_path, image_size_columns, read_size)
        if image_path.suffix.lower() in VIDEO_SUFFIXES:
            time = to_finite_float(row.get('time', '').replace(',', '.'))
            image = image._replace(frame=parse_frame_index(location, row), time=time)
        _, image_boxes = images.setdefault((image_path, image.frame), (image, []))
        if not any(name in row for name in (*geometry.names, class_column)):
            return  # A row with only the image's name declares that it has no objects.
        boxes = _parse_boxes(location, row, geometry, (image.width, image.height))
        if boxes or class_column in row:
            stated_name = require_field(location, row, class_column) if class_column else path.stem
            name = class_names.get_canonical_name(stated_name)
            image_boxes += [apply_attributes(b._replace(name=name), location, row) for b in boxes]

    parse_items(table.rows, add_row)
    annotations = AnnotationSet(
        class_names.classes,
        [image._replace(boxes=tuple(boxes)) for image, boxes in images.values()],
        omits_empty_classes=True,
        omits_empty_images=True,
    )
    if not RESULT_FIELDS.issubset(table.header):
        return annotations
    return apply_result_metadata(annotations, read_sidecar(path), path, resolver)


@contextmanager
def open_csv_writer(path: Path) -> Iterator[Any]:
    """Yield a ``csv.writer`` for the output file ``path``.

    The file starts with a byte order mark, without which Excel does not read it as UTF-8.
    """
    with (
        open_output_file(path) as temporary_path,
        temporary_path.open('w', encoding='utf-8-sig', errors='replace', newline='') as file,
    ):
        yield csv.writer(file)


def escape_csv_formula(cell: str) -> str:
    """Prefix ``cell`` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return f"'{cell}" if cell.lstrip(' ').startswith(FORMULA_PREFIXES) else cell


def _is_header(cells: Sequence[str]) -> bool:
    return find_image_column(cells) is not None and find_geometry_columns(cells) is not None


def _parse_boxes(
    location: str, row: Record, geometry: GeometryColumns, image_size: tuple[int, int]
) -> list[Box]:
    """Return the boxes of one row, without a class name."""
    if geometry.encoding == 'wkt':
        parts = split_geometry(location, _parse_wkt(location, row, geometry.names[0]))
        return [build_box_from_points(location, '', part.tolist(), image_size) for part in parts]
    values = [parse_float(location, row, name) for name in geometry.names]
    if not any(values):
        return []  # DeepForest lists an image without objects with a box of zeros.
    if geometry.encoding == 'point':
        return [build_box_from_points(location, '', [values], image_size)]
    if geometry.encoding != 'corners':
        x, y, width, height = values
        if geometry.encoding == 'center':
            x, y = x - width / 2, y - height / 2
        values = [x, y, x + width, y + height]
    return [validate_and_clip_box(location, '', values, image_size)]


def _parse_wkt(location: str, row: Record, column: str) -> Any:
    text = require_field(location, row, column)
    shape = shapely.from_wkt(text, on_invalid='fix') if _SIMPLE_WKT.match(text) else None
    if shape is None:
        raise InputError(f'{location}: {column} is {text[:60]!r}, not a WKT polygon or point')
    return shape


def _check_not_box(
    location: str,
    row: Record,
    geometry: GeometryColumns,
    header: Sequence[str],
    image_size: tuple[int, int],
) -> None:
    """Refuse ``x, y, width, height``, where some tools mean the corner and others the center."""
    size_columns = find_columns(header, *SIZE_COLUMNS) or ()
    size = tuple(to_finite_float(row.get(name)) for name in size_columns)
    if any(size) and size != image_size:
        x, y = geometry.names
        raise InputError(
            f'{location}: the columns {", ".join((x, y, *size_columns))} are ambiguous. If they '
            f'are a box, rename {x}, {y} to left, top (its top-left corner) or to x_center, '
            f'y_center. If they are a point and the image size, the image is '
            f'{image_size[0]}x{image_size[1]}'
        )


def _find_image_size_columns(
    table: Table, image_column: str, geometry: GeometryColumns
) -> tuple[str, str]:
    """Return the columns that state the image's width and height, or two names of no column.

    Plain ``width`` and ``height`` may also be the size of the box or of the real object. They are
    the image's if they are integers that are constant within each image and not the box's size.
    """
    no_columns = 'image-width', 'image-height'
    if names := find_columns(table.header, *IMAGE_SIZE_COLUMNS):
        return names[0], names[1]
    names = find_columns(table.header, *SIZE_COLUMNS[:2])
    if not names or names[0] in geometry.names:
        return no_columns
    sizes_by_image: dict[str | None, Any] = {}
    is_box_size = geometry.encoding == 'corners'
    for _, row in table.rows:
        width, height = size = [to_finite_float(row.get(name)) or 0.0 for name in names]
        is_constant = sizes_by_image.setdefault(row.get(image_column), size) == size
        if not (is_constant and width.is_integer() and height.is_integer()):
            return no_columns
        if is_box_size:
            x1, y1, x2, y2 = (to_finite_float(row.get(name)) or 0 for name in geometry.names)
            is_box_size = max(abs(x2 - x1 - width), abs(y2 - y1 - height)) < _SIZE_TOLERANCE
    return no_columns if is_box_size else (names[0], names[1])
