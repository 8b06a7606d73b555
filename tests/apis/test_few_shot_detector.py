"""Behavior of `FewShotDetector` that holds for any weights, on a tiny random backbone."""

import pickle

import cv2
import numpy as np
import pytest
from helpers import compute_reference_iou
from mmdet.apis import DetInferencer, inference_detector, init_detector
from mmengine.config import Config
from mmengine.runner import Runner

from mmfsuav import FewShotDetector
from mmfsuav.apis.model_loading import get_pretrained_weights_path
from mmfsuav.cli.main import main
from mmfsuav.errors import InputError
from mmfsuav.fileio.annotations import read_labels
from mmfsuav.structures import to_xyxy_array

pytestmark = pytest.mark.usefixtures('module_tiny_backbone')
WEIGHTS = get_pretrained_weights_path('default')


@pytest.fixture(scope='module')
def config(survey, tmp_path_factory):
    """The default config with the examples, few support crops and a low threshold."""
    path = tmp_path_factory.mktemp('config') / 'config.py'
    supports = dict(path=str(survey / 'examples.json'))
    model = dict(supports=supports, views=2, test_cfg=dict(score_thr=0.3))
    path.write_text(f"_base_ = 'mmfsuav::similarity_fcos/similarity-fcos_dinov2-s.py'\n{model = }")
    return path


@pytest.fixture(scope='module')
def support_image(survey):
    """The path of the annotated image, and its positive examples."""
    (image,) = read_labels(survey / 'examples.json').images
    return image.path, [box for box in image.boxes if box.name != 'negative']


@pytest.fixture(scope='module')
def shared_detector(module_tiny_backbone, survey, config):
    return FewShotDetector(survey / 'examples.json', model=config, weights=WEIGHTS, score_thr=0.05)


@pytest.fixture
def detector(shared_detector, support_image):
    shared_detector.set_examples(dict([support_image]))
    return shared_detector


def record_calls(monkeypatch, owner, name):
    calls, method = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: calls.append(args) or method(*args))
    return calls


def test_annotations_are_returned_unchanged_and_rejected_box_is_not(detector, support_image):
    path, annotations = support_image
    result = list(detector(path))
    assert [box._replace(score=None, marked=False) for box in result if box.marked] == annotations
    rejected = next(box for box in result if not box.marked)
    detector.set_examples({path: [*annotations, ('negative', *rejected.corners)]})
    assert all(compute_reference_iou(box.corners, rejected.corners) < 0.3 for box in detector(path))
    detector.set_examples({path: annotations}, complete=True)
    assert detector(path).marked.tolist() == [True] * len(annotations)


def test_set_examples_encodes_only_new_crops_and_matches_new_detector(
    detector, support_image, config, monkeypatch
):
    path, annotations = support_image
    added = next(box for box in detector(path) if not box.marked)
    examples = {path: [*annotations, (added.name, *added.corners)]}
    calls = record_calls(monkeypatch, detector.model, 'extract_feat')
    detector.set_examples(examples)
    actual = detector(path)
    assert sum(len(images) for (images,) in calls) <= 4
    expected = FewShotDetector(examples, model=config, weights=WEIGHTS, score_thr=0.05)(path)
    np.testing.assert_allclose(actual.boxes, expected.boxes, atol=0.01)


def test_set_examples_refits_only_changed_class(detector, support_image, monkeypatch):
    path, annotations = support_image
    detector(path)
    calls = record_calls(monkeypatch, detector.model, '_fit_class')
    detector.set_examples({path: [*annotations, ('negative:kind-b', 2, 2, 40, 40)]})
    detector(path)
    assert len(calls) == 1


def test_survey_caches_features_only_on_request(detector, survey, monkeypatch):
    detector.model.get_class_models()
    initial_size = detector.model.cache.currsize
    detector.survey(survey / 'photos/02.png')
    assert detector.model.cache.currsize == initial_size
    monkeypatch.setattr(detector, 'cache_features', True)
    detector.survey(survey / 'photos/02.png')
    assert detector.model.cache.currsize > initial_size


def test_unedited_result_as_examples_keeps_its_counts(survey, config, tmp_path):
    photo = survey / 'photos/01.png'
    detector = FewShotDetector(survey / 'examples.json', model=config, weights=WEIGHTS)
    expected = detector.survey(photo, tmp_path / 'result.json').counts()
    detector.set_examples(tmp_path / 'result.json')
    assert detector(photo).counts() == expected
    assert sum(expected.values()) > 5


@pytest.mark.parametrize('shape', [(1, 2), (5, 900, 1), (20, 20, 4)])
def test_detector_accepts_any_image_shape(detector, shape, monkeypatch):
    detector.model.get_class_models()
    calls = record_calls(monkeypatch, detector.model, 'extract_feat')
    pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    assert (detector(pixels).boxes <= 2 * shape[1::-1]).all()
    assert calls


def test_detector_rejects_image_batch(detector):
    with pytest.raises(InputError, match=r'\(2, 9, 9, 3\)'):
        detector(np.zeros((2, 9, 9, 3)))


@pytest.mark.slow
def test_python_api_command_and_mmdet_apis_give_same_boxes(survey, config, tmp_path):
    path, weights = str(survey / 'photos/00.png'), str(WEIGHTS)
    detector = FewShotDetector(
        survey / 'examples.json', model=config, weights=weights, score_thr=0.3
    )
    expected = detector(path).boxes
    assert len(expected) > 0
    np.testing.assert_array_equal(detector(cv2.imread(path)).boxes, expected)

    model = init_detector(config, weights, palette='random', device='cpu')
    instances = inference_detector(model, path).pred_instances
    np.testing.assert_allclose(instances.bboxes, expected, atol=1e-3)
    inferencer = DetInferencer(str(config), weights, device='cpu')
    for image in (path, str(survey / 'marked.png')):
        (prediction,) = inferencer(image)['predictions']
        assert prediction['labels'] == detector(image).labels.tolist()
        np.testing.assert_allclose(prediction['bboxes'], detector(image).boxes, atol=1e-3)
    for meta in (model.dataset_meta, inferencer.visualizer.dataset_meta):
        assert meta['classes'] == ('kind-a', 'kind-b')

    cfg = Config.fromfile(config)
    dataset = dict(data_root=str(survey), labels='truth.json', classes=['kind-a', 'kind-b'])
    cfg.test_dataloader.dataset.update(dataset, type='LabelledImages', indices=1)
    cfg.test_dataloader.update(sampler=dict(type='DefaultSampler', shuffle=False))
    cfg.test_evaluator = dict(type='DumpDetResults', out_file_path=str(tmp_path / 'results.pkl'))
    cfg.update(test_cfg={}, load_from=WEIGHTS.name, work_dir=str(tmp_path))
    Runner.from_cfg(cfg).test()
    (sample,) = pickle.loads((tmp_path / 'results.pkl').read_bytes())
    np.testing.assert_allclose(sample['pred_instances']['bboxes'], expected, atol=1e-3)

    options = f'--model {config} --weights {weights} --score-thr 0.3 --out {tmp_path}/result.json'
    main(f'detect {path} --examples {survey}/examples.json {options}'.split())
    (image,) = read_labels(tmp_path / 'result.json', min_score=0).images
    np.testing.assert_allclose(to_xyxy_array(image.boxes), expected, atol=1e-9)
