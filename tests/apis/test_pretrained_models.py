"""Accuracy of the bundled few-shot models on the kinds of examples that users provide."""

import cv2
import numpy as np
import pytest
from helpers import NWPU_WEIGHTS, compute_reference_iou

from mmfsuav import FewShotDetector
from mmfsuav.apis import evaluate
from mmfsuav.apis.model_loading import resolve_model
from mmfsuav.datasets.synthetic.scenes import render_scene, write_scene
from mmfsuav.datasets.synthetic.survey import sample_solid_class
from mmfsuav.errors import InputError
from mmfsuav.fileio.annotations import read_labels
from mmfsuav.fileio.images import read_image
from mmfsuav.structures import AnnotationSet
from mmfsuav.utils.hub import find_pretrained

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures('dinov2')]


@pytest.fixture(scope='module')
def photos(survey):
    return read_labels(survey / 'truth.json').images


@pytest.fixture(scope='module')
def support_image(survey):
    """An image with five examples of kind-a, five of kind-b and three negative ones, in order."""
    return read_labels(survey / 'examples.json').images[0]


def make_resize(factor):
    interpolation = cv2.INTER_AREA if factor < 1 else cv2.INTER_CUBIC
    return lambda x: cv2.resize(x, None, fx=factor, fy=factor, interpolation=interpolation)


def count_matches(targets, detections, min_iou=0.5):
    return sum(
        any(
            target.name == box.name and compute_reference_iou(target.corners, box.corners) > min_iou
            for box in detections
        )
        for target in targets
    )


def compute_f1_score(detector, photos, transform=np.asarray):
    """Return the F1 score over all classes, at the detector's threshold."""
    match_count = box_count = 0
    for photo in photos:
        pixels = transform(read_image(photo.path))
        detections, scale = list(detector(pixels)), pixels.shape[1] / photo.width
        targets = [box.scale_by(scale) for box in photo.boxes if box.name in detector.class_names]
        match_count += count_matches(targets, detections)
        box_count += len(targets) + len(detections)
    return 2 * match_count / box_count


def count_distractor_detections(detector, photos):
    count = 0
    for photo in photos:
        detections = [box._replace(name='other') for box in detector(photo.path)]
        count += count_matches(detections, photo.boxes)
    return count


def test_default_model_detects_examples_classes_and_nothing_in_background(survey, photos):
    detector = FewShotDetector(survey / 'examples.json')
    assert compute_f1_score(detector, photos) > 0.85
    assert len(detector(render_scene({}, 336, np.random.default_rng(1))[0])) == 0


@pytest.mark.parametrize('factor', [0.5, 2])
def test_default_model_detects_at_other_resolution(survey, photos, factor):
    detector = FewShotDetector(survey / 'examples.json')
    assert compute_f1_score(detector, photos, make_resize(factor)) > 0.6


@pytest.mark.parametrize(
    'transform',
    [make_resize(0.33), make_resize(10), lambda pixels: cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY)],
    ids=['10 px', '400 px', 'gray'],
)
def test_default_model_detects_tiny_huge_and_gray_objects(
    support_image, photos, tmp_path, transform
):
    pixels = transform(read_image(support_image.path))
    cv2.imwrite(str(path := tmp_path / 'support.png'), pixels)
    boxes = [box.scale_by(pixels.shape[1] / support_image.width) for box in support_image.boxes[:3]]
    assert compute_f1_score(FewShotDetector({path: boxes}), photos[:2], transform) > 0.6


def test_default_model_detects_from_one_example(support_image, photos):
    detector = FewShotDetector({support_image.path: support_image.boxes[:1]})
    assert compute_f1_score(detector, photos) > 0.7


def test_default_model_tolerates_one_wrong_example_in_five(support_image, photos):
    boxes = support_image.boxes
    examples = {support_image.path: [*boxes[:4], boxes[5]._replace(name='kind-a'), *boxes[-3:]]}
    assert compute_f1_score(FewShotDetector(examples), photos) > 0.7


