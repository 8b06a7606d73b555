import shutil

import numpy as np
import pytest
from helpers import (
    IntensityDetector,
    make_box_polygon,
    paint_boxes,
    write_geotiff,
    write_image,
    write_layer,
)
from video_helpers import encode_clip

from mmfsuav.apis import evaluate
from mmfsuav.cli.main import main
from mmfsuav.errors import InputError
from mmfsuav.fileio.annotations import write_coco
from mmfsuav.structures import AnnotatedImage, AnnotationSet, Box
from mmfsuav.structures.annotations import ResultInfo
from mmfsuav.survey.runner import SurveyRunner

CARS = [Box('car', x, 0, x + 10, 10) for x in (0, 20, 40, 60)]


@pytest.fixture
def image_path(tmp_path):
    write_image(tmp_path / 'a.png')
    return tmp_path / 'a.png'


def write_boxes(path, image_path, boxes, result_info=None):
    classes = tuple(dict.fromkeys(box.name for box in boxes))
    images = [AnnotatedImage(image_path, 100, 80, tuple(boxes))]
    write_coco(path, AnnotationSet(classes, images, result_info=result_info))
    return path


def write_table(path, *rows, header='file,class,x1,y1,x2,y2'):
    path.write_text('\n'.join([header, *rows]))
    return path


def evaluate_boxes(image_path, boxes, result_info=None, gt_boxes=CARS, **options):
    result = write_boxes(image_path.with_name('result.json'), image_path, boxes, result_info)
    truth = write_boxes(image_path.with_name('truth.json'), image_path, gt_boxes)
    return evaluate(result, truth, **options)


def assign_scores(*scores):
    return [box._replace(score=score) for box, score in zip(CARS, scores, strict=False)]


def test_evaluate_matches_worked_example_and_pairs_images_by_content(tmp_path, image_path):
    write_image(copy_path := tmp_path / 'copy/a.png', compress_level=0)
    gt_boxes = [*(box._replace(name='Car') for box in CARS), Box('boat', 0, 50, 9, 59)]
    truth = write_boxes(tmp_path / 'truth.json', image_path, gt_boxes)
    positions = [(0, 0, 0.9), (0, 30, 0.8), (20, 0, 0.7), (40, 0, 0.1)]
    boxes = [Box('car', x, y, x + 10, y + 10, score=score) for x, y, score in positions]
    result = write_boxes(tmp_path / 'result.json', copy_path, boxes)
    with pytest.raises(InputError, match='none of the images'):
        evaluate(result, truth)

    shutil.copy(image_path, copy_path)
    scores = evaluate(result, truth, score_thr=0.5)
    assert scores.classes['car'][:6] == pytest.approx((4, 3, 2 / 3, 0.5, 0.25, (1 + 0.75 * 2) / 4))
    assert scores.notes == ['Classes that the result lacks, excluded: boat']


def test_low_score_boxes_are_not_ground_truth(tmp_path, image_path, caplog):
    result = write_boxes(tmp_path / 'result.json', image_path, assign_scores(0.9, 0.02))
    assert evaluate(result, result).classes['car'].objects == 1
    assert '1 boxes score below 0.5' in caplog.text
    assert evaluate(result, result, min_score=0).classes['car'].objects == 2


def test_layer_covers_images_without_features(tmp_path):
    planes, xyxy = np.zeros((3, 80, 100), np.uint8), (10, 10, 30, 30)
    near = write_geotiff(tmp_path / 'near.tif', planes)
    far = write_geotiff(tmp_path / 'far.tif', planes, transform=(1, 0, 510_000, 0, -1, 5e6))
    layer = write_layer(tmp_path / 'cars.gpkg', [make_box_polygon(xyxy)])
    images = [AnnotatedImage(path, 100, 80, (Box('cars', *xyxy),)) for path in (near, far)]
    write_coco(tmp_path / 'both.json', AnnotationSet(('cars',), images))
    assert evaluate(tmp_path / 'both.json', layer).classes['cars'][2:4] == (0.5, 1)
    assert evaluate(layer, tmp_path / 'both.json').classes['cars'][2:4] == (1, 0.5)


@pytest.mark.parametrize('suffix', ['json', 'csv', 'geojson', 'gpkg'])
def test_result_formats_give_equal_metrics(tmp_path, suffix):
    """The class `bus` and the second image were searched; `boat` and the third image were not."""
    car, images = Box('car', 10, 10, 40, 30), []
    other_boxes = Box('bus', 50, 50, 70, 70), Box('boat', 0, 50, 9, 59)
    for index, painted_boxes in enumerate([[car.corners], [], []]):
        planes = paint_boxes(painted_boxes, 100, 80).transpose(2, 0, 1) + index
        transform = 1, 0, 5e5 + 900 * index, 0, -1, 5e6
        path = write_geotiff(tmp_path / f'{index}.tif', planes, transform=transform)
        images.append(AnnotatedImage(path, 100, 80, (car, *other_boxes)))
    write_coco(tmp_path / 'truth.json', AnnotationSet(('car', 'bus', 'boat'), images))
    detector = IntensityDetector()
    detector.class_names, detector.score_thresholds = ('car', 'bus'), dict(car=0.3, bus=0.3)
    SurveyRunner([image.path for image in images[:2]], [tmp_path / f'r.{suffix}']).run(detector)
    scores = evaluate(tmp_path / f'r.{suffix}', tmp_path / 'truth.json')
    assert {name: score.ap for name, score in scores.classes.items()} == dict(car=0.5, bus=0)
    assert (scores.images, scores.format_thresholds()) == (2, '0.3')


