"""JPEG, PNG and other formats that cannot be decoded by window."""

import re
import threading
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image, UnidentifiedImageError

from mmfsuav.errors import InputError
from mmfsuav.fileio.images.raster import (
    MAX_DECODED_PIXELS,
    ArrayRaster,
    Bands,
    Raster,
    check_pixels,
)
from mmfsuav.stack.jpeg_warnings import capture_jpeg_warnings
from mmfsuav.structures import Window
from mmfsuav.utils.atomic import write_atomically
from mmfsuav.utils.files import read_bytes

MAX_PHOTO_BYTES = 2 << 30
_PILLOW_FORMATS = 'JPEG', 'PNG', 'BMP', 'TIFF', 'WEBP'  # the JPEG plugin also opens MPO
_WIDTH_TAG, _HEIGHT_TAG, _ORIENTATION_TAG, _GEO_KEYS_TAG = 256, 257, 274, 34735
_TRANSPOSED_ORIENTATIONS = 5, 6, 7, 8
_EXTRANEOUS_BYTES_WARNING = re.compile(r'(\d+) extraneous bytes before marker 0x(\w\w)')
_MAX_EXTRANEOUS_BYTES = 8
_PILLOW_LIMIT_LOCK = threading.Lock()


class ImageHeader(NamedTuple):
    """The properties of an image file that are known without decoding its pixels."""

    format: str
    size: tuple[int, int]  # width and height after applying the EXIF orientation
    is_reoriented: bool  # the EXIF orientation rotates or flips the image
    has_alpha: bool
    has_geo_keys: bool  # it is a GeoTIFF
    header_bytes: int


def read_header(path: Path) -> ImageHeader:
    """Read the header of a JPEG, PNG, BMP, TIFF or WebP file, or raise ``InputError``."""
    with _PILLOW_LIMIT_LOCK:
        # Pillow decodes nothing here, and its global pixel limit is below the size of orthomosaics.
        original_limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            with path.open('rb') as file, Image.open(file, formats=_PILLOW_FORMATS) as image:
                header_bytes = file.tell()
                # The PNG plugin's override of getexif() would decode all pixels.
                tags, size = Image.Image.getexif(image), image.size
                orientation = tags.get(_ORIENTATION_TAG, 1)
                if image.format == 'TIFF':  # Pillow has already applied the orientation to its size
                    size = tags[_WIDTH_TAG], tags[_HEIGHT_TAG]
                return ImageHeader(
                    format=str(image.format),
                    size=size[::-1] if orientation in _TRANSPOSED_ORIENTATIONS else size,
                    is_reoriented=orientation in range(2, 9),
                    has_alpha=image.mode in ('RGBA', 'LA'),
                    has_geo_keys=_GEO_KEYS_TAG in tags,
                    header_bytes=header_bytes,
                )
        except UnidentifiedImageError as error:
            raise InputError(f'{path}: cannot be read as an image') from error
        except (OSError, ValueError) as error:
            raise InputError(f'{path}: cannot be read as an image ({error})') from error
        finally:
            Image.MAX_IMAGE_PIXELS = original_limit


class DecodedRaster(Raster):
    """An image file that OpenCV decodes entirely on the first read."""

    path: Path

    def __init__(self, path: Path, header: ImageHeader, bands: Bands = None) -> None:
        check_pixels(str(path), *header.size, MAX_DECODED_PIXELS)
        super().__init__(str(path), *header.size, bands)
        self.path, self.header = path, header

    def _read_raw(self, window: Window) -> tuple[np.ndarray, np.ndarray | None]:
        return self._decoded._read_raw(window)

    @cached_property
    def _decoded(self) -> ArrayRaster:
        # OpenCV can keep the alpha channel or apply the EXIF orientation, but not both.
        keep_alpha = self.header.has_alpha and not self.header.is_reoriented
        flags = cv2.IMREAD_UNCHANGED if keep_alpha else cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH
        content, pixels = read_bytes(self.path, MAX_PHOTO_BYTES), None
        with suppress(cv2.error), capture_jpeg_warnings() as warnings:
            pixels = cv2.imdecode(np.frombuffer(content, np.uint8), flags)
        is_corrupt = any(_indicates_corruption(text, content, self.header) for text in warnings)
        if is_corrupt or pixels is None or pixels.shape[:2] != (self.height, self.width):
            raise InputError(f'{self.path}: the image data is corrupt or truncated')
        bands = self.bands if pixels.ndim == 2 else to_bgr_indices(self.bands)
        return ArrayRaster(pixels, bands, self.name)


def _indicates_corruption(warning: str, content: bytes, header: ImageHeader) -> bool:
    """Classify a libjpeg warning. Some cameras write padding between a valid file's segments."""
    if not (match := _EXTRANEOUS_BYTES_WARNING.search(warning)):
        return not warning.startswith('Invalid SOS')
    byte_count, marker = int(match[1]), bytes.fromhex(f'ff{match[2]}')
    marker_offset = content.find(marker, header.header_bytes)
    is_padding = len(set(content[marker_offset - byte_count : marker_offset])) == 1
    return marker_offset > 0 and byte_count > _MAX_EXTRANEOUS_BYTES and not is_padding


def to_bgr_indices(bands: Bands) -> Bands:
    """Convert 1-based band numbers from a file's RGB order to OpenCV's BGR order."""
    return bands and [4 - band if band <= 3 else band for band in bands]


def write_png(path: Path, pixels: np.ndarray) -> None:
    """Write a gray, BGR or BGRA array atomically, so that a failure keeps any existing file."""
    write_atomically(path, cv2.imencode('.png', pixels)[1].tobytes())
