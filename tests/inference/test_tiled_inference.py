import threading

import numpy as np
import pytest
from helpers import compute_reference_iou
from scipy import ndimage

from mmfsuav.errors import InputError
from mmfsuav.fileio.images import ArrayRaster
from mmfsuav.inference import TilePass, TilingConfig, run_tiled_inference
from mmfsuav.structures import Boxes, Grid

TIMEOUT_SECONDS = 30


def detect_white_regions(pixels):
    regions = ndimage.find_objects(ndimage.label(pixels[..., 0] > 127)[0])
    bboxes = [[x.start, y.start, x.stop, y.stop] for y, x in regions]
    return Boxes.from_arrays(bboxes, [1] * len(bboxes), [0] * len(bboxes))


@pytest.mark.parametrize('seed', range(12))
def test_run_tiled_inference_returns_image_coordinates_at_any_scale(seed):
    rng, pixels = np.random.default_rng(seed), np.zeros((1003, 1307), np.uint8)
    origins = [np.array([x, y]) * 180 + rng.integers(0, 50, 2) for y, x in np.ndindex(5, 7)]
    expected = [(x, y, x + 100, y + 100) for x, y in origins]
    for x1, y1, x2, y2 in expected:
        pixels[y1:y2, x1:x2] = 255
    grid = Grid.from_max_tile_size(1307, 1003, int(rng.integers(350, 900)), 130)
    tile_pass = TilePass(detect_white_regions, grid, 2 ** rng.uniform(-2.6, 0.6))
    bboxes = run_tiled_inference(ArrayRaster(pixels), tile_pass).corners.tolist()
    assert len(bboxes) == len(expected)
    assert all(max(compute_reference_iou(a, b) for b in bboxes) > 0.85 for a in expected)


def test_run_tiled_inference_reads_next_tile_during_prediction():
    pixels = np.random.default_rng(0).integers(0, 256, (64, 192), np.uint8)
    read_events, predicted_count = [threading.Event() for _ in range(3)], 0

    class ObservedRaster(ArrayRaster):
        def read(self, window, *args):
            read_events[window.left // 64].set()
            return super().read(window, *args)

    def predict_tile(tile):
        nonlocal predicted_count
        predicted_count += 1
        assert read_events[min(predicted_count, 2)].wait(TIMEOUT_SECONDS)
        return Boxes.from_arrays()

    grid = Grid.from_tile_size(192, 64, 64, 0)
    run_tiled_inference(ObservedRaster(pixels), TilePass(predict_tile, grid))
    assert predicted_count == 3


@pytest.mark.parametrize(
    ('size', 'overlap', 'message'),
    [(63, None, 'tile_size .* got 63'), (100, 51, 'got 51'), (None, 7, 'tile_overlap .* got 7')],
)
def test_tiling_config_rejects_out_of_range_sizes(size, overlap, message):
    with pytest.raises(InputError, match=message):
        TilingConfig(size, overlap).validate_sizes()
