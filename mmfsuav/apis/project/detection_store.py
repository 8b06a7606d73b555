"""The detections of each image, with the region and the annotations that they are valid for."""

import json
import sqlite3
import threading
from collections.abc import Mapping
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely

from mmfsuav.errors import log_warning
from mmfsuav.structures import Window
from mmfsuav.structures.boxes import find_duplicate_pairs

_SEAM_IOU = 0.5
_SCHEMA = """
    PRAGMA synchronous = OFF;
    CREATE TABLE IF NOT EXISTS detections_v1 (
        path BLOB, frame INTEGER, metadata TEXT, boxes BLOB, PRIMARY KEY (path, frame)
    )
"""


class CountStatus(StrEnum):
    """Whether a count reflects the current annotations."""

    CURRENT = 'current'
    STALE = 'stale'  # Searched, but with earlier annotations.
    PARTIAL = 'partial'  # Some or all of the area has never been searched.
    FAILED = 'failed'  # The file cannot be read.


class ImageDetections(NamedTuple):
    """The immutable detections of one image, one frame, or (without boxes) one video file.

    A support key identifies the model and the annotations that a search used.
    """

    file_version: str = ''
    boxes: Mapping[str, np.ndarray] = {}  # (N, 5) x1, y1, x2, y2, score, by class id.
    support_key: str | None = None  # Of the last search of the whole image.
    blocks: Mapping[Window, str] = {}  # The support key of each window searched since then.
    failure: str | None = None

    def get_status(self, support_key: str, shape: shapely.Geometry | None = None) -> CountStatus:
        """Return the status of the pixel region ``shape``, or of the whole-image search."""
        if self.failure:
            return CountStatus.FAILED
        current_blocks = [window for window, key in self.blocks.items() if key == support_key]
        if self.support_key == support_key or _covers(current_blocks, shape):
            return CountStatus.CURRENT
        if self.support_key is not None or _covers(list(self.blocks), shape):
            return CountStatus.STALE
        return CountStatus.PARTIAL

    def replace_block(
        self, window: Window, boxes: Mapping[str, np.ndarray], support_key: str
    ) -> ImageDetections:
        """Return a copy in which ``boxes`` replace those that are centered in ``window``.

        ``boxes`` may come from a larger window. Those centered outside it are dropped, unless
        they are the new version of an old box that was centered inside.
        """
        merged = {}
        for class_id in {*self.boxes, *boxes}:
            old, new = (source.get(class_id, np.zeros((0, 5))) for source in (self.boxes, boxes))
            is_old_inside, is_kept = _is_centered_in(old, window), _is_centered_in(new, window)
            old_indices, new_indices = find_duplicate_pairs(old[:, :4], new[:, :4], iou=_SEAM_IOU)
            is_kept[new_indices[is_old_inside[old_indices]]] = True
            is_old_inside[old_indices[is_kept[new_indices]]] = True
            merged[class_id] = np.concatenate([old[~is_old_inside], new[is_kept]])
        area = to_polygon(window)
        blocks = {w: key for w, key in self.blocks.items() if not area.covers(to_polygon(w))}
        # The empty key matches no support, but still says that the whole image was searched.
        whole_key = None if self.support_key is None else ''
        return ImageDetections(self.file_version, merged, whole_key, blocks | {window: support_key})


class DetectionStore:
    """Keep detections in memory, and in the SQLite file ``path`` for the next start.

    The file is a cache: if it is corrupt or cannot be written, the images are searched again.
    """

    def __init__(self, path: Path) -> None:
        self.revision = 0
        self._path, self._lock = path, threading.Lock()
        self._detections: dict[tuple[str, int | None], ImageDetections] = {}
        self._database: sqlite3.Connection | None = None
        for _ in range(2):
            try:
                self._load()
                break
            except sqlite3.Error, ValueError, KeyError:
                self.close()
                path.unlink(missing_ok=True)

    def close(self) -> None:
        """Close the file. Later changes stay in memory."""
        with self._lock:
            if self._database:
                self._database.close()
            self._database = None

    def get(self, relative_path: str, frame: int | None, file_version: str) -> ImageDetections:
        """Return the stored detections, or empty ones if they are for another ``file_version``."""
        detections = self._detections.get((relative_path, frame))
        is_valid = detections is not None and detections.file_version == file_version
        return detections if detections and is_valid else ImageDetections(file_version)

    def put(self, relative_path: str, frame: int | None, detections: ImageDetections) -> None:
        """Store the detections of an image."""
        metadata = {
            'file_version': detections.file_version,
            'box_counts': {class_id: len(rows) for class_id, rows in detections.boxes.items()},
            'support_key': detections.support_key,
            'blocks': list(detections.blocks.items()),
            'failure': detections.failure,
        }
        boxes = b''.join(rows.astype('<f8').tobytes() for rows in detections.boxes.values())
        key = relative_path.encode(errors='surrogateescape'), -1 if frame is None else frame
        with self._lock:
            self._detections[relative_path, frame] = detections
            self.revision += 1
            try:
                if self._database:
                    statement = 'REPLACE INTO detections_v1 VALUES (?, ?, ?, ?)'
                    self._database.execute(statement, (*key, json.dumps(metadata), boxes))
            except sqlite3.Error as error:
                log_warning(f'{self._path}: {error}. A restart will repeat the search.')
                self._database = None

    def _load(self) -> None:
        self._database = sqlite3.connect(self._path, check_same_thread=False, autocommit=True)
        self._database.executescript(_SCHEMA)
        for path, frame, text, data in self._database.execute('SELECT * FROM detections_v1'):
            metadata, rows = json.loads(text), np.frombuffer(data, '<f8').reshape(-1, 5)
            box_counts = metadata['box_counts']
            groups = np.split(rows, np.cumsum(list(box_counts.values()), dtype=int))
            key = path.decode(errors='surrogateescape'), None if frame < 0 else frame
            self._detections[key] = ImageDetections(
                metadata['file_version'],
                dict(zip(box_counts, groups, strict=False)),
                metadata['support_key'],
                {Window(*window): support_key for window, support_key in metadata['blocks']},
                metadata['failure'],
            )


def to_polygon(window: Window) -> shapely.Polygon:
    """Return ``window`` as a rectangle in pixels."""
    left, top, width, height = window
    return shapely.box(left, top, left + width, top + height)


def _covers(windows: list[Window], shape: shapely.Geometry | None) -> bool:
    if shape is None or sum(window.area for window in windows) < shape.area - 1:
        return False
    origins, sizes = np.split(np.reshape(windows, (-1, 4)), 2, axis=1)
    is_near = ((origins < shape.bounds[2:]) & (origins + sizes > shape.bounds[:2])).all(axis=1)
    return shapely.union_all(shapely.box(*np.c_[origins, origins + sizes][is_near].T)).covers(shape)


def _is_centered_in(rows: np.ndarray, window: Window) -> np.ndarray:
    offsets = (rows[:, :2] + rows[:, 2:4]) / 2 - window[:2]
    return ((offsets >= 0) & (offsets < window[2:])).all(axis=1)
