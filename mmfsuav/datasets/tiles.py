"""Tiles of training images, cached as files that mmdet's pipelines can load."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from mmfsuav.fileio.annotations.box_clipping import Tile, clip_box_to_window
from mmfsuav.fileio.images import open_image, write_png
from mmfsuav.structures import AnnotatedImage, Box, Window
from mmfsuav.utils.files import get_file_signature


def assign_boxes_to_tiles(image: AnnotatedImage, windows: Sequence[Window]) -> list[Tile]:
    """Assign each box only to the window that contains most of it, so that it remains one shot.

    Args:
        image: A support image.
        windows: The windows that cover it.

    Returns:
        The tiles that received a box.
    """
    boxes_by_window: dict[Window, list[Box]] = defaultdict(list)
    for box in image.boxes:
        best_window = max(windows, key=lambda window: clip_box_to_window(window, box).area)
        clipped = clip_box_to_window(best_window, box)
        boxes_by_window[best_window].append(clipped._replace(ignored=False))
    return [Tile(image, window, tuple(boxes)) for window, boxes in boxes_by_window.items()]


def get_or_write_tile(tile: Tile, all_windows: Iterable[Window], cache_directory: Path) -> Path:
    """Return the path of an image file that contains exactly the tile's pixels.

    Args:
        tile: The tile.
        all_windows: All windows of the tile's image. On a cache miss all of them are written, so
            that the image is decoded once.
        cache_directory: The directory of the PNG files.

    Returns:
        A cached file, or the original image if the tile covers it.
    """
    image = tile.image
    if tile.window == Window(0, 0, image.width, image.height) and image.frame is None:
        return image.path
    signature = os.fsencode(f'{get_file_signature(image.path)}:{image.frame}')
    prefix = f'{image.path.stem}_{hashlib.sha256(signature).hexdigest()[:12]}'

    def get_tile_path(window: Window) -> Path:
        left, top, width, height = window
        return cache_directory / f'{prefix}_{left}_{top}_{width}x{height}.png'

    if not get_tile_path(tile.window).exists():
        with open_image(image.path, frame=image.frame) as raster:
            for window in all_windows:
                write_png(get_tile_path(window), raster.read(window))
    return get_tile_path(tile.window)
