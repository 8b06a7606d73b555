import csv
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import limit_file_size

from mmfsuav.fileio.results.crossings_writer import Crossing, get_crossings_path, write_crossings
from mmfsuav.fileio.results.mot_writer import write_mot
from mmfsuav.structures import AnnotatedImage, AnnotationSet, Box

BOXES = (
    Box('car', 20, 20, 32, 32, score=0.9, track=1),
    Box('van', 0, 5.5, 10, 9, score=0.75, track=2),
    Box('van', 50, 50, 60, 60, score=0.6),
)
RESULT = SimpleNamespace(
    labels=AnnotationSet(('car', 'van'), [AnnotatedImage(Path('a.mp4'), 99, 99, BOXES, 0)])
)


def test_write_mot_is_one_based_with_no_class_in_column_8(tmp_path):
    write_mot(path := tmp_path / 'tracks.txt', RESULT)
    assert path.read_text().splitlines() == [
        '1,1,21.00,21.00,12.00,12.00,0.9000,-1,1,-1',
        '1,2,1.00,6.50,10.00,3.50,0.7500,-1,2,-1',
    ]


def test_write_crossings_writes_one_row_per_event_and_escapes_formulas(tmp_path):
    crossing = Crossing(tmp_path / 'in/a.mp4', 1.25, 7, '=car', 'line 0,5,9,5', 'upwards')
    write_crossings(path := get_crossings_path(tmp_path / 'result.json'), [crossing])
    assert path.name == 'result.crossings.csv'
    assert list(csv.reader(path.read_text('utf-8-sig').splitlines())) == [
        ['file', 'time', 'track_id', 'class', 'region', 'direction'],
        ['in/a.mp4', '1.250', '7', "'=car", 'line 0,5,9,5', 'upwards'],
    ]


@pytest.mark.parametrize(('write', 'content'), [(write_mot, RESULT), (write_crossings, [])])
def test_writers_keep_the_previous_file_on_a_full_disk(tmp_path, write, content):
    write(path := tmp_path / 'out', content)
    expected = path.read_bytes()
    with limit_file_size(10), pytest.raises(OSError, match='too large'):
        write(path, content)
    assert path.read_bytes() == expected
