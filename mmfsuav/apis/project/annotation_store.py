"""The user's classes and annotations. Each change returns an ``Edit`` for ``EditLog.undo``."""

import hashlib
import threading
from collections import defaultdict
from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache, cached

from mmfsuav.apis.project.edit_log import Edit, EditLog, generate_key
from mmfsuav.apis.project.image_registry import ImageRegistry
from mmfsuav.apis.project.records import (
    AnnotationRecord,
    ClassRecord,
    DeletedClassRecord,
    ImageKey,
    ImageRef,
)
from mmfsuav.errors import InputError, format_unknown_class
from mmfsuav.fileio.annotations.support_set import get_negative_names, parse_reserved_name
from mmfsuav.structures import DONT_CARE, AnnotatedImage, AnnotationSet, Box, normalize_class_name
from mmfsuav.structures.annotations import validate_and_clip_box
from mmfsuav.structures.boxes import compute_overlaps, find_duplicate_pairs

_MIN_BOX_SIZE, _MAX_NAME_LENGTH = 2, 80
_SAME_CLASS_IOU, _OTHER_CLASS_IOU, _NESTED_OVERLAP = 0.5, 0.6, 0.8


class Annotation(NamedTuple):
    """A box that the user drew or accepted, or rejected as not being of its class."""

    id: str
    image_ref: ImageRef
    box: Box
    rejected: bool
    review_score: float | None = None

    def to_support_box(self) -> Box:
        """Return the box, renamed to a negative example if it is rejected."""
        name = get_negative_names(self.box.name)[1] if self.rejected else self.box.name
        return self.box._replace(name=name)


class Support(NamedTuple):
    """The annotations in the form that the detector takes."""

    annotation_set: AnnotationSet
    class_ids: tuple[str, ...]  # Parallel to ``annotation_set.classes``.
    digest: str  # Independent of the class names and of the files' paths.


class _Snapshot(NamedTuple):
    classes: dict[str, ClassRecord]
    records: dict[ImageKey, dict[str, AnnotationRecord]]  # Including superseded ones.
    annotations: dict[ImageRef, tuple[Annotation, ...]]
    support: Support


