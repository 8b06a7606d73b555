"""COCO JSON."""

import json
from collections import Counter
from functools import cache
from pathlib import Path
from typing import Any

from mmfsuav.errors import InputError
from mmfsuav.fileio.annotations.box_attributes import apply_attributes
from mmfsuav.fileio.annotations.error_collection import parse_items
from mmfsuav.fileio.annotations.json_fields import (
    Record,
    SizeReader,
    is_true,
    iter_entries,
    load_image_record,
    parse_frame_index,
    parse_id,
    parse_optional_float,
    read_json,
    require_field,
)
from mmfsuav.fileio.annotations.path_resolver import ImagePathResolver
from mmfsuav.fileio.annotations.result_metadata import (
    METADATA_KEY,
    build_result_metadata,
    parse_result_metadata,
)
from mmfsuav.fileio.images import VIDEO_SUFFIXES, read_image_size
from mmfsuav.fileio.output_manifest import is_version_1_output
from mmfsuav.fileio.paths import get_relative_path
from mmfsuav.structures import AnnotatedImage, AnnotationSet, Box
from mmfsuav.structures.annotations import (
    ClassNameIndex,
    ResultInfo,
    get_axis_aligned_box,
    validate_and_clip_box,
)
from mmfsuav.utils.atomic import write_atomically

type _Entry = tuple[str, Record]  # an entry's location and fields


def read_coco(path: Path, image_root: Path | None = None, document: Any = None) -> AnnotationSet:
    """Read a COCO file. Categories whose names differ only in spelling are one class.

    Args:
        path: The JSON file.
        image_root: The directory that image names are relative to; by default that of ``path``.
        document: The parsed content of ``path``, if the caller has it.
    """
    document = document or read_json(path)
    category_entries = _index_by_id(path, document, 'categories')
    image_entries = _index_by_id(path, document, 'images')
    class_names = ClassNameIndex()
    names_by_id = {
        key: class_names.get_canonical_name(str(require_field(*entry, 'name')))
        for key, entry in category_entries.items()
    }
    resolver = ImagePathResolver(image_root or path.parent)
    read_size = cache(read_image_size)  # A video has an entry for each frame.
    images = dict(
        parse_items(
            image_entries, lambda key: (key, _parse_image(*image_entries[key], resolver, read_size))
        )
    )
    boxes: dict[str, list[Box]] = {key: [] for key in images}
    category_counts: Counter[str] = Counter()

    def add_box(entry: _Entry) -> None:
        image_id = _parse_reference(*entry, 'image_id', image_entries)
        category_id = _parse_reference(*entry, 'category_id', category_entries)
        category_counts[category_id] += 1
        if image_id in images:
            boxes[image_id].append(_parse_box(*entry, names_by_id[category_id], images[image_id]))

    parse_items(iter_entries(path, document, 'annotations', 'COCO'), add_box)
    # Where categories are merged, the class gets the ID that has the most annotations.
    category_ids = {
        names_by_id[key]: category_entries[key][1]['id']
        for key in sorted(names_by_id, key=category_counts.__getitem__)
    }
    annotated_images = [image._replace(boxes=tuple(boxes[key])) for key, image in images.items()]
    result_info = _get_result_info(path, document, annotated_images)
    return AnnotationSet(class_names.classes, annotated_images, category_ids, result_info)


def write_coco(path: Path, labels: AnnotationSet) -> None:
    """Write ``labels`` to the COCO file ``path``, with image names that are relative to it."""
    path = Path(path)
    write_atomically(path, json.dumps(build_coco_dict(path, labels)).encode())


