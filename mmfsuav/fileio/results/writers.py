"""Selection of a result's writer by the suffix of its path."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path

from mmfsuav.errors import import_optional_dependency
from mmfsuav.fileio.annotations.coco import build_coco_dict
from mmfsuav.fileio.annotations.result_metadata import get_sidecar_path
from mmfsuav.fileio.annotations.vector_files import check_format
from mmfsuav.fileio.output_manifest import check_output, compute_checksum, open_output_file
from mmfsuav.fileio.results.csv_writer import write_csv
from mmfsuav.fileio.results.geopackage import compute_layer_checksum
from mmfsuav.fileio.results.mot_writer import MOT_SUFFIX, write_mot
from mmfsuav.fileio.results.survey_result import SurveyResult
from mmfsuav.fileio.results.vector_writers import (
    get_footprints_path,
    write_geojson,
    write_geopackage,
)

MAP_SUFFIXES = ('.geojson', '.gpkg')


def check_result_path(path: Path, inputs: Iterable[Path], overwrite: bool) -> None:
    """Check, before any work is done, that a result can be written without losing a file.

    Args:
        path: The result file.
        inputs: Files that must not be replaced.
        overwrite: Whether a file that mmfsuav did not write may be replaced.

    Raises:
        InputError: If not.
    """
    suffix = path.suffix.lower()
    if suffix in MAP_SUFFIXES:
        for library in ('rasterio', 'pyogrio'):
            import_optional_dependency(library, 'geo', f'{path}: a vector layer')
    checksum_function = compute_layer_checksum if suffix == '.gpkg' else compute_checksum
    check_output(path, RESULT_SUFFIXES, inputs, overwrite, checksum_function)
    if suffix == '.csv':
        check_output(get_sidecar_path(path), ('.json',), inputs, overwrite)
    if suffix == '.geojson':
        check_output(get_footprints_path(path), MAP_SUFFIXES, inputs, overwrite)
    if suffix == '.gpkg' and path.exists():
        check_format(path)


def write_result(path: Path, result: SurveyResult) -> list[Path]:
    """Write ``result`` in the format of ``path``'s suffix, and return the files written."""
    return [path, *(_WRITERS[path.suffix.lower()](path, result) or ())]


def _write_coco(path: Path, result: SurveyResult) -> None:
    with open_output_file(path) as temporary_path:
        temporary_path.write_text(json.dumps(build_coco_dict(path, result.labels)))


_WRITERS: dict[str, Callable[[Path, SurveyResult], list[Path] | None]] = {
    '.json': _write_coco,
    '.csv': write_csv,
    '.geojson': write_geojson,
    '.gpkg': write_geopackage,
    MOT_SUFFIX: write_mot,
}
RESULT_SUFFIXES = tuple(_WRITERS)
