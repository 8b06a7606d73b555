"""Inferring which field of a vector layer or table contains the class."""

import re
from collections.abc import Sequence
from typing import Any

from mmfsuav.errors import InputError
from mmfsuav.fileio.annotations.box_attributes import ATTRIBUTE_FIELDS
from mmfsuav.fileio.annotations.json_fields import format_identifier
from mmfsuav.fileio.annotations.support_set import parse_reserved_name
from mmfsuav.structures import normalize_class_name

FILE_FIELDS = ('file', 'image-path')
_CLASS_FIELDS = ('class', 'class-name', 'classname', 'label', 'category', 'label-name')
_NON_CLASS_FIELD = re.compile(
    r'(f|g|o|uu|object|global)?-?id|file|image-path|frame|'
    r'(note|comment|remark|description)s?|.*(date|time).*'
)
_NO_FIELD = 'none'


def drop_empty_fields(fields: dict[str, Any]) -> dict[str, Any]:
    """Return the fields that are not None, NaN or blank, with normalized names."""
    return {
        normalize_class_name(str(name)): value
        for name, value in fields.items()
        if value is not None and value == value and str(value).strip()
    }


def infer_class_field(
    location: str, records: Sequence[dict[str, Any]], requested_field: str | None
) -> str | None:
    """Return the name of the class field, or None if all records have one class.

    Args:
        location: The file or layer, for error messages.
        records: The output of ``drop_empty_fields`` for each row or feature.
        requested_field: The user's choice, which takes priority. ``'none'`` selects no field.

    Raises:
        InputError: If ``requested_field`` does not exist, or the class field is ambiguous.
    """
    field_names = list(dict.fromkeys(name for record in records for name in record))
    if requested_field is not None:
        name = normalize_class_name(requested_field)
        if records and name not in (*field_names, _NO_FIELD):
            raise InputError(
                f'{location}: class_field is {requested_field!r}, but the non-empty fields are: '
                f'{", ".join(field_names)}'
            )
        return name if name in field_names else None
    if standard_name := next((name for name in _CLASS_FIELDS if name in field_names), None):
        return standard_name
    columns = {
        name: [record[name] for record in records if name in record]
        for name in field_names
        if name not in ATTRIBUTE_FIELDS and not _NON_CLASS_FIELD.fullmatch(name)
    }
    text_fields = [name for name, values in columns.items() if isinstance(values[0], str)]
    if len(text_fields) == 1 and not _are_unique_identifiers(columns[text_fields[0]]):
        return text_fields[0]
    candidates = text_fields or [name for name in columns if _are_integer_codes(columns[name])]
    if candidates:
        raise InputError(
            f'{location}: the class may be in the field {" or ".join(map(repr, candidates))}. Name '
            f'it with --class-field, or pass --class-field {_NO_FIELD} if there is only one class'
        )
    return None


def _are_unique_identifiers(values: list[Any]) -> bool:
    """Return whether each of three or more records has its own value, such as a tree's tag."""
    is_unique = 2 < len(set(values)) == len(values)
    return is_unique and not any(parse_reserved_name(str(value)) for value in values)


def _are_integer_codes(values: list[Any]) -> bool:
    """Return whether ``values`` are integers that vary and repeat."""
    codes = list(map(format_identifier, values))
    return all(re.fullmatch(r'-?\d+', code) for code in codes) and 1 < len(set(codes)) < len(codes)
