"""Typed access to the EXIF and XMP tags of a photo."""

import math
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from PIL import ExifTags, Image

from mmfsuav.fileio.images.xmp import read_xmp_properties

_FORMATS = 'JPEG', 'TIFF', 'PNG', 'WEBP'
_TRANSPOSED_ORIENTATIONS = 5, 6, 7, 8


class PhotoTags(NamedTuple):
    """Tags by name. The names of EXIF tags start with ``exif:``, as in ``exif:FocalLength``."""

    values: dict[str, Any]
    size: tuple[int, int]  # width and height, after the EXIF rotation

    def get_text(self, *names: str) -> str:
        """Return the first of the tags ``names`` that is not blank, or an empty string."""
        texts = (str(self.values.get(name, '')).strip('\0 ') for name in names)
        return next(filter(None, texts), '')

    def get_numbers(self, name: str) -> list[float]:
        """Return the numbers in a tag, or an empty list if it is missing or not numeric."""
        value = self.values.get(name, ())
        if isinstance(value, str):  # DJI's calibration starts with "DATE;".
            value = re.findall(r'[^\s,\0]+', value.rpartition(';')[2])
        with suppress(TypeError, ValueError, ZeroDivisionError):
            items = value if isinstance(value, list | tuple) else [value]
            numbers = [_parse_number(item) for item in items]
            if all(map(math.isfinite, numbers)):
                return numbers
        return []

    def get_number(self, *names: str) -> float | None:
        """Return the first of the tags ``names`` that holds a finite number."""
        return next((numbers[0] for name in names if (numbers := self.get_numbers(name))), None)

    def get_positive_number(self, *names: str) -> float | None:
        """Like ``get_number``, but skip values of 0 or less, which stand for unknown."""
        numbers = (self.get_number(name) for name in names)
        return next((number for number in numbers if number and number > 0), None)


def read_photo_tags(path: Path) -> PhotoTags | None:
    """Read the tags of ``path`` without decoding its pixels. Return None if it is no photo."""
    try:
        with Image.open(path, formats=_FORMATS) as image:
            # PngImageFile.getexif() would decode the pixels.
            exif, size = Image.Image.getexif(image), image.size
            values: dict[str, Any] = dict(read_xmp_properties(image))
            for names, directory in (
                (ExifTags.TAGS, exif),
                (ExifTags.TAGS, exif.get_ifd(ExifTags.IFD.Exif)),
                (ExifTags.GPSTAGS, exif.get_ifd(ExifTags.IFD.GPSInfo)),
            ):
                values |= {f'exif:{names.get(tag)}': value for tag, value in directory.items()}
            # Pillow has already transposed the size of a TIFF.
            if (
                image.format != 'TIFF'
                and values.get('exif:Orientation') in _TRANSPOSED_ORIENTATIONS
            ):
                size = size[::-1]
    except OSError, KeyError, TypeError, ValueError, Image.DecompressionBombError:
        return None
    return PhotoTags(values, size)


def _parse_number(value: Any) -> float:
    if isinstance(value, str) and '/' in value:
        numerator, denominator = value.split('/')
        return float(numerator) / float(denominator)
    return float(value)
