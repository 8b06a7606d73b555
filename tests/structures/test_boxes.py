import numpy as np
import pytest
import shapely
import torch
from helpers import sample_boxes

from mmfsuav.structures import Box, count_boxes
from mmfsuav.structures.boxes import compute_box_areas, compute_overlaps, find_duplicate_pairs


def compute_polygon_overlaps(first, second):
    """Return shapely's (N, M) overlaps for each mode."""
    first, second = shapely.box(*first.T)[:, None], shapely.box(*second.T)
    intersection = shapely.area(shapely.intersection(first, second))
    return dict(
        iou=intersection / shapely.area(shapely.union(first, second)),
        iof=intersection / shapely.area(first),
        iomin=intersection / np.minimum(shapely.area(first), shapely.area(second)),
    )


@pytest.fixture(params=range(5))
def box_arrays(request):
    rng = np.random.default_rng(request.param)
    return [sample_boxes(rng, count, 80).astype(float) for count in (30, 40)]


def test_compute_overlaps_matches_shapely(box_arrays):
    first, second = box_arrays
    for mode, expected in compute_polygon_overlaps(first, second).items():
        np.testing.assert_allclose(compute_overlaps(first[:, None], second, mode), expected)


def test_find_duplicate_pairs_matches_exhaustive_search(box_arrays):
    overlaps = compute_polygon_overlaps(*box_arrays)
    expected = np.argwhere((overlaps['iou'] > 0.3) | (overlaps['iof'] > 0.7)).tolist()
    assert expected
    assert sorted(find_duplicate_pairs(*box_arrays, iou=0.3, iof=0.7).T.tolist()) == expected


@pytest.mark.parametrize('mode', ['iou', 'iof', 'iomin'])
def test_compute_overlaps_is_zero_for_empty_boxes(mode):
    point = np.array([[5.0, 5, 5, 5]])
    assert compute_overlaps(point, point, mode).tolist() == [0]


def test_box_area_agrees_for_records_arrays_and_tensors():
    rows, expected = [[1, 2, 4, 6], [4, 6, 1, 2], [1, 6, 4, 2], [1, 2, 1, 9]], [12, 0, 0, 0]
    assert [Box('a', *row).area for row in rows] == expected
    assert compute_box_areas(np.array(rows)).tolist() == expected
    assert compute_box_areas(torch.tensor(rows)).tolist() == expected


def test_count_boxes_excludes_ignored_and_below_threshold():
    box = Box('car', 0, 0, 5, 5)
    boxes = box, box._replace(ignored=True), box._replace(below_threshold=True)
    assert count_boxes(['car', 'van'], boxes) == dict(car=1, van=0)
