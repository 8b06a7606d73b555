import cv2
import numpy as np
import pytest
import torch
from torchvision.ops import box_iou

from mmfsuav.inference.tile_merging import merge_tiles
from mmfsuav.structures import Boxes, Grid

WIDTH, HEIGHT = 900, 700


def sample_scene(rng):
    """Return rows of adjacent cars that reach the image's edges, and objects larger than a tile."""
    boxes = [(x, y, x + 12, y + 26) for x in range(0, 900, 12) for y in (0, 26, 95, 121, 674)]
    boxes += [(20, 170, 500, 215), (560, 160, 890, 560), (30, 240, 75, 640)]
    for y in range(250, 620, 75):
        for x in range(100, 480, 75):
            left, top = np.array([x, y]) + rng.integers(0, 15, 2)
            boxes.append((left, top, left + rng.integers(8, 60), top + rng.integers(8, 60)))
    return np.array(boxes, float)


def simulate_detector(ground_truth, window, rng):
    """Detect every visible part of an object, however thin, with up to 4% error in each side."""
    bboxes = (ground_truth - 2 * window[:2]).clip(0, 2 * window[2:])
    bboxes = bboxes[(bboxes[:, 2:] > bboxes[:, :2]).all(axis=1)]
    sides = np.minimum(bboxes[:, 2:] - bboxes[:, :2], 50)
    bboxes += rng.uniform(-0.04, 0.04, bboxes.shape) * np.tile(sides, 2)
    scores = rng.uniform(0.4, 1, len(bboxes))
    return Boxes.from_arrays(bboxes.clip(0, 2 * window[2:]), scores, [0] * len(bboxes))


@pytest.mark.parametrize('seed', range(40))
def test_merge_tiles_returns_one_box_per_object_for_any_grid(seed):
    rng = np.random.default_rng(seed)
    ground_truth, tile_size = sample_scene(rng), int(rng.integers(100, 500))
    build_grid = (Grid.from_max_tile_size, Grid.from_tile_size)[seed % 2]
    grid = build_grid(WIDTH, HEIGHT, tile_size, int(rng.integers(20, tile_size // 2)))
    tile_results = [simulate_detector(ground_truth, window, rng) for window in grid.list_windows()]
    merged = merge_tiles(grid, tile_results)
    assert len(merged) == len(ground_truth)
    ious = box_iou(torch.from_numpy(ground_truth), torch.from_numpy(merged.corners))
    assert ious.amax(dim=1).min() > 0.8


@pytest.mark.parametrize('seam', range(150, 300, 25))
def test_merge_tiles_joins_long_diagonal_object(seam):
    mask = cv2.line(np.zeros((300, 500), np.uint8), (100, 50), (350, 250), 1, 24)
    grid = Grid([slice(0, seam + 40), slice(seam, 500)], [slice(0, 300)])
    parts = (cv2.boundingRect(mask[window.slices]) for window in grid.list_windows())
    tile_results = [Boxes.from_arrays([x, y, x + w, y + h], [0.9], [0]) for x, y, w, h in parts]
    x, y, w, h = cv2.boundingRect(mask)
    assert merge_tiles(grid, tile_results).corners.tolist() == [[x, y, x + w, y + h]]


def test_merge_tiles_handles_class_disagreement_and_empty_tiles():
    grid = Grid([slice(0, 120), slice(80, 200)], [slice(0, 100)])
    car = Boxes.from_arrays([89, 5, 109, 25], [0.8], [0])
    van = Boxes.from_arrays([11, 5, 31, 25], [0.6], [1])
    assert len(merge_tiles(grid, [car, van])) == 1
    assert merge_tiles(grid, [Boxes.from_arrays(), Boxes.from_arrays()]).corners.shape == (0, 4)
