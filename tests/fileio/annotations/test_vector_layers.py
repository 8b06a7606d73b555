import json

import numpy as np
import pytest
import shapely
from helpers import UTM, make_box_polygon, write_geotiff, write_layer

from mmfsuav.errors import InputError
from mmfsuav.fileio.annotations import load_examples, read_labels

pytest.importorskip('pyogrio')
BOXES = [(10, 20, 50, 40), (300, 200, 330, 260)]


def write_boxes(path, crs=UTM, shapes=None, **fields):
    return write_layer(path, shapes or [make_box_polygon(box, crs) for box in BOXES], crs, **fields)


@pytest.fixture
def ortho(tmp_path):
    return write_geotiff(tmp_path / 'ortho.tif', np.full((3, 300, 400), 9, np.uint8))


@pytest.mark.parametrize('suffix', ['.geojson', '.gpkg', '.shp'])
@pytest.mark.parametrize('crs', [UTM, 'EPSG:4326', 'EPSG:3857', 'EPSG:3035'])
def test_layer_in_any_crs_projects_to_pixels(ortho, suffix, crs):
    layer = write_boxes(
        ortho.with_name(f'annotations{suffix}'), crs, Class=['Hay bale', 'hay_bale']
    )
    classes, (image,) = read_labels(layer)[:2]
    assert (classes, image.path) == (('Hay bale',), ortho)
    np.testing.assert_allclose([box.corners for box in image.boxes], BOXES, atol=0.1)


def test_layer_name_is_default_class(ortho):
    shapes = [make_box_polygon(BOXES[0], UTM), None]
    examples = load_examples(
        write_boxes(ortho.with_name('cows.gpkg'), UTM, shapes, name=[None, None])
    )
    assert examples.classes == ('cows',)
    assert examples.images[0].crops[0].pixels.shape == (283, 283, 3)


def test_layer_on_two_images_is_ambiguous(ortho):
    later = write_geotiff(ortho.with_name('later.tif'), np.zeros((1, 300, 400), np.uint8))
    layer = write_boxes(ortho.with_name('a.gpkg'), UTM)
    with pytest.raises(InputError, match='may be drawn on'):
        read_labels(layer)
    assert read_labels(layer, later).images[0].path == later
    assert read_labels(layer, images=[ortho]).images[0].path == ortho


def test_layer_error_names_feature(ortho):
    path = ortho.with_name('a.geojson')
    with pytest.raises(InputError, match=r'features\[0\]: a LineString has no size'):
        read_labels(write_boxes(path, UTM, [shapely.LineString([(1, 2), (3, 4)])]))
    with pytest.raises(InputError, match=r"features\[1\]: its 'label' is empty"):
        read_labels(write_boxes(path, UTM, label=['a', None]))
    document = json.loads(write_boxes(path, UTM).read_text())
    del document['crs']
    path.write_text(json.dumps(document))
    with pytest.raises(InputError, match=r'features\[0\]: lies outside ortho.tif.*EPSG:4326'):
        read_labels(path)


@pytest.mark.parametrize('crs', [UTM, 'EPSG:4326', 'EPSG:3857'])
def test_layer_point_accepts_size_in_meters(ortho, crs):
    point = make_box_polygon((100, 100, 140, 140), crs).centroid
    (image,) = read_labels(
        write_boxes(ortho.with_name('a.gpkg'), crs, [point]), object_size='2m'
    ).images
    np.testing.assert_allclose(image.boxes[0].corners, (100, 100, 140, 140), atol=0.2)


@pytest.mark.parametrize(
    ('fields', 'expected'),
    [
        (dict(species=['oak', 'oak', 'negative'], height=[1.5, 2, 3]), ('oak', 'negative')),
        (dict(Art=['oak', 'elm', 'oak'], notes=['dead', None, None]), ('oak', 'elm')),
        (dict(label=['oak'] * 3, health=['good', 'bad', 'good']), ('oak',)),
        (dict(id=[1, 2, 3]), ('trees',)),
        (dict(species=['oak'] * 3, name=['a', 'b', 'a']), "'species' or 'name'"),
        (dict(tag=['T1', 'T2', 'T3']), "'tag'"),
        (dict(code=[4, 7, 4]), "'code'"),
    ],
)
def test_class_field_is_inferred_unless_ambiguous(ortho, fields, expected):
    layer = write_boxes(
        ortho.with_name('trees.gpkg'), UTM, [make_box_polygon(BOXES[0])] * 3, **fields
    )
    if isinstance(expected, tuple):
        assert read_labels(layer).classes == expected
        return
    with pytest.raises(InputError, match=f'{expected}. Name it with --class-field'):
        read_labels(layer)
    name, values = next(iter(fields.items()))
    assert set(read_labels(layer, class_field=name.upper()).classes) == set(map(str, values))
    assert read_labels(layer, class_field='none').classes == ('trees',)


def test_result_of_release_0_1_finds_image_by_name(ortho, tmp_path):
    (tmp_path / 'out').mkdir()
    fields = dict(label=['a'] * 2, score=[0.9] * 2, file=['ortho.tif'] * 2)
    layer = write_boxes(tmp_path / 'out/result.gpkg', **fields)
    later = write_geotiff(tmp_path / 'later.tif', np.zeros((1, 300, 400), np.uint8))
    assert [image.path for image in read_labels(layer, images=[later, ortho]).images] == [ortho]
    with pytest.raises(InputError, match=r'its features are from ortho\.tif.*--image-root'):
        read_labels(layer, images=[later])


@pytest.mark.parametrize('root_type', ['Feature', 'Polygon'])
@pytest.mark.parametrize('file_name', ['cows.geojson', 'cows.json'])
def test_geojson_root_may_be_feature_or_geometry(ortho, root_type, file_name):
    geometry = shapely.geometry.mapping(make_box_polygon(BOXES[0], 'EPSG:4326'))
    feature = dict(type='Feature', properties=None, geometry=geometry)
    path = ortho.with_name(file_name)
    path.write_text(json.dumps(feature if root_type == 'Feature' else geometry))
    (box,) = read_labels(path).images[0].boxes
    assert (box.name, box.corners) == ('cows', pytest.approx(BOXES[0], abs=0.1))


@pytest.mark.parametrize('pattern', ['trees.*', 'trees.[dpc]*'], ids=['all', 'sidecars'])
def test_shapefile_accepts_uppercase_suffixes(ortho, pattern):
    write_boxes(ortho.with_name('trees.shp'), label=['橡树', 'chêne'])
    for path in list(ortho.parent.glob(pattern)):
        path.rename(path.with_suffix(path.suffix.upper()))
    (path,) = ortho.parent.glob('trees.shp', case_sensitive=False)
    assert read_labels(path).counts() == {'橡树': 1, 'chêne': 1}


@pytest.mark.parametrize('suffix', ['.geojson', '.gpkg', '.shp'])
def test_layer_reads_confidence_field(ortho, suffix):
    path = write_boxes(ortho.with_name(f'a{suffix}'), Confidence=[0.75, 0.25])
    assert [box.score for box in read_labels(path, min_score=0).images[0].boxes] == [0.75, 0.25]


def test_layer_confidence_rating_is_not_a_score_or_class(ortho):
    path = write_boxes(ortho.with_name('cows.gpkg'), confidence=['high', 'low'])
    assert [(b.name, b.score) for b in read_labels(path).images[0].boxes] == [('cows', None)] * 2
