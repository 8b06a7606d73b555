"""Sample tiles of the user's images, and label them with the teacher."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mmfsuav.fileio.annotations import SupportImage, SupportSet
from mmfsuav.fileio.annotations.box_clipping import split_into_tiles
from mmfsuav.fileio.images import (
    ArrayRaster,
    Bands,
    Raster,
    Video,
    open_image,
    read_image,
    write_png,
)
from mmfsuav.fileio.images.raster import is_blank
from mmfsuav.fileio.images.video import is_video
from mmfsuav.inference import override_with_annotations
from mmfsuav.inference.resize import rescale_image
from mmfsuav.structures import Box, Boxes, Grid, Window
from mmfsuav.structures.annotations import AnnotatedImage, sample_evenly
from mmfsuav.utils.prefetch import prefetch_items

_TILE_SIZE = 1280  # at the student's scale
_MAX_FRAMES_PER_VIDEO = 60
_MAX_TILES, _MAX_SUPPORT_CROPS = 400, 24
# Of the tiles without annotations, the second of every five is held out.
_HELD_OUT_PERIOD, _HELD_OUT_POSITION = 5, 2

type Teacher = Callable[[Raster], Boxes]


class PseudoLabelSplit(NamedTuple):
    """Saved tiles with their pseudo-labels, at the student's scale."""

    train: list[AnnotatedImage]
    held_out: list[AnnotatedImage]

    def upscale_images(self, scale: float) -> PseudoLabelSplit:
        """Resize every tile by ``scale``, overwriting its file."""

        def upscale(tiles: list[AnnotatedImage]) -> list[AnnotatedImage]:
            return [_save_tile(t.path, read_image(t.path), t.boxes, scale) for t in tiles]

        return PseudoLabelSplit(upscale(self.train), upscale(self.held_out))


class TileLocation(NamedTuple):
    path: Path
    frame: int | None
    window: Window


def sample_tile_locations(inputs: Sequence[Path], scale: float, bands: Bands) -> list[TileLocation]:
    """Return at most 400 tiles of the images and videos ``inputs``, in a seeded random order."""
    locations = []
    for path in inputs:
        frames: list[int | None] = [None]
        if is_video(path):
            with Video(path) as video:
                frames = [*sample_evenly(range(max(video.frame_count, 1)), _MAX_FRAMES_PER_VIDEO)]
        with open_image(path, bands, frames[0]) as raster:
            tile_size = round(_TILE_SIZE / scale)
            windows = Grid.from_max_tile_size(raster.width, raster.height, tile_size, 0)
        locations += [
            TileLocation(path, frame, window)
            for frame in frames
            for window in windows.list_windows()
        ]
    order = np.random.default_rng(0).permutation(len(locations))
    return [locations[index] for index in order[:_MAX_TILES]]


class PseudoLabelWriter:
    """Labels tiles and saves them as PNG files. The user's annotations override the teacher.

    Args:
        teacher: Maps an unscaled tile to its detections.
        support_set: The teacher's examples. Their crops are always training tiles.
        scale: The student's scale, at which the tiles are saved.
        bands: The band selection for reading the images.
        output_directory: The directory for the PNG files.
    """

    def __init__(
        self,
        teacher: Teacher,
        support_set: SupportSet,
        scale: float,
        bands: Bands,
        output_directory: Path,
    ) -> None:
        self.teacher, self.support_set, self.scale, self.bands = teacher, support_set, scale, bands
        self.output_directory, self._tile_count = output_directory, 0

    def write_tiles(
        self, locations: Sequence[TileLocation], is_budget_spent: Callable[[int], bool]
    ) -> PseudoLabelSplit:
        """Label the support crops, then the tiles at ``locations`` in order.

        Args:
            is_budget_spent: Receives the number of scaled pixels labeled at ``locations`` so far,
                and returns True to stop. It is not called until one tile has been held out.
        """
        split = PseudoLabelSplit(list(self._write_support_crops()), [])
        unannotated_count = pixel_count = 0
        with prefetch_items(self._read_tiles(locations)) as tiles:
            for pixels, annotations in tiles:
                # The student trains on the surroundings of annotations, so those cannot test it.
                unannotated_count += not annotations
                position = unannotated_count % _HELD_OUT_PERIOD
                is_held_out = not annotations and position == _HELD_OUT_POSITION
                tile = self._write_tile(pixels, annotations)
                (split.held_out if is_held_out else split.train).append(tile)
                pixel_count += tile.width * tile.height
                if split.held_out and is_budget_spent(pixel_count):
                    break
        return split

    def _read_tiles(
        self, locations: Sequence[TileLocation]
    ) -> Iterator[tuple[np.ndarray, tuple[Box, ...]]]:
        """Yield the pixels and the user's annotations of each tile that is not blank."""
        support_images = {image.fingerprint: image for image in self.support_set.images}
        for path, frame, window in locations:
            with open_image(path, self.bands, frame) as raster:
                pixels, image = raster.read(window), support_images.get(raster.fingerprint)
            if not is_blank(pixels):
                yield pixels, _crop_annotations(image, window) if image else ()

    def _write_support_crops(self) -> Iterator[AnnotatedImage]:
        crops = [(image, crop) for image in self.support_set.images for crop in image.crops]
        for image, crop in sample_evenly(crops, _MAX_SUPPORT_CROPS):
            yield self._write_tile(crop.pixels, _crop_annotations(image, crop.window))

    def _write_tile(self, pixels: np.ndarray, annotations: Sequence[Box]) -> AnnotatedImage:
        raster, class_names = ArrayRaster(pixels), self.support_set.classes
        annotated_tile = SupportSet(class_names, [SupportImage.from_array(pixels, annotations)])
        boxes = override_with_annotations(self.teacher(raster), raster, annotated_tile)
        self._tile_count += 1
        path = self.output_directory / f'{self._tile_count:04}.png'
        return _save_tile(path, pixels, boxes.iter_boxes(class_names), self.scale)


def _save_tile(
    path: Path, pixels: np.ndarray, boxes: Iterable[Box], scale: float
) -> AnnotatedImage:
    pixels = rescale_image(pixels, scale)[0]
    write_png(path, pixels)
    size = pixels.shape[1], pixels.shape[0]
    scaled_boxes = tuple(box.scale_by(scale).clip_to_image(*size) for box in boxes)
    return AnnotatedImage(path, *size, scaled_boxes)


def _crop_annotations(image: SupportImage, window: Window) -> tuple[Box, ...]:
    annotated_image = AnnotatedImage(Path(), image.width, image.height, image.boxes)
    return split_into_tiles(annotated_image, [window])[0].boxes
