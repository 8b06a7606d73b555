"""Photos, arrays, GeoTIFFs and video frames behind one windowed-read interface, ``Raster``."""

from mmfsuav.fileio.images.decoded_image import write_png
from mmfsuav.fileio.images.georeference import Georeference
from mmfsuav.fileio.images.loader import (
    IMAGE_SUFFIXES,
    find_images_by_stem,
    open_image,
    read_image,
    read_image_size,
)
from mmfsuav.fileio.images.raster import ArrayRaster, Bands, Raster
from mmfsuav.fileio.images.video import VIDEO_SUFFIXES, Video

__all__ = [
    'IMAGE_SUFFIXES',
    'VIDEO_SUFFIXES',
    'ArrayRaster',
    'Bands',
    'Georeference',
    'Raster',
    'Video',
    'find_images_by_stem',
    'open_image',
    'read_image',
    'read_image_size',
    'write_png',
]
