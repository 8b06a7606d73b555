"""Reading JSON, and typed access to the fields of a record from any format.

``location`` is always the file and line or entry of the record, for error messages.
"""

import json
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from mmfsuav.errors import InputError
from mmfsuav.fileio.images import read_image_size
from mmfsuav.structures import AnnotatedImage
from mmfsuav.utils.files import read_bytes

MAX_JSON_BYTES = 2 << 30

type Record = Mapping[str, Any]
type SizeReader = Callable[[Path], tuple[int, int]]


def read_json(path: Path) -> Any:
    """Parse the JSON file at ``path``, or raise ``InputError``."""
    try:
        return json.loads(read_bytes(path, MAX_JSON_BYTES))
    except json.JSONDecodeError as error:
        raise InputError(f'{path}:{error.lineno}: not valid JSON ({error.msg})') from error
    except UnicodeDecodeError as error:
        raise InputError(f'{path}: not UTF-8 text; save the file as UTF-8') from error
    except (ValueError, RecursionError) as error:
        raise InputError(f'{path}: not valid JSON ({error})') from error


def iter_entries(
    path: Path, document: Any, section: str, format_name: str
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the location and content of each object in the list ``document[section]``.

    A location has an index rather than a line number, as JSON files often have only one line.
    """
    if not isinstance(document, dict) or not isinstance(document.get(section), list):
        raise InputError(f'{path}: not a {format_name} file, because it has no {section!r} list')
    for index, entry in enumerate(document[section]):
        location = f'{path}: {section}[{index}]'
        if not isinstance(entry, dict):
            raise InputError(f'{location}: expected an object, got {type(entry).__name__}')
        yield location, entry


def require_field(location: str, record: Record, name: str) -> Any:
    """Return ``record[name]``, or raise ``InputError`` if it is missing, null or empty."""
    if record.get(name) in (None, ''):
        raise InputError(f'{location}: has no {name!r}')
    return record[name]


def format_identifier(value: Any) -> str:
    """Return an ID or class code as text, so that 7, 7.0 and "7" are equal."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def parse_id(location: str, record: Record, name: str) -> str:
    """Return the required field ``name`` as ``format_identifier`` does."""
    return format_identifier(require_field(location, record, name))


def is_true(record: Record, name: str) -> bool:
    """Return whether the field ``name`` is 1, true or yes, in any type and letter case."""
    return str(record.get(name)).strip().lower() in ('1', '1.0', 'true', 'yes')


def to_finite_float(value: Any) -> float | None:
    """Return ``value`` as a float, or None if it is not a finite number."""
    with suppress(TypeError, ValueError, OverflowError):
        if math.isfinite(number := float(value)):
            return number
    return None


def parse_float(location: str, record: Record, name: str) -> float:
    """Return the required field ``name`` as a finite float."""
    number = to_finite_float(value := require_field(location, record, name))
    if number is None:
        raise InputError(f'{location}: {name} is {value!r}, not a number')
    return number


def parse_optional_float(location: str, record: Record, name: str) -> float | None:
    """Return the field ``name`` as a finite float, or None if it is missing, null or empty."""
    return None if record.get(name) in (None, '') else parse_float(location, record, name)


def parse_frame_index(location: str, record: Record) -> int:
    """Return the required field ``frame`` as a non-negative integer."""
    frame = parse_float(location, record, 'frame')
    if frame < 0 or not frame.is_integer():
        raise InputError(f'{location}: frame is {record["frame"]!r}, not a non-negative integer')
    return int(frame)


def load_image_record(
    location: str,
    record: Record,
    path: Path,
    size_fields: tuple[str, str],
    read_size: SizeReader = read_image_size,
) -> AnnotatedImage:
    """Return the image at ``path`` without boxes, after checking the size that ``record`` states.

    Args:
        location: The record's location.
        record: The fields that describe the image.
        path: The image or video.
        size_fields: The names of the width and height fields. A missing value or 0 is unknown.
        read_size: Returns an image's width and height; it may be cached.
    """
    if not path.is_file():
        raise InputError(f'{location}: the image {path} does not exist')
    width, height = read_size(path)
    for name, actual_value in zip(size_fields, (width, height), strict=True):
        stated_value = parse_optional_float(location, record, name)
        if stated_value and stated_value != actual_value:
            raise InputError(
                f'{location}: {name} is {stated_value:g}, but {path} is {width}x{height} (after '
                'any EXIF rotation), so its boxes would be misplaced'
            )
    return AnnotatedImage(path, width, height, ())
