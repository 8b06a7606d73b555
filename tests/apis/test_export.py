import json
import shutil
from functools import partial

import numpy as np
import pytest
from helpers import compute_reference_iou, limit_file_size
from model_helpers import EXAMPLES, QUERY, TINY_SIAMESE, extract_taught_model, read_file_tree

from mmfsuav import Detector, FewShotDetector
from mmfsuav.apis import export
from mmfsuav.cli.main import main
from mmfsuav.deploy import onnx_export
from mmfsuav.errors import InputError
from mmfsuav.fileio.images import read_image

pytest.importorskip('onnxruntime')
MS_RPN = 'ms-rpn_slim_hit-uav.py', 'ms-rpn_slim_hit-uav.safetensors'
SIAMESE = TINY_SIAMESE['model'], TINY_SIAMESE['weights']


@pytest.fixture(scope='module')
def pixels():
    """An image whose height and width differ from each other and from the traced ones."""
    return np.hstack([read_image(QUERY), read_image(QUERY)[::-1, :130]])[:333]


@pytest.fixture(scope='module')
def siamese_export(tmp_path_factory):
    export(*SIAMESE, directory := tmp_path_factory.mktemp('export') / 'onnx')
    return directory


@pytest.fixture
def export_copy(siamese_export, tmp_path):
    return shutil.copytree(siamese_export, tmp_path / 'onnx')


def assert_top_boxes_match(actual, expected, count, score_tolerance):
    assert len(expected) >= count
    for box in list(expected)[:count]:
        same_class = (other for other in actual if other.name == box.name)
        match = max(same_class, key=lambda other: compute_reference_iou(box.corners, other.corners))
        assert compute_reference_iou(box.corners, match.corners) > 0.7
        assert match.score == pytest.approx(box.score, abs=score_tolerance)


def detect_with_siamese(weights, pixels):
    return FewShotDetector(EXAMPLES, model=SIAMESE[0], weights=weights, score_thr=0.1)(pixels)


def test_few_shot_export_accepts_other_examples_and_image_size(siamese_export, pixels):
    actual, expected = (detect_with_siamese(w, pixels) for w in (siamese_export, SIAMESE[1]))
    np.testing.assert_allclose(actual.boxes[:20], expected.boxes[:20], atol=0.01)
    np.testing.assert_allclose(actual.scores[:20], expected.scores[:20], atol=1e-4)


@pytest.mark.slow
def test_siamese_int8_export_matches_pytorch(pixels, tmp_path):
    export(*SIAMESE, tmp_path / 'int8', int8=True, calibration=QUERY)
    actual, expected = (detect_with_siamese(w, pixels) for w in (tmp_path / 'int8', SIAMESE[1]))
    assert_top_boxes_match(actual, expected, 3, score_tolerance=0.1)


@pytest.mark.slow
def test_default_model_int8_export_needs_no_calibration(dinov2, pixels, tmp_path):
    export('default', None, tmp_path / 'int8', int8=True)
    build_detector = partial(FewShotDetector, EXAMPLES, score_thr=0.1)
    actual, expected = build_detector(weights=tmp_path / 'int8')(pixels), build_detector()(pixels)
    assert_top_boxes_match(actual, expected, 7, score_tolerance=0.1)


@pytest.mark.slow
def test_export_command_preserves_ms_rpn_boxes_and_metadata(pixels, tmp_path):
    main(['export', '--model', MS_RPN[0], '--weights', MS_RPN[1], '--out', str(tmp_path / 'onnx')])
    original = Detector(*MS_RPN, score_thr=0.05)
    exported = Detector(MS_RPN[0], tmp_path / 'onnx', score_thr=0.05)
    exported.model.backbone = exported.model.roi_head.shared_head.layer4 = None  # must be unused
    assert (exported.class_names, exported.default_score_thr) == (original.class_names, 0.8)
    expected = original(pixels).boxes
    assert len(expected) > 5
    np.testing.assert_allclose(exported(pixels).boxes, expected, atol=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(('int8', 'score_tolerance'), [(False, 1e-3), (True, 0.1)])
def test_taught_model_export_matches_pytorch(pixels, tmp_path, int8, score_tolerance):
    model = extract_taught_model(tmp_path / 'student')
    export(model, None, tmp_path / 'onnx', int8=int8, calibration=QUERY)
    actual, expected = (Detector(model, weights)(pixels) for weights in (tmp_path / 'onnx', None))
    assert_top_boxes_match(actual, expected, 7, score_tolerance)


def test_int8_export_requires_calibration_images(tmp_path):
    with pytest.raises(InputError, match='--calibration'):
        export(*SIAMESE, tmp_path / 'int8', int8=True)
    assert not read_file_tree(tmp_path)


def test_missing_subgraph_runs_in_pytorch_with_warning(export_copy, pixels, caplog):
    index = json.loads((export_copy / 'export.json').read_text())
    index['outputs']['former_head'] = index['outputs'].pop('head')
    (export_copy / 'export.json').write_text(json.dumps(index))
    (export_copy / 'head.onnx').unlink()
    actual, expected = (detect_with_siamese(w, pixels) for w in (export_copy, SIAMESE[1]))
    np.testing.assert_allclose(actual.boxes[:20], expected.boxes[:20], atol=0.01)
    assert 'no ONNX file for head' in caplog.text


@pytest.mark.parametrize(
    ('file_name', 'content', 'message'),
    [
        ('head.onnx', 'corrupt', r'head\.onnx: corrupt'),
        ('export.json', '{"format_version": 99}', 'newer mmfsuav'),
        ('export.json', '[]', 'expected the keys'),
    ],
)
def test_modified_export_is_rejected_and_not_overwritten(export_copy, file_name, content, message):
    (export_copy / file_name).write_text(content)
    with pytest.raises(InputError, match=message):
        FewShotDetector(EXAMPLES, model=SIAMESE[0], weights=export_copy)
    with pytest.raises(InputError, match=f'{file_name}.*--overwrite'):
        export(*SIAMESE, export_copy)


@pytest.mark.parametrize('int8', [False, True])
@pytest.mark.parametrize('failing_file', ['weights.safetensors', 'backbone.onnx'])
def test_export_on_full_disk_keeps_previous_export(export_copy, monkeypatch, failing_file, int8):
    """The weights are the largest file, so they are skipped to make a later file fail."""
    expected = read_file_tree(export_copy.parent)
    if failing_file != 'weights.safetensors':
        monkeypatch.setattr(onnx_export, 'save_weights', lambda *arguments: None)
    command = f'export --model {SIAMESE[0]} --weights {SIAMESE[1]} --out {export_copy}'
    with limit_file_size(200_000), pytest.raises(SystemExit, match='File too large'):
        main(command.split() + ['--int8', '--calibration', str(QUERY)] * int8)
    assert read_file_tree(export_copy.parent) == expected


def test_export_replaces_only_previous_export(export_copy):
    FewShotDetector(EXAMPLES, **TINY_SIAMESE).survey(QUERY, export_copy / 'day1/result.json')
    expected = read_file_tree(export_copy / 'day1')
    export(*SIAMESE, export_copy)
    assert read_file_tree(export_copy / 'day1') == expected
