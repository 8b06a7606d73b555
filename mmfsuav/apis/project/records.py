"""The entries of ``project.jsonl``, format 2. Only these serializers name the stored fields."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Self

import shapely

from mmfsuav.apis.project.edit_log import Entries
from mmfsuav.structures import Window

type Entry = dict[str, Any]
type BBox = tuple[float, float, float, float]


class ImageRef(NamedTuple):
    """An image file, or one frame of a video file."""

    path: Path
    frame: int | None = None


class ImageKey(NamedTuple):
    """An image or frame, identified by the key of its file's ``image/`` entry."""

    file_id: str
    frame: int | None

    def serialize(self) -> Entry:
        return {'image': self.file_id, 'frame': self.frame}

    @classmethod
    def parse(cls, entry: Entry) -> Self:
        return cls(entry['image'], entry['frame'])


class FileRecord(NamedTuple):
    """An ``image/`` entry: the location and content of a file that other entries refer to."""

    relative_path: str  # From the project directory, so that the two can move together.
    checksum: str | None = None  # None if the file was missing when format 1 was migrated.
    byte_count: int = 0
    fingerprint: str | None = None  # Of the pixels, which outlast an edit of the metadata.
    image_size: tuple[int, int] = (0, 0)
    is_verified: bool = True  # False if the annotations may have been drawn on other content.

    def serialize(self) -> Entry:
        return {
            'path': self.relative_path,
            'checksum': self.checksum,
            'bytes': self.byte_count,
            'fingerprint': self.fingerprint,
            'size': self.image_size,
            'verified': self.is_verified,
        }

    @classmethod
    def parse(cls, entry: Entry) -> Self:
        width, height = entry['size']
        content = entry['checksum'], entry['bytes'], entry['fingerprint'], (width, height)
        return cls(str(entry['path']), *content, entry['verified'])


class ClassRecord(NamedTuple):
    """A ``class/`` entry."""

    name: str
    order: int
    threshold: float | None = None  # Set by the user.
    audit_round: int = 0  # Seeds the cell sampler.

    def serialize(self) -> Entry:
        return {
            'name': self.name,
            'order': self.order,
            'threshold': self.threshold,
            'audit_round': self.audit_round,
        }

    @classmethod
    def parse(cls, entry: Entry) -> Self:
        return cls(
            str(entry['name']), int(entry['order']), entry['threshold'], entry['audit_round']
        )


class AnnotationRecord(NamedTuple):
    """An ``annotation/`` entry."""

    image_key: ImageKey
    class_id: str
    bbox: BBox
    rejected: bool
    order: int
    review_score: float | None = None  # Of the detection, if this is the answer to a review.

    def serialize(self) -> Entry:
        return self.image_key.serialize() | {
            'class': self.class_id,
            'bbox': self.bbox,
            'rejected': self.rejected,
            'order': self.order,
            'review_score': self.review_score,
        }

    @classmethod
    def parse(cls, entry: Entry) -> Self:
        x1, y1, x2, y2 = map(float, entry['bbox'])
        details = entry['rejected'], int(entry['order']), entry['review_score']
        return cls(ImageKey.parse(entry), entry['class'], (x1, y1, x2, y2), *details)


class PlotRecord(NamedTuple):
    """A ``plot/`` entry."""

    image_key: ImageKey
    title: str
    shape: shapely.Geometry  # In pixels.
    order: int
    source: str | None = None  # The name of the file that it was imported from.

    def serialize(self) -> Entry:
        return self.image_key.serialize() | {
            'title': self.title,
            'shape': self.shape.wkt,
            'order': self.order,
            'source': self.source,
        }

    @classmethod
    def parse(cls, entry: Entry) -> Self:
        shape = shapely.from_wkt(entry['shape'])
        return cls(ImageKey.parse(entry), entry['title'], shape, entry['order'], entry['source'])


class CheckRecord(NamedTuple):
    """A ``check/`` entry: one counted cell of a count audit."""

    image_key: ImageKey
    class_id: str
    population: str  # The digest of the images that the cell was sampled from.
    draw_index: int
    cell_size: int
    window: Window
    probability: float
    candidate_count: int
    cluster_margin: float
    object_count: int

    def serialize(self) -> Entry:
        return self.image_key.serialize() | {
            'class': self.class_id,
            'population': self.population,
            'index': self.draw_index,
            'cell_size': self.cell_size,
            'window': self.window,
            'probability': self.probability,
            'candidates': self.candidate_count,
            'cluster_margin': self.cluster_margin,
            'count': self.object_count,
        }

    @classmethod
    def parse(cls, entry: Entry) -> Self:
        return cls(
            ImageKey.parse(entry),
            entry['class'],
            entry['population'],
            entry['index'],
            entry['cell_size'],
            Window(*entry['window']),
            entry['probability'],
            entry['candidates'],
            entry['cluster_margin'],
            entry['count'],
        )


class DeletedClassRecord(NamedTuple):
    """A ``trash/`` entry: a deleted class with its annotations and checks."""

    name: str
    entries: Entries

    def serialize(self) -> Entry:
        return {'name': self.name, 'entries': self.entries}

    @classmethod
    def parse(cls, entry: Entry) -> Self:
        return cls(entry['name'], dict(entry['entries']))


# The parser for each entry type. A ``done/`` entry flags an image that the user has finished.
PARSERS: dict[str, Callable[[Entry], object]] = {
    'image': FileRecord.parse,
    'class': ClassRecord.parse,
    'annotation': AnnotationRecord.parse,
    'plot': PlotRecord.parse,
    'check': CheckRecord.parse,
    'trash': DeletedClassRecord.parse,
    'done': ImageKey.parse,
}
