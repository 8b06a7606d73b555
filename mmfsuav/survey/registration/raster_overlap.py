"""Finding the boxes of overlapping or adjacent georeferenced rasters that show one object."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import shapely

from mmfsuav.fileio.images.georeference import WGS84, Georeference
from mmfsuav.structures import AnnotatedImage, to_xyxy_array
from mmfsuav.structures.boxes import to_polygons
from mmfsuav.survey.registration.grouping import BoxGroups

_BORDER_PIXELS = 3  # a box this close to its raster's border may be truncated
_MIN_OVERLAP = 0.5  # intersection over the smaller area


def associate_across_rasters(
    images: Sequence[AnnotatedImage], georeferences: Sequence[Georeference]
) -> list[list[tuple[Path, int]]]:
    """Group the boxes of ``images`` by the object that they show.

    Returns:
        For each object, its boxes' rasters and their indices there.
    """
    columns = [_project_boxes(*pair) for pair in zip(images, georeferences, strict=True)]
    shapes, extended, is_truncated = map(np.concatenate, zip(*columns, strict=True))
    image_indices = np.arange(len(images)).repeat([len(image.boxes) for image in images])
    names = np.array([box.name for image in images for box in image.boxes])
    first, second = shapely.STRtree(extended).query(extended)
    is_candidate = (image_indices[first] < image_indices[second]) & (names[first] == names[second])
    first, second = first[is_candidate], second[is_candidate]
    overlaps, ious = _compute_overlaps(shapes[first], shapes[second])
    # The parts of an object in two adjacent rasters only touch, unless they are extended.
    seam_overlaps, seam_ious = _compute_overlaps(extended[first], extended[second])
    is_split = is_truncated[first] & is_truncated[second] & (seam_overlaps > _MIN_OVERLAP)
    order = np.lexsort((-seam_ious, -ious))
    order = order[((overlaps > _MIN_OVERLAP) | is_split)[order]]
    groups = BoxGroups(image_indices.tolist())
    for pair in zip(first[order].tolist(), second[order].tolist(), strict=True):
        if groups.can_merge(*pair):
            groups.merge_groups(*pair)
    members = [(image.path, index) for image in images for index in range(len(image.boxes))]
    return [[members[index] for index in group] for group in groups.list_groups()]


def _project_boxes(
    image: AnnotatedImage, georeference: Georeference
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the boxes' polygons, the same extended past the border, and which touch it."""
    bboxes = to_xyxy_array(image.boxes)
    gaps = np.c_[bboxes[:, :2], (image.width, image.height) - bboxes[:, 2:]]
    is_at_border = gaps <= _BORDER_PIXELS
    lengths = (bboxes[:, 2:] - bboxes[:, :2]).max(axis=1, keepdims=True)
    polygons = []
    for corners in (bboxes, bboxes + is_at_border * lengths * [-1, -1, 1, 1]):
        # Ratios of small areas are the same in degrees as in meters.
        rings = georeference.to_map(to_polygons(corners), WGS84)
        is_valid = np.isfinite(rings).all(axis=(1, 2)) & (np.ptp(rings[..., 0], axis=1) < 180)
        polygons.append(np.full(len(rings), None, object))
        polygons[-1][is_valid] = shapely.polygons(rings[is_valid])
    return polygons[0], polygons[1], is_at_border.any(axis=1)


def _compute_overlaps(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each pair of polygons' intersection over the smaller area, and over the union."""
    shared = shapely.area(shapely.intersection(first, second))
    areas = np.stack([shapely.area(first), shapely.area(second)]).clip(min=1e-30)
    return shared / areas.min(axis=0), shared / (areas.sum(axis=0) - shared)
