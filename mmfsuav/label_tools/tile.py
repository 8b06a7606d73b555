"""Splitting large annotated images into a dataset of tiles."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from tqdm import tqdm

from mmfsuav.fileio.annotations import write_coco
from mmfsuav.fileio.annotations.box_clipping import Tile, split_into_tiles
from mmfsuav.fileio.images import Bands, open_image, write_png
from mmfsuav.fileio.images.raster import is_blank
from mmfsuav.fileio.output_manifest import (
    DirectoryLayout,
    check_output_directory,
    open_output_directory,
)
from mmfsuav.structures import AnnotatedImage, AnnotationSet, Grid

LABEL_FILE = 'labels.json'
TILE_LAYOUT = DirectoryLayout('data tile', (LABEL_FILE, 'images/*__*_*_*.png'))


def tile_labels(
    labels: AnnotationSet,
    output_directory: Path,
    size: int,
    overlap: int,
    skip_empty: bool = False,
    bands: Bands = None,
    overwrite: bool = False,
) -> AnnotationSet:
    """Write PNG tiles to ``images/``, and their annotations to the COCO file ``labels.json``.

    Args:
        labels: The output of ``read_labels``.
        output_directory: The dataset's directory.
        size: The tiles' side in pixels.
        overlap: The minimum overlap of adjacent tiles in pixels.
        skip_empty: Whether to skip all tiles without objects, rather than only blank ones.
        bands: The raster bands to read.
        overwrite: Whether to replace files that this command did not write.

    Returns:
        The tiles' annotations.
    """
    output_directory, tile_images = Path(output_directory), []
    image_paths = (image.path for image in labels.images)
    check_output_directory(output_directory, image_paths, overwrite, TILE_LAYOUT)
    with open_output_directory(output_directory, TILE_LAYOUT, overwrite) as staging_directory:
        for index, image in enumerate(tqdm(labels.images, unit='image', disable=None)):
            for (_, window, boxes), pixels in _read_tiles(image, size, overlap, skip_empty, bands):
                name = f'{image.path.stem}__{index}_{window.left}_{window.top}.png'
                write_png(path := staging_directory / 'images' / name, pixels)
                tile_images.append(
                    AnnotatedImage(path, window.width, window.height, boxes, None, image.complete)
                )
        write_coco(staging_directory / LABEL_FILE, AnnotationSet(labels.classes, tile_images))
    image_directory = output_directory / 'images'
    return AnnotationSet(
        labels.classes,
        [image._replace(path=image_directory / image.path.name) for image in tile_images],
    )


def _read_tiles(
    image: AnnotatedImage, size: int, overlap: int, skip_empty: bool, bands: Bands
) -> Iterator[tuple[Tile, np.ndarray]]:
    windows = Grid.from_tile_size(image.width, image.height, size, overlap).list_windows()
    with open_image(image.path, bands, image.frame) as raster:
        for tile in split_into_tiles(image, windows):
            has_objects = any(box.is_target for box in tile.boxes)
            if has_objects or not skip_empty:
                pixels = raster.read(tile.window)
                if has_objects or not is_blank(pixels):
                    yield tile, pixels
