import numpy as np
import pytest
from helpers import write_image

from mmfsuav.errors import InputError
from mmfsuav.fileio.annotations import read_labels
from mmfsuav.structures import Box

ROWS = [
    ['image_path', 'xmin', 'ymin', 'xmax', 'ymax', 'label'],
    ['a b.png', '1.5', '2', '11', '22', 'Chêne'],
    ['empty.png', '0', '0', '0', '0', 'Chêne'],
]
OAK = Box('oak', 10, 20, 40, 60)


@pytest.fixture
def table_path(tmp_path):
    for name in ('a b.png', 'a.png', 'empty.png'):
        write_image(tmp_path / name)
    return tmp_path / 'trees.csv'


def read_boxes(path, *lines, **options):
    path.write_text('\n'.join(lines), 'utf-8')
    return [box for image in read_labels(path, **options).images for box in image.boxes]


@pytest.mark.parametrize('seed', range(30))
def test_read_table_accepts_ordinary_variants(table_path, seed):
    rng = np.random.default_rng(seed)
    delimiter, quote = rng.choice([',', ';', '\t', ', ']), rng.choice(['', '"'])
    order, decimal = rng.permutation(6), '1,5' if delimiter == ';' else '1.5'
    rows = [[str(rng.choice([name, name.upper()])) for name in ROWS[0]], *ROWS[1:]]
    lines = [
        delimiter.join(quote + row[index].replace('1.5', decimal) + quote for index in order)
        for row in rows
    ]
    lines.insert(rng.integers(4), rng.choice(['', delimiter.strip(' ') * 5]))
    lines.insert(0, rng.choice(['', 'Trees; plot 4, 2026', 'sep=;', '# exported', '```csv']))
    line_ending = rng.choice(['\n', '\r\n', '\r'])
    table_path.write_bytes(line_ending.join(lines).encode(rng.choice(['utf-8', 'utf-8-sig'])))
    images = read_labels(table_path).images
    assert [image.boxes for image in images] == [(Box('Chêne', 1.5, 2, 11, 22),), ()]


@pytest.mark.parametrize(
    ('row', 'message'),
    [
        ('a b.png,1,2,x,4,oak', "xmax is 'x'"),
        ('a b.png,1,2,3', "has no 'ymax'"),
        ('a b.png,1,5,2,5,8,9,oak', 'has more cells'),
        ('c.png,1,2,3,4,oak', r'the image .*c\.png does not exist'),
    ],
)
def test_read_table_error_names_line(table_path, row, message):
    with pytest.raises(InputError, match=rf'trees\.csv:3: {message}'):
        read_boxes(table_path, *map(','.join, ROWS[:2]), row)


@pytest.mark.parametrize(
    ('columns', 'cells'),
    [
        ('x_min,y_min,x_max,y_max', '10,20,40,60'),
        ('Left (px),Top (px),Right (px),Bottom (px)', '10,20,40,60'),
        ('xmin,ymin,width,height', '10,20,30,40'),
        ('bbox_x,bbox_y,bbox_width,bbox_height,image_width,image_height', '10,20,30,40,100,80'),
        ('x_centre,y_centre,w,h', '25,40,30,40'),
        ('xmin,ymin,xmax,ymax', '0.1,0.25,0.4,0.75'),
        ('cx,cy,width,height', '0.25,0.5,0.3,0.5'),
        ('xmin,ymin,xmax,ymax,width,height', '10,20,40,60,100,80'),
        ('xmin,ymin,xmax,ymax,width,height', '10,20,40,60,30,40'),
        ('xmin,ymin,xmax,ymax,width,height', '10,20,40,60,2.5,14'),
        ('geometry', '"POLYGON ((25 20, 40 40, 25 60, 10 40, 25 20))"'),
        ('WKT', '"MULTIPOLYGON (((10 20, 20 20, 20 30, 10 20)), ((40 60, 30 60, 30 50, 40 60)))"'),
    ],
)
def test_read_table_accepts_box_encoding(table_path, columns, cells):
    (box,) = read_boxes(table_path, f'filename,class,{columns}', f'a.png,oak,{cells}')
    assert (box.name, box.corners) == (OAK.name, pytest.approx(OAK.corners))


@pytest.mark.parametrize(
    ('columns', 'cells'),
    [('x,y', '20,30'), ('x,y,width,height', '20,30,100,80'), ('geometry', 'POINT (20 30)')],
)
def test_read_table_accepts_point_encoding(table_path, columns, cells):
    boxes = read_boxes(table_path, f'image,label,{columns}', f'a.png,oak,{cells}', object_size=10)
    assert boxes == [Box('oak', 15, 25, 25, 35)]


