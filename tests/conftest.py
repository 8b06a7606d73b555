import hashlib
import os
import re
from pathlib import Path

import mmfsuav  # noqa: F401  # isort: skip

import numpy as np
import pytest
import torch
from helpers import TinyBackboneNetwork, write_nests
from mmengine.registry import init_default_scope

from mmfsuav.datasets.synthetic.scenes import write_scenes
from mmfsuav.datasets.synthetic.survey import write_survey
from mmfsuav.errors import InputError
from mmfsuav.models import FrozenDINOv2
from mmfsuav.utils.atomic import replace_atomically
from mmfsuav.utils.hub import find_pretrained
from mmfsuav.utils.memory import disable_malloc_trim

SLOW_TEST_TIMEOUT_SECONDS = 600

disable_malloc_trim()


def pytest_addoption(parser):
    parser.addoption(
        '--expected-skips',
        metavar='REGEX',
        help='fail every test or module that is skipped for a reason that does not match REGEX',
    )


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker('slow') and not item.get_closest_marker('timeout'):
            item.add_marker(pytest.mark.timeout(SLOW_TEST_TIMEOUT_SECONDS))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return fail_if_unexpected_skip((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return fail_if_unexpected_skip((yield), collector.config)


def fail_if_unexpected_skip(report, config):
    pattern = config.getoption('--expected-skips')
    if pattern is not None and report.skipped and not hasattr(report, 'wasxfail'):
        _, _, reason = report.longrepr
        if not re.search(pattern, reason):
            report.outcome, report.longrepr = 'failed', f'Unexpected skip. {reason}'
    return report


@pytest.fixture(autouse=True)
def _reset_scope_and_seeds():
    init_default_scope('mmdet')
    torch.manual_seed(0)
    np.random.seed(0)


@pytest.fixture(
    params=[
        'cpu',
        pytest.param(
            'cuda', marks=pytest.mark.skipif(not torch.cuda.is_available(), reason='no GPU')
        ),
    ]
)
def device(request):
    return request.param


def require_data_root(*dataset_names):
    root = os.environ.get('MMFSUAV_DATA')
    if not root or not all(Path(root, name).is_dir() for name in dataset_names):
        pytest.skip(f'MMFSUAV_DATA is not a directory that contains {", ".join(dataset_names)}')
    return Path(root)


@pytest.fixture(scope='session')
def real_data():
    return require_data_root('nwpu', 'dota')


@pytest.fixture(scope='session')
def hit_uav():
    return require_data_root('hit-uav') / 'hit-uav'


@pytest.fixture(scope='session')
def scenes(tmp_path_factory):
    """A directory of synthetic scenes in COCO format, with 8 base and 2 novel classes."""
    directory = tmp_path_factory.mktemp('scenes')
    write_scenes(directory, train=40, test=8, size=192)
    return directory


@pytest.fixture(scope='session')
def nests(tmp_path_factory):
    """A synthetic VOC dataset, in the directory that the template configs expect."""
    root = tmp_path_factory.mktemp('data') / 'nest'
    write_nests(root)
    return root


@pytest.fixture(scope='session')
def survey(tmp_path_factory):
    """A directory with a support image and examples.json, and photos/ with truth.json."""
    directory = tmp_path_factory.mktemp('survey')
    write_survey(directory, photos=3, size=336)
    return directory


@pytest.fixture(scope='session')
def dinov2():
    """The path of DINOv2-S's pretrained weights."""
    try:
        return find_pretrained('timm/vit_small_patch14_reg4_dinov2.lvd142m')
    except InputError:
        pytest.skip('the Hugging Face Hub is unreachable')


@pytest.fixture
def tiny_backbone(monkeypatch):
    """Replace DINOv2's network with a small random one, in this process."""
    TinyBackboneNetwork.install(monkeypatch)


@pytest.fixture(scope='module')
def module_tiny_backbone():
    """``tiny_backbone`` for a whole module, and for its module-scoped fixtures."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        TinyBackboneNetwork.install(monkeypatch)
        yield


@pytest.fixture(scope='session', autouse=True)
def _cache_backbone_features(tmp_path_factory):
    """Cache DINOv2's output on disk, keyed by its weights, its settings and the pixels."""
    base_directory = tmp_path_factory.getbasetemp()
    is_xdist_worker = 'PYTEST_XDIST_WORKER' in os.environ
    cache_directory = (base_directory.parent if is_xdist_worker else base_directory) / 'features'
    original_forward, original_encode = FrozenDINOv2.forward, FrozenDINOv2.encode

    def forward(backbone, images):
        # An export and `tiny_backbone` both replace `encode`.
        if getattr(backbone.encode, '__func__', None) is not original_encode or not images.is_cpu:
            return original_forward(backbone, images)
        settings = {name: value for name, value in vars(backbone).items() if name[0] != '_'}
        weights_path = find_pretrained(f'timm/{backbone.model_name}')
        digest = hashlib.sha256(repr((settings, weights_path, images.shape)).encode())
        digest.update(images.float().contiguous().numpy().data)
        path = cache_directory / f'{digest.hexdigest()}.pt'
        if path.exists():
            return torch.load(path)
        features = original_forward(backbone, images)
        with replace_atomically(path) as temporary_path:
            torch.save(features, temporary_path)
        return features

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(FrozenDINOv2, 'forward', forward)
        yield
