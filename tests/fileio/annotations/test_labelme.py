import json

import pytest
from helpers import make_voc_xml, write_image

from mmfsuav.errors import InputError
from mmfsuav.fileio.annotations import read_labels
from mmfsuav.structures import AnnotatedImage, Box

CAR = Box('car', 10, 20, 30, 40)
RECTANGLE = dict(label='car', shape_type='rectangle', points=[[10, 20], [30, 40]])


def write_labelme(directory, shapes, name='a.json', encoding='utf-8', **fields):
    write_image(directory / 'a.jpg')
    document = dict(imagePath='a.jpg', imageWidth=100, imageHeight=80, shapes=shapes) | fields
    (directory / name).parent.mkdir(exist_ok=True)
    (directory / name).write_text(json.dumps(document, indent=1), encoding, newline='\r\n')
    return directory / name


@pytest.mark.parametrize(
    'shape',
    [
        {},
        dict(points=[[30, 20], [10, 40]]),
        dict(points=[[10, 20], [30, 20], [30, 40], [10, 40]]),
        dict(shape_type=None, points=[[20, 20], [30, 30], [20, 40], [10, 30]]),
        dict(shape_type='circle', points=[[20, 30], [26, 38]]),
        dict(label=' car '),
    ],
)
def test_labelme_shape_becomes_axis_aligned_box(tmp_path, shape):
    path = write_labelme(tmp_path, [RECTANGLE | shape], encoding='utf-8-sig')
    assert read_labels(path).images[0].boxes == (CAR,)


@pytest.mark.parametrize(
    ('name', 'stated_name'),
    [('labels/a.json', '..\\a.jpg'), ('a.json', 'C:\\old\\a.jpg'), ('a.json', 'old-name.jpg')],
)
def test_labelme_finds_moved_image(tmp_path, name, stated_name):
    path = write_labelme(tmp_path, [RECTANGLE], name, imagePath=stated_name)
    assert read_labels(path).images[0].path.samefile(tmp_path / 'a.jpg')


@pytest.mark.parametrize(
    ('shape', 'cause'),
    [
        (dict(shape_type='line'), 'a line has no size'),
        (dict(points=[[200, 20], [230, 40]]), 'outside its 100x80 image'),
        (dict(points=[[1, 2, 3]]), 'points is not'),
        (dict(points=[]), 'points is not'),
        (dict(points=[[1, 2], [float('nan'), 5]]), 'not a finite number'),
        (dict(label=''), "has no 'label'"),
    ],
)
def test_labelme_error_names_shape(tmp_path, shape, cause):
    with pytest.raises(InputError, match=rf'a\.json: shapes\[1\]: .*{cause}'):
        read_labels(write_labelme(tmp_path, [RECTANGLE, RECTANGLE | shape]))


def test_labelme_directory_skips_other_json(tmp_path):
    write_labelme(tmp_path, [RECTANGLE, RECTANGLE | dict(label='Car')])
    (tmp_path / 'result.json').write_text('{"images": []}')
    assert read_labels(tmp_path)[:2] == (
        ('car',),
        [AnnotatedImage(tmp_path / 'a.jpg', 100, 80, (CAR, CAR))],
    )
    (tmp_path / 'a.xml').write_text(make_voc_xml([]))
    with pytest.raises(InputError, match='Keep one format'):
        read_labels(tmp_path)


@pytest.mark.parametrize('argument', ['.', 'Annotations', 'Annotations/a.xml'])
@pytest.mark.parametrize('directory', ['JPEGImages', 'elsewhere'])
def test_voc_is_read_from_any_directory_level(tmp_path, argument, directory):
    write_image(tmp_path / directory / 'a.jpg')
    (tmp_path / 'Annotations').mkdir()
    (tmp_path / 'Annotations/a.xml').write_text(make_voc_xml([CAR[:5]]))
    image_root = tmp_path / directory if directory == 'elsewhere' else None
    assert read_labels(tmp_path / argument, image_root).images[0].boxes == (CAR,)


def test_point_gets_size_of_its_class(tmp_path):
    path = write_labelme(tmp_path, [dict(label='Car', shape_type='point', points=[[20, 30]])])
    for size in (20, '20 px', {'car': '20,0', '*': 5}):
        assert read_labels(path, object_size=size).images[0].boxes == (CAR._replace(name='Car'),)
    for size, cause in (
        (None, 'Pass --object-size'),
        ('2m', 'not georeferenced'),
        ('big', 'pixels or'),
    ):
        with pytest.raises(InputError, match=cause):
            read_labels(path, object_size=size)


def test_box_of_area_zero_is_not_a_point(tmp_path):
    path = write_labelme(tmp_path, [RECTANGLE | dict(points=[[20, 30], [20, 30]])])
    assert read_labels(path, object_size=20).images[0].boxes == (Box('car', 20, 30, 20, 30, True),)


def test_difficult_point_becomes_ignore_region(tmp_path):
    point = dict(label='car', shape_type='point', points=[[20, 30]], difficult=True)
    annotations = read_labels(write_labelme(tmp_path, [point]), object_size=20)
    assert annotations.images[0].boxes == (CAR._replace(ignored=True),)


def test_labelme_reads_score(tmp_path):
    shapes = [RECTANGLE | dict(score=0.75), RECTANGLE | dict(score=None)]
    boxes = read_labels(write_labelme(tmp_path, shapes)).images[0].boxes
    assert [box.score for box in boxes] == [0.75, None]
