"""Pixel windows, and grids of overlapping windows that cover an image."""

import math
from typing import NamedTuple, Self

from mmfsuav.errors import InputError

# A convolutional network is equivariant to shifts by a multiple of its largest stride.
_TILE_ALIGNMENT = 32


class Window(NamedTuple):
    """An integer rectangle in image pixels."""

    left: int
    top: int
    width: int
    height: int

    @classmethod
    def from_center(
        cls, x: float, y: float, size: int, image_width: int, image_height: int
    ) -> Self:
        """Return a square of ``size`` centered on (x, y), shifted and clipped to fit the image."""
        width, height = min(size, image_width), min(size, image_height)
        left = min(x - width / 2, image_width - width)
        top = min(y - height / 2, image_height - height)
        return cls(max(int(left), 0), max(int(top), 0), width, height)

    @property
    def area(self) -> int:
        return self.width * self.height

    def contains_point(self, x: float, y: float) -> bool:
        return 0 <= x - self.left < self.width and 0 <= y - self.top < self.height

    @property
    def slices(self) -> tuple[slice, slice]:
        """The row and column slices that crop this window from an (H, W, ...) array."""
        return slice(self.top, self.top + self.height), slice(self.left, self.left + self.width)


class Grid(NamedTuple):
    """The tiles formed by each combination of a column span and a row span."""

    columns: list[slice]
    rows: list[slice]

    @classmethod
    def from_tile_size(cls, width: int, height: int, size: int | None, overlap: int) -> Self:
        """Cover an image with tiles of exactly ``size``, or with one tile if it is None.

        The last tile of each axis ends at the image's edge, so it may overlap by more.
        """
        if size is None:
            return cls([slice(0, width)], [slice(0, height)])
        _validate_overlap(size, overlap)

        def split_axis(length: int) -> list[slice]:
            last_start = max(length - size, 0)
            starts = *range(0, last_start, size - overlap), last_start
            return [slice(start, min(start + size, length)) for start in starts]

        return cls(split_axis(width), split_axis(height))

    @classmethod
    def from_max_tile_size(cls, width: int, height: int, size: int, overlap: int) -> Self:
        """Cover an image with the fewest tiles of at most ``size``, each as small as possible.

        From a ``size`` of 256, starts are rounded down to a multiple of 32, which may add 31 px.
        """
        alignment = _TILE_ALIGNMENT if size >= 8 * _TILE_ALIGNMENT else 1

        def split_axis(length: int) -> list[slice]:
            spans = split_evenly(length, size, overlap)
            return [slice(span.start // alignment * alignment, span.stop) for span in spans]

        return cls(split_axis(width), split_axis(height))

    def list_windows(self) -> list[Window]:
        """Return the tiles in row-major order."""
        return [
            Window(x.start, y.start, x.stop - x.start, y.stop - y.start)
            for y in self.rows
            for x in self.columns
        ]


def split_evenly(length: int, max_size: int, overlap: int) -> list[slice]:
    """Return the fewest equal spans of at most ``max_size`` that cover ``length``.

    The spans are as short as possible, and adjacent ones share at least ``overlap``.
    """
    _validate_overlap(max_size, overlap)
    count = max(math.ceil((length - overlap) / (max_size - overlap)), 1)
    size = math.ceil((length + (count - 1) * overlap) / count)
    starts = (index * (length - size) // max(count - 1, 1) for index in range(count))
    return [slice(start, start + size) for start in starts]


def _validate_overlap(size: int, overlap: int) -> None:
    if not 0 <= overlap < size:
        raise InputError(
            f'tile overlap must be at least 0 and less than the tile size ({size}), got {overlap}'
        )
