import json
from pathlib import Path

import numpy as np
import pytest
from helpers import paint_boxes, write_image
from mmdet.registry import DATASETS
from PIL import Image
from pycocotools.coco import COCO
from video_helpers import encode_clip

from mmfsuav.cli.main import main
from mmfsuav.errors import InputError
from mmfsuav.fileio.annotations import read_labels, write_coco
from mmfsuav.fileio.images import read_image, write_png
from mmfsuav.structures import AnnotatedImage, AnnotationSet, Box, to_xyxy_array

BOXES = [(10, 10, 40, 30), (95, 50, 135, 70), (250, 150, 290, 190)]


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_png(tmp_path / 'set/images/a.png', paint_boxes(BOXES, 300, 200))
    (tmp_path / 'set/annotations').mkdir()
    rows = [f'{x1},{y1},{x2 - x1},{y2 - y1},1,4,0,0' for x1, y1, x2, y2 in BOXES]
    (tmp_path / 'set/annotations/a.txt').write_text('\n'.join([*rows, '0,150,9,9,0,0,0,0']))
    return tmp_path


def test_data_check_lists_errors_and_counts_valid_boxes(directory, capsys):
    write_image(directory / 'set/images/b.jpg')
    (directory / 'set/annotations/b.txt').write_text('1,1,5\n1,1,5,5,1,9,0,0\n900,1,5,5,1,4,0,0\n')
    (directory / 'set/annotations/c.txt').touch()
    with pytest.raises(SystemExit, match='3 error'):
        main(['data', 'check', 'set', '--sheet', 'sheet.png'])
    stdout, stderr = capsys.readouterr()
    for message in ('b.txt:1: expected', 'b.txt:3: the box lies outside', 'c.txt: has no image'):
        assert message in stderr
    (car,) = (line for line in stdout.splitlines() if '| car' in line)
    assert car.replace('|', '').split() == ['car', '3', '0', '1', '24', '28', '40', '67%']
    assert Image.open('sheet.png').height == 240  # a row each for car and bus


def test_data_convert_writes_coco_and_keeps_its_input():
    main(['data', 'convert', 'set', '--out', 'out/a.json'])
    assert [a['bbox'] for a in COCO('out/a.json').anns.values()][1] == [95, 50, 40, 20]
    with pytest.raises(SystemExit, match='is an input too'):
        main(['data', 'convert', 'out/a.json', '--out', 'out/a.json'])


def test_data_tile_ignores_truncated_objects(directory):
    main(['data', 'tile', 'set', '--out', 'tiles', '--tile-size', '110', '--tile-overlap', '30'])
    tiles = read_labels(directory / 'tiles/labels.json').images
    assert [box.ignored for box in tiles[0].boxes] == [False, True]
    gray_levels = set()
    for tile in tiles:
        pixels = read_image(tile.path)
        for box in tile.boxes:
            patch = pixels[int(box.y1) : int(box.y2), int(box.x1) : int(box.x2)]
            gray_levels |= set() if box.ignored else set(np.unique(patch).tolist())
            patch[:] = 0
        assert pixels.max() < 100
    assert gray_levels == {100, 101, 102}
    with pytest.raises(SystemExit, match='contains the input'):
        main(['data', 'tile', 'set', '--out', 'set'])


def test_annotation_dataset_accepts_any_format(directory):
    settings = dict(type='LabelledImages', data_root='set', classes=['Van', 'Car'])
    objects = DATASETS.build(settings).get_data_info(0)['instances']
    assert [(o['bbox_label'], o['ignore_flag']) for o in objects] == [(1, 0)] * 3 + [(-1, 1)]
    with pytest.raises(InputError, match="Did you mean 'car'"):
        DATASETS.build(dict(settings, classes=['cars']))


