"""Hooks that the tests of the scripts add to a run."""

import os
import signal

import torch
from mmdet.registry import HOOKS
from mmengine.fileio import LocalBackend
from mmengine.hooks import Hook


@HOOKS.register_module()
class RankProbe(Hook):
    """Empties rank 1's second batch, and saves each rank's batch checksums and final weights."""

    priority = 'LOWEST'

    def before_train(self, runner):
        self.batches = []

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        self.batches.append(sum(int(image.sum()) for image in data_batch['inputs']))
        for sample in data_batch['data_samples'] if (runner.rank, runner.iter) == (1, 1) else ():
            if 'episode' in sample:
                for task in sample.episode.tasks:
                    task.query_truth.roles.zero_()
            else:
                sample.gt_instances = sample.gt_instances[:0]

    def after_train(self, runner):
        state = dict(batches=self.batches, weights=runner.model.module.state_dict())
        torch.save(state, f'{runner.work_dir}/rank{runner.rank}.pt')


@HOOKS.register_module()
class KillWhileSaving(Hook):
    """Kills the process halfway through its second epoch's checkpoint."""

    def before_train_epoch(self, runner):
        put = LocalBackend.put

        def put_half(backend, content, path):
            put(backend, content[: len(content) // 2], path)
            os.kill(os.getpid(), signal.SIGKILL)

        if runner.epoch == 1:
            LocalBackend.put = put_half
