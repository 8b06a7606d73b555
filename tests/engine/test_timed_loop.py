from types import SimpleNamespace
from uuid import uuid4

import pytest
import torch
from mmengine.hooks import Hook
from mmengine.model import BaseModel
from mmengine.runner import Runner

from mmfsuav.engine import timed_loop
from mmfsuav.errors import InputError


class LearningRateRecorder(BaseModel):
    forward = None

    def __init__(self, clock):
        super().__init__()
        self.clock = clock
        self.weight, self.learning_rates = torch.nn.Parameter(torch.ones(1)), []

    def train_step(self, data, optim_wrapper):
        self.learning_rates.append(optim_wrapper.get_lr()['lr'][0])
        self.clock.seconds += 3
        return {}


@pytest.fixture
def train(tmp_path, monkeypatch):
    """A function that trains for a minute of a fake clock, at 3 s a step, and returns the rates."""
    clock = SimpleNamespace(seconds=1000)
    clock.monotonic = clock.perf_counter = lambda: clock.seconds
    monkeypatch.setattr(timed_loop, 'time', clock)

    def run_training(budget=None, **settings):
        runner = Runner(
            LearningRateRecorder(clock),
            str(tmp_path),
            train_dataloader=torch.utils.data.DataLoader(range(50)),
            train_cfg=dict(budget or dict(minutes=1), type='TimedTrainLoop', warmup=0.2),
            optim_wrapper=dict(optimizer=dict(type='SGD', lr=16)),
            default_hooks=dict(checkpoint=dict(type='CheckpointHook', by_epoch=False, interval=8)),
            log_processor=dict(by_epoch=False),
            default_scope='mmdet',
            experiment_name=uuid4().hex,
            **settings,
        )
        return runner.train().learning_rates

    return run_training


def test_timed_loop_schedules_learning_rate_and_saves_last_step(train, tmp_path):
    assert train() == pytest.approx([0, 4, 8, 12, *range(16, -1, -1)])
    assert (tmp_path / 'iter_21.pth').is_file()


def test_timed_loop_resumes_with_remaining_time(train, tmp_path):
    train()
    assert train(resume=True) == []
    resumed = train(resume=True, load_from=str(tmp_path / 'iter_16.pth'))
    assert resumed == pytest.approx([5, 4, 3, 2, 1, 0])


def test_timed_loop_follows_iteration_budget_across_pause(train, tmp_path):
    budget = dict(max_iters=20, pause_after=0.5)
    first_rates = train(budget)
    assert len(first_rates) == 11
    rates = first_rates + train(budget, resume=True)
    assert rates == pytest.approx([0, 4, 8, 12, *range(16, 0, -1)])
    assert (tmp_path / 'iter_20.pth').is_file()
    assert train(budget, resume=True) == []


def test_timed_loop_prefers_minutes_to_max_iters(train):
    assert len(train(dict(minutes=1, max_iters=5))) == 21


@pytest.mark.parametrize('budget', [dict(minutes=None), dict(minutes=0), dict(max_iters=0)])
def test_timed_loop_rejects_missing_budget(train, budget):
    with pytest.raises(InputError, match='requires minutes > 0 or max_iters > 0'):
        train(budget)


def test_timed_loop_rejects_param_scheduler(train):
    with pytest.raises(InputError, match='remove param_scheduler'):
        train(param_scheduler=dict(type='ConstantLR'))


def test_timed_loop_estimates_iterations_in_first_step(train):
    estimates = []

    class MaxItersRecorder(Hook):
        priority = 'LOWEST'

        def after_train_iter(self, runner, **batch):
            estimates.append(runner.max_iters)

    train(custom_hooks=[MaxItersRecorder()])
    assert estimates[0] == pytest.approx(21, abs=1)
