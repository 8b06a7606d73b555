"""Two CPU processes, or one on a GPU, through the launch scripts."""

import json
import math
import os
import socket
import sys

import pytest
import torch
from helpers import NWPU_WEIGHTS, ROOT, make_scenes_config, run_tool
from mmengine.config import Config
from mmengine.runner import Runner

from mmfsuav.apis.model_loading import get_pretrained_weights_path

pytestmark = pytest.mark.slow

# A stub of srun, with the variables that mmengine's launcher reads.
SRUN = """#!/usr/bin/env bash
export SLURM_NTASKS=${1#*=} SLURM_NODELIST=localhost
for rank in 0 1; do SLURM_PROCID=$rank SLURM_LOCALID=$rank "${@:3}" & pids+=($!); done
wait "${pids[0]}" && wait "${pids[1]}"
"""


@pytest.fixture(autouse=True)
def _set_launcher_environment(monkeypatch):
    with socket.socket() as listener:
        listener.bind(('127.0.0.1', 0))
        monkeypatch.setenv('PORT', str(listener.getsockname()[1]))
    monkeypatch.setenv('MASTER_ADDR', '127.0.0.1')
    monkeypatch.setenv('PYTHON', sys.executable)
    if torch.cuda.is_available():
        torch.cuda.init()  # before it is hidden from the scripts
    monkeypatch.setenv('CUDA_VISIBLE_DEVICES', '')
    monkeypatch.setenv('OMP_NUM_THREADS', '1')
    monkeypatch.setenv('PYTHONPATH', str(ROOT / 'tests'), prepend=os.pathsep)
    # Sums, and so the last digits of scores, depend on the number of threads.
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(thread_count)


def configure_siamese_fcos(request, work_directory):
    cfg = make_scenes_config(request.getfixturevalue('scenes'))
    cfg.train_dataloader.dataset.episodes_per_epoch = 6
    cfg.train_dataloader.update(batch_size=1, num_workers=0)
    for dataset in (cfg.model.supports, cfg.val_dataloader.dataset):
        dataset.shots = 1
    return cfg, NWPU_WEIGHTS


def configure_similarity_fcos(request, work_directory):
    request.getfixturevalue('dinov2')
    cfg = Config.fromfile(ROOT / 'configs/similarity_fcos/similarity-fcos_dinov2-s_default.py')
    source = dict(format='coco', train='train.json', test='test.json')
    split = dict(data_root=str(request.getfixturevalue('scenes')), sources=[source])
    other_classes = [f'base-{n}' for n in range(2, 9)]
    for dataset in (cfg.model.supports, cfg.test_dataloader.dataset):
        dataset.update(split, shots=1, excluded_classes=[*other_classes, 'base-1', 'novel-2'])
    cfg.model.update(views=2, working_scale=dict(scale=1.5))
    cfg.train_dataloader.dataset.update(split, tasks=1, episodes_per_epoch=6, cache=None)
    cfg.train_dataloader.batch_size = 1
    cfg.log_processor.by_epoch = True
    del cfg.default_hooks.checkpoint.filename_tmpl
    cfg.update(val_dataloader=cfg.test_dataloader, val_evaluator=cfg.test_evaluator, val_cfg={})
    return cfg, get_pretrained_weights_path('default')


def configure_ms_rpn(request, work_directory):
    request.getfixturevalue('hit_uav')
    cfg = Config.fromfile(ROOT / 'configs/ms_rpn/ms-rpn_slim_hit-uav.py')
    cfg.train_dataloader.update(batch_size=2, sampler=dict(type='DefaultSampler'))
    cfg.train_dataloader.dataset.update(split='val', indices=12)
    return cfg, ROOT / 'mmfsuav/weights/ms-rpn_slim_hit-uav.safetensors'


