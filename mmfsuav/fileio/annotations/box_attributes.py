"""The optional attributes of a box, under the names that annotation tools give them."""

from mmfsuav.errors import InputError
from mmfsuav.fileio.annotations.json_fields import Record, is_true, to_finite_float
from mmfsuav.structures import Box, normalize_class_name

# In order of priority, as `normalize_class_name` spells them.
_SCORE_FIELDS = (
    'score',
    'scores',
    'confidence',
    'confidences',
    'conf',
    'confidence-score',
    'detection-score',
    'det-score',
    'pred-score',
    'probability',
    'prob',
)
_TRACK_FIELDS = ('track-id', 'trackid', 'tracker-id', 'track')
_IGNORE_FIELDS = ('ignore', 'ignored', 'iscrowd', 'difficult')
ATTRIBUTE_FIELDS = frozenset({*_SCORE_FIELDS, *_TRACK_FIELDS, *_IGNORE_FIELDS, 'marked'})


def apply_attributes(box: Box, location: str, record: Record) -> Box:
    """Return ``box`` with the score, track ID and flags that ``record`` has.

    Args:
        box: The box, with its class and coordinates.
        location: The file and line or entry of ``record``, for error messages.
        record: Its fields, with names in any spelling.
    """
    fields = {
        key: value
        for name, value in record.items()
        if (key := normalize_class_name(name)) in ATTRIBUTE_FIELDS and value not in (None, '')
    }
    if not fields:
        return box
    track_id = next((to_finite_float(fields[key]) for key in _TRACK_FIELDS if key in fields), None)
    return box._replace(
        ignored=box.ignored or any(is_true(fields, key) for key in _IGNORE_FIELDS),
        score=_parse_score(location, fields),
        marked=is_true(fields, 'marked'),
        track=int(track_id) if track_id is not None and track_id.is_integer() else None,
    )


def _parse_score(location: str, fields: Record) -> float | None:
    key = next((key for key in _SCORE_FIELDS if key in fields), None)
    if key is None:
        return None
    text = str(fields[key]).strip().replace(',', '.')
    score = to_finite_float(text.removesuffix('%'))
    if score is not None:
        return score / 100 if text.endswith('%') else score
    if key != 'score' and text.replace(' ', '').isalpha():
        return None  # An annotator's rating, such as confidence=high.
    raise InputError(f'{location}: {key} is {fields[key]!r}, not a number')
