"""Synchronization of normalization statistics across ranks."""

from typing import Any

from mmdet.registry import HOOKS
from mmengine.dist import broadcast
from mmengine.hooks import Hook


@HOOKS.register_module()
class ShareBuffersHook(Hook):
    """Broadcast rank 0's buffers, so that every rank evaluates the model that is saved.

    mmengine's ``SyncBuffersHook`` averages them, and in an iteration-based loop only after saving.
    """

    def before_val_epoch(self, runner: Any) -> None:
        for buffer in runner.model.buffers():
            broadcast(buffer)

    after_train = before_val_epoch
