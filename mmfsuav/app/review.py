"""The queue of uncertain detections that one client reviews."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from mmfsuav.apis import Project
from mmfsuav.apis.project.annotation_store import Annotation
from mmfsuav.apis.project.edit_log import generate_key
from mmfsuav.apis.project.records import ImageRef
from mmfsuav.structures import Box, to_xyxy_array
from mmfsuav.structures.boxes import compute_overlaps

MAX_REMAINING_COUNT = 200
_MAX_SCORE_DISTANCE = 0.25  # From the class's threshold.
_SAME_OBJECT_IOU = 0.4


class ReviewItem(NamedTuple):
    """A detection, and the id of the annotation that its answer creates."""

    id: str
    image_ref: ImageRef
    class_id: str
    box: Box


class ReviewQueue:
    """Present one item until it is answered or skipped, even if the detector is refitted."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self.item: ReviewItem | None = None
        self.skipped: list[ReviewItem] = []
        self.previous: list[ReviewItem] = []  # Answered or skipped, the latest last.

    def refresh_item(self) -> None:
        """Select the next item if there is none, or if an edit elsewhere has settled it."""
        if self.item is None or self._is_settled(self.item):
            self.item = None
            if candidate := next(self._iter_candidates(), None):
                class_id = self._project.marks.get_class(candidate[1].name)[0]
                self.item = ReviewItem(
                    generate_key('annotation'), candidate[0], class_id, candidate[1]
                )

    def finish_item(self, is_skipped: bool = False) -> None:
        """Move past the current item."""
        if self.item:
            self.previous.append(self.item)
            self.skipped += [self.item] * is_skipped
            self.item = None

    def return_to(self, item: ReviewItem) -> None:
        """Present an answered or skipped item again."""
        self.item = item
        self.previous = [other for other in self.previous if other.id != item.id]
        self.skipped = [other for other in self.skipped if other.id != item.id]

    def get_annotation(self, item: ReviewItem) -> Annotation | None:
        """Return the annotation of an item that has been answered, or whose box was corrected."""
        annotations = self._project.marks.list_annotations(item.image_ref)
        return next((annotation for annotation in annotations if annotation.id == item.id), None)

    def count_remaining(self) -> int:
        """Return the number of uncertain detections, up to ``MAX_REMAINING_COUNT``."""
        return sum(1 for _ in islice(self._iter_candidates(), MAX_REMAINING_COUNT))

    def _iter_candidates(self) -> Iterator[tuple[ImageRef, Box]]:
        for image_ref, box in self._project.iter_uncertain(_MAX_SCORE_DISTANCE):
            if not _overlaps_any(box, [i.box for i in self.skipped if i.image_ref == image_ref]):
                yield image_ref, box

    def _is_settled(self, item: ReviewItem) -> bool:
        marks = self._project.marks
        if item.class_id not in marks.support.class_ids or not item.image_ref.path.exists():
            return True
        name = marks.class_names[item.class_id]
        boxes = [a.box for a in marks.list_annotations(item.image_ref) if a.box.name == name]
        return not self.get_annotation(item) and _overlaps_any(item.box, boxes)


def _overlaps_any(box: Box, others: list[Box]) -> bool:
    return bool(others) and bool(
        np.any(compute_overlaps(to_xyxy_array([box]), to_xyxy_array(others)) > _SAME_OBJECT_IOU)
    )
