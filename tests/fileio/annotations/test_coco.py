import json

import pytest
import shapely
import torch
from helpers import make_instances, make_voc_xml, write_image
from mmdet.evaluation import CocoMetric
from PIL import Image
from pycocotools.coco import COCO
from shapely import affinity

from mmfsuav.datasets import LabelledImages
from mmfsuav.errors import InputError
from mmfsuav.fileio.annotations import read_coco, read_labels, write_coco
from mmfsuav.structures import AnnotatedImage, Box

BOXES = (Box('bâteau', 1, 2, 11, 22), Box('car', 5, 5, 10, 10, ignored=True))


@pytest.fixture
def document(tmp_path):
    write_image(tmp_path / 'photos/a.jpg')
    return dict(
        images=[dict(id=7, file_name='photos/a.jpg', width=100, height=80)],
        categories=[dict(id=0, name='bâteau'), dict(id=9, name='car')],
        annotations=[
            dict(id=1, image_id=7, category_id=0, bbox=[1, 2, 10, 20]),
            dict(id=2, image_id=7, category_id=9, bbox=[5, 5, 5, 5], iscrowd=1),
        ],
    )


def read_document(directory, document, encoding='utf-8'):
    text = json.dumps(document, ensure_ascii=False, indent=1).replace('\n', '\r\n')
    (directory / 'a.json').write_bytes(text.encode(encoding))
    return read_coco(directory / 'a.json')


@pytest.mark.parametrize('encoding', ['utf-8', 'utf-8-sig', 'utf-16'])
def test_read_coco_accepts_unicode_encodings(tmp_path, document, encoding):
    labels = read_document(tmp_path, document, encoding)
    assert labels.classes == ('bâteau', 'car')
    assert labels.images == [AnnotatedImage(tmp_path / 'photos/a.jpg', 100, 80, BOXES, id=7)]


def test_read_coco_accepts_loose_types(tmp_path, document):
    document['images'] = [dict(id='7', file_name='photos\\a.jpg')]
    document['annotations'][0].update(image_id=7.0, bbox=['1', '2', '10', '20'], iscrowd='0')
    document['annotations'][1].update(iscrowd=True)
    assert read_document(tmp_path, document).images[0].boxes == BOXES


def test_write_coco_round_trips(tmp_path, document):
    labels = read_document(tmp_path, document)
    write_coco(tmp_path / 'b.json', labels)
    assert read_coco(tmp_path / 'b.json') == labels
    assert COCO(str(tmp_path / 'b.json')).anns[1]['bbox'] == [1, 2, 10, 20]


@pytest.mark.parametrize(
    ('section', 'change', 'message'),
    [
        ('annotations', dict(bbox=[1, 2, 3]), r'annotations\[0\]: bbox is \[1, 2, 3\]'),
        ('annotations', dict(bbox=None), r"annotations\[0\]: has no 'bbox'"),
        ('annotations', dict(bbox=[9, 9, -3, 3]), r'annotations\[0\]: the box has a negative'),
        ('annotations', dict(category_id=4), r'annotations\[0\]: .* category_id 4'),
        ('annotations', dict(image_id=4), r'annotations\[0\]: .* image_id 4'),
        ('categories', dict(id=9), r'categories\[1\]: the id 9 is used twice'),
        ('images', dict(file_name='b.jpg'), r'images\[0\]: the image .*b.jpg does not exist'),
        ('images', dict(width=50), r'images\[0\]: width is 50, but .* is 100x80'),
    ],
)
def test_read_coco_error_names_entry(tmp_path, document, section, change, message):
    document[section][0].update(change)
    with pytest.raises(InputError, match=rf'a\.json: {message}'):
        read_document(tmp_path, document)


@pytest.mark.parametrize(
    ('text', 'message'),
    [('{\n"a": [,]}', ':2: not valid JSON'), ('[]', ': not a COCO'), ('[' * 10**6, ': not valid')],
    ids=['syntax', 'list', 'nesting'],
)
def test_read_coco_rejects_other_json(tmp_path, text, message):
    (tmp_path / 'a.json').write_text(text)
    with pytest.raises(InputError, match=rf'a\.json{message}'):
        read_coco(tmp_path / 'a.json')


