"""Opening an image of any supported format."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np

from mmfsuav.errors import InputError, import_optional_dependency
from mmfsuav.fileio.images.decoded_image import DecodedRaster, read_header, to_bgr_indices
from mmfsuav.fileio.images.files import find_sidecar
from mmfsuav.fileio.images.raster import ArrayRaster, Bands, Raster
from mmfsuav.fileio.images.video import VIDEO_SUFFIXES, Video, read_frame

PHOTO_SUFFIXES = ('.jpg', '.jpeg', '.mpo', '.png', '.bmp', '.webp')
RASTER_SUFFIXES = ('.tif', '.tiff', '.jp2', '.j2k', '.vrt', '.img', '.ntf', '.ecw', '.sid')
# Directories are scanned for these. An explicit path may have any format that GDAL reads.
IMAGE_SUFFIXES = (*PHOTO_SUFFIXES, *RASTER_SUFFIXES)


def open_image(path: Path, bands: Bands = None, frame: int | None = None) -> Raster:
    """Open an image file, or one frame of a video.

    Args:
        path: The file.
        bands: One band, or the red, green and blue bands, numbered from 1.
        frame: The frame index, if ``path`` is a video.

    Returns:
        The image, which is a context manager.

    Raises:
        InputError: If the file is not a readable image.
    """
    if frame is not None:
        return wrap_video_frame(path, read_frame(path, frame), bands)
    try:
        header = read_header(path)
    except InputError:
        if path.suffix.lower() in PHOTO_SUFFIXES or not path.is_file():
            raise
        return _open_with_gdal(path, bands)
    # GDAL ignores a TIFF's orientation tag, which cameras set and georeferenced files do not.
    is_plain_tiff = header.format == 'TIFF' and not header.is_reoriented
    if is_plain_tiff and (header.has_geo_keys or find_spec('rasterio')):
        return _open_with_gdal(path, bands)
    raster = DecodedRaster(path, header, bands)
    if not header.is_reoriented and has_world_file(path) and find_spec('rasterio'):
        with _open_with_gdal(path, None) as gdal_raster:
            raster.georeference = gdal_raster.georeference
    return raster


def has_world_file(path: Path) -> bool:
    """Return whether an image has a world file or a GDAL ``.aux.xml`` sidecar."""
    suffix = path.suffix
    sidecar_suffixes = f'{suffix[:2]}{suffix[-1:]}w', f'{suffix}w', '.wld', f'{suffix}.aux.xml'
    return any(find_sidecar(path, sidecar_suffix) for sidecar_suffix in sidecar_suffixes)


def may_be_georeferenced(path: Path) -> bool:
    """Return whether the file's format or sidecars can hold a georeference, without opening it."""
    suffix = path.suffix.lower()
    return suffix in RASTER_SUFFIXES or (suffix in PHOTO_SUFFIXES and has_world_file(path))


def _open_with_gdal(path: Path, bands: Bands) -> Raster:
    import_optional_dependency('rasterio', 'geo', f'{path}: reading this image')
    from mmfsuav.fileio.images.gdal_raster import GdalRaster

    return GdalRaster(path, bands)


def wrap_video_frame(path: Path, pixels: np.ndarray, bands: Bands) -> Raster:
    """Wrap a decoded BGR frame of the video ``path``. ``bands`` is in file (RGB) order."""
    return ArrayRaster(pixels, to_bgr_indices(bands), str(path))


def read_image_size(path: Path) -> tuple[int, int]:
    """Return the width and height of an image or video, after applying its orientation tag."""
    if path.suffix.lower() in VIDEO_SUFFIXES:
        with Video(path) as video:
            return video.size
    with open_image(path) as raster:
        return raster.width, raster.height


def read_image(path: Path) -> np.ndarray:
    """Read an entire image as BGR uint8, shape (H, W, 3)."""
    with open_image(path) as raster:
        return raster.read()


def find_images_by_stem(path: Path) -> list[Path]:
    """Return the image files that differ from ``path`` only in their suffix."""
    suffixes = (*IMAGE_SUFFIXES, *map(str.upper, IMAGE_SUFFIXES))
    matches: list[Path] = []
    for candidate in map(path.with_suffix, suffixes):
        # On a case-insensitive file system, both spellings of a suffix are the same file.
        if candidate.is_file() and not any(map(candidate.samefile, matches)):
            matches.append(candidate)
    return matches
