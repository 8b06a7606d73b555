"""Saved examples: a support set in a ``.safetensors`` file.

The tensors are PNG-encoded crops, which suit any later model, and the metadata is JSON. The keys
and column order here are the file format, and do not follow the names of the classes' fields.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from mmfsuav.errors import InputError
from mmfsuav.fileio.annotations.support_set import (
    NEGATIVE_NAME,
    SupportCrop,
    SupportImage,
    SupportSet,
    has_low_score,
)
from mmfsuav.fileio.output_manifest import check_output, open_output_file
from mmfsuav.structures import Box

EXAMPLES_FORMAT_VERSION = 3
_METADATA_KEY = 'mmfsuav-examples'

type _PixelReader = Callable[[str], np.ndarray]


def save_examples(path: Path, examples: SupportSet, overwrite: bool = False) -> None:
    """Write ``examples`` to a file that replaces their annotations and images.

    Args:
        path: The ``.safetensors`` file.
        examples: The support set.
        overwrite: Whether to replace a file that mmfsuav did not write.
    """
    check_output(path, ('.safetensors',), examples.sources, overwrite)
    tensors: dict[str, np.ndarray] = {}

    def serialize_crop(crop: SupportCrop) -> dict[str, Any]:
        tensor_name = f'png.{len(tensors)}'
        tensors[tensor_name] = cv2.imencode('.png', crop.pixels)[1].ravel()
        return dict(left=crop.left, top=crop.top, pixels=tensor_name, rows=crop.box_indices)

    images = [
        dict(
            width=image.width,
            height=image.height,
            fingerprint=image.fingerprint,
            boxes=list(map(_serialize_box, image.boxes)),
            excerpts=list(map(serialize_crop, image.crops)),
            reviewed=image.reviewed,
            resolution=image.gsd,
        )
        for image in examples.images
    ]
    metadata = dict(format_version=EXAMPLES_FORMAT_VERSION, classes=examples.classes, images=images)
    with open_output_file(path) as temporary_path:
        temporary_path.write_bytes(save(tensors, metadata={_METADATA_KEY: json.dumps(metadata)}))


def read_saved_examples(path: Path) -> SupportSet:
    """Read a file that ``save_examples`` of this or an earlier release wrote."""
    if not path.is_file():
        raise InputError(f'{path}: no such file')
    try:
        with safe_open(path, framework='np') as file:
            metadata = json.loads((file.metadata() or {})[_METADATA_KEY])
            if (version := metadata['format_version']) > EXAMPLES_FORMAT_VERSION:
                raise InputError(
                    f'{path}: has format {version}, from a newer mmfsuav; upgrade to read it'
                )
            parse_images = _parse_version_1_images if version == 1 else _parse_images
            images = parse_images(metadata, lambda name: _decode_png(file.get_tensor(name)))
            return SupportSet(tuple(metadata['classes']), images, (path,))
    except (SafetensorError, OSError, KeyError, TypeError, ValueError, cv2.error) as error:
        raise InputError(f'{path}: is corrupt, or was not written by `mmfsuav learn`') from error


def _serialize_box(box: Box) -> list[Any]:
    """One column is true for both an ignore region and a low-score detection."""
    return [box.name, *box.corners, not box.is_target, box.score, box.marked, box.track]


def _parse_box(
    name: str,
    x1: float,
    y1: float,
    x2: float,
    y2: float,
    is_excluded: bool = False,
    score: float | None = None,
    marked: bool = False,
    track_id: int | None = None,
) -> Box:
    box = Box(name, x1, y1, x2, y2, score=score, marked=marked, track=track_id)
    if is_excluded and has_low_score(box):
        return box._replace(below_threshold=True)
    return box._replace(ignored=is_excluded)


def _parse_images(metadata: Any, read_pixels: _PixelReader) -> list[SupportImage]:
    """Parse version 2 or 3, which adds each image's ground sample distance."""
    images = []
    for entry in metadata['images']:
        boxes = tuple(_parse_box(*row) for row in entry['boxes'])
        crops = tuple(
            SupportCrop(crop['left'], crop['top'], read_pixels(crop['pixels']), tuple(crop['rows']))
            for crop in entry['excerpts']
        )
        if any(index not in range(len(boxes)) for crop in crops for index in crop.box_indices):
            raise ValueError('a crop refers to a box that does not exist')
        images.append(
            SupportImage(
                entry['width'],
                entry['height'],
                entry['fingerprint'],
                boxes,
                crops,
                reviewed=entry.get('reviewed', False),
                gsd=entry.get('resolution'),
            )
        )
    return images


def _parse_version_1_images(metadata: Any, read_pixels: _PixelReader) -> list[SupportImage]:
    """Version 1 does not store a crop's source image, so each crop becomes an image."""

    def parse_box(name: str, *columns: Any) -> Box:
        return _parse_box(name if name in metadata['classes'] else NEGATIVE_NAME, *columns)

    return [
        SupportImage.from_array(read_pixels(f'png.{index}'), [parse_box(*row) for row in rows])
        for index, rows in enumerate(metadata['boxes'])
    ]


def _decode_png(encoded: np.ndarray) -> np.ndarray:
    pixels = cv2.imdecode(encoded, cv2.IMREAD_COLOR)
    if pixels is None:
        raise ValueError('a tensor is not a PNG image')
    return pixels
