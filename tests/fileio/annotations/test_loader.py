from pathlib import Path

import numpy as np
import pytest
from helpers import write_image

from mmfsuav.errors import InputError
from mmfsuav.fileio.annotations import read_labels, write_coco
from mmfsuav.structures import DONT_CARE, Box

# Each annotates (10, 20, 30, 40) and (50, 0, 100, 60) in a 100x80 image.
TEXTS = {
    'dota': ('10 20 30 20 30 40 10 40 hut 0\n50 0 100 0 100 60 50 60 Hut 0\n', 'hut'),
    'nwpu': ('(10,20),(30,40),2\n(50,0),(100,60),2\n', 'ship'),
    'visdrone': ('10,20,20,20,1,4,0,0\n50,0,50,60,1,4,0,1,\n', 'car'),
    'yolo': ('1 0.2 0.375 0.2 0.25\n1 0.75 0.375 0.5 0.75\n', 'class-1'),
    'obb': ('1 .1 .25 .3 .3 .2 .5 .1 .4\n1 0.5 -0.1 1.2 0 1 0.75 0.5 0.7\n', 'class-1'),
}
LAYOUTS = [
    ('a.txt', 'a.JPG', '.'),
    ('a.txt', 'a.png', 'a.txt'),
    ('labels/a.txt', 'images/a.jpg', '.'),
    ('Annotations/a.txt', 'images/a.jpg', 'Annotations'),
    ('labels/val/a.txt', 'images/val/a.jpg', '.'),
    ('labels/val/a.txt', 'images/val/a.jpg', 'labels/val'),
    ('valid/labelTxt/a.txt', 'valid/images/part1/a.jpg', '.'),
]


def write_dataset(root, text, label='labels/a.txt', image='images/a.jpg'):
    write_image(root / image)
    (root / label).parent.mkdir(parents=True, exist_ok=True)
    (root / label).write_bytes(text.encode())
    return root


def assert_both_boxes(labels, name):
    (image,) = labels.images
    assert [box.name for box in image.boxes] == [name] * 2
    np.testing.assert_allclose(
        [b.corners for b in image.boxes], [[10, 20, 30, 40], [50, 0, 100, 60]]
    )


@pytest.mark.parametrize(('label', 'image', 'argument'), LAYOUTS)
@pytest.mark.parametrize('format_name', TEXTS)
def test_read_labels_detects_format_and_layout(
    tmp_path, monkeypatch, format_name, label, image, argument
):
    write_dataset(tmp_path, TEXTS[format_name][0], label, image)
    (tmp_path / 'README.roboflow.txt').write_text('Exported on 1 2 3 4')
    assert_both_boxes(read_labels(tmp_path / argument), TEXTS[format_name][1])
    monkeypatch.chdir((tmp_path / label).parent)
    assert_both_boxes(read_labels(Path('a.txt')), TEXTS[format_name][1])


@pytest.mark.parametrize(
    'transform_text',
    [
        lambda text: '\ufeffclass x y w h\r\n\r\n' + text.replace('\n', ' \r\n'),
        lambda text: text.replace(' ', ','),
        lambda text: text.replace('.', ','),
        lambda text: text.replace('.', ',').replace(' ', ';'),
        lambda text: text.replace('\n', ' 0.87\n'),
    ],
    ids=['windows', 'commas', 'decimal commas', 'spreadsheet', 'confidence'],
)
def test_yolo_accepts_ordinary_variants(tmp_path, transform_text):
    assert_both_boxes(
        read_labels(write_dataset(tmp_path, transform_text(TEXTS['yolo'][0]))), 'class-1'
    )


@pytest.mark.parametrize(
    ('file', 'text'),
    [
        ('data.yaml', "nc: 2\nnames: ['yes', no]"),
        ('data.yml', '\ufeffnames:\r\n  1: no\r\n  0: yes'),
        ('labels/classes.txt', 'yes\r\nno\r\n\r\n'),
        ('obj.names', 'yes\nno'),
    ],
)
def test_yolo_reads_class_names_and_unlabeled_images(tmp_path, file, text):
    write_dataset(tmp_path, TEXTS['yolo'][0])
    (tmp_path / file).write_bytes(text.encode())
    assert_both_boxes(read_labels(tmp_path), 'no')
    write_image(tmp_path / 'images/b.jpg')
    assert [len(image.boxes) for image in read_labels(tmp_path).images] == [2, 0]
    write_dataset(tmp_path, '2 0.5 0.5 0.1 0.1')
    with pytest.raises(InputError, match=r'a.txt:1: .* names no class 2'):
        read_labels(tmp_path)


@pytest.mark.parametrize(
    ('text', 'message'),
    [
        ('#N/A,1,5,5,1,4,0,0\n' + TEXTS['visdrone'][0], 'a.txt:1: expected the eight'),
        ('0 50 40 20 20', 'a.txt:1: expected a row of DOTA'),
        (TEXTS['yolo'][0] + '1 0.5 0.5 0.1', 'a.txt:3: expected a class ID'),
        (TEXTS['visdrone'][0] + '1,1,5,5,1,12,0,0', 'a.txt:3: the class is 12'),
    ],
)
def test_text_error_names_line_and_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_labels(write_dataset(tmp_path, text))


def test_ignore_regions_survive_coco_round_trip(tmp_path):
    labels = read_labels(write_dataset(tmp_path, '1,2,3,4,0,0,0,0\n1,2,3,0,1,4,0,0\n'))
    assert labels.images[0].boxes == (
        Box(DONT_CARE, 1, 2, 4, 6, True),
        Box('car', 1, 2, 4, 2, True),
    )
    write_coco(tmp_path / 'a.json', labels)
    assert read_labels(tmp_path / 'a.json').images == [labels.images[0]._replace(id=1)]


@pytest.mark.parametrize(
    ('name', 'labels'),
    [
        ('dota', 'labelTxt'),
        ('nwpu', 'ground truth'),
        ('visdrone', 'annotations'),
        ('yolo-obb', 'labels'),
    ],
)
def test_real_dataset_has_one_box_per_row(real_data, name, labels):
    if not (real_data / name).is_dir():
        pytest.skip(f'no {name} in MMFSUAV_DATA')
    files = list((real_data / name / labels).rglob('*.txt'))
    rows = [row for file in files for row in file.read_text().splitlines()]
    images = read_labels(real_data / name).images
    assert len(images) == len(files)
    assert sum(len(i.boxes) for i in images) == sum(bool(r.strip()) and ':' not in r for r in rows)


def test_yolo_merges_spellings_of_one_class(tmp_path):
    write_dataset(tmp_path, '0 0.2 0.375 0.2 0.25\n1 0.75 0.375 0.5 0.75\n')
    (tmp_path / 'data.yaml').write_text('names: [hut, HUT]')
    assert_both_boxes(read_labels(tmp_path), 'hut')


def test_dota_fraction_in_difficulty_column_is_score(tmp_path):
    annotations = read_labels(write_dataset(tmp_path, '10 20 30 20 30 40 10 40 hut 0.75'))
    assert annotations.images[0].boxes == (Box('hut', 10, 20, 30, 40, score=0.75),)
