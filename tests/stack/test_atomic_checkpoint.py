from contextlib import ExitStack
from uuid import uuid4

import pytest
import torch
from helpers import limit_file_size
from mmengine.evaluator import BaseMetric
from mmengine.hooks import Hook
from mmengine.model import BaseModel
from mmengine.runner import Runner

from mmfsuav.errors import InputError
from mmfsuav.stack.checkpoints import load_checkpoint, save_weights

WEIGHT_COUNT = 4_000_000
FILE_SIZE_LIMIT = 2 * WEIGHT_COUNT  # half of a checkpoint, and more than any log


class CountingModel(BaseModel):
    """Its weights equal the number of training steps, which is also its prediction."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(WEIGHT_COUNT))

    def forward(self, *args, **kwargs):
        return [dict(step_count=self.weight[0].item())]

    def train_step(self, data, optim_wrapper):
        self.weight.data += 1
        return {}


class StepCountMetric(BaseMetric):
    def process(self, data_batch, data_samples):
        self.results += data_samples

    def compute_metrics(self, results):
        return results[0]


class FillDiskInSecondEpoch(Hook):
    def __init__(self, exit_stack):
        self.exit_stack = exit_stack

    def before_train_epoch(self, runner):
        if runner.epoch == 1:
            self.exit_stack.enter_context(limit_file_size(FILE_SIZE_LIMIT))


def train_two_epochs(work_directory, checkpoint_settings, **options):
    loader = torch.utils.data.DataLoader([dict(inputs=0)])
    runner = Runner(
        CountingModel(),
        str(work_directory),
        train_dataloader=loader,
        val_dataloader=loader,
        train_cfg=dict(by_epoch=True, max_epochs=2),
        val_cfg={},
        val_evaluator=[StepCountMetric(prefix='val')],
        optim_wrapper=dict(optimizer=dict(type='SGD', lr=1)),
        default_hooks=dict(checkpoint=dict(type='CheckpointHook', **checkpoint_settings)),
        log_level='ERROR',
        experiment_name=uuid4().hex,
        **options,
    )
    runner.train()


def read_step_counts(directory):
    paths = directory.glob('*.pth')
    return {path.name: load_checkpoint(str(path))['state_dict']['weight'][-1] for path in paths}


@pytest.mark.parametrize(
    ('settings', 'name_template'),
    [
        (dict(interval=1, max_keep_ckpts=1), 'epoch_{}.pth'),
        (
            dict(save_last=False, save_best='val/step_count', rule='greater'),
            'best_val_step_count_epoch_{}.pth',
        ),
    ],
    ids=['latest', 'best'],
)
def test_full_disk_keeps_previous_checkpoint(tmp_path, settings, name_template):
    with (
        ExitStack() as exit_stack,
        pytest.raises(InputError, match=r'epoch_2\.pth: File too large'),
    ):
        train_two_epochs(tmp_path, settings, custom_hooks=[FillDiskInSecondEpoch(exit_stack)])
    assert read_step_counts(tmp_path) == {name_template.format(1): 1}
    assert not list(tmp_path.glob('.*'))

    first_checkpoint = tmp_path / name_template.format(1)
    train_two_epochs(tmp_path, settings, resume=True, load_from=str(first_checkpoint))
    assert read_step_counts(tmp_path) == {name_template.format(2): 2}


def test_full_disk_keeps_previous_weights_file(tmp_path):
    path = tmp_path / 'weights.safetensors'
    save_weights(str(path), dict(weight=torch.ones(2)), {})
    with limit_file_size(FILE_SIZE_LIMIT), pytest.raises((InputError, OSError), match='too large'):
        save_weights(str(path), dict(weight=torch.zeros(WEIGHT_COUNT)), {})
    assert load_checkpoint(str(path))['state_dict']['weight'].tolist() == [1, 1]
    assert list(tmp_path.iterdir()) == [path]