@pytest.mark.parametrize('to', ['yolo', 'voc', 'labelme'])
def test_data_convert_directory_round_trips(directory, to):
    write_image(directory / 'other/a.jpg')
    (first,) = read_labels(directory / 'set').images
    second = AnnotatedImage(directory / 'other/a.jpg', 100, 80, (Box('no: 车<', 1.5, 2, 30, 40),))
    write_coco(directory / 'both.json', AnnotationSet(('car', 'no: 车<'), [first, second]))
    main(['data', 'convert', 'both.json', '--to', to, '--out', 'out'])
    for image, expected in zip(read_labels(directory / 'out').images, (first, second), strict=True):
        boxes, expected_boxes = (
            [b for b in item.boxes if not b.ignored] for item in (image, expected)
        )
        assert [box.name for box in boxes] == [box.name for box in expected_boxes]
        np.testing.assert_allclose(to_xyxy_array(boxes), to_xyxy_array(expected_boxes), atol=1e-4)
        assert image.path.read_bytes() == expected.path.read_bytes()


def test_data_convert_writes_coco_results(directory):
    image = AnnotatedImage(
        directory / 'set/images/a.png', 300, 200, (Box('Car', *BOXES[0]),), id=41
    )
    write_coco(
        directory / 'truth.json', AnnotationSet(('bus', 'Car'), [image], {'bus': 3, 'Car': 8})
    )
    result_image = image._replace(id=None, boxes=(Box('car', *BOXES[0], score=0.1),))
    write_coco(directory / 'r.json', AnnotationSet(('car',), [result_image]))
    options = ['--ids', 'truth.json', '--out', 'list.json']
    main(['data', 'convert', 'r.json', '--to', 'coco-results', *options])
    (row,) = COCO('truth.json').loadRes('list.json').anns.values()
    assert (row['image_id'], row['category_id'], row['score']) == (41, 8, 0.1)


@pytest.mark.parametrize('sheet', [[], ['--sheet', 'sheet.png']])
def test_data_check_skips_hidden_files_and_own_sheet(directory, monkeypatch, capsys, sheet):
    for name in ('a.png', 'a.tif'):
        write_image(directory / 'flat' / name)
    monkeypatch.chdir('flat')
    Path('a.txt').write_text('0 .5 .5 .1 .1')
    Path('data.yaml').write_text('names: [plane]')
    for name in ('data.yaml', 'a.txt', 'a.png', 'classes.names'):
        Path(f'._{name}').write_bytes(b'\0\5\x16\7\xb0')
    for _ in range(2):
        main(['data', 'check', '.', *sheet])
        assert '1 images, 0 of them without' in capsys.readouterr().out


def test_data_convert_keeps_track_ids_and_times(directory):
    encode_clip(directory / 'clip.mp4', [np.zeros((64, 96, 3), np.uint8)] * 3, 10)
    rows = [f'clip.mp4,{frame},car,0.9,1,2,30,40,{frame / 10},0,7' for frame in range(3)]
    header = 'file,frame,class,score,x1,y1,x2,y2,time,marked,track_id'
    Path('result.csv').write_text('\n'.join([header, *rows]))
    main(['data', 'convert', 'result.csv', '--out', 'result.json'])
    document = json.loads(Path('result.json').read_text())
    assert [(i['frame'], i['time']) for i in document['images']] == [(0, 0), (1, 0.1), (2, 0.2)]
    assert [entry['track_id'] for entry in document['annotations']] == [7] * 3
    for format_name in ('voc', 'labelme'):
        main(['data', 'convert', 'result.json', '--to', format_name, '--out', format_name])
        assert [image.boxes[0].track for image in read_labels(format_name).images] == [7] * 3


def test_data_convert_does_not_turn_ignore_region_into_detection():
    main(['data', 'convert', 'set', '--to', 'coco-results', '--out', 'list.json'])
    detections = json.loads(Path('list.json').read_text())
    assert [entry['bbox'][:2] for entry in detections] == [list(box[:2]) for box in BOXES]


@pytest.mark.parametrize('format_name', ['voc', 'labelme'])
def test_data_convert_keeps_dont_care_region(format_name):
    main(['data', 'convert', 'set', '--to', format_name, '--out', 'out'])
    annotations = read_labels('out')
    assert annotations.classes == ('car',)
    assert annotations.images[0].boxes[-1] == Box('DontCare', 0, 150, 9, 159, ignored=True)
