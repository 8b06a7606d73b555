"""The image interface, which converts any bands and bit depth to the BGR uint8 of detectors."""

import hashlib
import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from functools import cached_property
from itertools import product
from pathlib import Path
from statistics import geometric_mean

import cv2
import numpy as np
from cachetools import LRUCache, cached

from mmfsuav.errors import InputError
from mmfsuav.fileio.images.camera_metadata import read_photo_gsd
from mmfsuav.fileio.images.contrast_stretch import ContrastStretch
from mmfsuav.fileio.images.georeference import Georeference
from mmfsuav.structures import Window
from mmfsuav.utils.files import get_file_signature

# One band, or the bands to use as red, green and blue, numbered from 1. None selects by default.
type Bands = Sequence[int] | None

MAX_DECODED_PIXELS = 1 << 30
_STRIP_PIXELS = 1 << 23
_STRETCH_SAMPLE_PIXELS = 1 << 21
_STRETCH_CACHE_ENTRIES = 4096
# Saved examples store fingerprints, so these two values must not change.
_FINGERPRINT_GRID_SIZE, _FINGERPRINT_WINDOW_SIZE = 4, 512
# By channel count: gray, gray with alpha, BGR and BGRA.
_DEFAULT_ARRAY_BANDS = {1: [1], 2: [1], 3: [3, 2, 1], 4: [3, 2, 1]}


class Raster(AbstractContextManager['Raster'], ABC):
    """An image that is decoded lazily, and read by window.

    Args:
        name: The name to use in error messages.
        width: The width in pixels.
        height: The height in pixels.
        bands: The bands to read.
    """

    georeference: Georeference | None = None
    path: Path | None = None

    def __init__(self, name: str, width: int, height: int, bands: Bands) -> None:
        if bands is not None and (len(bands) not in (1, 3) or min(bands) < 1):
            raise InputError(f'bands must be one or three band numbers from 1, got {bands}')
        self.name, self.width, self.height, self.bands = name, width, height, bands

    def __exit__(self, *exc_info: object) -> None:
        pass

    def decode_pixels(self) -> None:
        """Do the decoding that the first read would otherwise do."""
        self._read_raw(Window(0, 0, 1, 1))

    @abstractmethod
    def _read_raw(self, window: Window) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the stored values in BGR order, (H, W, 1 or 3), and an optional valid mask."""

    def read(self, window: Window | None = None, shrink: int = 1) -> np.ndarray:
        """Read pixels. No-data and transparent pixels are black.

        Args:
            window: The region to read. Defaults to the entire image.
            shrink: The downsampling factor. Each output pixel is the mean of a square block.

        Returns:
            BGR uint8, shape (H, W, 3).
        """
        window = window or Window(0, 0, self.width, self.height)
        check_pixels(self.name, window.width // shrink, window.height // shrink, MAX_DECODED_PIXELS)
        if shrink == 1:
            return self._read_bgr(window)
        strips = _split_into_strips(window, shrink)
        return np.concatenate([_downsample(self._read_bgr(strip), shrink) for strip in strips])

    def read_overview(self, max_size: int) -> tuple[np.ndarray, int]:
        """Read the entire image, downsampled until neither side exceeds ``max_size`` pixels.

        Returns:
            BGR uint8 pixels, and the integer downsampling factor.
        """
        shrink = math.ceil(max(self.width, self.height) / max_size)
        return self.read(shrink=shrink), shrink

    @cached_property
    def resolution(self) -> float | None:
        """The ground sample distance in meters, from the georeference or the camera metadata."""
        with suppress(InputError):
            if self.georeference:
                return geometric_mean(
                    self.georeference.compute_gsd(self.width / 2, self.height / 2)
                )
            if self.path:
                return read_photo_gsd(self.path)
        return None

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the pixels, independent of the file format. Large images are subsampled."""
        size = _FINGERPRINT_WINDOW_SIZE
        x_edges, y_edges = (
            np.linspace(0, length, min(math.ceil(length / size), _FINGERPRINT_GRID_SIZE) + 1)
            for length in (self.width, self.height)
        )
        digest = hashlib.sha256(f'{self.width}x{self.height}'.encode())
        for y, x in product((y_edges[1:] + y_edges[:-1]) / 2, (x_edges[1:] + x_edges[:-1]) / 2):
            digest.update(self.read(Window.from_center(x, y, size, self.width, self.height)).data)
        return digest.hexdigest()

    def _read_bgr(self, window: Window) -> np.ndarray:
        values, valid_mask = self._read_raw(window)
        if values.dtype != np.uint8:
            values = self._stretch(values)
        if valid_mask is not None and not valid_mask.all():
            values = values * valid_mask[..., None]
        if values.shape[2] == 1:
            return cv2.cvtColor(np.ascontiguousarray(values), cv2.COLOR_GRAY2BGR)
        return np.ascontiguousarray(values)

    @cached_property
    def _stretch(self) -> ContrastStretch:
        """The conversion to uint8, which is the same for every window and band."""
        return self._fit_stretch() if self.path is None else self._fit_file_stretch()

    def _get_file_key(self) -> Hashable:
        return self.path and get_file_signature(self.path), tuple(self.bands or ())

    @cached(LRUCache(_STRETCH_CACHE_ENTRIES), key=_get_file_key, lock=threading.Lock())
    def _fit_file_stretch(self) -> ContrastStretch:
        """Fit the stretch once per file and bands, because a fit reads the entire image."""
        return self._fit_stretch()

    def _fit_stretch(self) -> ContrastStretch:
        step = math.ceil(math.sqrt(self.width * self.height / _STRETCH_SAMPLE_PIXELS))
        samples = []
        for strip in _split_into_strips(Window(0, 0, self.width, self.height), step):
            values, valid_mask = self._read_raw(strip)
            values = values[::step, ::step]
            values = values if valid_mask is None else values[valid_mask[::step, ::step]]
            samples.append(values[np.isfinite(values)].astype(np.float64))
        return ContrastStretch.fit(np.concatenate(samples))

    def _select_bands(self, band_count: int, default_bands: Bands) -> list[int]:
        """Validate the requested or default bands, and return them in BGR order."""
        bands = self.bands or default_bands
        if bands is None:
            raise InputError(
                f'{self.name}: has {band_count} bands. Select the red, green and blue bands, for '
                'example with --bands 3,2,1'
            )
        if max(bands) > band_count:
            raise InputError(
                f'{self.name}: bands={tuple(bands)} requests band {max(bands)}, but the image has '
                f'only {band_count}'
            )
        return list(bands)[::-1]