def build_coco_dict(path: Path, annotations: AnnotationSet) -> dict[str, Any]:
    """Return the content of a COCO file, with the metadata of a result if it is one.

    Args:
        path: The file that image names are relative to.
        annotations: Its image and category IDs are kept if they are complete and unique, and are
            otherwise replaced by numbers from 1.
    """
    box_names = (box.name for image in annotations.images for box in image.boxes)
    names = dict.fromkeys([*annotations.classes, *box_names])
    stated_ids = [(annotations.category_ids or {}).get(name) for name in names]
    category_ids = dict(zip(names, _complete_ids(stated_ids), strict=True))
    image_ids = _complete_ids([image.id for image in annotations.images])
    image_entries: list[dict[str, Any]] = []
    box_entries: list[dict[str, Any]] = []
    for image_id, image in zip(image_ids, annotations.images, strict=True):
        image_entries.append(
            dict(
                id=image_id,
                file_name=get_relative_path(image.path, path),
                width=image.width,
                height=image.height,
                **_drop_none(frame=image.frame, time=image.time, complete=image.complete or None),
            )
        )
        for box in image.boxes:
            box_entries.append(
                dict(
                    id=len(box_entries) + 1,
                    image_id=image_id,
                    category_id=category_ids[box.name],
                    bbox=[box.x1, box.y1, box.x2 - box.x1, box.y2 - box.y1],
                    area=box.area,
                    iscrowd=int(box.ignored),
                    **_drop_none(score=box.score, marked=box.marked or None, track_id=box.track),
                )
            )
    categories = [dict(id=category_id, name=name) for name, category_id in category_ids.items()]
    document: dict[str, Any] = dict(
        images=image_entries, categories=categories, annotations=box_entries
    )
    if annotations.result_info:
        document[METADATA_KEY] = build_result_metadata(path, annotations)
    return document


def _get_result_info(path: Path, document: Any, images: list[AnnotatedImage]) -> ResultInfo | None:
    if METADATA_KEY in document:
        return parse_result_metadata(path, document[METADATA_KEY]).info
    # A result of release 0.2.0 has no metadata, but its directory's manifest lists it.
    has_scores = any(box.score is not None for image in images for box in image.boxes)
    return ResultInfo({}) if has_scores and is_version_1_output(path) else None


def _complete_ids(ids: list[Any]) -> list[Any]:
    is_valid = None not in ids and len(set(ids)) == len(ids)
    return ids if is_valid else list(range(1, len(ids) + 1))


def _drop_none(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _index_by_id(path: Path, document: Any, section: str) -> dict[str, _Entry]:
    entries: dict[str, _Entry] = {}
    for location, record in iter_entries(path, document, section, 'COCO'):
        key = parse_id(location, record, 'id')
        if key in entries:
            raise InputError(f'{location}: the id {key} is used twice')
        entries[key] = location, record
    return entries


def _parse_reference(location: str, record: Record, name: str, targets: dict[str, _Entry]) -> str:
    key = parse_id(location, record, name)
    if key not in targets:
        raise InputError(f'{location}: nothing in the file has the {name} {key}')
    return key


def _parse_image(
    location: str, record: Record, resolver: ImagePathResolver, read_size: SizeReader
) -> AnnotatedImage:
    path = resolver(location, str(require_field(location, record, 'file_name')))
    image = load_image_record(location, record, path, ('width', 'height'), read_size)
    image = image._replace(id=record['id'], complete=is_true(record, 'complete'))
    if path.suffix.lower() not in VIDEO_SUFFIXES:
        return image
    time = parse_optional_float(location, record, 'time')
    return image._replace(frame=parse_frame_index(location, record), time=time)


def _parse_box(location: str, record: Record, class_name: str, image: AnnotatedImage) -> Box:
    bbox = require_field(location, record, 'bbox')
    try:
        x, y, width, height = map(float, bbox if isinstance(bbox, list) else ())
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f'{location}: bbox is {bbox!r}, not [x, y, width, height]') from error
    # CVAT stores a box's rotation and track ID in `attributes`.
    attributes = record['attributes'] if isinstance(record.get('attributes'), dict) else {}
    rotation = parse_optional_float(location, attributes, 'rotation') or 0
    xyxy = get_axis_aligned_box((x, y, x + width, y + height), rotation)
    box = validate_and_clip_box(location, class_name, xyxy, (image.width, image.height))
    return apply_attributes(box, location, {'track_id': attributes.get('track_id'), **record})
