"""Which columns of a table contain the image, the coordinates and the image's size."""

import re
from collections.abc import Sequence
from itertools import product
from typing import Literal, NamedTuple

IMAGE_COLUMNS = ('imagepath', 'file', 'filename', 'image', 'imagename', 'filepath', 'path')
IMAGE_SIZE_COLUMNS = ('imagewidth', 'imageheight'), ('imgwidth', 'imgheight')
# Either the box's size or the image's.
SIZE_COLUMNS = ('width', 'height'), ('w', 'h'), ('bboxwidth', 'bboxheight'), ('bboxw', 'bboxh')
WKT_COLUMNS = ('geometry', 'wkt', 'geom', 'thegeom', 'wktgeom', 'polygon')

_CORNER_COLUMNS = (
    ('xmin', 'ymin', 'xmax', 'ymax'),
    ('x1', 'y1', 'x2', 'y2'),
    ('x0', 'y0', 'x1', 'y1'),
    ('left', 'top', 'right', 'bottom'),
    ('xtl', 'ytl', 'xbr', 'ybr'),
)
_TOP_LEFT_COLUMNS = ('xmin', 'ymin'), ('x1', 'y1'), ('left', 'top'), ('bboxx', 'bboxy')
_CENTER_COLUMNS = ('xcenter', 'ycenter'), ('centerx', 'centery'), ('cx', 'cy'), ('xc', 'yc')

type Encoding = Literal['corners', 'top-left', 'center', 'wkt', 'point']

# In order of priority.
_ENCODINGS: list[tuple[Encoding, tuple[str, ...]]] = [
    *(('corners', keys) for keys in _CORNER_COLUMNS),
    *(('top-left', xy + size) for xy, size in product(_TOP_LEFT_COLUMNS, SIZE_COLUMNS)),
    *(('center', xy + size) for xy, size in product(_CENTER_COLUMNS, SIZE_COLUMNS)),
    *(('wkt', (key,)) for key in WKT_COLUMNS),
    *(('point', keys) for keys in (('x', 'y'), *_CENTER_COLUMNS)),
]


class GeometryColumns(NamedTuple):
    """The columns that locate an object, and how they encode its box."""

    encoding: Encoding
    names: tuple[str, ...]


def find_columns(header: Sequence[str], *alternatives: Sequence[str]) -> tuple[str, ...] | None:
    """Return the header's names for the first of ``alternatives`` that it has in full.

    Word separators are ignored, so the key ``xmin`` matches a column ``x_min``.
    """
    names_by_key = {re.sub(r'\W', '', name).replace('centre', 'center'): name for name in header}
    for keys in alternatives:
        if all(key in names_by_key for key in keys):
            return tuple(names_by_key[key] for key in keys)
    return None


def find_image_column(header: Sequence[str]) -> str | None:
    """Return the column that names the image, or None."""
    names = find_columns(header, *((key,) for key in IMAGE_COLUMNS))
    return names[0] if names else None


def find_geometry_columns(header: Sequence[str]) -> GeometryColumns | None:
    """Return the columns that locate an object, or None."""
    for encoding, keys in _ENCODINGS:
        if names := find_columns(header, keys):
            return GeometryColumns(encoding, names)
    return None
