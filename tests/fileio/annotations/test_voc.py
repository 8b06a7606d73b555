import re

import numpy as np
import pytest
from helpers import make_voc_xml, sample_boxes, write_image

from mmfsuav.errors import InputError
from mmfsuav.fileio.annotations import VOCFiles, read_voc
from mmfsuav.structures import Box

OBJECTS = [('nest', 10, 20, 30, 40), ('bird', 0, 0, 1, 2)]
CLEAN = make_voc_xml(OBJECTS)
BOXES = tuple(Box(*entry) for entry in OBJECTS)


def read_boxes(root, content, classes=('nest', 'bird')):
    write_image(root / 'a.jpg')
    (root / 'a.xml').write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_voc(root, classes).images[0].boxes


@pytest.mark.parametrize('seed', range(5))
def test_voc_round_trips_random_boxes(tmp_path, seed):
    rng = np.random.default_rng(seed)
    objects = [('nest', *box, int(rng.integers(2))) for box in sample_boxes(rng, 20, 40).tolist()]
    assert read_boxes(tmp_path, make_voc_xml(objects)) == tuple(Box(*entry) for entry in objects)


VARIANTS = dict(
    crlf=CLEAN.replace('\n', '\r\n'),
    bom='\ufeff<?xml version="1.0" encoding="utf-8"?>\n' + CLEAN,
    utf16=CLEAN.encode('utf-16'),
    latin1=f'<?xml version="1.0" encoding="ISO-8859-1"?><!-- é -->{CLEAN}'.encode('latin-1'),
    gbk=f'<?xml version="1.0" encoding="gbk"?><!-- 鸟 -->{CLEAN}'.encode('gbk'),
    comment_in_text=CLEAN.replace('nest', 'ne<!-- a -->st'),
    empty_rows='\n\n<?xml version="1.0"?>\n' + CLEAN.replace('\n', '\n\n') + '\n\n',
    capitals=CLEAN.upper(),
    padded=CLEAN.replace('<name>', '<name>\n  ').replace('</xmin>', ' </xmin>'),
    floats=CLEAN.replace('</xmax>', '.0</xmax>'),
    namespace=CLEAN.replace('<annotation>', '<annotation xmlns="urn:x" verified="yes">'),
    no_flag=CLEAN.replace('<difficult>0</difficult>', ''),
    word_flag=CLEAN.replace('>0</difficult>', '>False</difficult>'),
    no_size=re.sub('<size>.*</size>', '', CLEAN),
    zero_size=make_voc_xml(OBJECTS, size=(0, 0)),
    stale_filename=make_voc_xml(OBJECTS, filename='C:\\old\\b.jpg'),
    part=CLEAN.replace('<name>nest', '<part><name>egg</name></part><name>nest'),
    grouped=CLEAN.replace('</size>', '</size><objects>').replace('</anno', '</objects></anno'),
    empty_object=CLEAN.replace('</size>', '</size><object/>'),
)


@pytest.mark.parametrize('name', VARIANTS)
def test_voc_accepts_ordinary_variants(tmp_path, name):
    assert read_boxes(tmp_path, VARIANTS[name]) == BOXES


@pytest.mark.parametrize('content', ['', ' \r\n', '\ufeff', '<annotation/>', make_voc_xml([])])
def test_voc_empty_file_has_no_objects(tmp_path, content):
    assert read_boxes(tmp_path, content) == ()


