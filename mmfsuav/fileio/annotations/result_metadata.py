"""The metadata that every result file has: its classes, score thresholds and searched images.

COCO and GeoJSON store it under the top-level key ``mmfsuav``, a GeoPackage in its layers'
metadata, and a CSV file in the sidecar ``NAME.csv.json``. It also marks the file as a result.
"""

import json
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from mmfsuav.errors import InputError, log_warning
from mmfsuav.fileio.annotations.json_fields import read_json
from mmfsuav.fileio.annotations.path_resolver import ImagePathResolver
from mmfsuav.fileio.images import read_image_size
from mmfsuav.fileio.output_manifest import open_output_file
from mmfsuav.fileio.paths import get_relative_path
from mmfsuav.structures import AnnotatedImage, AnnotationSet
from mmfsuav.structures.annotations import ClassNameIndex, ResultInfo

METADATA_KEY, LAYER_METADATA_KEY = 'mmfsuav', 'MMFSUAV'
# The columns that identify a result table or layer whose metadata is missing.
RESULT_FIELDS = frozenset({'file', 'class', 'score', 'marked'})
_FORMAT_VERSION = 1


class ResultMetadata(NamedTuple):
    """Parsed result metadata. ``frames_by_file`` has ``[None]`` for a still image."""

    classes: tuple[str, ...]
    frames_by_file: dict[str, list[int | None]]
    info: ResultInfo


def build_result_metadata(path: Path, annotations: AnnotationSet) -> dict[str, Any]:
    """Return the JSON-serializable metadata of a result.

    Args:
        path: The result file, which image names are relative to.
        annotations: The result, with every searched image and class.
    """
    info = annotations.result_info or ResultInfo({})
    frames_by_path: dict[Path, list[int | None]] = {}
    for image in filter(info.includes_image, annotations.images):
        frames_by_path.setdefault(image.path, []).append(image.frame)
    default_threshold = info.default_score_threshold
    return dict(
        format_version=_FORMAT_VERSION,
        classes=list(annotations.classes),
        score_thresholds={name: float(value) for name, value in info.score_thresholds.items()},
        default_score_threshold=None if default_threshold is None else float(default_threshold),
        images=[
            dict(file=get_relative_path(image_path, path))
            | ({} if frames == [None] else dict(frames=frames))
            for image_path, frames in frames_by_path.items()
        ],
    )


def parse_result_metadata(path: Path, document: Any) -> ResultMetadata:
    """Parse what ``build_result_metadata`` returned. ``path`` is for error messages."""
    try:
        if (version := document['format_version']) > _FORMAT_VERSION:
            raise InputError(
                f'{path}: has result format {version}, from a newer mmfsuav; upgrade to read it'
            )
        frames_by_file: dict[str, list[int | None]] = {
            str(entry['file']): list(map(int, entry['frames'])) if 'frames' in entry else [None]
            for entry in document['images']
        }
        default_threshold = document['default_score_threshold']
        info = ResultInfo(
            {name: float(value) for name, value in document['score_thresholds'].items()},
            None if default_threshold is None else float(default_threshold),
            frozenset(
                (PurePosixPath(file_name).name, frame)
                for file_name, frames in frames_by_file.items()
                for frame in frames
            ),
        )
        return ResultMetadata(tuple(map(str, document['classes'])), frames_by_file, info)
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise InputError(
            f'{path}: its {METADATA_KEY!r} result metadata is corrupt ({error!r}). Delete the '
            'metadata, or run `mmfsuav detect` again'
        ) from error


def get_sidecar_path(table_path: Path) -> Path:
    """Return the path of the file that stores the metadata of a result table."""
    return table_path.with_name(f'{table_path.name}.json')


def write_sidecar(table_path: Path, annotations: AnnotationSet) -> None:
    """Write the metadata of the result ``annotations`` beside the table at ``table_path``."""
    document = {METADATA_KEY: build_result_metadata(table_path, annotations)}
    with open_output_file(get_sidecar_path(table_path)) as temporary_path:
        temporary_path.write_text(json.dumps(document))


def read_sidecar(table_path: Path) -> ResultMetadata | None:
    """Return the metadata in the sidecar of ``table_path``, or None if there is none."""
    path = get_sidecar_path(table_path)
    document = read_json(path) if path.is_file() else None
    if not isinstance(document, dict) or METADATA_KEY not in document:
        return None
    return parse_result_metadata(path, document[METADATA_KEY])


def apply_result_metadata(
    annotations: AnnotationSet,
    metadata: ResultMetadata | None,
    path: Path,
    resolver: ImagePathResolver,
) -> AnnotationSet:
    """Mark a table or layer as a result, and add the classes and images that have no row.

    Args:
        annotations: The rows of the result.
        metadata: Its metadata, or None if that is missing.
        path: The result file, for messages.
        resolver: Finds the images that the metadata names.
    """
    if metadata is None:
        return annotations._replace(result_info=ResultInfo({}))
    class_names = ClassNameIndex()
    for name in (*metadata.classes, *annotations.classes):
        class_names.get_canonical_name(name)
    images_with_rows = {
        (image.path.resolve(), image.frame): image._replace(
            boxes=tuple(
                b._replace(name=class_names.get_canonical_name(b.name)) for b in image.boxes
            )
        )
        for image in annotations.images
    }
    images, missing_files = [], []
    for file_name, frames in metadata.frames_by_file.items():
        try:
            image_path = resolver(str(path), file_name)
            size = read_image_size(image_path)
        except InputError:
            missing_files.append(file_name)
            continue
        resolved_path = image_path.resolve()
        for frame in frames:
            empty_image = AnnotatedImage(image_path, *size, (), frame)
            images.append(images_with_rows.pop((resolved_path, frame), empty_image))
    if missing_files:
        log_warning(
            f'{path}: {len(missing_files)} searched images are missing or unreadable, such as '
            f'{missing_files[0]}'
        )
    all_images = [*images, *images_with_rows.values()]
    return AnnotationSet(class_names.classes, all_images, result_info=metadata.info)
