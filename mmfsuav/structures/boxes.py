"""Box records and box geometry. Coordinates are x1, y1, x2, y2 in pixels."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import shapely

type OverlapMode = Literal['iou', 'iof', 'iomin']

_TRUNCATION_MARGIN = 3  # pixels


class Box(NamedTuple):
    """One annotation or detection. Saved examples store the first nine fields in this order.

    Attributes:
        name: Class name.
        ignored: Whether this is an ignore region, which is neither a target nor background.
        score: Detection score, or None for an annotation.
        marked: Whether a result's box is the user's annotation rather than a detection.
        track: Identifier shared by all boxes of one object in a result.
        below_threshold: Whether this is a low-score detection from a result that is reused as
            examples. It is not a target, but it stays in the result of its image.
        is_point: Whether this is a point annotation that has not yet been given a size.
    """

    name: str
    x1: float
    y1: float
    x2: float
    y2: float
    ignored: bool = False
    score: float | None = None
    marked: bool = False
    track: int | None = None
    below_threshold: bool = False
    is_point: bool = False

    @property
    def is_target(self) -> bool:
        """Whether the box is counted as an object and may serve as an example."""
        return not (self.ignored or self.below_threshold)

    @property
    def corners(self) -> tuple[float, float, float, float]:
        return self.x1, self.y1, self.x2, self.y2

    @property
    def area(self) -> float:
        return _compute_area(self.x2 - self.x1, self.y2 - self.y1)

    @property
    def center(self) -> tuple[float, float]:
        return (self.x1 + self.x2) / 2, (self.y1 + self.y2) / 2

    @property
    def size(self) -> float:
        """See :func:`compute_box_sizes`."""
        return float(compute_box_sizes(np.array(self.corners)))

    def clip_to_image(self, width: float, height: float) -> Box:
        x1, x2 = (min(max(x, 0), width) for x in (self.x1, self.x2))
        y1, y2 = (min(max(y, 0), height) for y in (self.y1, self.y2))
        return self._replace(x1=x1, y1=y1, x2=x2, y2=y2)

    def scale_by(self, factor: float) -> Box:
        x1, y1, x2, y2 = (factor * value for value in self.corners)
        return self._replace(x1=x1, y1=y1, x2=x2, y2=y2)

    def translate_by(self, dx: float, dy: float) -> Box:
        return self._replace(x1=self.x1 + dx, y1=self.y1 + dy, x2=self.x2 + dx, y2=self.y2 + dy)


@dataclass(frozen=True, eq=False)
class Boxes:
    """N detections as parallel arrays.

    Attributes:
        corners: (N, 4) float64 coordinates.
        scores: (N,) float64.
        labels: (N,) int64 class indices.
        marked: (N,) bool, True for the user's annotations.
    """

    corners: np.ndarray
    scores: np.ndarray
    labels: np.ndarray
    marked: np.ndarray

    @staticmethod
    def from_arrays(
        corners: Any = (), scores: Any = (), labels: Any = (), marked: Any = False
    ) -> Boxes:
        """Convert array-likes to the fields' dtypes. A scalar ``marked`` applies to every box."""
        corners = np.asarray(corners, np.float64).reshape(-1, 4)
        scores, labels = np.asarray(scores, np.float64), np.asarray(labels, np.int64)
        return Boxes(corners, scores, labels, np.full(len(corners), marked, bool))

    @staticmethod
    def cat(boxes_list: Sequence[Boxes]) -> Boxes:
        """Concatenate ``boxes_list``, which may be empty, into new arrays."""
        arrays = (boxes.to_arrays() for boxes in boxes_list or [Boxes.from_arrays()])
        return Boxes(*map(np.concatenate, zip(*arrays, strict=True)))

    def to_arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        return self.corners, self.scores, self.labels, self.marked

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, indices: np.ndarray | slice) -> Self:
        names = (field.name for field in fields(Boxes))
        return replace(self, **{name: getattr(self, name)[indices] for name in names})

    def with_corners(self, corners: np.ndarray) -> Self:
        return replace(self, corners=corners)

    def iter_boxes(self, class_names: Sequence[str]) -> Iterator[Box]:
        """Yield each row as a ``Box`` whose name is ``class_names[label]``."""
        rows = zip(*(array.tolist() for array in self.to_arrays()), strict=True)
        for (x1, y1, x2, y2), score, label, marked in rows:
            yield Box(class_names[label], x1, y1, x2, y2, score=score, marked=marked)


