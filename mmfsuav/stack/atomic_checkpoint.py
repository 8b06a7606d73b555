"""Checkpoint saving that survives a kill or a full disk.

mmengine deletes the outdated checkpoint first, and then writes the new one in place.
"""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any
from unittest.mock import patch

from mmengine.hooks import CheckpointHook
from mmengine.runner import checkpoint, runner

from mmfsuav.errors import InputError
from mmfsuav.utils.atomic import replace_atomically


def _save_atomically(content: dict[str, Any], filename: str, **options: Any) -> None:
    if '://' in str(filename):
        checkpoint.save_checkpoint(content, filename, **options)
        return
    try:
        with replace_atomically(Path(filename)) as temporary_path:
            checkpoint.save_checkpoint(content, str(temporary_path), **options)
    except OSError as error:
        raise InputError(
            f'Cannot write checkpoint {filename}: {error.strerror or error}. Earlier checkpoints '
            'are intact; fix the cause, and run again with --resume'
        ) from error


def _defer_removals(save: Callable[..., None]) -> Callable[..., None]:
    """Wrap a method of ``CheckpointHook`` so that it deletes files only after saving."""

    @wraps(save)
    def save_then_remove(hook: CheckpointHook, *args: Any, **kwargs: Any) -> None:
        if not hasattr(hook, 'file_backend'):  # `Runner.val()` without training sets none
            save(hook, *args, **kwargs)
            return
        outdated_paths: list[str] = []
        with patch.object(hook.file_backend, 'remove', outdated_paths.append):
            save(hook, *args, **kwargs)
        # A resumed run may save under the name of the checkpoint that it replaces.
        current_paths = {
            getattr(hook, 'last_ckpt', None),
            getattr(hook, 'best_ckpt_path', None),
            *getattr(hook, 'best_ckpt_path_dict', {}).values(),
        }
        for path in set(outdated_paths) - current_paths:
            hook.file_backend.remove(path)

    return save_then_remove


def _find_latest_checkpoint(directory: str) -> str | None:
    """Return the path in ``last_checkpoint`` or, if that file is incomplete, the newest one."""
    recorded_path = checkpoint.find_latest_checkpoint(directory)
    if recorded_path and ('://' in recorded_path or Path(recorded_path).is_file()):
        return recorded_path
    paths = [*Path(directory).glob('epoch_*.pth'), *Path(directory).glob('iter_*.pth')]
    return str(max(paths, key=lambda path: path.stat().st_mtime_ns)) if paths else None


def install() -> None:
    runner.save_checkpoint = _save_atomically
    runner.find_latest_checkpoint = _find_latest_checkpoint
    for name in ('_save_checkpoint_with_step', '_save_best_checkpoint'):
        setattr(CheckpointHook, name, _defer_removals(getattr(CheckpointHook, name)))
