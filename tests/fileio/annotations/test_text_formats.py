from collections import Counter

import numpy as np
import pytest
from helpers import write_image

from mmfsuav.errors import InputError
from mmfsuav.fileio.annotations import read_dota, read_nwpu, text_parser
from mmfsuav.structures import Box

NWPU = '(10,20),(30,40),1\n(5,6),(70,60),10\n'
DOTA = '10 20 30 22 28 40 12 38 plane 0\n5 6 70 6 70 60 5 60 small-vehicle 1\n'
LAYOUTS = {read_nwpu: ('positive image set', 'ground truth'), read_dota: ('images', 'labelTxt')}

VARIANTS = {
    'crlf': lambda text: text.replace('\n', '\r\n'),
    'cr': lambda text: text.replace('\n', '\r'),
    'bom': lambda text: '\ufeff' + text,
    'no last newline': str.rstrip,
    'empty rows': lambda text: '\n' + text.replace('\n', '\n \n,,,\n'),
    'padding': lambda text: ' ' + text.replace(',', ' ,  ').replace('\n', ' \n'),
    'tabs': lambda text: text.replace(',', '\t').replace(' ', '\t'),
    'semicolons': lambda text: text.replace(',', ';').replace(' ', ';'),
    'commas': lambda text: text.replace(' ', ',').replace('\n', ',\n'),
    'full width': lambda text: text.replace('(', '\uff08').replace(',', '\uff0c'),
    'upper case': str.upper,
    'spaced name': lambda text: text.replace('small-vehicle', '"Small Vehicle"'),
    'header': lambda text: 'Survey 2024\nx1,y1,x2,y2,class\n' + text,
    'dota header': lambda text: 'imagesource:GoogleEarth\ngsd: 0.11\n' + text,
    'comment': lambda text: text + '# 1 2 3 4 5\n',
    'code fence': lambda text: f'```txt\n{text}```\n',
    'decimals': lambda text: text.replace('30', '30.0').replace('70', '7e1'),
}


def read_boxes(reader, root, content):
    images, labels = (root / name for name in LAYOUTS[reader])
    write_image(images / '001.JPG')
    labels.mkdir(exist_ok=True)
    (labels / '001.txt').write_bytes(content if isinstance(content, bytes) else content.encode())
    return reader(root).images[0].boxes


def test_readers_parse_clean_files(tmp_path):
    assert read_boxes(read_nwpu, tmp_path, NWPU) == (
        Box('airplane', 10, 20, 30, 40),
        Box('vehicle', 5, 6, 70, 60),
    )
    assert read_boxes(read_dota, tmp_path, DOTA) == (
        Box('plane', 10, 20, 30, 40),
        Box('small-vehicle', 5, 6, 70, 60, ignored=True),
    )
    assert read_boxes(read_nwpu, tmp_path, '') == ()


@pytest.mark.parametrize('variant', VARIANTS)
@pytest.mark.parametrize(
    ('reader', 'text'), [(read_nwpu, NWPU), (read_dota, DOTA)], ids=['nwpu', 'dota']
)
def test_readers_accept_ordinary_variants(tmp_path, reader, text, variant):
    assert read_boxes(reader, tmp_path, VARIANTS[variant](text)) == read_boxes(
        reader, tmp_path, text
    )


