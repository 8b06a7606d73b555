import json

import numpy as np
import pytest
import shapely
from helpers import TRANSFORM, UTM, IntensityDetector, limit_file_size, paint_boxes, write_geotiff
from survey_helpers import BOXES, PIXELS, list_corners, read_rows

from mmfsuav.fileio.annotations import read_labels
from mmfsuav.fileio.images import write_png
from mmfsuav.fileio.results.writers import write_result
from mmfsuav.survey.runner import SurveyRunner

pyogrio = pytest.importorskip('pyogrio')
SUFFIXES = '.gpkg', '.geojson', '.csv', '.json'


def write_raster(path, boxes=BOXES):
    path.parent.mkdir(parents=True, exist_ok=True)
    return write_geotiff(path, paint_boxes(boxes, 400, 300).transpose(2, 0, 1))


def list_centroids(shapes):
    return sorted(shape.centroid.coords[0] for shape in shapes)


def test_write_result_stores_map_positions_in_every_format(tmp_path):
    from rasterio.warp import transform

    out = [tmp_path / f'result{suffix}' for suffix in SUFFIXES]
    SurveyRunner([write_raster(tmp_path / 'ortho.tif')], out).run(IntensityDetector())
    a, b, c, d, e, f = TRANSFORM
    centers = [((x1 + x2) / 2, (y1 + y2) / 2) for x1, y1, x2, y2 in BOXES]
    utm = np.array(sorted((a * x + b * y + c, d * x + e * y + f) for x, y in centers))
    degrees = np.transpose(transform(UTM, 'EPSG:4326', *utm.T))

    meta, _, shapes, _ = pyogrio.raw.read(out[0])
    assert meta['crs'] == UTM
    np.testing.assert_allclose(list_centroids(shapely.from_wkb(shapes)), utm, atol=0.005, rtol=0)
    document = json.loads(out[1].read_text())
    shapes = [shapely.geometry.shape(feature['geometry']) for feature in document['features']]
    assert 'crs' not in document
    assert all(shape.exterior.is_ccw for shape in shapes)
    np.testing.assert_allclose(list_centroids(shapes), degrees, atol=5e-8, rtol=0)
    table = sorted((float(row['longitude']), float(row['latitude'])) for row in read_rows(out[2]))
    np.testing.assert_allclose(table, degrees, atol=5e-8, rtol=0)
    for path in out:
        np.testing.assert_allclose(np.round(list_corners(read_labels(path).images[0]), 1), BOXES)


@pytest.mark.parametrize('suffix', SUFFIXES)
@pytest.mark.parametrize('box_count', [0, 2])
def test_write_result_records_thresholds_classes_and_empty_images(tmp_path, suffix, box_count):
    paths = [
        write_raster(tmp_path / 'a.tif', BOXES[:box_count]),
        write_raster(tmp_path / 'b.tif', []),
    ]
    detector, out = IntensityDetector(), tmp_path / f'result{suffix}'
    detector.class_names, detector.default_score_thr = ('car', 'ipê'), 0.4
    detector.score_thresholds = {'car': 0.25, 'ipê': 0.6}
    SurveyRunner(paths, [out]).run(detector)
    labels = read_labels(out)
    assert labels.counts() == {'car': box_count, 'ipê': 0}
    assert [image.path for image in labels.images] == paths
    assert labels.result_info[:2] == (detector.score_thresholds, 0.4)


@pytest.mark.parametrize('suffix', SUFFIXES)
@pytest.mark.parametrize('fraction', [0.05, 0.5, 0.99])
def test_write_result_keeps_the_old_file_on_a_full_disk(tmp_path, suffix, fraction):
    result = SurveyRunner([write_raster(tmp_path / 'ortho.tif')]).run(IntensityDetector())
    write_result(out := tmp_path / f'result{suffix}', result)
    contents = {path: path.read_bytes() for path in tmp_path.glob('result*')}
    file_names = set(tmp_path.iterdir())
    with (
        limit_file_size(int(fraction * len(contents[out]))),
        pytest.raises(OSError, match='result'),
    ):
        write_result(out, result)
    assert {path: path.read_bytes() for path in contents} == contents
    assert set(tmp_path.iterdir()) == file_names
    SurveyRunner([tmp_path / 'ortho.tif'], [out])  # A rerun needs no --overwrite.


@pytest.mark.parametrize('suffix', SUFFIXES[:3])
def test_write_result_distinguishes_images_with_the_same_name(tmp_path, suffix):
    directory = tmp_path / 'Birds! (a;b)'
    paths = [
        write_raster(directory / month / 'ortho.tif', BOXES[:box_count])
        for box_count, month in enumerate(('june', 'may', 'next'), start=1)
    ]
    SurveyRunner(paths[:2], [out := directory / f'result{suffix}']).run(IntensityDetector())
    images = read_labels(out, images=paths[2:]).images
    assert [(image.path, len(image.boxes)) for image in images] == [(paths[0], 1), (paths[1], 2)]


def test_write_geopackage_gives_boxes_without_a_position_no_geometry(tmp_path):
    write_raster(tmp_path / 'ortho.tif', BOXES[:1])
    write_png(tmp_path / 'photo.png', PIXELS)
    result = SurveyRunner([tmp_path], [out := tmp_path / 'result.gpkg']).run(IntensityDetector())
    assert pyogrio.list_layers(out)[:, 0].tolist() == ['detections']
    assert [shape is None for shape in pyogrio.raw.read(out)[2]] == [False, *[True] * 4]
    assert 'photo.png' in result.warnings[0]


def test_write_csv_escapes_spreadsheet_formulas(tmp_path):
    class_name, file_name = '=<b>"a",\n{{ 1 }}</script>', '@<i onload=x>.png'
    write_png(tmp_path / file_name, PIXELS)
    SurveyRunner([tmp_path], [out := tmp_path / 'result.csv']).run(IntensityDetector(class_name))
    cells = {(row['file'], row['class']) for row in read_rows(out)}
    assert cells == {(f"'{file_name}", f"'{class_name}")}