def test_read_coco_size_follows_exif_orientation(tmp_path, document):
    exif = Image.Exif()
    exif[0x0112] = 6
    write_image(tmp_path / 'photos/a.jpg', (80, 100), exif=exif)
    assert read_document(tmp_path, document).images[0][1:3] == (100, 80)


@pytest.mark.parametrize(
    'name',
    [
        '/srv/media/upload/4/a.jpg',
        'D:\\jobs\\photos\\A.JPG',
        '/data/upload/1/0f3c9a7e-a.jpg',
        '/data/local-files/?d=photos%2Fa.jpg',
    ],
)
def test_read_coco_resolves_foreign_path_unless_ambiguous(tmp_path, document, name):
    document['images'][0]['file_name'] = name
    assert read_document(tmp_path, document).images[0].path == tmp_path / 'photos/a.jpg'
    write_image(tmp_path / 'other/a.jpg')
    if 'photos' in name:
        assert read_document(tmp_path, document).images[0].path == tmp_path / 'photos/a.jpg'
    else:
        with pytest.raises(InputError, match=r'images\[0\]: .* may be .*other.* or .*photos'):
            read_document(tmp_path, document)


@pytest.mark.parametrize('degrees', [0, 30, 90, 200.5])
def test_rotated_box_becomes_axis_aligned_bounds(tmp_path, document, degrees):
    document['annotations'][0].update(bbox=[30, 30, 40, 10], attributes=dict(rotation=degrees))
    expected = affinity.rotate(shapely.box(30, 30, 70, 40), degrees).bounds
    assert read_document(tmp_path, document).images[0].boxes[0].corners == pytest.approx(expected)
    rotation = f'<attribute><name>rotation</name><value>{degrees}</value></attribute>'
    xml = make_voc_xml([('car', 30, 30, 70, 40)]).replace(
        '</object>', f'<attributes>{rotation}</attributes></object>'
    )
    (tmp_path / 'photos/a.xml').write_text(xml)
    assert read_labels(tmp_path / 'photos').images[0].boxes[0].corners == pytest.approx(expected)


def test_coco_metric_uses_ids_of_annotation_file(tmp_path, document):
    document['annotations'] = [dict(a, iscrowd=0, area=9) for a in document['annotations']]
    (tmp_path / 'a.json').write_text(json.dumps(document | dict(info={})))
    dataset = LabelledImages(data_root=str(tmp_path), labels='a.json', classes=['Car', 'bâteau'])
    info, metric = dataset.get_data_info(0), CocoMetric(str(tmp_path / 'a.json'))
    boxes, labels = zip(
        *((item['bbox'], item['bbox_label']) for item in info['instances']), strict=True
    )
    predictions = dict(make_instances(boxes, labels).items(), scores=torch.ones(2))
    metric.dataset_meta = dataset.metainfo
    metric.process(
        {}, [dict(img_id=info['img_id'], ori_shape=(80, 100), pred_instances=predictions)]
    )
    assert metric.evaluate(1)['coco/bbox_mAP'] == 1


@pytest.mark.parametrize('spelling', ['BÂTEAU', 'ba\u0302teau', ' \uff42âteau'])
def test_read_coco_merges_spellings_of_one_class(tmp_path, document, spelling):
    document['categories'][1]['name'] = spelling
    document['annotations'].append(dict(id=3, image_id=7, category_id=9, bbox=[0, 0, 9, 9]))
    annotations = read_document(tmp_path, document)
    assert annotations.counts() == {'bâteau': 2}
    assert annotations.category_ids == {'bâteau': 9}


def test_read_coco_reads_confidence_and_track_id(tmp_path, document):
    document['annotations'][0].update(confidence=0.75, track_id=4)
    document['annotations'][1].update(attributes=dict(track_id=0))
    annotations = read_document(tmp_path, document)
    assert [(box.score, box.track) for box in annotations.images[0].boxes] == [(0.75, 4), (None, 0)]
    assert annotations.result_info is None


def test_read_labels_scales_normalized_coco_boxes(tmp_path, document):
    document['annotations'] = [dict(id=1, image_id=7, category_id=9, bbox=[0.1, 0.25, 0.5, 0.5])]
    (tmp_path / 'a.json').write_text(json.dumps(document))
    (box,) = read_labels(tmp_path / 'a.json').images[0].boxes
    assert box.corners == pytest.approx((10, 20, 60, 60))