class AnnotationStore:
    """Keep at most one annotation for each object: of two that coincide, the later one counts."""

    def __init__(self, log: EditLog, registry: ImageRegistry) -> None:
        self._log, self._registry = log, registry
        self._cached: tuple[tuple[int, int], _Snapshot] | None = None

    @property
    def classes(self) -> tuple[str, ...]:
        """The class names, in the order of their creation."""
        return tuple(self.class_names.values())

    @property
    def class_names(self) -> dict[str, str]:
        """The name of each class id. An id outlasts a rename."""
        return {key: record.name for key, record in self._get_snapshot().classes.items()}

    @property
    def thresholds(self) -> dict[str, float]:
        """The score thresholds that the user has set, by class name."""
        records = self._get_snapshot().classes.values()
        return {record.name: record.threshold for record in records if record.threshold is not None}

    @property
    def support(self) -> Support:
        """The classes that have a positive annotation, with all their annotations."""
        return self._get_snapshot().support

    def get_class(self, name: str) -> tuple[str, ClassRecord]:
        """Return the id and the record of the class ``name``."""
        for class_id, record in self._get_snapshot().classes.items():
            if record.name == name:
                return class_id, record
        raise InputError(format_unknown_class(name, self.classes))

    def list_annotations(self, image_ref: ImageRef | None = None) -> tuple[Annotation, ...]:
        """Return the annotations of ``image_ref``, or of all images that are unchanged."""
        annotations = self._get_snapshot().annotations
        if image_ref is not None:
            return annotations.get(image_ref, ())
        return tuple(annotation for group in annotations.values() for annotation in group)

    def list_deleted_classes(self) -> dict[str, DeletedClassRecord]:
        """Return the classes that ``restore_class`` can restore, by their key."""
        entries = self._log.get_entries('trash')
        return {key: DeletedClassRecord.parse(entry) for key, entry in entries.items()}

    def add_class(self, name: str, class_id: str | None = None) -> Edit:
        """Add a class, with a new id unless the caller has generated ``class_id``."""
        with self._log.lock:
            orders = (record.order for record in self._get_snapshot().classes.values())
            record = ClassRecord(self._validate_name(name), max(orders, default=0) + 1)
            return self._log.apply({_validate_key(class_id, 'class'): record.serialize()})

    def rename_class(self, name: str, new_name: str) -> Edit:
        """Rename a class. Its annotations, detections and checks stay."""
        with self._log.lock:
            class_id, record = self.get_class(name)
            record = record._replace(name=self._validate_name(new_name, name))
            return self._log.apply({class_id: record.serialize()})

    def remove_class(self, name: str) -> Edit:
        """Delete a class with its annotations and checks, and keep them for ``restore_class``."""
        with self._log.lock:
            class_id = self.get_class(name)[0]
            entries = {
                key: entry
                for key, entry in self._log.entries.items()
                if class_id in (key, entry.get('class'))
            }
            deleted = DeletedClassRecord(name, entries).serialize() if len(entries) > 1 else None
            return self._log.apply({**dict.fromkeys(entries), generate_key('trash'): deleted})

    def restore_class(self, key: str) -> Edit:
        """Restore the class that has ``key`` in ``list_deleted_classes``."""
        with self._log.lock:
            record = self.list_deleted_classes().get(key)
            return self._log.apply({**record.entries, key: None} if record else {})

    def set_threshold(self, name: str, threshold: float | None) -> Edit:
        """Set the score threshold of a class, or make it automatic again with None."""
        if threshold is not None and not 0 <= threshold <= 1:
            raise InputError(f'threshold must be between 0 and 1, got {threshold}')
        with self._log.lock:
            class_id, record = self.get_class(name)
            return self._log.apply({class_id: record._replace(threshold=threshold).serialize()})

    def put(
        self,
        picture: ImageRef,
        name: str,
        corners: Sequence[float],
        rejected: bool = False,
        id: str | None = None,
        review_score: float | None = None,
    ) -> Edit:
        """Create or update an annotation, and delete any other annotation of the same object.

        Repeating a call changes nothing.

        Args:
            picture: The image or frame.
            name: The class name.
            corners: The box as (x1, y1, x2, y2) in pixels. It is clipped to the image.
            rejected: Whether the box is a negative example for the class.
            id: ``annotation/`` and a unique string, which the caller may generate.
            review_score: The score of the detection, if this answers a review. The class's
                threshold is fitted to these answers.
        """
        with self._log.lock:
            class_id, key = self.get_class(name)[0], _validate_key(id, 'annotation')
            image_key = self._registry.register_image(picture)
            # Every label format stores quarter pixels exactly.
            rounded = (np.round(4 * np.array(corners, float)) / 4).tolist()
            image_size = self._registry.get_image_size(image_key)
            box = validate_and_clip_box(picture.path.name, name, rounded, image_size)
            width, height = box.x2 - box.x1, box.y2 - box.y1
            if min(width, height) < _MIN_BOX_SIZE:
                raise InputError(
                    f'A box must be at least {_MIN_BOX_SIZE} px wide and high, got '
                    f'{width:g}x{height:g}'
                )
            records = self._get_snapshot().records
            order = max((r.order for group in records.values() for r in group.values()), default=0)
            bbox = box.x1, box.y1, box.x2, box.y2
            record = AnnotationRecord(image_key, class_id, bbox, rejected, order + 1, review_score)
            duplicates = self._find_duplicates(record)
            if id is None:
                key = next((k for k, other in duplicates.items() if other[:4] == record[:4]), key)
            if entry := self._log.entries.get(key):
                old_record = AnnotationRecord.parse(entry)
                duplicates |= self._find_duplicates(old_record)
                record = record._replace(order=old_record.order)
                if review_score is None and old_record.class_id == class_id:
                    record = record._replace(review_score=old_record.review_score)
            return self._log.apply({**dict.fromkeys(duplicates), key: record.serialize()})

    def remove(self, id: str) -> Edit:
        """Delete an annotation, if it exists."""
        with self._log.lock:
            entry = self._log.get_entries('annotation').get(id)
            keys = [id, *self._find_duplicates(AnnotationRecord.parse(entry))] if entry else []
            return self._log.apply(dict.fromkeys(keys))

    def list_done_images(self) -> dict[ImageRef | None, str]:
        """Return the entry key of each image that is flagged as done."""
        return {
            self._registry.get_image_ref(ImageKey.parse(entry)): key
            for key, entry in self._log.get_entries('done').items()
        }

    def set_done(self, image_ref: ImageRef, is_done: bool) -> Edit:
        """Set or clear the flag with which the user tracks finished images."""
        image_key = self._registry.register_image(image_ref)
        key = self.list_done_images().get(image_ref) or generate_key('done')
        return self._log.apply({key: image_key.serialize() if is_done else None})

    def _find_duplicates(self, record: AnnotationRecord) -> dict[str, AnnotationRecord]:
        others = self._get_snapshot().records.get(record.image_key, {})
        keys = list(others)
        indices = _match_records([record], list(others.values()))[1]
        return {keys[index]: others[keys[index]] for index in indices}

    def _get_snapshot(self) -> _Snapshot:
        with self._log.lock:
            revision = self._log.revision, self._registry.revision
            if self._cached is None or self._cached[0] != revision:
                self._cached = revision, self._build_snapshot()
            return self._cached[1]

    def _build_snapshot(self) -> _Snapshot:
        classes = self._parse_classes()
        entries = self._log.get_entries('annotation').items()
        parsed = ((key, AnnotationRecord.parse(entry)) for key, entry in entries)
        records: dict[ImageKey, dict[str, AnnotationRecord]] = defaultdict(dict)
        for key, record in sorted(parsed, key=lambda item: (item[1].order, item[0])):
            if record.class_id in classes:
                records[record.image_key][key] = record

        annotations, image_sizes, digest = {}, {}, hashlib.sha256()
        current_records = []
        for image_key, group in records.items():
            if image_ref := self._registry.get_image_ref(image_key):
                superseded = _find_superseded(tuple(group.values()))
                current = [item for i, item in enumerate(group.items()) if i not in superseded]
                current_records += [record for _, record in current]
                image_sizes[image_ref] = self._registry.get_image_size(image_key)
                annotations[image_ref] = tuple(
                    Annotation(
                        key,
                        image_ref,
                        Box(classes[record.class_id].name, *record.bbox),
                        record.rejected,
                        record.review_score,
                    )
                    for key, record in current
                )

        positive_ids = {record.class_id for record in current_records if not record.rejected}
        class_ids = tuple(class_id for class_id in classes if class_id in positive_ids)
        names = tuple(classes[class_id].name for class_id in class_ids)
        images = [
            AnnotatedImage(image_ref.path, *image_sizes[image_ref], boxes, image_ref.frame)
            for image_ref, group in annotations.items()
            if (boxes := tuple(a.to_support_box() for a in group if a.box.name in names))
        ]
        digest.update(
            ascii([r[:4] for r in current_records if r.class_id in positive_ids]).encode()
        )
        support = Support(AnnotationSet(names, images), class_ids, digest.hexdigest())
        return _Snapshot(classes, dict(records), annotations, support)

    def _parse_classes(self) -> dict[str, ClassRecord]:
        """A restored class whose name has been reused gets a numeric suffix."""
        entries = self._log.get_entries('class').items()
        classes, used_names = {}, set[str]()
        for class_id, record in sorted(
            ((key, ClassRecord.parse(entry)) for key, entry in entries),
            key=lambda item: (item[1].order, item[0]),
        ):
            names = (f'{record.name} {n}' if n > 1 else record.name for n in count(1))
            name = next(name for name in names if normalize_class_name(name) not in used_names)
            used_names.add(normalize_class_name(name))
            classes[class_id] = record._replace(name=name)
        return classes

    def _validate_name(self, name: str, old_name: str | None = None) -> str:
        name = ' '.join(name.split())
        normalized = normalize_class_name(name)
        if not 0 < len(name) <= _MAX_NAME_LENGTH:
            raise InputError(
                f'A class name must have 1 to {_MAX_NAME_LENGTH} characters, got {len(name)}'
            )
        if parse_reserved_name(name) or normalized in (normalize_class_name(DONT_CARE), '*'):
            raise InputError(f'The class name {name!r} is reserved in label files; choose another')
        if any(normalized == normalize_class_name(n) for n in self.classes if n != old_name):
            raise InputError(f'The class {name!r} already exists')
        return name


