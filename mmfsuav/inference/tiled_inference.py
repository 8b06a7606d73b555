"""Run a detector tile by tile over an image of any size."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from mmfsuav.errors import InputError
from mmfsuav.fileio.images import Raster
from mmfsuav.fileio.images.raster import is_blank
from mmfsuav.inference.resize import rescale_image
from mmfsuav.inference.tile_merging import merge_tiles
from mmfsuav.structures import Boxes, Grid, Window
from mmfsuav.structures.boxes import compute_box_areas
from mmfsuav.utils.prefetch import prefetch_items

MIN_TILE_SIZE = 64
_MIN_TILE_OVERLAP = 8


class TilingConfig(NamedTuple):
    """The user's tile size and overlap in image pixels.

    None selects the model's default, and a ``size`` of 0 disables tiling.
    """

    size: int | None = None
    overlap: int | None = None

    def build_grid(
        self, is_exact: bool, default_size: int, default_overlap: int, width: int, height: int
    ) -> Grid:
        """Tile a ``width`` x ``height`` image.

        Args:
            is_exact: Whether tiles must have exactly the tile size, rather than at most that size.
            default_size, default_overlap: The model's values, for the fields that are None.
        """
        if self.size == 0:
            return Grid.from_tile_size(width, height, None, 0)
        size = self.size or default_size
        overlap = min(self.overlap or min(default_overlap, size // 4), size // 2)
        build = Grid.from_tile_size if is_exact else Grid.from_max_tile_size
        return build(width, height, size, overlap)

    def validate_sizes(self) -> None:
        """Raise ``InputError`` if the size or overlap is out of range."""
        if self.size and self.size < MIN_TILE_SIZE:
            raise InputError(
                f'tile_size must be 0 (no tiling) or at least {MIN_TILE_SIZE}, got {self.size}'
            )
        max_overlap = (self.size or np.inf) / 2
        if self.overlap is not None and not _MIN_TILE_OVERLAP <= self.overlap <= max_overlap:
            raise InputError(
                f'tile_overlap must be from {_MIN_TILE_OVERLAP} to half of tile_size '
                f'({self.size}), got {self.overlap}'
            )


class TilePass(NamedTuple):
    """One pass of a detector over an image.

    Attributes:
        predict_tile: Maps a resized (H, W, 3) BGR uint8 tile to the boxes in its pixels.
        grid: The tiles, in image pixels.
        scale: The factor by which each tile is resized.
        name: Prefix of the tile keys, unique among the passes over one image.
    """

    predict_tile: Callable[[np.ndarray], Boxes]
    grid: Grid
    scale: float = 1.0
    name: str = ''


class TileCallback:
    """Callback interface for tiled inference. The default methods do nothing.

    A subclass reports progress, loads or saves tile results so that a run can resume, and
    distributes tiles among processes.
    """

    def add_total(self, tile_count: int) -> None:
        """Announce that ``tile_count`` more tiles will be computed."""

    def load_tile_result(self, tile_key: str) -> Boxes | None:
        """Return the saved result for ``tile_key``, or None if the tile must be computed."""
        return None

    def save_tile_result(self, tile_key: str, detections: Boxes) -> None:
        """Receive the result of a tile that was just computed."""

    def distribute_tiles(
        self, windows: list[Window], predict_tiles: Callable[[list[Window]], list[Boxes]]
    ) -> list[Boxes]:
        """Return ``predict_tiles(windows)``, of which other processes may compute a part."""
        return predict_tiles(windows)


def run_tiled_inference(
    raster: Raster, tile_pass: TilePass, callback: TileCallback | None = None
) -> Boxes:
    """Run ``tile_pass`` on ``raster``, skipping tiles of one uniform color.

    A background thread reads and resizes the next tile during each prediction.

    Returns:
        One box for each object, in image pixels.
    """
    callback = callback or TileCallback()
    predict_tiles = partial(_predict_tiles, raster, tile_pass, callback)
    tile_results = callback.distribute_tiles(tile_pass.grid.list_windows(), predict_tiles)
    return merge_tiles(tile_pass.grid, tile_results)


def _predict_tiles(
    raster: Raster, tile_pass: TilePass, callback: TileCallback, windows: list[Window]
) -> list[Boxes]:
    """Return the detections in each of ``windows``, in unscaled tile pixels."""
    keys = {window: f'{tile_pass.name}:{window.left},{window.top}' for window in windows}
    results = {
        window: saved
        for window, key in keys.items()
        if (saved := callback.load_tile_result(key)) is not None
    }
    pending = [window for window in keys if window not in results]
    callback.add_total(len(pending))
    read_tile = partial(_read_tile, raster, tile_pass.scale)
    with prefetch_items(map(read_tile, pending), len(pending) > 1) as tiles:
        for window, (pixels, scale_factors) in zip(pending, tiles, strict=True):
            boxes = Boxes.from_arrays() if pixels is None else tile_pass.predict_tile(pixels)
            boxes = boxes.with_corners((boxes.corners / scale_factors).clip(0, 2 * window[2:]))
            results[window] = boxes[compute_box_areas(boxes.corners) > 0]
            callback.save_tile_result(keys[window], results[window])
    return [results[window] for window in windows]


def _read_tile(
    raster: Raster, scale: float, window: Window
) -> tuple[np.ndarray | None, np.ndarray]:
    """Return the resized pixels, or None for a blank tile, and the (4,) box scale factors."""
    # Downsampling while reading bounds the memory for a window far larger than the resized tile.
    downsample = max(int(0.5 / scale), 1)
    pixels, scale_factors = rescale_image(raster.read(window, downsample), scale * downsample)
    return None if is_blank(pixels) else pixels, scale_factors / downsample
