import cv2
import numpy as np
import pytest

from mmfsuav.apis.project import tile_cache


@pytest.mark.parametrize('level', range(4))
def test_read_tile_reassembles_the_downscaled_image(tmp_path, monkeypatch, level):
    monkeypatch.setattr(tile_cache, '_MAX_OVERVIEW_SIZE', 500)
    pixels = np.random.default_rng(0).integers(0, 256, (608, 1200, 3), np.uint8)
    cv2.imwrite(path := tmp_path / 'a.png', pixels)
    cache = tile_cache.RasterCache()
    rows = [[cache.read_tile(path, None, None, level, x, y) for x in range(4)] for y in range(3)]
    mosaic = np.vstack(
        [np.hstack([t for t in row if t is not None]) for row in rows if row[0] is not None]
    )
    expected = cv2.resize(pixels, (1200 >> level, 608 >> level), interpolation=cv2.INTER_AREA)
    np.testing.assert_allclose(mosaic.astype(int), expected, atol=1)
