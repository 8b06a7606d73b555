import cv2
import numpy as np
import pytest
from helpers import sample_boxes, write_image

from mmfsuav.datasets.tiles import assign_boxes_to_tiles, get_or_write_tile
from mmfsuav.fileio.annotations.box_clipping import split_into_tiles
from mmfsuav.structures import AnnotatedImage, Box, Grid


def list_tile_windows(*sizes):
    return Grid.from_tile_size(*sizes).list_windows()


@pytest.mark.parametrize('seed', range(30))
def test_tiles_cover_image_and_contain_every_small_box(seed):
    rng = np.random.default_rng(seed)
    width, height = rng.integers(30, 400, 2).tolist()
    size = int(rng.integers(40, 150))
    overlap = int(rng.integers(10, size // 2))
    windows = list_tile_windows(width, height, size, overlap)
    covered = np.zeros((height, width), bool)
    for left, top, tile_width, tile_height in windows:
        assert covered[top : top + tile_height, left : left + tile_width].shape == (
            tile_height,
            tile_width,
        )
        assert (tile_width, tile_height) == (min(size, width), min(size, height))
        covered[top : top + tile_height, left : left + tile_width] = True
    assert covered.all()
    assert len(set(windows)) == len(windows)

    bboxes = sample_boxes(rng, 20, (width - 10, height - 10), (1, 10)).round().tolist()
    boxes = tuple(Box(str(index), *box) for index, box in enumerate(bboxes))
    image = AnnotatedImage(None, width, height, boxes)

    def to_image_coordinates(tiles):
        return [
            Box(box.name, *np.add(box.corners, tile.window[:2] * 2), box.ignored)
            for tile in tiles
            for box in tile.boxes
        ]

    assert set(boxes) <= set(to_image_coordinates(split_into_tiles(image, windows)))
    assert sorted(to_image_coordinates(assign_boxes_to_tiles(image, windows))) == sorted(boxes)


def test_tiling_ignores_heavily_truncated_box():
    image = AnnotatedImage(None, 200, 100, (Box('car', 82, 0, 102, 10),))
    first, second = split_into_tiles(image, list_tile_windows(200, 100, 100, 0))
    assert first.boxes == (Box('car', 82, 0, 100, 10),)
    assert second.boxes == (Box('car', 0, 0, 2, 10, ignored=True),)


def test_tile_cache_has_window_pixels_and_tracks_source_changes(tmp_path):
    path, windows = tmp_path / 'a.png', list_tile_windows(100, 80, 64, 16)
    write_image(path)
    for _ in range(2):
        pixels = cv2.imread(str(path))
        for tile in split_into_tiles(AnnotatedImage(path, 100, 80, ()), windows):
            left, top, _, _ = tile.window
            saved = cv2.imread(str(get_or_write_tile(tile, windows, tmp_path / 'tiles')))
            assert np.array_equal(saved, pixels[top : top + 64, left : left + 64])
        cv2.imwrite(str(path), pixels // 2)