@pytest.mark.parametrize(
    ('columns', 'cells', 'message'),
    [
        ('x,y,width,height', '10,20,30,40', 'x, y, width, height are ambiguous'),
        ('x,y,w,h', '0.1,0.2,0.3,0.4', 'x, y, w, h are ambiguous'),
        ('xmin,ymin,xmax,ymax,width,height', '5,10,20,30,50,40', 'width is 50, but .* is 100x80'),
        ('x,y,img_width,img_height', '5,10,100,81', 'img-height is 81'),
        ('xmin,ymin,xmax,ymax,xmin', '1,2,3,4,5', "two columns named 'xmin'"),
        ('xmin,ymin,xmax,ymax', '1,2,"1,234",40', 'decimal or a thousands separator'),
        ('xmin,ymin,xmax,ymax,score', '1,2,30,40,high', "score is 'high'"),
        ('geometry', '"LINESTRING (1 2, 3 4)"', 'a LineString has no size'),
        ('geometry', 'POLYGON ((1 2', 'not a WKT polygon'),
        ('latitude,longitude', '1,2', 'expected a header'),
    ],
)
def test_read_table_rejects_ambiguous_or_invalid_columns(table_path, columns, cells, message):
    with pytest.raises(InputError, match=message):
        read_boxes(table_path, f'image,label,{columns}', f'a.png,oak,{cells}', object_size=10)


@pytest.mark.parametrize(
    ('cells', 'expected'),
    [
        ('10.5;1,234', (10.5, 1234)),
        ('1,000;1,234.5', (1000, 1234.5)),
        ('1.000;1.234,5', (1000, 1234.5)),
        ('12,345;1\xa0234,5', (12.345, 1234.5)),
        ('10.5;12.345', (10.5, 12.345)),
    ],
)
def test_read_table_infers_decimal_separator(tmp_path, cells, expected):
    write_image(tmp_path / 'wide.png', (1300, 8))
    (box,) = read_boxes(tmp_path / 'a.csv', 'image;ymin;xmin;xmax;ymax', f'wide.png;1;{cells};5')
    assert (box.x1, box.x2) == expected


def test_read_table_rejects_possible_thousands_points(table_path):
    with pytest.raises(InputError, match='decimal or a thousands separator'):
        read_boxes(table_path, 'image;xmin;ymin;xmax;ymax', 'a.png;1;2;1.230;40')


@pytest.mark.parametrize(
    ('column', 'cells'),
    [
        ('score', ('0.9', '0.1')),
        ('scores', ('0.9', '0.1')),
        ('Confidence', ('"0,9"', '"0,1"')),
        ('conf', ('90%', '10%')),
        ('probability', ('90', '10')),
    ],
)
def test_read_table_accepts_score_column(table_path, column, cells):
    rows = (f'a.png,10,20,40,60,{cell}' for cell in cells)
    boxes = read_boxes(table_path, f'image,xmin,ymin,xmax,ymax,{column}', *rows, min_score=0)
    assert [(box.name, box.score) for box in boxes] == [('trees', 0.9), ('trees', 0.1)]


def test_read_table_reads_ignore_column(table_path):
    rows = 'a.png,10,20,40,60,oak,0', 'a.png,10,20,40,60,oak,1'
    boxes = read_boxes(table_path, 'image,xmin,ymin,xmax,ymax,label,iscrowd', *rows)
    assert boxes == [OAK, OAK._replace(ignored=True)]


def test_read_table_row_with_only_image_name_is_empty_image(table_path):
    read_boxes(table_path, 'image,xmin,ymin,xmax,ymax,label', 'a.png,10,20,40,60,oak', 'empty.png')
    assert [image.boxes for image in read_labels(table_path).images] == [(OAK,), ()]


@pytest.mark.parametrize('name', ['#1.png', 'che\u0302ne.png'])
def test_read_table_finds_image_with_unusual_name(tmp_path, name):
    write_image(tmp_path / name)
    row = name.replace('e\u0302', 'ê') + ',10,20,40,60,oak'
    assert read_boxes(tmp_path / 'a.csv', 'image,xmin,ymin,xmax,ymax,label', row) == [OAK]


def test_corrupt_table_gives_valid_boxes_or_input_error(table_path):
    rng, error_count = np.random.default_rng(0), 0
    text = 'file,class,score,x1,y1,x2,y2,marked,width,height\na.png,oak,0.9,10,20,40,60,0,100,80\n'
    for _ in range(200):
        characters = list(text)
        characters[rng.integers(len(text))] = rng.choice(list('09-.e,;"# \n\r\0'))
        try:
            boxes = read_boxes(table_path, ''.join(characters))
        except InputError:
            error_count += 1
        else:
            assert all(0 <= b.x1 <= b.x2 <= 100 and 0 <= b.y1 <= b.y2 <= 80 for b in boxes)
    assert 0 < error_count < 200
