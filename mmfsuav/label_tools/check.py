"""Validating annotations, and summarizing them in a table and a contact sheet."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw
from terminaltables import AsciiTable

from mmfsuav.errors import InputError
from mmfsuav.fileio.annotations import read_labels
from mmfsuav.fileio.annotations.error_collection import collect_errors
from mmfsuav.fileio.images import Bands
from mmfsuav.fileio.output_manifest import check_output, open_output_file
from mmfsuav.structures import AnnotationSet, Box
from mmfsuav.visualization.crop_sampling import sample_crops
from mmfsuav.visualization.fonts import load_font

_SMALL_OBJECT_SIZE = 32
_SHEET_COLUMN_COUNT, _MAX_SHEET_ROWS = 12, 100
_CELL_SIZE, _CAPTION_HEIGHT = 96, 24


class ValidationReport(NamedTuple):
    """The valid annotations, and a message for each invalid file, row or entry."""

    labels: AnnotationSet
    errors: list[str]

    def format_table(self) -> str:
        """Return each class's counts and sizes. A size is ``sqrt(area)`` in pixels."""
        boxes_by_class = defaultdict(list, {name: list[Box]() for name in self.labels.classes})
        image_counts: Counter[str] = Counter()
        for image in self.labels.images:
            image_counts.update({box.name for box in image.boxes})
            for box in image.boxes:
                boxes_by_class[box.name].append(box)
        size_header = 'min', 'median', 'max', f'< {_SMALL_OBJECT_SIZE} px'
        rows = [['class', 'objects', 'ignored', 'images', *size_header]]
        for name, boxes in boxes_by_class.items():
            sizes = np.sqrt([box.area for box in boxes if not box.ignored])
            size_cells = ['-'] * len(size_header)
            if len(sizes):
                size_cells = [f'{size:.0f}' for size in np.percentile(sizes, [0, 50, 100])]
                size_cells.append(f'{(sizes < _SMALL_OBJECT_SIZE).mean():.0%}')
            counts = len(sizes), len(boxes) - len(sizes), image_counts[name]
            rows.append([name, *map(str, counts), *size_cells])
        return str(AsciiTable(rows).table)

    def get_warnings(self) -> list[str]:
        """Return a message for each box that is valid but duplicated or of area 0."""
        warnings = []
        for image in self.labels.images:
            for box, count in Counter(image.boxes).items():
                if count > 1 or box.area == 0:
                    problem = 'has no size, and is ignored' if box.area == 0 else 'is duplicated'
                    warnings.append(
                        f'{image.path}: the {box.name} at ({box.x1:g}, {box.y1:g}) {problem}'
                    )
        return warnings


def check_labels(
    path: Path,
    image_root: Path | None = None,
    sheet: Path | None = None,
    bands: Bands = None,
    overwrite: bool = False,
    **reader_options: Any,
) -> ValidationReport:
    """Read all valid annotations at ``path``, and collect the errors.

    Args:
        path, image_root: As for ``read_labels``.
        sheet: The contact sheet to write (.png or .jpg), with a row of crops per class.
        bands: The raster bands to show.
        overwrite: Whether to replace a ``sheet`` that mmfsuav did not write.
        reader_options: Further keyword arguments of ``read_labels``.
    """
    with collect_errors() as errors:
        try:
            annotations = read_labels(path, image_root, **reader_options)
        except InputError as error:
            raise InputError('\n'.join([*errors, str(error)])) from error
        if sheet:
            image_paths = (image.path for image in annotations.images)
            check_output(Path(sheet), ('.png', '.jpg'), image_paths, overwrite)
            with open_output_file(Path(sheet), is_visualization=True) as temporary_path:
                _draw_contact_sheet(annotations, bands).save(temporary_path)
    return ValidationReport(annotations, errors)


def _draw_contact_sheet(annotations: AnnotationSet, bands: Bands) -> Image.Image:
    crops_by_class = sample_crops(
        annotations, _SHEET_COLUMN_COUNT, lambda box: box.area, _CELL_SIZE - 2, bands
    )
    rows = [(name, crops) for name, crops in crops_by_class.items() if crops][:_MAX_SHEET_ROWS]
    row_height = _CELL_SIZE + _CAPTION_HEIGHT
    sheet_size = _SHEET_COLUMN_COUNT * _CELL_SIZE, max(len(rows), 1) * row_height
    sheet = Image.new('RGB', sheet_size, 'white')
    for row_index, (name, crops) in enumerate(rows):
        top = row_index * row_height
        ImageDraw.Draw(sheet).text((2, top + 4), name, 'black', load_font(name, 15))
        for column_index, (_, _, crop) in enumerate(crops):
            sheet.paste(crop, (column_index * _CELL_SIZE, top + _CAPTION_HEIGHT))
    return sheet
