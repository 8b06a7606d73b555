"""Files written by earlier releases still open, and give those releases' detections.

`stored/README.md` describes the files.
"""

import json
import shutil

import numpy as np
import pytest
from helpers import compute_reference_iou, write_image
from mmdet.registry import DATASETS, MODELS
from mmengine.config import Config
from model_helpers import QUERY, STORED, extract_taught_model

from mmfsuav import Detector, FewShotDetector
from mmfsuav.apis import Project, export
from mmfsuav.errors import InputError
from mmfsuav.fileio.annotations import load_examples, read_labels
from mmfsuav.survey.inputs import find_inputs

EXPECTED = json.loads((STORED / 'expected.json').read_text())
EXAMPLES_V1, EXAMPLES_V3 = STORED / 'examples-v1.safetensors', STORED / 'examples-v3.safetensors'
QUERY_V1 = STORED / 'images/query-v1.png'
CONFIGS = STORED / 'configs-v0.2.0'
SIMILARITY_WEIGHTS = STORED / 'export-v1-ready/weights.safetensors'
SIAMESE_CONFIG = 'siamese-fcos_swish-densenet_demo.py'
SIAMESE_WEIGHTS = STORED / 'export-v1-siamese/weights.safetensors'


def assert_boxes_equal(boxes, key, pixel_tolerance=0.05, score_tolerance=1e-3):
    """Compare with the stored boxes, in order of descending score."""
    expected = EXPECTED[key]
    assert [box.name for box in boxes] == [row[0] for row in expected]
    corners, scores = [row[1:5] for row in expected], [row[5] for row in expected]
    np.testing.assert_allclose([box.corners for box in boxes], corners, atol=pixel_tolerance)
    np.testing.assert_allclose([box.score for box in boxes], scores, atol=score_tolerance)


def assert_similarity_boxes_match(detections):
    """Match boxes one to one. The tolerances allow for bfloat16 and for score calibration."""
    assert len(detections) == len(EXPECTED['similarity'])
    for name, *corners, score in EXPECTED['similarity']:
        (match,) = (box for box in detections if compute_reference_iou(box.corners, corners) > 0.8)
        assert (match.name, match.score) == (name, pytest.approx(score, abs=0.1))


@pytest.fixture
def taught_model(tmp_path):
    return extract_taught_model(tmp_path / 'taught')


def test_examples_v3_keep_boxes_and_source_image():
    (image,) = load_examples(EXAMPLES_V3).images
    assert [list(box[:6]) for box in image.boxes] == EXPECTED['support']
    detector = FewShotDetector(EXAMPLES_V3, model=SIAMESE_CONFIG, weights=SIAMESE_WEIGHTS)
    annotations = [list(box[:6]) for box in detector(STORED / 'images/support.png') if box.marked]
    assert annotations == EXPECTED['support'][:6]


@pytest.mark.parametrize(
    ('version', 'config', 'weights'),
    [
        (1, SIAMESE_CONFIG, SIAMESE_WEIGHTS),
        (1, SIAMESE_CONFIG, SIAMESE_WEIGHTS.parent),
        (3, CONFIGS / SIAMESE_CONFIG, SIAMESE_WEIGHTS),
    ],
    ids=['weights', 'export', 'dumped config'],
)
def test_siamese_fcos_gives_stored_boxes(version, config, weights):
    if weights.is_dir():
        pytest.importorskip('onnxruntime')
    examples, query = (EXAMPLES_V1, QUERY_V1) if version == 1 else (EXAMPLES_V3, QUERY)
    detector = FewShotDetector(examples, model=config, weights=weights, score_thr=0.05)
    assert_boxes_equal(list(detector(query))[:12], f'siamese-examples-v{version}')


def test_ms_rpn_dumped_config_gives_stored_boxes():
    detector = Detector(CONFIGS / 'ms-rpn_slim_hit-uav.py', 'ms-rpn_slim_hit-uav')
    assert_boxes_equal(list(detector(QUERY)), 'ms-rpn')


