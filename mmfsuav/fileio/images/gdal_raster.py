"""Windowed reading of GeoTIFF, JPEG 2000, VRT and GDAL's other raster formats."""

from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
import rasterio
from rasterio.enums import ColorInterp, MaskFlags

from mmfsuav.errors import InputError
from mmfsuav.fileio.images.gdal_env import enter_gdal_env, open_dataset, read_georeference
from mmfsuav.fileio.images.raster import MAX_DECODED_PIXELS, Bands, Raster, check_pixels
from mmfsuav.structures import Window

MAX_RASTER_PIXELS = 200 * 10**9
_RGB = ColorInterp.red, ColorInterp.green, ColorInterp.blue


class GdalRaster(Raster):
    """An image file that GDAL decodes one window at a time."""

    path: Path

    def __init__(self, path: Path, bands: Bands = None) -> None:
        self.name, self.path = str(path), path
        self._dataset = dataset = open_dataset(path)
        if dataset.count == 0:
            raise InputError(
                f'{path}: contains no raster bands, or several subdatasets. Save one as a GeoTIFF'
            )
        self.georeference = read_georeference(path, dataset)
        check_pixels(self.name, dataset.width, dataset.height, MAX_RASTER_PIXELS)
        block_height, block_width = dataset.block_shapes[0]
        check_pixels(f'{path}: each block', block_width, block_height, MAX_DECODED_PIXELS)
        if 'complex' in dataset.dtypes[0]:
            raise InputError(
                f'{path}: data type {dataset.dtypes[0]} is unsupported. Save the amplitude instead'
            )
        super().__init__(self.name, dataset.width, dataset.height, bands)

    def __exit__(self, *exc_info: object) -> None:
        self._dataset.close()

    def _read_raw(self, window: Window) -> tuple[np.ndarray, np.ndarray | None]:
        dataset, gdal_window = self._dataset, rasterio.windows.Window(*window)
        with enter_gdal_env(self.path):
            planes = dataset.read(self._band_numbers, window=gdal_window)
            values = planes[0, ..., None] if len(planes) == 1 else _interleave_planes(planes)
            flags, valid_mask = dataset.mask_flag_enums[self._band_numbers[0] - 1], None
            # In uint8 data, white roofs and black cars also have the no-data value, so it is kept.
            if flags == [MaskFlags.per_dataset] or (
                MaskFlags.nodata in flags and values.dtype != np.uint8
            ):
                valid_mask = dataset.read_masks(self._band_numbers, window=gdal_window).any(axis=0)
            if ColorInterp.alpha in dataset.colorinterp:
                alpha_band = dataset.colorinterp.index(ColorInterp.alpha) + 1
                if alpha_band not in self._band_numbers:
                    is_opaque = dataset.read(alpha_band, window=gdal_window) > 0
                    valid_mask = is_opaque if valid_mask is None else valid_mask & is_opaque
            if dataset.colorinterp[0] == ColorInterp.palette:
                values = self._palette[planes[0]]
        return values, valid_mask

    @cached_property
    def _band_numbers(self) -> list[int]:
        colors = self._dataset.colorinterp
        data_bands = [band for band, color in enumerate(colors, 1) if color != ColorInterp.alpha]
        default_bands = data_bands if len(data_bands) in (1, 3) else None
        if set(_RGB) <= set(colors):
            default_bands = [colors.index(color) + 1 for color in _RGB]
        return self._select_bands(len(colors), default_bands)

    @cached_property
    def _palette(self) -> np.ndarray:
        colormap = self._dataset.colormap(1)
        return np.array([colormap[index][2::-1] for index in range(len(colormap))], np.uint8)


def _interleave_planes(planes: np.ndarray) -> np.ndarray:
    """Convert (C, H, W) to (H, W, C). For uint8, OpenCV is several times faster than numpy."""
    return cv2.merge(list(planes)) if planes.dtype == np.uint8 else planes.transpose(1, 2, 0)