def test_table_without_metadata_covers_undetected_classes(tmp_path, image_path):
    truth = write_boxes(tmp_path / 'truth.json', image_path, [CARS[0], Box('bus', 0, 50, 9, 59)])
    assert evaluate(write_table(tmp_path / 'r.csv', 'a.png,car,0,0,10,10'), truth).mean_ap == 0.5
    assert evaluate(write_table(tmp_path / 'r.csv'), truth).mean_ap == 0
    with pytest.raises(InputError, match='has no auto in these images'):
        evaluate(write_table(tmp_path / 'r.csv', 'a.png,auto,0,0,10,10'), truth)


@pytest.mark.usefixtures('image_path')
def test_truth_table_covers_unlisted_images(tmp_path):
    write_image(tmp_path / 'empty.png')
    truth = write_table(tmp_path / 'truth.csv', 'a.png,car,0,0,10,10')
    result = write_table(tmp_path / 'r.csv', 'a.png,car,0,0,10,10', 'empty.png,car,0,0,10,10')
    scores = evaluate(result, truth)
    assert scores.classes['car'][:4] == (1, 2, 0.5, 1)
    assert scores.notes == ['Images without a row in the ground truth, taken as empty: 1']


def test_tables_cover_unlisted_video_frames(tmp_path):
    encode_clip(tmp_path / 'a.mp4', [np.zeros((64, 96, 3), np.uint8)] * 3, 10)
    header, rows = 'file,frame,x1,y1,x2,y2,class', [f'a.mp4,{i},0,0,9,9,car' for i in range(3)]
    truth = write_table(tmp_path / 'truth.csv', *rows[:2], header=header)
    result = write_table(tmp_path / 'result.csv', *rows[1:], header=header)
    assert evaluate(result, truth).classes['car'][:4] == (2, 2, 0.5, 0.5)


@pytest.mark.parametrize('user_fields', [dict(score=1, marked=True), {}], ids=['marked', 'edited'])
def test_user_annotations_are_excluded_with_their_objects(image_path, user_fields):
    boxes = [*assign_scores(0.9), *(box._replace(**user_fields) for box in CARS[2:])]
    scores = evaluate_boxes(image_path, boxes, ResultInfo({}))
    assert scores.classes['car'][:6] == (2, 1, 1, 0.5, 0.5, 0.5)
    assert scores.notes == ['Your own annotations in the result, excluded with their objects: 2']


def test_ignore_region_in_result_is_not_a_detection(image_path):
    scores = evaluate_boxes(image_path, [CARS[0], Box('car', 0, 50, 9, 59, ignored=True)])
    assert scores.classes['car'][1:3] == (1, 1)


@pytest.mark.parametrize(
    ('result_info', 'score_thr', 'expected_count', 'expected_note'),
    [
        (ResultInfo(dict(car=0.2), 0.5), None, 4, 'AP is truncated'),
        (ResultInfo(dict(car=0.2), 0.5), 0.5, 1, 'AP is truncated'),
        (ResultInfo(dict(car=0.02), 0.3), None, 3, None),
        (ResultInfo(dict(car=0.02)), None, 1, None),
        (None, None, 1, 'records no threshold'),
    ],
)
def test_evaluate_counts_from_recorded_threshold(
    image_path, result_info, score_thr, expected_count, expected_note
):
    boxes = assign_scores(0.9, 0.4, 0.3, 0.2)
    scores = evaluate_boxes(image_path, boxes, result_info, score_thr=score_thr)
    assert (scores.classes['car'].found, scores.mean_ap) == (expected_count, 1)
    assert [expected_note in note for note in scores.notes] == [True] * bool(expected_note)


def test_scores_above_one_require_threshold(image_path):
    with pytest.raises(InputError, match=r'scores reach 7\.5.*--score-thr'):
        evaluate_boxes(image_path, assign_scores(7.5, 2))
    assert evaluate_boxes(image_path, assign_scores(7.5, 2), score_thr=3).classes['car'].found == 1


@pytest.mark.parametrize(
    ('mode', 'name', 'ap'),
    [('area', 'AP50 (area)', '25.0'), ('11points', 'AP50 (11-point)', '27.3')],
)
def test_evaluate_command_names_ap_method_and_threshold(
    tmp_path, image_path, capsys, mode, name, ap
):
    evaluate_boxes(image_path, assign_scores(0.4), ResultInfo(dict(car=0.3)))
    main(['evaluate', str(tmp_path / 'result.json'), str(tmp_path / 'truth.json'), '--mode', mode])
    stdout = capsys.readouterr().out
    for expected in (name, ap, 'AP is truncated', 'Counted from a score of 0.3.'):
        assert expected in stdout


@pytest.mark.parametrize('options', [dict(mode='coco'), dict(iou_threshold=50)])
def test_evaluate_rejects_invalid_option(image_path, options):
    with pytest.raises(InputError, match=f'{next(iter(options))} must be'):
        evaluate_boxes(image_path, CARS, **options)
