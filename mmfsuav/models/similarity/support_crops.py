"""Crops around the examples at a working scale. An example's crops depend only on that example."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mmfsuav.fileio.annotations import SupportCrop, SupportImage, SupportSet
from mmfsuav.fileio.annotations.box_clipping import MIN_VISIBLE_FRACTION
from mmfsuav.fileio.annotations.support_set import COMPLETE_AREA
from mmfsuav.inference.resize import crop_square, rescale_image
from mmfsuav.ops import apply_dihedral_to_boxes, apply_dihedral_to_map
from mmfsuav.structures import DONT_CARE, Box, Grid, to_xyxy_array
from mmfsuav.structures.annotations import sample_evenly
from mmfsuav.structures.boxes import compute_box_areas

_DIHEDRAL_ORDER = 0, 3, 5, 6, 1, 2, 4, 7  # of an example's crops; the first is the identity
_MAX_AREA_CROPS = 24


class SupportInstance(NamedTuple):
    box: Box
    id: int  # derived from its image and coordinates, so that other examples do not change it
    source: SupportCrop
    image_annotations: _ImageAnnotations


class SupportPatch(NamedTuple):
    """A resized square crop, and the G annotations in it."""

    key: str  # equal for equal pixels
    pixels: Tensor  # (3, size, size) uint8, BGR
    bboxes: Tensor  # (G, 4)
    names: list[str]
    is_ignored: list[bool]
    ids: list[int]


class _ImageAnnotations:
    def __init__(self, image: SupportImage) -> None:
        self.boxes, self.bboxes = image.boxes, to_xyxy_array(image.boxes)
        keys = (f'{image.fingerprint}{tuple(map(float, box.corners))}' for box in image.boxes)
        self.ids = [int.from_bytes(hashlib.sha256(key.encode()).digest()[:7]) for key in keys]


def group_by_class(examples: SupportSet) -> dict[str, list[SupportInstance]]:
    """Return the annotations that have pixels around them, by name."""
    instances: dict[str, list[SupportInstance]] = defaultdict(list)
    for image in examples.images:
        annotations = _ImageAnnotations(image)
        sources = [(index, source) for source in image.crops for index in source.box_indices]
        for index, source in sorted(sources, key=lambda entry: entry[0]):
            box = image.boxes[index]
            instances[box.name].append(
                SupportInstance(box, annotations.ids[index], source, annotations)
            )
    return instances


def generate_support_crops(
    instances: Sequence[SupportInstance], scales: Sequence[float], crop_count: int, crop_size: int
) -> Iterator[SupportPatch]:
    """Yield about `crop_count` flipped and rotated crops of a few `instances`.

    More instances than that get one crop each, unless an earlier crop already contains them.
    """
    dihedral_indices = _DIHEDRAL_ORDER[: max(crop_count // max(len(instances), 1), 1)]
    visible_ids: set[int] = set()
    for instance, scale in zip(instances, scales, strict=True):
        if len(instances) > crop_count and instance.id in visible_ids:
            continue
        for index, dihedral_index in enumerate(dihedral_indices):
            # Features encode their position in a crop, so examples must not all be centered.
            margin = max(crop_size / scale - 2 * instance.box.size, 0)
            shift = np.random.default_rng([instance.id, index]).uniform(-0.3, 0.3, 2) * margin
            x, y = instance.box.center + shift
            crop = _extract_crop(instance, x, y, scale, crop_size, dihedral_index)
            visible_ids.update(np.compress(np.logical_not(crop.is_ignored), crop.ids).tolist())
            yield crop


def generate_area_crops(
    areas: Sequence[SupportInstance], scale: float, crop_size: int
) -> Iterator[SupportPatch]:
    """Yield crops that are spread evenly over the completely annotated `areas`."""
    centers = []
    for area in areas:
        left, top, width, height = area.source.window
        visible = area.box.translate_by(-left, -top).clip_to_image(width, height)
        sides = max(round(visible.x2 - visible.x1), 1), max(round(visible.y2 - visible.y1), 1)
        for window in Grid.from_tile_size(*sides, round(crop_size / scale), 0).list_windows():
            x, y = window.left + window.width / 2, window.top + window.height / 2
            centers.append((area, left + visible.x1 + x, top + visible.y1 + y))
    for center in sample_evenly(centers, _MAX_AREA_CROPS):
        yield _extract_crop(*center, scale, crop_size, 0)


def hash_pixels(pixels: Tensor) -> str:
    """Return the key under which the features of `pixels` are cached."""
    return f'{tuple(pixels.shape)}{hashlib.sha256(pixels.contiguous().numpy().data).hexdigest()}'


def _extract_crop(
    instance: SupportInstance, x: float, y: float, scale: float, size: int, dihedral_index: int
) -> SupportPatch:
    source, annotations = instance.source, instance.image_annotations
    span = max(round(size / scale), 1)
    square, window = crop_square(source.pixels, x - source.left, y - source.top, span)
    pixels = torch.from_numpy(rescale_image(square, size / span)[0]).permute(2, 0, 1)
    pixels = apply_dihedral_to_map(pixels, dihedral_index).contiguous()

    bboxes = annotations.bboxes - 2 * [source.left + window.left, source.top + window.top]
    clipped = bboxes.clip(0, 2 * window[2:])
    indices = np.flatnonzero(compute_box_areas(clipped) > 0).tolist()
    clipped, min_areas = clipped[indices], MIN_VISIBLE_FRACTION * compute_box_areas(bboxes[indices])
    truncations = (compute_box_areas(clipped) < min_areas).tolist()
    boxes, ids = [annotations.boxes[i] for i in indices], [annotations.ids[i] for i in indices]
    is_ignored = [
        not box.is_target or (is_truncated and id != instance.id and box.name != COMPLETE_AREA)
        for box, id, is_truncated in zip(boxes, ids, truncations, strict=True)
    ]
    names = [box.name if box.is_target else DONT_CARE for box in boxes]
    resized = torch.from_numpy(clipped * size / span).float()
    resized = apply_dihedral_to_boxes(resized, size, size, dihedral_index)
    return SupportPatch(hash_pixels(pixels), pixels, resized, names, is_ignored, ids)