class ArrayRaster(Raster):
    """An image in memory.

    Args:
        pixels: Shape (H, W) or (H, W, C). Up to 4 channels are read in OpenCV's order: gray, gray
            with alpha, BGR or BGRA.
        bands: The array's channels to use as red, green and blue, numbered from 1.
        name: The name to use in error messages.
    """

    def __init__(self, pixels: np.ndarray, bands: Bands = None, name: str = 'the array') -> None:
        if pixels.ndim not in (2, 3) or pixels.size == 0 or pixels.dtype.kind not in 'uif':
            raise InputError(
                'an image must be a non-empty numeric array of shape (H, W) or (H, W, C), got '
                f'dtype {pixels.dtype} and shape {pixels.shape}'
            )
        super().__init__(name, pixels.shape[1], pixels.shape[0], bands)
        self.pixels = np.atleast_3d(pixels)

    def _read_raw(self, window: Window) -> tuple[np.ndarray, np.ndarray | None]:
        values = self.pixels[window.slices]
        channel_count = values.shape[2]
        bands = self._select_bands(channel_count, _DEFAULT_ARRAY_BANDS.get(channel_count))
        has_alpha = channel_count in (2, 4) and channel_count not in bands
        selected = values[..., :3] if bands == [1, 2, 3] else values[..., np.subtract(bands, 1)]
        return selected, values[..., -1] > 0 if has_alpha else None


def is_blank(pixels: np.ndarray) -> bool:
    """Return whether all pixels are equal, as in a no-data region, declared or not."""
    first_row = pixels[0]
    return bool((first_row == first_row[0]).all() and (pixels == first_row).all())


def check_pixels(name: str, width: int, height: int, max_pixels: int) -> None:
    """Raise ``InputError`` about ``name`` if ``width * height`` exceeds ``max_pixels``."""
    if width * height > max_pixels:
        raise InputError(
            f'{name}: {width}x{height} exceeds the limit of {max_pixels // 10**6:,} megapixels'
        )


def _split_into_strips(window: Window, row_multiple: int) -> Iterator[Window]:
    """Split into strips of about ``_STRIP_PIXELS``, whose height is a multiple of the argument."""
    strip_height = max(_STRIP_PIXELS // (window.width * row_multiple), 1) * row_multiple
    for start in range(0, window.height, strip_height):
        height = min(strip_height, window.height - start)
        yield window._replace(top=window.top + start, height=height)


def _downsample(pixels: np.ndarray, factor: int) -> np.ndarray:
    height, width = pixels.shape[:2]
    padded = cv2.copyMakeBorder(
        pixels, 0, -height % factor, 0, -width % factor, cv2.BORDER_REPLICATE
    )
    size = padded.shape[1] // factor, padded.shape[0] // factor
    return cv2.resize(padded, size, interpolation=cv2.INTER_AREA)
