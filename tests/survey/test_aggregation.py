"""Duplicate files and overlapping rasters."""

import shutil

import cv2
import numpy as np
import pytest
from helpers import RedDetector, write_geotiff
from survey_helpers import run_survey
from video_helpers import draw_discs, encode_clip, generate_ground

from mmfsuav.datasets.synthetic.disc_scene import DiscScene
from mmfsuav.survey.runner import SurveyRunner

SCENE = DiscScene((300, 200), 40, radius=8, is_textured=False)(0)


def write_tile(path, left, top, right, bottom, shift=0):
    planes = SCENE[top:bottom, left:right, ::-1].transpose(2, 0, 1)
    return write_geotiff(
        path, planes, transform=(0.1, 0, 5e5 + left / 10 + shift, 0, -0.1, 5e6 - top / 10)
    )


def test_identical_images_count_once_and_are_named(tmp_path):
    for name in ('a.png', 'a copy.png', 'a.bmp'):
        cv2.imwrite(tmp_path / name, SCENE)
    cv2.imwrite(tmp_path / 'b.png', SCENE[::-1])
    result = run_survey(tmp_path)
    assert (result.counts(), result.labels.counts()) == ({'disc': 80}, {'disc': 160})
    assert result.notes == [
        '2 duplicate files not counted again: a copy.png = a.bmp, a.png = a.bmp'
    ]
    unlinked = SurveyRunner([tmp_path]).run(RedDetector())
    assert unlinked.counts() == {'disc': 160}
    assert 'a copy.png = a.bmp' in unlinked.warnings[0]


def test_images_that_differ_outside_the_fingerprint_are_not_duplicates(tmp_path):
    pixels = np.zeros((16, 9000, 3), np.uint8)
    pixels[4:8, 30:34] = 0, 0, 255
    cv2.imwrite(tmp_path / 'a.png', pixels)
    cv2.imwrite(tmp_path / 'b.png', np.roll(pixels, 10, axis=1))
    assert run_survey(tmp_path).counts() == {'disc': 2}


def test_a_copy_of_a_video_counts_once(tmp_path):
    frame = draw_discs(generate_ground(128, 96), [(40, 40)])
    shutil.copy(encode_clip(tmp_path / 'a.mp4', [frame] * 6), tmp_path / 'a copy.mp4')
    result = run_survey(tmp_path)
    assert result.counts() == {'disc': 1}
    assert 'a copy.mp4 = a.mp4' in result.notes[0]


@pytest.mark.parametrize('overlap', [0, 3, 40])
def test_tiles_of_one_raster_count_each_object_once(tmp_path, overlap):
    pytest.importorskip('rasterio')
    for left in (0, 100, 200):
        for top in (0, 100):
            path = tmp_path / f'{left}_{top}.tif'
            write_tile(path, left, top, left + 100 + overlap, top + 100 + overlap)
    result = run_survey(tmp_path)
    assert result.labels.counts()['disc'] > 40
    assert result.counts() == {'disc': 40}
    assert 'overlapping or adjacent rasters' in result.notes[0]


def test_identical_rasters_of_different_ground_add_up(tmp_path):
    pytest.importorskip('rasterio')
    for shift in (0, 1000):
        write_tile(tmp_path / f'{shift}.tif', 0, 0, 300, 200, shift)
    result = run_survey(tmp_path)
    assert (result.counts(), result.notes) == ({'disc': 80}, [])
