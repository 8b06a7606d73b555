"""Clipping an image's boxes to its tiles."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import shapely

from mmfsuav.structures import AnnotatedImage, Box, Window, to_xyxy_array

# An object with a smaller fraction of its area inside a tile is an ignore region there.
MIN_VISIBLE_FRACTION = 0.7
_EPSILON = 1e-6  # pixels; excludes boxes that only touch a window's edge


class Tile(NamedTuple):
    """A window of an image, with its boxes in the window's coordinates."""

    image: AnnotatedImage
    window: Window
    boxes: tuple[Box, ...]


def clip_box_to_window(window: Window, box: Box) -> Box:
    """Return the part of ``box`` inside ``window``, in the window's coordinates.

    It is ignored if it has less than ``MIN_VISIBLE_FRACTION`` of the box's area.
    """
    clipped = box.translate_by(-window.left, -window.top).clip_to_image(window.width, window.height)
    return clipped._replace(ignored=box.ignored or clipped.area < MIN_VISIBLE_FRACTION * box.area)


def find_intersecting_indices(bboxes: np.ndarray, windows: Sequence[Window]) -> Iterator[list[int]]:
    """Yield, for each of ``windows``, the sorted indices of the (N, 4) boxes that overlap it."""
    tree = shapely.STRtree(shapely.box(*bboxes.T))
    for left, top, width, height in windows:
        right, bottom = left + width - _EPSILON, top + height - _EPSILON
        interior = shapely.box(left + _EPSILON, top + _EPSILON, right, bottom)
        yield sorted(tree.query(interior).tolist())


def split_into_tiles(image: AnnotatedImage, windows: Sequence[Window]) -> list[Tile]:
    """Return a tile for each of ``windows``, with the clipped boxes that overlap it."""
    indices_by_window = find_intersecting_indices(to_xyxy_array(image.boxes), windows)
    return [
        Tile(image, window, tuple(clip_box_to_window(window, image.boxes[i]) for i in indices))
        for window, indices in zip(windows, indices_by_window, strict=True)
    ]