@pytest.mark.parametrize(
    'model',
    [
        'default',
        CONFIGS / 'similarity-fcos_dinov2-s.py',
        CONFIGS / 'similarity-fcos_dinov2-s_default.py',
    ],
    ids=['bundled config', 'dumped config', 'dumped training config'],
)
def test_similarity_head_gives_stored_boxes(dinov2, model):
    detector = FewShotDetector(EXAMPLES_V3, model=model, weights=SIMILARITY_WEIGHTS, score_thr=0.5)
    assert_similarity_boxes_match(detector(QUERY))


@pytest.mark.slow
def test_similarity_export_gives_stored_boxes(dinov2, tmp_path):
    """The stored export lacks the large backbone.onnx, which is exported again."""
    pytest.importorskip('onnxruntime')
    export('default', SIMILARITY_WEIGHTS, tmp_path / 'new')
    directory = shutil.copytree(STORED / 'export-v1-ready', tmp_path / 'stored')
    shutil.move(tmp_path / 'new/backbone.onnx', directory)
    assert_similarity_boxes_match(FewShotDetector(EXAMPLES_V3, weights=directory)(QUERY))


@pytest.mark.parametrize('path', sorted(CONFIGS.glob('*.py')), ids=lambda path: path.stem)
def test_dumped_config_model_and_dataset_types_are_registered(path):
    cfg = Config.fromfile(path)
    assert MODELS.get(cfg.model.type)
    for loader in filter(None, (cfg.get(f'{split}_dataloader') for split in ('train', 'test'))):
        assert DATASETS.get(loader.dataset.type)


def test_taught_model_gives_stored_boxes(taught_model):
    detector = Detector(taught_model)
    assert detector.default_score_thr == 0.612
    assert_boxes_equal(list(detector(QUERY)), 'taught')


def test_taught_model_config_builds_its_training_set(taught_model):
    cfg = Config.fromfile(taught_model / 'config.py')
    dataset = DATASETS.build(cfg.train_dataloader.dataset)
    assert (len(dataset), dataset[0]['inputs'].shape) == (5, (3, 128, 128))
    assert Detector(cfg, cfg.load_from).class_names == ('kind-a', 'kind-b')


@pytest.mark.parametrize('suffix', ['json', 'csv', 'geojson', 'gpkg'])
def test_result_file_has_stored_boxes(suffix):
    (image,) = read_labels(STORED / f'results-v0.2.0/result.{suffix}').images
    assert image.path.samefile(STORED / 'images/query.tif')
    assert_boxes_equal(image.boxes, 'taught')


def test_output_manifest_identifies_generated_files(taught_model, tmp_path):
    results = shutil.copytree(STORED / 'results-v0.2.0', tmp_path / 'results')
    shutil.copy(QUERY, results)
    assert find_inputs([results]) == [results / QUERY.name], 'the visualization is not an input'
    detector = Detector(taught_model, score_thr=0.85)
    detector.survey(QUERY, results / 'result.json')
    assert len(read_labels(results / 'result.json').images[0].boxes) == 5
    with (results / 'result.csv').open('a') as file:
        file.write('edited by the user')
    with pytest.raises(InputError, match='--overwrite'):
        detector.survey(QUERY, results / 'result.csv')


def test_project_keeps_annotations_plots_and_audit(tmp_path):
    write_image(tmp_path / 'photos/a.png')
    (tmp_path / 'work').mkdir()
    shutil.copy(STORED / 'project-v1.jsonl', tmp_path / 'work/project.jsonl')
    with Project(tmp_path / 'photos', tmp_path / 'work') as project:
        assert project.marks.thresholds == dict(car=0.4)
        assert [item.rejected for item in project.marks.list_annotations()] == [False, True]
        assert [(count.plot.title, count.counts['car']) for count in project.count_by_plot()] == [
            ('west', 1)
        ]
        assert project.checks.estimate('car').total == 1
