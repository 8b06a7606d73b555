"""Converting annotations or a result to another format."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmfsuav.errors import InputError, log_warning
from mmfsuav.fileio.annotations import read_coco
from mmfsuav.fileio.annotations.coco import build_coco_dict
from mmfsuav.fileio.annotations.dataset_writers import DATASET_WRITERS
from mmfsuav.fileio.annotations.image_matching import pair_images
from mmfsuav.fileio.output_manifest import (
    check_output,
    check_output_directory,
    open_output_directory,
    open_output_file,
)
from mmfsuav.structures import AnnotationSet, normalize_class_name

OUTPUT_FORMATS = ('coco', 'coco-results', *DATASET_WRITERS)
_COCO_RESULT_KEYS = ('image_id', 'category_id', 'bbox', 'score', 'track_id')


def convert_labels(
    labels: AnnotationSet,
    out: Path,
    to: str = 'coco',
    *,
    ids: Path | None = None,
    inputs: Sequence[Path] = (),
    overwrite: bool = False,
) -> None:
    """Write ``labels`` in another format.

    Args:
        labels: The output of ``read_labels``.
        out: A ``.json`` file for ``coco`` and ``coco-results``, and otherwise a directory.
        to: ``coco``, ``coco-results``, ``yolo``, ``voc`` or ``labelme``.
        ids: For ``coco-results``, the COCO file whose image and category IDs are used.
        inputs: Files that must not be replaced.
        overwrite: Whether to replace files that this command did not write.
    """
    out = Path(out)
    if to not in OUTPUT_FORMATS:
        raise InputError(f'to must be one of {", ".join(OUTPUT_FORMATS)}; got {to!r}')
    if ids and to != 'coco-results':
        raise InputError(f'--ids requires --to coco-results; got --to {to}')
    if to in DATASET_WRITERS:
        write_dataset, layout = DATASET_WRITERS[to]
        image_paths = (image.path for image in labels.images)
        check_output_directory(out, [*inputs, *image_paths], overwrite, layout)
        with open_output_directory(out, layout, overwrite) as staging_directory:
            write_dataset(staging_directory, labels)
        return
    check_output(out, ('.json',), [*inputs, Path(ids)] if ids else inputs, overwrite)
    document: Any = build_coco_dict(out, _assign_ids(labels, Path(ids)) if ids else labels)
    if to == 'coco-results':
        document = _to_detection_list(document['annotations'])
    with open_output_file(out) as temporary_path:
        temporary_path.write_text(json.dumps(document))


def _to_detection_list(entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the list that pycocotools' ``loadRes`` takes, which has no ignore regions."""
    detections = [
        {key: entry[key] for key in _COCO_RESULT_KEYS if key in entry}
        | dict(score=entry.get('score', 1))
        for entry in entries
        if not entry['iscrowd']
    ]
    if ignored_count := len(entries) - len(detections):
        log_warning(f'an ignore region is not a detection, so {ignored_count} are dropped')
    return detections


def _assign_ids(annotations: AnnotationSet, reference_path: Path) -> AnnotationSet:
    """Return the images and classes that the COCO file ``reference_path`` has, with its IDs."""
    reference = read_coco(reference_path)
    ids_by_key = {
        normalize_class_name(name): category_id
        for name, category_id in (reference.category_ids or {}).items()
    }
    category_ids = {
        name: ids_by_key[key]
        for name in annotations.classes
        if (key := normalize_class_name(name)) in ids_by_key
    }
    pairs = pair_images(annotations.images, reference.images)
    if not pairs or not category_ids:
        raise InputError(f'{reference_path}: has none of these {"classes" if pairs else "images"}')
    missing_image_count = len(annotations.images) - len(pairs)
    missing_class_count = len(annotations.classes) - len(category_ids)
    if missing_image_count or missing_class_count:
        log_warning(
            f'{reference_path}: lacks {missing_image_count} of the images and '
            f'{missing_class_count} of the classes, which are dropped'
        )
    images = [
        image._replace(id=match.id, boxes=tuple(b for b in image.boxes if b.name in category_ids))
        for image, match in pairs
    ]
    return AnnotationSet(tuple(category_ids), images, category_ids)
