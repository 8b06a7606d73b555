from itertools import pairwise

import numpy as np
import pytest

from mmfsuav.errors import InputError
from mmfsuav.structures import Grid, split_evenly


def test_split_evenly_returns_fewest_equal_covering_spans():
    rng = np.random.default_rng(0)
    for _ in range(2000):
        length, max_size = int(rng.integers(1, 300)), int(rng.integers(1, 60))
        overlap = int(rng.integers(max_size))
        spans = split_evenly(length, max_size, overlap)
        assert (spans[0].start, spans[-1].stop) == (0, length)
        assert {span.stop - span.start for span in spans} == {spans[0].stop}
        assert spans[0].stop <= max_size
        assert all(a.stop - b.start >= overlap for a, b in pairwise(spans))
        assert len(spans) == 1 or (len(spans) - 1) * (max_size - overlap) + overlap < length


def test_grid_aligns_tiles_to_32_and_keeps_overlap():
    rng = np.random.default_rng(0)
    for _ in range(500):
        width, size = int(rng.integers(1, 9000)), int(rng.integers(256, 1500))
        spans = Grid.from_max_tile_size(width, 10, size, 64).columns
        assert (spans[0].start, spans[-1].stop) == (0, width)
        assert all(span.start % 32 == 0 and span.stop - span.start < size + 32 for span in spans)
        assert all(a.stop - b.start >= 64 for a, b in pairwise(spans))


def test_grid_rejects_overlap_equal_to_tile_size():
    with pytest.raises(InputError, match=r'less than the tile size \(64\), got 64'):
        Grid.from_tile_size(100, 100, 64, 64)