def to_xyxy_array(boxes: Iterable[Box]) -> np.ndarray:
    """Return the (N, 4) float64 coordinates of ``boxes``."""
    return np.array([box.corners for box in boxes], float).reshape(-1, 4)


def count_boxes(class_names: Iterable[str], boxes: Iterable[Box]) -> dict[str, int]:
    """Return the number of target boxes for each of ``class_names``."""
    counts = Counter(box.name for box in boxes if box.is_target)
    return {name: counts[name] for name in class_names}


def compute_box_areas(bboxes: Any) -> Any:
    """Return the areas of a (..., 4) array or tensor. An inverted box has area 0."""
    return _compute_area(bboxes[..., 2] - bboxes[..., 0], bboxes[..., 3] - bboxes[..., 1])


def _compute_area(width: Any, height: Any) -> Any:
    # These operators work on floats, arrays and tensors alike.
    return abs(width * height) * ((width > 0) & (height > 0))


def compute_box_sizes(bboxes: Any) -> Any:
    """Return ``max(sqrt(area), longer_side / 3)`` for a (..., 4) array or tensor."""
    width, height = bboxes[..., 2] - bboxes[..., 0], bboxes[..., 3] - bboxes[..., 1]
    return (_compute_area(width, height) ** 0.5).clip(min=width.clip(min=height) / 3)


def to_polygons(bboxes: np.ndarray) -> np.ndarray:
    """Return the (N, 4, 2) vertices of (N, 4) boxes, in ring order."""
    return bboxes[:, [[0, 1], [0, 3], [2, 3], [2, 1]]]


def is_untruncated(bboxes: Any, image_size: tuple[int, int]) -> Any:
    """Return whether (..., 4) boxes are over 3 px from every edge of a (width, height) image."""
    margins = np.minimum(bboxes[..., :2], np.subtract(image_size, bboxes[..., 2:]))
    return margins.min(axis=-1) > _TRUNCATION_MARGIN


def intersect_boxes(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Intersect broadcastable (..., 4) boxes. Disjoint boxes give an inverted box."""
    top_left = np.maximum(first[..., :2], second[..., :2])
    return np.concatenate([top_left, np.minimum(first[..., 2:], second[..., 2:])], axis=-1)


def compute_overlaps(
    first: np.ndarray, second: np.ndarray, mode: OverlapMode = 'iou'
) -> np.ndarray:
    """Return the intersection areas of broadcastable (..., 4) boxes, divided as ``mode`` says.

    Args:
        first, second: Aligned boxes, or ``first[:, None]`` and ``second`` for all pairs.
        mode: The denominator: the union (``iou``), the area of ``first`` (``iof``), or the smaller
            area (``iomin``).

    Returns:
        Ratios in [0, 1], which are 0 where the denominator is.
    """
    intersection = compute_box_areas(intersect_boxes(first, second))
    denominator = compute_box_areas(first)
    if mode == 'iou':
        denominator = denominator + compute_box_areas(second) - intersection
    elif mode == 'iomin':
        denominator = np.minimum(denominator, compute_box_areas(second))
    elif mode != 'iof':
        raise ValueError(f"mode must be 'iou', 'iof' or 'iomin', got {mode!r}")
    return intersection / np.where(denominator > 0, denominator, 1)


def find_intersecting_pairs(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return (2, P) indices of the boxes of ``first`` and ``second`` that intersect or touch.

    It uses an R-tree, so the time is not quadratic in the number of boxes.
    """
    return shapely.STRtree(shapely.box(*second.T)).query(shapely.box(*first.T))


def is_duplicate(first: np.ndarray, second: np.ndarray, **thresholds: Any) -> np.ndarray:
    """Return whether aligned (N, 4) boxes show the same object.

    Args:
        thresholds: A scalar or (N,) threshold for some modes of :func:`compute_overlaps`, such as
            ``iou=0.4, iof=0.7``. A pair is a duplicate if its overlap exceeds any of them.
    """
    result = np.zeros(len(first), bool)
    mode: Any
    for mode, threshold in thresholds.items():
        if threshold is not None:
            result |= compute_overlaps(first, second, mode) > threshold
    return result


def find_duplicate_pairs(
    first: np.ndarray, second: np.ndarray, **thresholds: float | None
) -> np.ndarray:
    """Return (2, P) indices of all pairs for which :func:`is_duplicate` holds."""
    pairs = find_intersecting_pairs(first, second)
    return pairs[:, is_duplicate(first[pairs[0]], second[pairs[1]], **thresholds)]
