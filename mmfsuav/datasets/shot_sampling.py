"""Sampling the K support boxes of each class."""

import logging
import zlib
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from mmengine.logging import print_log

from mmfsuav.datasets.sources import DatasetSplit
from mmfsuav.errors import InputError
from mmfsuav.structures import AnnotatedImage, Box


def sample_shots(
    split: DatasetSplit,
    classes: Sequence[str],
    novel_classes: Sequence[str],
    shots: int,
    seed: int | None,
) -> list[AnnotatedImage]:
    """Select ``shots`` training boxes of each class.

    A base class with fewer boxes uses all of them, with a warning, unless ``novel_classes`` is
    empty. Any other shortage is an error.

    Args:
        split: The dataset.
        classes: All classes to sample.
        novel_classes: The novel ones among them.
        shots: The number of boxes per class.
        seed: The random seed. None selects the published shots if ``split`` has them, and otherwise
            means 0.

    Returns:
        The images that contain the selected boxes, without their other boxes.
    """
    if shots < 1:
        raise InputError(f'shots must be at least 1, got {shots}')
    published = (split.published_shots or {}).get(shots) if seed is None else None
    boxes_by_image: dict[AnnotatedImage, list[Box]] = defaultdict(list)
    for name in classes:
        candidates = [
            (image, box)
            for image in (split.train if published is None else published[name])
            for box in image.boxes
            if box.name == name and not box.ignored
        ]
        if len(candidates) < shots:
            message = _format_shortage(name, len(candidates), shots, published is not None)
            if name in novel_classes or not novel_classes or published is not None:
                raise InputError(message)
            print_log(f'Base {message}. All of them are used.', 'current', logging.WARNING)
        order = np.arange(len(candidates))
        if published is None:
            # Seeded by name, so that adding or removing other classes does not change these shots.
            np.random.default_rng([seed or 0, zlib.crc32(name.encode())]).shuffle(order)
        for image, box in (candidates[index] for index in order[:shots]):
            boxes_by_image[image._replace(boxes=())].append(box)
    return [image._replace(boxes=tuple(boxes)) for image, boxes in boxes_by_image.items()]


def _format_shortage(name: str, box_count: int, shots: int, is_published: bool) -> str:
    if is_published:
        return (
            f'the published support images contain {box_count} of the {shots} shots of {name!r}. '
            'Restore the missing images, or set shot_seed to sample other shots'
        )
    if box_count == 0:
        return f'class {name!r} has no support: no training image has a usable box of it'
    return f'class {name!r} has {box_count} usable training boxes, fewer than shots={shots}'