def make_one_epoch_config(configure_model, request, work_directory):
    cfg, weights = configure_model(request, work_directory)
    cfg.val_dataloader.dataset.indices = 7  # which two ranks cannot split evenly
    cfg.update(load_from=str(weights), param_scheduler=None, work_dir=str(work_directory))
    cfg.train_cfg = dict(type='EpochBasedTrainLoop', max_epochs=1, val_interval=1)
    cfg.optim_wrapper.optimizer.lr = 1e-4
    cfg.default_hooks.checkpoint.update(by_epoch=True, interval=1)
    return cfg


def read_logged_scalars(work_directory):
    lines = next(work_directory.glob('*/vis_data/scalars.json')).read_text().splitlines()
    return list(map(json.loads, lines))


def select_metrics(metrics):
    return {key: value for key, value in metrics.items() if '/' in key and value == value}


def evaluate_in_one_process(cfg, weights):
    runner = Runner.from_cfg(Config(cfg.to_dict() | dict(load_from=str(weights))))
    runner.model.cpu()
    return select_metrics(runner.val())


@pytest.mark.skipif(not torch.cuda.is_available(), reason='no GPU')
@pytest.mark.parametrize(
    'configure_model', [configure_siamese_fcos, configure_similarity_fcos, configure_ms_rpn]
)
def test_gpu_amp_training_metrics_match_cpu(configure_model, request, tmp_path, monkeypatch):
    monkeypatch.delenv('CUDA_VISIBLE_DEVICES')
    cfg = make_one_epoch_config(configure_model, request, tmp_path)
    cfg.default_hooks.logger.interval = 1
    cfg.dump(tmp_path / 'config.py')
    assert (
        'CUDA available: True'
        in run_tool('dist_train.sh', tmp_path / 'config.py', 1, '--amp').stdout
    )
    *steps, last = read_logged_scalars(tmp_path)
    assert all(math.isfinite(step['loss']) for step in steps)
    cpu_metrics = evaluate_in_one_process(cfg, tmp_path / 'epoch_1.pth')
    for key in (key for key in cpu_metrics if 'mAP50' in key):
        assert last[key] == pytest.approx(cpu_metrics[key], abs=0.03)


@pytest.mark.parametrize(
    'configure_model', [configure_siamese_fcos, configure_similarity_fcos, configure_ms_rpn]
)
def test_ranks_sample_distinct_batches_and_match_single_process(configure_model, request, tmp_path):
    cfg = make_one_epoch_config(configure_model, request, tmp_path)
    hooks = [*cfg.get('custom_hooks', []), dict(type='RankProbe')]
    overrides = dict(custom_hooks=hooks, custom_imports=dict(imports=['mmfsuav', 'training_hooks']))
    Config(cfg.to_dict() | overrides).dump(tmp_path / 'probed.py')
    run_tool('dist_train.sh', tmp_path / 'probed.py', 2)

    first, second = (torch.load(tmp_path / f'rank{rank}.pt') for rank in (0, 1))
    assert len({*first['batches'], *second['batches']}) == 6
    torch.testing.assert_close(first['weights'], second['weights'], atol=0, rtol=0)
    distributed_metrics = select_metrics(read_logged_scalars(tmp_path)[-1])
    assert distributed_metrics == pytest.approx(
        evaluate_in_one_process(cfg, tmp_path / 'epoch_1.pth'), abs=1e-6
    )
    assert max(value for key, value in distributed_metrics.items() if 'mAP50' in key) > 0.2


def test_slurm_metrics_match_single_process(request, tmp_path, monkeypatch):
    (tmp_path / 'srun').write_text(SRUN)
    (tmp_path / 'srun').chmod(0o755)
    monkeypatch.setenv('PATH', str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv('LAUNCHER', 'slurm')
    cfg, weights = configure_siamese_fcos(request, tmp_path)
    cfg.update(load_from=str(weights), work_dir=str(tmp_path))
    cfg.dump(tmp_path / 'config.py')
    assert 'GPU number: 2' in run_tool('dist_test.sh', tmp_path / 'config.py', weights, 2).stdout
    distributed_metrics = select_metrics(json.loads(next(tmp_path.glob('*/*.json')).read_text()))
    assert distributed_metrics == pytest.approx(evaluate_in_one_process(cfg, weights), abs=1e-6)
