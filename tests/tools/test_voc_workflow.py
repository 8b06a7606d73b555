"""The workflow of docs/voc-tutorial.md: from a directory of VOC files to an evaluated MS-RPN."""

import json

import pytest
from helpers import ROOT, enable_mixed_precision, run_tool
from PIL import Image

from mmfsuav.stack.checkpoints import load_checkpoint

pytestmark = pytest.mark.slow

TEMPLATE = ROOT / 'configs/ms_rpn/ms-rpn_slim_nest.py'
SHORT_RUN = """
train_cfg = dict(_delete_=True, type='IterBasedTrainLoop', max_iters=150, val_interval=150)
param_scheduler = dict(type='LinearLR', start_factor=1, end_factor=0.01, by_epoch=False, end=150)
_base_.train_dataloader.dataset.pipeline[2].size = 96
_base_.train_dataloader.batch_size = 4
"""


@pytest.fixture(scope='module')
def work_directory(nests, tmp_path_factory):
    """A directory with a config that has fitted anchors, and its training and test runs."""
    work_directory = tmp_path_factory.mktemp('voc')
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv('MMFSUAV_DATA', str(nests.parent))
        fitted = run_tool('analysis_tools/fit_windows.py', TEMPLATE, '--windows', 3).stdout.split(
            'dict(...):'
        )[1]
        text = f'_base_ = {str(TEMPLATE)!r}\nmodel = dict({fitted})\n{SHORT_RUN}'
        text += f'optim_wrapper = dict(type={enable_mixed_precision()!r})'
        (work_directory / 'config.py').write_text(text)
        run_tool('train.py', work_directory / 'config.py', '--work-dir', work_directory / 'train')
        weights = work_directory / 'weights.safetensors'
        run_tool(
            'model_converters/publish_weights.py',
            work_directory / 'train/iter_150.pth',
            weights,
            '--half',
        )
        run_tool(
            'test.py', work_directory / 'config.py', weights, '--work-dir', work_directory / 'test'
        )
    return work_directory


def test_ms_rpn_learns_small_objects_from_scratch(work_directory):
    metrics = json.loads(next(work_directory.glob('test/*/*.json')).read_text())
    assert metrics['det/mAP50'] > 0.8
    assert metrics['det/miss_rate'] < 0.3
    assert metrics['proposals/recall@100_IoU0.50'] > 0.9


def test_half_precision_weights_have_half_size_and_same_map(work_directory):
    tensors = load_checkpoint(str(work_directory / 'train/iter_150.pth'))['state_dict'].values()
    assert (work_directory / 'weights.safetensors').stat().st_size < 0.55 * sum(
        t.nbytes for t in tensors
    )
    log = next(work_directory.glob('train/*/vis_data/scalars.json')).read_text()
    test_metrics = json.loads(next(work_directory.glob('test/*/*.json')).read_text())
    val_metrics = json.loads(log.splitlines()[-1])
    assert test_metrics['det/mAP50'] == pytest.approx(val_metrics['det/mAP50'], abs=0.02)


def test_plot_recall_draws_one_or_several_runs(work_directory):
    run_tool(
        'analysis_tools/plot_recall.py',
        work_directory / 'train',
        work_directory / 'test',
        '--out',
        work_directory / 'both.png',
    )
    for path in (
        work_directory / 'both.png',
        next(work_directory.glob('test/*/proposal_recall.png')),
    ):
        assert len(Image.open(path).getcolors(1 << 24)) > 50
