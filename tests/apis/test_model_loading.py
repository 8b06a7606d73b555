import json

import pytest
from model_helpers import EXAMPLES, QUERY, TINY_SIAMESE, extract_taught_model

from mmfsuav import Detector, FewShotDetector
from mmfsuav.apis.model_loading import (
    get_pretrained_weights_path,
    is_few_shot_config,
    resolve_model,
)
from mmfsuav.cli.main import main
from mmfsuav.errors import InputError
from mmfsuav.fileio.annotations import read_labels
from mmfsuav.utils.resources import PRETRAINED_MODELS


@pytest.fixture(autouse=True)
def _enter_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize('name', PRETRAINED_MODELS)
def test_bundled_model_loads_strictly(name):
    assert FewShotDetector(EXAMPLES, model=name).class_names == ('kind-a', 'kind-b')


@pytest.mark.parametrize('name', ['large', 'default'])
def test_taught_directory_takes_precedence_over_bundled_name(tmp_path, name):
    extract_taught_model(tmp_path / name)
    main(['detect', str(QUERY), '--model', name, '--out', 'result.json'])
    assert read_labels(tmp_path / 'result.json').counts() == {'kind-a': 4, 'kind-b': 3}
    assert FewShotDetector(EXAMPLES, model=name).checkpoint == get_pretrained_weights_path(name)


def test_other_directory_does_not_shadow_bundled_name(tmp_path):
    (tmp_path / 'large').mkdir()
    cfg, weights = resolve_model('large', None)
    assert is_few_shot_config(cfg)
    assert weights == get_pretrained_weights_path('large')


@pytest.mark.parametrize(
    ('model', 'weights', 'message'),
    [
        ('best', None, "one of default.* got 'best'"),
        (TINY_SIAMESE['model'], None, 'weights is required'),
        (TINY_SIAMESE['model'], 'missing.pth', 'missing.pth'),
        (TINY_SIAMESE['model'], 'ms-rpn_slim_hit-uav', r'type SiameseFCOS \(\d+ missing keys'),
        ('.', None, 'has no model.json'),
    ],
)
def test_detector_rejects_invalid_model_or_weights(model, weights, message):
    with pytest.raises(InputError, match=message):
        Detector(model, weights)


@pytest.mark.parametrize(
    ('index', 'message'),
    [
        (dict(format_version=9), 'newer mmfsuav'),
        ([], 'expected classes'),
        (dict(format_version=1, classes=['a'], scale=1e9, crop=128), 'expected classes'),
    ],
)
def test_detector_rejects_invalid_model_json(tmp_path, index, message):
    (tmp_path / 'model.json').write_text(json.dumps(index))
    with pytest.raises(InputError, match=message):
        Detector(tmp_path)


def test_few_shot_detector_rejects_fixed_class_model(tmp_path):
    with pytest.raises(InputError, match='student detects fixed classes'):
        FewShotDetector(EXAMPLES, model=extract_taught_model(tmp_path / 'student'))