@pytest.mark.parametrize(
    ('content', 'message'),
    [
        (CLEAN.replace('bird', 'brid'), "3: unknown class 'brid'. Did you mean 'bird'"),
        (CLEAN.replace('>20<', '>2O<'), "2: <ymin> is '2O', not a number"),
        (CLEAN.replace('>20<', '>nan<'), "2: <ymin> is 'nan'"),
        (CLEAN.replace('<ymax>2</ymax>', ''), '3: <bndbox> has no <ymax>'),
        (CLEAN.replace('nest', ''), '2: <object> has no <name>'),
        (CLEAN.replace('</bndbox>', '</bndbox><bndbox/>'), '2: a second <bndbox>'),
        (make_voc_xml([('nest', 30, 0, 10, 9)]), '2: the box has a negative size'),
        (make_voc_xml([('nest', 300, 0, 310, 9)]), '2: the box lies outside'),
        (make_voc_xml([('nest', 1, 1, 9, 9, 'maybe')]), "2: <difficult> is 'maybe'"),
        (make_voc_xml(OBJECTS, size=(200, 160)), '1: width is 200'),
        (CLEAN[:-20], '3: not valid XML'),
        (CLEAN.replace('bird', '鸟').encode('gbk'), '3: not valid XML in UTF-8'),
        ('<?xml version="1.0" encoding="unknown"?>' + CLEAN, '1: not valid XML in UTF-8'),
        ('<annotations><image/></annotations>', '1: not a VOC file'),
        ('<!DOCTYPE a [<!ENTITY b "c">]>' + CLEAN, '1: XML entities'),
        ('<a>' * 300 + '</a>' * 300, '1: not valid XML in UTF-8 (Excessive depth'),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_voc_error_names_line_and_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=re.escape(f'a.xml:{message}')):
        read_boxes(tmp_path, content)


def test_voc_ignores_difficult_and_dont_care_boxes(tmp_path):
    names = ['DontCare', "don't care", 'ignored_region']
    objects = [('nest', 1, 1, 9, 9, 1), *((name, 1, 1, 9, 9) for name in names)]
    boxes = read_boxes(tmp_path, make_voc_xml(objects))
    assert [(box.name, box.ignored) for box in boxes] == [('nest', True)] + [('DontCare', True)] * 3


def test_voc_collects_class_names(tmp_path):
    read_boxes(
        tmp_path, make_voc_xml([*OBJECTS, ('Nest', 1, 1, 9, 9), ('DontCare', 1, 1, 9, 9)]), None
    )
    assert read_voc(tmp_path).classes == ('nest', 'bird')


def test_voc_finds_image_by_stem_then_filename(tmp_path):
    (tmp_path / 'annotations').mkdir()
    for stem, image in dict(a='A.PNG', b='photo 1.2.tif').items():
        write_image(tmp_path / 'JPEGImages' / image)
        (tmp_path / f'annotations/{stem}.XML').write_text(
            make_voc_xml([], filename='photo 1.2.tif')
        )
    assert [image.path.name for image in read_voc(tmp_path).images] == ['A.PNG', 'photo 1.2.tif']
    (tmp_path / 'annotations/c.xml').write_text('')
    with pytest.raises(InputError, match=r'c\.xml: has no image'):
        read_voc(tmp_path)


def read_split(root, text):
    (root / 'ImageSets/Main').mkdir(parents=True, exist_ok=True)
    (root / 'ImageSets/Main/train.txt').write_bytes(text.encode())
    for stem in ('a', 'a 1', 'b.2', 'c'):
        (root / f'{stem}.xml').write_text('')
    return VOCFiles(root).read_split('train')


@pytest.mark.parametrize(
    'text',
    [
        'a 1\nb.2\n',
        '\ufeffA 1\r\n\r\n b.2 \r\na 1',
        'a 1.jpg\nD:\\data\\JPEGImages\\b.2.JPG',
        'a 1 -1\nb.2  1',
        '"a 1",\n# note\n./images/b.2.png;',
        'filename\na 1\nb.2',
    ],
)
def test_read_split_accepts_ordinary_variants(tmp_path, text):
    assert read_split(tmp_path, text) == ['a 1', 'b.2']


def test_read_split_error_names_cause(tmp_path):
    with pytest.raises(InputError, match=r"train\.txt:2: .* has no annotation file for 'd'"):
        read_split(tmp_path, 'a\nd')
    with pytest.raises(InputError, match=r'no val\.txt. The splits there are: train'):
        VOCFiles(tmp_path).read_split('val')


def test_voc_does_not_load_external_entity(tmp_path):
    (tmp_path / 'private.txt').write_text('nest')
    doctype = f'<!DOCTYPE a [<!ENTITY b SYSTEM "{(tmp_path / "private.txt").as_uri()}">]>'
    with pytest.raises(InputError, match='XML entities are not supported'):
        read_boxes(tmp_path, doctype + CLEAN.replace('nest', '&b;'))


def test_voc_composes_decomposed_class_name(tmp_path):
    objects = [(name, 1, 1, 9, 9) for name in ('che\u0302ne', 'Chêne')]
    assert {box.name for box in read_boxes(tmp_path, make_voc_xml(objects), None)} == {'chêne'}
