"""The header and rows of a delimited text file, as spreadsheets and scripts save it."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from mmfsuav.errors import InputError
from mmfsuav.fileio.annotations.text_parser import MAX_TEXT_BYTES, is_comment, is_number, read_text
from mmfsuav.structures import normalize_class_name

FORMULA_PREFIXES = ('=', '+', '-', '@', '\t', '\r')
_DELIMITERS = ',;\t|'
_MAX_TITLE_LINES = 100
_PADDING = ' \t\xa0\ufeff\x1a'  # including a byte order mark and DOS's end-of-file character
_UNIT_SUFFIX = re.compile(r'[\s_]*[(\[]\s*(px|pixels?)\s*[)\]]$', re.IGNORECASE)
_GROUPED_NUMBER = re.compile(r"[+-]?[1-9]\d{0,2}([,. '\xa0\u202f])\d{3}(\1\d{3})*([.,]\d+)?")


class Table(NamedTuple):
    """Normalized column names, and the location and non-empty cells of each row."""

    header: list[str]
    rows: list[tuple[str, dict[str, str]]]
    delimiter: str


def parse_table(path: Path, is_header: Callable[[Sequence[str]], bool]) -> Table:
    """Read a table whose delimiter is a comma, semicolon, tab or vertical bar.

    Empty rows, ``#`` comments, a title above the header and repeated headers are skipped.

    Args:
        path: The file, in UTF-8.
        is_header: Returns whether a list of normalized cells is the header. If no line near the
            top is, the table has no rows, and its header is the first line's cells.
    """
    lines = io.StringIO(read_text(path), newline='').readlines()
    csv.field_size_limit(max(csv.field_size_limit(), MAX_TEXT_BYTES))  # for long WKT cells
    start, header, delimiter = _find_header(lines, is_header)
    if not is_header(header):
        return Table(header, [], delimiter)
    reader = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True)
    rows = []
    try:
        for raw_cells in reader:
            location = f'{path}:{start + 1 + reader.line_num}'
            cells = [cell.strip(_PADDING) for cell in raw_cells]
            is_full_row = len(cells) == len(header) and any(map(is_number, cells))
            if not any(cells) or (is_comment(cells[0]) and not is_full_row):
                continue
            if any(cells[len(header) :]):
                raise InputError(
                    f'{location}: has more cells ({len(cells)}) than the header ({len(header)})'
                )
            if is_full_row or _normalize_header(cells) != header:
                pairs = zip(header, map(_unescape_formula, cells), strict=False)
                rows.append((location, {name: cell for name, cell in pairs if cell}))
    except csv.Error as error:
        line_number = start + 1 + reader.line_num
        raise InputError(f'{path}:{line_number}: not valid CSV ({error})') from error
    return Table(header, rows, delimiter)


def normalize_numbers(table: Table, columns: Sequence[str]) -> None:
    """Rewrite the numbers in ``columns`` with a decimal point and no digit grouping, in place.

    ``1,234`` is read by the decimal separator of the table's other numbers.

    Raises:
        InputError: If a number is ambiguous and no other one shows the decimal separator.
    """
    cells = [
        (location, row, name) for location, row in table.rows for name in columns if name in row
    ]
    texts = [row[name] for _, row, name in cells]
    decimal_separators = set(filter(None, map(_get_decimal_separator, texts)))
    # Locales with thousands points use another delimiter, and print smaller integers plainly.
    integers = [text for text in texts if text.isdecimal()]
    may_group_with_points = table.delimiter != ',' and 0 < max(map(len, integers), default=0) < 4
    for location, row, name in cells:
        text = row[name].replace('\u2212', '-')
        if match := _GROUPED_NUMBER.fullmatch(text):
            separator = match[1]
            is_grouped = separator not in ',.' or bool(match[2] or match[3])
            if not is_grouped and len(decimal_separators) == 1:
                is_grouped = separator not in decimal_separators
            elif not is_grouped and (separator == ',' or may_group_with_points):
                raise InputError(
                    f'{location}: {name} is {text!r}, in which {separator!r} may be a decimal or a '
                    'thousands separator. Save the table with commas between cells, decimal points '
                    'and no thousands separators'
                )
            text = text.replace(separator, '') if is_grouped else text
        if is_number(text := text.replace(',', '.')):
            row[name] = text


def _get_decimal_separator(text: str) -> str | None:
    """Return the decimal separator of a number, if it cannot be a thousands separator."""
    if match := _GROUPED_NUMBER.fullmatch(text):
        return match[3][0] if match[3] else None
    match = re.fullmatch(r'[+-]?\d*([.,])\d+', text)
    return match[1] if match else None


def _find_header(
    lines: list[str], is_header: Callable[[Sequence[str]], bool]
) -> tuple[int, list[str], str]:
    """Return the header's line index, its cells and the delimiter."""
    candidates = []
    non_empty_lines = ((i, line) for i, line in enumerate(lines) if line.strip(_PADDING + '\r\n'))
    for index, line in islice(non_empty_lines, _MAX_TITLE_LINES):
        delimiter = max(_DELIMITERS, key=line.count)
        reader = csv.reader([line.lstrip('# \ufeff')], delimiter=delimiter, skipinitialspace=True)
        header = _normalize_header(next(reader, []))
        if is_header(header):
            return index, header, delimiter
        if not is_comment(line) and not line.startswith('sep='):
            candidates.append((index, header, delimiter))
    return max(candidates, key=lambda item: len(item[1]), default=(0, [], ','))


def _normalize_header(cells: list[str]) -> list[str]:
    return [normalize_class_name(_UNIT_SUFFIX.sub('', cell.strip(_PADDING))) for cell in cells]


def _unescape_formula(cell: str) -> str:
    """Undo ``escape_csv_formula``."""
    is_escaped = cell.startswith("'") and cell[1:].lstrip(' ').startswith(FORMULA_PREFIXES)
    return cell[1:] if is_escaped else cell