def test_default_model_detects_from_points_with_object_size(support_image, photos):
    boxes = support_image.boxes[:-3]
    examples = {support_image.path: [(box.name, *box.center) for box in boxes]}
    detector = FewShotDetector(examples, object_size=np.mean([box.size for box in boxes]))
    targets = [box for box in photos[0].boxes if box.name != 'other']
    assert count_matches(targets, list(detector(photos[0].path)), 0.4) > 0.7 * len(targets)


def test_negative_examples_suppress_distractors(support_image, photos):
    # At the default threshold no distractor is detected even without negative examples.
    with_negatives, without_negatives = (
        FewShotDetector({support_image.path: boxes}, score_thr=0.2)
        for boxes in (support_image.boxes, support_image.boxes[:-3])
    )
    counts = [count_distractor_detections(d, photos) for d in (with_negatives, without_negatives)]
    assert counts[0] < counts[1]
    assert compute_f1_score(with_negatives, photos) > compute_f1_score(without_negatives, photos)


@pytest.mark.parametrize(
    ('model', 'name', 'expected_ap', 'expected_count_error'),
    [
        ('default', 'oil-palms', 0.82, 0.068),
        ('default', 'wind-turbines', 1, 0),
        ('fast', 'oil-palms', 0.817, 0.189),
        ('fast', 'wind-turbines', 1, 0),
        ('open', 'oil-palms', 0.784, 0.113),
        ('open', 'wind-turbines', 1, 0),
    ],
)
def test_accuracy_on_real_images(
    real_data, tmp_path, model, name, expected_ap, expected_count_error
):
    directory = real_data / 'wide/dev' / name
    images = [image.path for image in read_labels(directory / 'truth-0.json').images[:4]]
    detector = FewShotDetector(directory / 'marks-0.json', model=model, score_thr=0.02)
    detector.survey(images, tmp_path / 'result.json')
    scores = evaluate(tmp_path / 'result.json', directory / 'truth-0.json')
    (class_score,) = scores.classes.values()
    actual = round(scores.mean_ap, 3), round(class_score.count_error, 3)
    assert actual == pytest.approx((expected_ap, expected_count_error), abs=0.03)


def test_large_model_detects_objects(support_image, photos):
    try:
        find_pretrained('timm/vit_base_patch14_reg4_dinov2.lvd142m')
    except InputError:
        pytest.skip('the Hugging Face Hub is unreachable')
    cfg, weights = resolve_model('large', None)
    cfg.model.views = 1
    examples = {support_image.path: support_image.boxes[:3]}
    assert compute_f1_score(FewShotDetector(examples, model=cfg, weights=weights), photos[:1]) > 0.7


def test_siamese_fcos_detects_objects(survey, photos):
    options = dict(model='siamese-fcos_swish-densenet_nwpu.py', weights=NWPU_WEIGHTS, score_thr=0.3)
    assert compute_f1_score(FewShotDetector(survey / 'examples.json', **options), photos) > 0.4


def test_default_model_separates_twenty_classes(tmp_path):
    rng = np.random.default_rng(0)
    classes = {f'kind-{index}': sample_solid_class(rng) for index in range(20)}
    groups = [dict(list(classes.items())[start::5]) for start in range(5)]
    scenes = [render_scene(group, 336, rng, counts=(2, 4)) for group in 2 * groups]
    images = [write_scene(tmp_path / f'{index}.png', *scene) for index, scene in enumerate(scenes)]
    cfg, weights = resolve_model('default', None)
    cfg.model.update(views=2, working_scale=dict(scale=1.4))
    examples = AnnotationSet(tuple(classes), images[:5])
    detector = FewShotDetector(examples, model=cfg, weights=weights)
    assert len(detector.class_names) == 20
    assert compute_f1_score(detector, images[5:]) > 0.7
