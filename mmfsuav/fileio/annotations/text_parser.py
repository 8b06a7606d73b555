"""Splitting plain-text annotation files into rows and fields."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from mmfsuav.errors import InputError
from mmfsuav.utils.files import read_bytes

MAX_TEXT_BYTES = 64 << 20

# Separators include a BOM, DOS's end-of-file character, and full-width parentheses and commas.
_FIELD = re.compile(r"""[^\s,;|()"'\ufeff\x1a\uff08\uff09\uff0c]+""")
_NUMBER = re.compile(r'[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?')
# A Markdown code fence is a comment. A spreadsheet's error, such as #REF!, is not.
_COMMENT = re.compile(r'```|#(?!N/A|[A-Z/0]+[!?])')
# As in `3 0,25 0,5`, where another character separates the fields.
_DECIMAL_COMMA = re.compile(r'(?<=[\s;])(-?[01]),(?=\d+(?:[\s;]|$))')


class Row(NamedTuple):
    """The fields of one line."""

    location: str  # file:line
    fields: list[str]
    has_parentheses: bool

    @property
    def is_numeric(self) -> bool:
        return all(map(is_number, self.fields))

    def parse_floats(self, count: int, expected: str) -> list[float]:
        """Return exactly ``count`` numbers, or raise ``make_error(expected)``."""
        if len(self.fields) != count or not self.is_numeric:
            raise self.make_error(expected)
        return [float(field) for field in self.fields]

    def make_error(self, expected: str) -> InputError:
        """Return an error with the row's location, its content and the ``expected`` content."""
        content = ' '.join(self.fields)
        return InputError(f'{self.location}: expected {expected}, got {content[:120]!r}')


def is_number(text: str) -> bool:
    """Return whether ``text`` is a decimal number, optionally with an exponent."""
    return _NUMBER.fullmatch(text) is not None


def is_comment(text: str) -> bool:
    """Return whether ``text`` starts a ``#`` comment or a code fence."""
    return _COMMENT.match(text) is not None


def read_text(path: Path) -> str:
    """Return the content of a UTF-8 file of at most ``MAX_TEXT_BYTES``."""
    try:
        return read_bytes(path, MAX_TEXT_BYTES).decode('utf-8-sig')
    except UnicodeDecodeError as error:
        line_number = error.object[: error.start].count(b'\n') + 1
        raise InputError(f'{path}:{line_number}: not UTF-8 text; save the file as UTF-8') from error


def read_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Yield the location (file:line) and text of each line that is not blank or a comment."""
    for line_number, line in enumerate(read_text(path).splitlines(), start=1):
        first_field = _FIELD.search(line)
        if first_field and not is_comment(first_field[0]):
            yield f'{path}:{line_number}', line.strip().strip('\ufeff\x1a')


def read_rows(path: Path) -> Iterator[Row]:
    """Yield the rows of a text file, without its header.

    A header line precedes the first row, starts with a letter, and has fewer than three numbers.
    """
    is_in_header = True
    for location, line in read_lines(path):
        line_with_points = _DECIMAL_COMMA.sub(r'\1.', line)
        fields = _FIELD.findall(line if ',' in line_with_points else line_with_points)
        if is_in_header and fields[0][0].isalpha() and sum(map(is_number, fields)) < 3:
            continue
        is_in_header = False
        yield Row(location, fields, ')' in line or '\uff09' in line)
