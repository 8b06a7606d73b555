"""Conversion of annotations to the dictionaries that mmdet's datasets hold."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from typing import Any

from mmfsuav.errors import InputError
from mmfsuav.structures import AnnotatedImage, Box, normalize_class_name
from mmfsuav.visualization.boxes import generate_palette

# The label of a negative example, and of a region that is ignored for every class.
NEGATIVE_LABEL = -1


def build_instances(boxes: Iterable[Box], label_by_name: Mapping[str, int]) -> list[dict[str, Any]]:
    """Convert boxes to mmdet's ``instances``.

    Args:
        boxes: The boxes of one image.
        label_by_name: Each class's label. Any other name gets ``NEGATIVE_LABEL``.

    Returns:
        For each box, ``bbox``, ``bbox_label``, ``ignore_flag`` and ``score``.
    """
    return [
        dict(
            bbox=list(box.corners),
            bbox_label=label_by_name.get(box.name, NEGATIVE_LABEL),
            ignore_flag=int(box.ignored),
            score=1.0 if box.score is None else box.score,
        )
        for box in boxes
    ]


def build_data_info(
    image_id: int | str, image: AnnotatedImage, label_by_name: Mapping[str, int]
) -> dict[str, Any]:
    """Convert an annotated image to an entry of an mmdet dataset's ``data_list``."""
    return dict(
        img_id=image_id,
        img_path=str(image.path),
        width=image.width,
        height=image.height,
        instances=build_instances(image.boxes, label_by_name),
    )


def build_metainfo(
    classes: str | Sequence[str], metainfo: Mapping[str, Any] | None
) -> dict[str, Any]:
    """Validate ``classes``, and add them and a default palette to the config's ``metainfo``."""
    names = to_name_tuple(classes)
    if not names or len(set(map(normalize_class_name, names))) < len(names):
        raise InputError(f'classes must be non-empty and have no duplicates, got {names}')
    return dict(palette=generate_palette(len(names))) | dict(metainfo or {}, classes=names)


def to_name_tuple(names: str | Sequence[str]) -> tuple[str, ...]:
    """Convert to a tuple of names. A string is one name, because ``('nest')`` is a common typo."""
    return (names,) if isinstance(names, str) else tuple(map(str, names))


def fill_missing_ids(
    ids: Sequence[int | str | None], reserved_ids: Iterable[int | str] = ()
) -> list[int | str]:
    """Make image or category ids unique, changing as few as possible.

    Args:
        ids: The ids from annotation files, with None where there is none.
        reserved_ids: Further ids that must not be generated.

    Returns:
        ``ids``, with each None and each repetition replaced by the smallest unused integer.
    """
    taken = {*ids, *reserved_ids}
    unused_ids = (candidate for candidate in count() if candidate not in taken)
    unique_ids: dict[int | str, None] = {}
    for value in ids:
        unique_ids[next(unused_ids) if value is None or value in unique_ids else value] = None
    return list(unique_ids)