def _validate_key(key: str | None, entry_type: str) -> str:
    if key is not None and not key.startswith(f'{entry_type}/'):
        raise InputError(f"id must start with '{entry_type}/', got {key!r}")
    return key or generate_key(entry_type)


@cached(LRUCache(4096), lock=threading.Lock())
def _find_superseded(records: tuple[AnnotationRecord, ...]) -> set[int]:
    """Return the indices of the records that coincide with a later one.

    ``put`` leaves no such pair, but format 1 and an undo in another client can.
    """
    first, second = _match_records(records, records)
    return set(first[first < second].tolist())


def _match_records(a: Sequence[AnnotationRecord], b: Sequence[AnnotationRecord]) -> np.ndarray:
    """Return the (2, P) indices of the pairs of records that annotate the same object."""
    bboxes_a, bboxes_b = (np.reshape([r.bbox for r in records], (-1, 4)) for records in (a, b))
    pairs = find_duplicate_pairs(bboxes_a, bboxes_b, iou=_SAME_CLASS_IOU, iomin=_NESTED_OVERLAP)
    bboxes_a, bboxes_b = bboxes_a[pairs[0]], bboxes_b[pairs[1]]
    ious = compute_overlaps(bboxes_a, bboxes_b)
    # A nested box is a tighter or looser one around the same object if the centers are close.
    offsets = np.abs((bboxes_a - bboxes_b).reshape(-1, 2, 2).mean(axis=1))
    sizes = np.minimum(bboxes_a[:, 2:] - bboxes_a[:, :2], bboxes_b[:, 2:] - bboxes_b[:, :2])
    is_concentric = (offsets < sizes / 2).all(axis=1)
    is_match = []
    for (i, j), iou, concentric in zip(pairs.T, ious, is_concentric, strict=True):
        if a[i].class_id == b[j].class_id:
            is_match.append(
                iou > _SAME_CLASS_IOU or (concentric and a[i].rejected == b[j].rejected)
            )
        else:
            is_match.append(iou > _OTHER_CLASS_IOU and not (a[i].rejected or b[j].rejected))
    return pairs[:, np.array(is_match, bool)]
