"""The scripts, as a user runs them."""

import json
import os

import pytest
import torch
from helpers import CONFIGS, NWPU_WEIGHTS, ROOT, make_demo_config, make_scenes_config, run_tool

from mmfsuav.cli.main import main
from mmfsuav.stack.checkpoints import load_checkpoint

pytestmark = pytest.mark.slow


@pytest.fixture(scope='module')
def finished_run(scenes, tmp_path_factory):
    """A directory with a config and its finished two-epoch run."""
    directory = tmp_path_factory.mktemp('run')
    cfg = make_demo_config(scenes, episodes=6)
    cfg.train_cfg.update(max_epochs=2, val_interval=2)
    cfg.model.test_cfg.score_thr = 1e-3
    cfg.dump(directory / 'config.py')
    run_tool('train.py', directory / 'config.py', '--work-dir', directory / 'uninterrupted')
    return directory


def test_train_resumes_after_kill_during_save(finished_run, monkeypatch):
    monkeypatch.setenv('PYTHONPATH', str(ROOT / 'tests'), prepend=os.pathsep)
    directory = finished_run / 'resumed'
    (finished_run / 'killed.py').write_text(
        "_base_ = './config.py'\n"
        "custom_imports = dict(imports=['mmfsuav', 'training_hooks'])\n"
        "custom_hooks = [dict(type='KillWhileSaving')]\n"
        'default_hooks = dict(checkpoint=dict(max_keep_ckpts=1))'
    )
    assert (
        run_tool(
            'train.py', finished_run / 'killed.py', '--work-dir', directory, check=False
        ).returncode
        == -9
    )
    assert [path.name for path in directory.glob('*.pth')] == ['epoch_1.pth']
    (directory / 'last_checkpoint').write_text('')  # as a kill a moment later leaves it
    log = run_tool(
        'train.py', finished_run / 'config.py', '--work-dir', directory, '--resume'
    ).stdout
    assert 'resumed epoch: 1' in log
    uninterrupted, resumed = (
        load_checkpoint(f'{finished_run}/{d}/epoch_2.pth') for d in ('uninterrupted', 'resumed')
    )
    torch.testing.assert_close(resumed['state_dict'], uninterrupted['state_dict'])

    def read_first_loss(run_directory):
        logs = sorted(run_directory.glob('*/vis_data/scalars.json'))
        return json.loads(logs[0].read_text().splitlines()[0])['loss']

    assert read_first_loss(directory) == read_first_loss(finished_run / 'uninterrupted')


def test_mmdet_command_runs_browse_dataset(finished_run, tmp_path, monkeypatch):
    monkeypatch.setattr('sys.argv', ['mmfsuav'])
    overrides = '--cfg-options train_dataloader.dataset.episodes_per_epoch=1'
    main(
        f'mmdet browse_dataset {finished_run}/config.py --output-dir {tmp_path} {overrides}'.split()
    )
    assert list(tmp_path.glob('*.png'))


def test_published_weights_match_checkpoint_metrics(finished_run):
    weights, output_path = finished_run / 'a.safetensors', finished_run / 'test'
    run_tool(
        'model_converters/publish_weights.py',
        finished_run / 'uninterrupted/epoch_2.pth',
        weights,
        '--card',
        'terms',
    )
    assert load_checkpoint(str(weights))['meta']['card'] == 'terms'
    flags = (
        '--work-dir',
        output_path,
        '--out',
        output_path / 'boxes.pkl',
        '--show-dir',
        'visualizations',
    )
    run_tool('test.py', finished_run / 'config.py', weights, *flags)

    metrics = json.loads(next(output_path.glob('*/*.json')).read_text())
    log = next(finished_run.glob('uninterrupted/*/vis_data/scalars.json')).read_text()
    assert metrics['few_shot/mAP50'] == json.loads(log.splitlines()[-1])['few_shot/mAP50']
    assert len(list(output_path.glob('*/visualizations/*.png'))) == 8
    assert (output_path / 'boxes.pkl').is_file()


def test_train_reports_bad_input_without_traceback(tmp_path, monkeypatch):
    monkeypatch.setenv('MMFSUAV_DATA', str(tmp_path / 'no data'))
    config = CONFIGS / 'siamese-fcos_swish-densenet_nwpu.py'
    process = run_tool('train.py', config, '--work-dir', tmp_path, check=False)
    assert process.returncode == 1
    assert 'Traceback' not in process.stderr
    assert process.stderr.splitlines()[-1].startswith(f'error: {tmp_path}/no data/nwpu: no such')


def test_tta_metrics_use_unflipped_boxes(scenes, tmp_path):
    cfg = make_scenes_config(scenes)
    cfg.test_dataloader.dataset.indices = cfg.model.supports.shots = 3
    cfg.dump(tmp_path / 'config.py')
    run_tool('test.py', tmp_path / 'config.py', NWPU_WEIGHTS, '--tta', '--work-dir', tmp_path)
    metrics = json.loads(next(tmp_path.glob('*/*.json')).read_text())
    assert metrics['few_shot/mAP50'] == pytest.approx(0.886, abs=0.01)


def test_publish_weights_averages_two_checkpoints(tmp_path):
    for name, value in (('before', 1.0), ('after', 3.0)):
        tensors = dict(weight=torch.full([2], value), steps=torch.tensor(int(value)))
        torch.save(dict(state_dict=tensors), tmp_path / f'{name}.pth')
    output_path = tmp_path / 'mean.safetensors'
    run_tool(
        'model_converters/publish_weights.py',
        tmp_path / 'after.pth',
        output_path,
        '--mean-with',
        tmp_path / 'before.pth',
    )
    mean = load_checkpoint(str(output_path))['state_dict']
    assert (mean['weight'].tolist(), int(mean['steps'])) == ([2, 2], 3)
