import json
import shutil

import numpy as np
import pytest
from helpers import ROOT, IntensityDetector, paint_boxes, write_geotiff, write_image

from mmfsuav.errors import InputError
from mmfsuav.fileio.annotations import load_examples, read_labels, write_coco
from mmfsuav.fileio.output_manifest import MANIFEST
from mmfsuav.label_tools import convert_labels
from mmfsuav.structures import AnnotatedImage, AnnotationSet, Box
from mmfsuav.survey.runner import SurveyRunner

pytest.importorskip('pyogrio')
SUFFIXES = ['json', 'csv', 'geojson', 'gpkg']


@pytest.fixture
def directory(tmp_path):
    """Results in every format, for two classes, and two images of which one is empty."""
    for index, boxes in enumerate([[(10, 10, 40, 30)], []]):
        planes = paint_boxes(boxes, 100, 80).transpose(2, 0, 1)
        write_geotiff(
            tmp_path / f'{index}.tif', planes, transform=(1, 0, 5e5 + 900 * index, 0, -1, 5e6)
        )
    detector = IntensityDetector()
    detector.class_names, detector.score_thresholds = ('car', 'bus'), dict(car=0.3, bus=0.6)
    SurveyRunner([tmp_path], [tmp_path / f'result.{suffix}' for suffix in SUFFIXES]).run(detector)
    return tmp_path


def get_reviewed_flags(path):
    return [image.reviewed for image in load_examples(path).images]


@pytest.mark.parametrize('suffix', SUFFIXES)
def test_result_records_thresholds_classes_and_images(directory, suffix):
    result = read_labels(directory / f'result.{suffix}')
    convert_labels(result, directory / 'converted/result.json')
    for annotations in (result, read_labels(directory / 'converted/result.json')):
        assert annotations.counts() == dict(car=1, bus=0)
        assert annotations.result_info.score_thresholds == dict(car=0.3, bus=0.6)
        assert [image.path.name for image in annotations.images] == ['0.tif', '1.tif']
    assert get_reviewed_flags(directory / f'result.{suffix}') == [True, True]


def test_scores_in_foreign_file_do_not_make_images_reviewed(tmp_path):
    boxes = Box('car', 1, 1, 9, 9, score=0.9), Box('car', 20, 1, 29, 9)
    images = []
    for name, image_boxes in (('a.png', boxes), ('b.png', ())):
        write_image(tmp_path / name)
        images.append(AnnotatedImage(tmp_path / name, 100, 80, image_boxes))
    write_coco(tmp_path / 'foreign.json', AnnotationSet(('car',), images))
    convert_labels(read_labels(tmp_path / 'foreign.json'), tmp_path / 'converted.json')
    (tmp_path / 'foreign.csv').write_text('file,class,score,x1,y1,x2,y2\na.png,car,0.9,1,1,9,9')
    for name in ('foreign.json', 'converted.json', 'foreign.csv'):
        assert get_reviewed_flags(tmp_path / name) == [False]


def test_image_added_to_result_is_not_reviewed(directory):
    write_image(directory / 'new.png')
    document = json.loads((path := directory / 'result.json').read_text())
    document['images'].append(dict(id=9, file_name='new.png'))
    document['annotations'].append(dict(image_id=9, category_id=1, bbox=[1, 1, 9, 9]))
    path.write_text(json.dumps(document))
    assert get_reviewed_flags(path) == [True, True, False]


def test_result_table_without_sidecar_is_reviewed(directory):
    assert get_reviewed_flags(shutil.copy(directory / 'result.csv', directory / 'copy.csv')) == [
        True
    ]


def test_stale_sidecar_is_not_applied_to_foreign_table(directory):
    (directory / 'result.csv').write_text('image_path,xmin,ymin,xmax,ymax,label\n0.tif,1,1,9,9,car')
    annotations = read_labels(directory / 'result.csv')
    assert (annotations.classes, annotations.result_info) == (('car',), None)


@pytest.mark.parametrize('suffix', SUFFIXES)
def test_result_of_release_0_2_is_reviewed(suffix):
    path = ROOT / f'tests/stored/results-v0.2.0/result.{suffix}'
    assert path.with_name(MANIFEST).exists()
    assert get_reviewed_flags(path) == [True]


def test_missing_empty_image_is_a_warning(directory, caplog):
    (directory / '1.tif').unlink()
    assert len(read_labels(directory / 'result.csv').images) == 1
    assert '1 searched images are missing' in caplog.text


@pytest.mark.parametrize(
    ('change', 'message'),
    [(dict(format_version=2), 'newer mmfsuav'), (dict(images=[7]), 'metadata is corrupt')],
)
def test_invalid_metadata_is_rejected(directory, change, message):
    document = json.loads((path := directory / 'result.csv.json').read_text())
    path.write_text(json.dumps(dict(mmfsuav=document['mmfsuav'] | change)))
    with pytest.raises(InputError, match=message):
        read_labels(directory / 'result.csv')


@pytest.mark.parametrize('suffix', SUFFIXES)
def test_result_without_detections_lists_its_image(tmp_path, suffix):
    image_path = write_geotiff(tmp_path / 'a.tif', np.full((3, 80, 100), 9, np.uint8))
    SurveyRunner([image_path], [tmp_path / f'result.{suffix}']).run(IntensityDetector())
    result = read_labels(tmp_path / f'result.{suffix}')
    assert (result.counts(), len(result.images)) == (dict(car=0), 1)
