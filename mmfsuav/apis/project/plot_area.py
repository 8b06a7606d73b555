"""Measure the ground area of a plot."""

import math
from typing import NamedTuple

import cv2
import numpy as np
import shapely

from mmfsuav.errors import InputError
from mmfsuav.fileio.images import Raster
from mmfsuav.fileio.images.camera_metadata import read_camera_pose
from mmfsuav.fileio.images.photo_georeference import PhotoGeoreference
from mmfsuav.structures import Window
from mmfsuav.survey.association_config import AssociationConfig

_MAX_MASK_SIZE = 2048
_MIN_NO_DATA_SIZE = 9  # In pixels of the mask. A smaller uniform patch is image content.
_SQUARE_METERS_PER_HECTARE = 1e4


class PlotArea(NamedTuple):
    """An area in hectares ('ha'), or in 'megapixel' if the ground sample distance is unknown."""

    value: float
    unit: str


def measure_plot(
    raster: Raster, shape: shapely.Geometry, association: AssociationConfig
) -> PlotArea:
    """Return the area of the part of ``shape``, in pixels of ``raster``, that has image data."""
    if not raster.georeference and raster.path:
        try:
            pose = read_camera_pose(raster.path, association.overrides)
        except InputError:
            pose = None
        if pose:
            outline = shapely.segmentize(shape, max(raster.width, raster.height) / 32)
            footprint = shapely.transform(outline, PhotoGeoreference.from_pose(pose).to_meters)
            return PlotArea(footprint.area / _SQUARE_METERS_PER_HECTARE, 'ha')
    pixel_count = shape.area * _compute_valid_fraction(raster, shape)
    if raster.georeference:
        try:
            gsd_x, gsd_y = raster.georeference.compute_gsd(shape.centroid.x, shape.centroid.y)
            return PlotArea(pixel_count * gsd_x * gsd_y / _SQUARE_METERS_PER_HECTARE, 'ha')
        except InputError:
            pass  # A local coordinate system has no known unit.
    return PlotArea(pixel_count / 1e6, 'megapixel')


def _compute_valid_fraction(raster: Raster, shape: shapely.Geometry) -> float:
    """Declared no-data is read as black. An undeclared collar is solid black or white."""
    x1, y1, x2, y2 = shape.bounds
    left, top = int(x1), int(y1)
    width, height = min(math.ceil(x2), raster.width) - left, min(math.ceil(y2), raster.height) - top
    if min(width, height) <= 0:
        return 0.0
    shrink = math.ceil(max(width, height) / _MAX_MASK_SIZE)
    pixels = raster.read(Window(left, top, width, height), shrink)
    kernel = np.ones((_MIN_NO_DATA_SIZE, _MIN_NO_DATA_SIZE), np.uint8)
    is_no_data = np.zeros(pixels.shape[:2], bool)
    for value in (0, 255) if raster.georeference else (0,):
        mask = cv2.inRange(pixels, (value,) * 3, (value,) * 3)
        is_no_data |= cv2.morphologyEx(mask, cv2.MORPH_OPEN, kernel) > 0
    if not is_no_data.any():
        return 1.0
    rows, columns = np.indices(is_no_data.shape)
    is_inside = shapely.contains_xy(
        shape, left + shrink * (columns + 0.5), top + shrink * (rows + 0.5)
    )
    return 1 - float(is_no_data[is_inside].mean()) if is_inside.any() else 1.0