@pytest.mark.parametrize(
    ('reader', 'content', 'message'),
    [
        (read_nwpu, NWPU + '\n(1,2),(3,4)', r'001.txt:4: expected the five numbers'),
        (read_nwpu, '(1O,2O),(3O,4O),1', r'001.txt:1: expected the five numbers'),
        (read_nwpu, 'x(1,2),(3,4),1', r'001.txt:1: expected the five numbers'),
        (read_nwpu, '(1,5;2,5);(3,5;4,5);1', r'001.txt:1: expected the five numbers'),
        (read_nwpu, NWPU + 'oops', r'001.txt:3: expected'),
        (read_nwpu, '(1,2),(3,4),11', r'001.txt:1: the class is 11'),
        (read_nwpu, '(9,2),(3,4),1', r'001.txt:1: the box has a negative size'),
        (read_nwpu, '(200,2),(300,4),1', r'001.txt:1: the box lies outside its 100x80'),
        (read_nwpu, '(1,2),(1e999,4),1', r'001.txt:1: a coordinate is not a finite'),
        (read_nwpu, NWPU.encode('utf-16'), r'001.txt:1: not UTF-8'),
        (read_dota, DOTA.replace('plane', 'plaen'), r"001.txt:1: .*Did you mean 'plane'"),
        (read_dota, '1 2 3 4 5 6 7 plane 0', r'001.txt:1: expected 8 coordinates'),
        (read_dota, '1 2 3 4 5 6 7 8 9 plane 0', r'001.txt:1: expected 8 coordinates'),
        (read_dota, '1 2 3 4 5 6 7 8', r'001.txt:1: expected 8 coordinates'),
    ],
)
def test_reader_error_names_line_and_cause(tmp_path, reader, content, message):
    with pytest.raises(InputError, match=message):
        read_boxes(reader, tmp_path, content)


def test_dota_clips_boxes_and_ignores_empty_ones(tmp_path):
    text = '-5 -5 120 -5 120 9 -5 9 ship\n1 1 1 1 1 9 1 9 ship 0\n1 1 9 1 9 9 1 9 airport 0'
    assert read_boxes(read_dota, tmp_path, text) == (
        Box('ship', 0, 0, 100, 9),
        Box('ship', 1, 1, 1, 9, ignored=True),
    )


@pytest.mark.parametrize(
    ('reader', 'text'), [(read_nwpu, NWPU), (read_dota, DOTA)], ids=['nwpu', 'dota']
)
def test_corrupt_file_gives_valid_boxes_or_input_error(tmp_path, reader, text):
    rng, outcomes = np.random.default_rng(0), Counter()
    for _ in range(150):
        content = bytearray(text.encode())
        content[rng.integers(len(content))] = rng.choice(list(b'09-.e, \n\xff('))
        try:
            boxes = read_boxes(reader, tmp_path, bytes(content))
        except InputError as error:
            outcomes['named' if '001.txt:' in str(error) else 'unnamed'] += 1
        else:
            assert len(boxes) == 2
            assert all(0 <= b.x1 <= b.x2 <= 100 and 0 <= b.y1 <= b.y2 <= 80 for b in boxes)
            outcomes['read'] += 1
    assert set(outcomes) == {'named', 'read'}


def test_readers_report_missing_and_unpaired_files(tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r'absent: no such directory.*MMFSUAV_DATA'):
        read_nwpu(tmp_path / 'absent')
    with pytest.raises(InputError, match='positive image set: no such directory'):
        read_nwpu(tmp_path)

    read_boxes(read_dota, tmp_path, DOTA)
    (tmp_path / 'images/._001.jpg').write_text('left by macOS')
    (tmp_path / 'images/002.png').write_text('not an image')
    with pytest.raises(InputError, match=r'002.png: has no label file'):
        read_dota(tmp_path)
    (tmp_path / 'labelTxt/002.txt').touch()
    with pytest.raises(InputError, match=r'002.png: cannot be read as an image'):
        read_dota(tmp_path)
    monkeypatch.setattr(text_parser, 'MAX_TEXT_BYTES', 10)
    with pytest.raises(InputError, match=r'001.txt: larger than the limit'):
        read_dota(tmp_path)
    (tmp_path / 'images/002.png').unlink()
    with pytest.raises(InputError, match=r'002.txt: has no image'):
        read_dota(tmp_path)


def test_readers_count_boxes_of_real_datasets(real_data):
    nwpu = read_nwpu(real_data / 'nwpu').images
    assert (len(nwpu), sum(len(image.boxes) for image in nwpu)) == (650, 3896)
    dota = read_dota(real_data / 'dota').images
    rows = ''.join(p.read_text() + '\n' for p in (real_data / 'dota/labelTxt').iterdir())
    assert sum(box.name == 'ship' for i in dota for box in i.boxes) == rows.count(' ship ') > 0
