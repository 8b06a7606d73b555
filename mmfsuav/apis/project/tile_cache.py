"""Cache decoded images, and cut them into tiles at any zoom level."""

import threading
from pathlib import Path

import numpy as np
from cachetools import LRUCache, cached

from mmfsuav.errors import InputError
from mmfsuav.fileio.images.decoded_image import DecodedRaster
from mmfsuav.fileio.images.loader import open_image, read_image_size
from mmfsuav.fileio.images.raster import ArrayRaster, Bands, Raster
from mmfsuav.structures import Window
from mmfsuav.utils.files import get_file_signature

TILE_SIZE = 512
_MAX_OVERVIEW_SIZE = 6144
_MAX_CACHED_PIXELS = 400 * 10**6


def _get_signature(path: Path) -> str:
    try:
        return get_file_signature(path)
    except FileNotFoundError as error:
        raise InputError(f'{path.name} is missing: it was moved, renamed or deleted') from error


@cached(LRUCache(1 << 14), key=_get_signature, lock=threading.Lock())
def get_image_size(path: Path) -> tuple[int, int]:
    """Return the width and height of an image or video, from its header."""
    return read_image_size(path)


class RasterCache:
    """A thread-safe cache of decoded photos and frames. Windowed formats are reopened."""

    def __init__(self) -> None:
        self._rasters = LRUCache[object, Raster](
            _MAX_CACHED_PIXELS, lambda raster: min(raster.width * raster.height, _MAX_CACHED_PIXELS)
        )
        self._overviews = LRUCache[object, Raster](4)
        self._raster_lock, self._overview_lock = threading.Lock(), threading.Lock()

    def open_image(self, path: Path, bands: Bands = None, frame: int | None = None) -> Raster:
        """Open an image or a video frame, for use in a ``with`` block."""
        key = _get_signature(path), frame
        with self._raster_lock:
            if (raster := self._rasters.get(key)) is None:
                raster = open_image(path, bands, frame)
                if isinstance(raster, DecodedRaster | ArrayRaster):
                    raster.decode_pixels()
                    self._rasters[key] = raster
            return raster

    def read_tile(
        self, path: Path, bands: Bands, frame: int | None, level: int, column: int, row: int
    ) -> np.ndarray | None:
        """Return a BGR tile downscaled by ``2 ** level``, or None if it is outside the image."""
        with self.open_image(path, bands, frame) as raster:
            overview_level = (max(raster.width, raster.height) // _MAX_OVERVIEW_SIZE).bit_length()
            if not level >= overview_level > 0:
                return _read_tile(raster, level, column, row)
            key = _get_signature(path), frame
            with self._overview_lock:
                if (overview := self._overviews.get(key)) is None:
                    pixels = raster.read(shrink=1 << overview_level)
                    overview = self._overviews[key] = ArrayRaster(pixels)
            return _read_tile(overview, level - overview_level, column, row)


def _read_tile(raster: Raster, level: int, column: int, row: int) -> np.ndarray | None:
    size = TILE_SIZE << level
    width, height = raster.width - size * column, raster.height - size * row
    if min(width, height) <= 0 or min(column, row) < 0:
        return None
    window = Window(size * column, size * row, min(width, size), min(height, size))
    return raster.read(window, 1 << level)
