"""Checkpoint loading that restores mmengine's training state and never runs code."""

import json
import os
import pickle
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import urlparse

import numpy as np
import torch
from mmengine.infer import BaseInferencer
from mmengine.logging import HistoryBuffer
from mmengine.runner import checkpoint as mmengine_checkpoint
from mmengine.runner.checkpoint import CheckpointLoader
from safetensors import safe_open
from safetensors.torch import load_file, save

from mmfsuav.errors import InputError
from mmfsuav.stack.legacy_checkpoints import load_legacy_checkpoint
from mmfsuav.utils.atomic import write_atomically
from mmfsuav.utils.hub import find_pretrained
from mmfsuav.utils.resources import WEIGHTS, resolve_bundled_path

WEIGHTS_FORMAT_VERSION = 1
_METADATA_KEY = 'mmfsuav'
_HUB_PREFIX = 'hf://'
_ZIP_MAGIC = b'PK\x03\x04'


def _get_statistic(owner: object, name: str) -> Any:
    """Replace ``getattr``, which pickle calls to look up a ``HistoryBuffer``'s statistics."""
    if owner is not HistoryBuffer or name not in ('min', 'max', 'mean', 'current'):
        raise pickle.UnpicklingError(f'Access to attribute {name!r} of {owner!r} is not allowed')
    return getattr(HistoryBuffer, name)


def _get_training_state_globals() -> dict[str, Any]:
    """Return the globals that mmengine's checkpoints need, by qualified name."""
    allowed: dict[str, Any] = {
        'builtins.getattr': _get_statistic,
        'mmengine.logging.history_buffer.HistoryBuffer': HistoryBuffer,
        'numpy.ndarray': np.ndarray,
        'numpy.dtype': np.dtype,
    }
    for module in ('numpy.core.multiarray', 'numpy._core.multiarray'):  # numpy 1 and 2
        allowed[f'{module}._reconstruct'] = np.zeros(0).__reduce__()[0]
        allowed[f'{module}.scalar'] = np.float64(0).__reduce__()[0]
    for code in '?bBhHiIlLqQefd':
        dtype_class = type(np.dtype(code))
        allowed[f'numpy.dtypes.{dtype_class.__name__}'] = dtype_class
    return allowed


def _load_pickled(path: str, map_location: Any) -> Any:
    allowed = [(value, name) for name, value in _get_training_state_globals().items()]
    with torch.serialization.safe_globals(allowed), open(path, 'rb') as file:  # type: ignore[arg-type]
        is_zip = file.read(len(_ZIP_MAGIC)) == _ZIP_MAGIC
        file.seek(0)
        return (
            torch.load(file, map_location, weights_only=True)
            if is_zip
            else load_legacy_checkpoint(file.read())
        )


def _load_weights(path: str) -> dict[str, Any]:
    with safe_open(path, framework='pt') as file:
        meta = json.loads((file.metadata() or {}).get(_METADATA_KEY, '{}'))
        if (version := meta.get('format_version', 0)) > WEIGHTS_FORMAT_VERSION:
            raise InputError(
                f'{path}: written by a newer mmfsuav (format_version={version}, '
                f'supported up to {WEIGHTS_FORMAT_VERSION}); upgrade to read it'
            )
    return {'meta': meta, 'state_dict': load_file(path)}


def save_weights(path: str, state_dict: dict[str, torch.Tensor], meta: dict[str, Any]) -> None:
    """Write a ``.safetensors`` file that loads wherever a checkpoint does.

    Args:
        path: The output file, which is replaced atomically.
        state_dict: The tensors, by name.
        meta: JSON-serializable metadata, which ``load_checkpoint`` returns under ``'meta'``.
    """
    metadata = json.dumps({**meta, 'format_version': WEIGHTS_FORMAT_VERSION})
    tensors = {key: tensor.contiguous().clone() for key, tensor in state_dict.items()}
    # save_file() would make a file that only its owner can read.
    write_atomically(Path(path), save(tensors, metadata={_METADATA_KEY: metadata}))


def load_checkpoint(filename: str, map_location: Any = 'cpu') -> dict[str, Any]:
    """Read a checkpoint without running any code that it contains.

    Args:
        filename: A local ``.pth`` or ``.safetensors`` file, or the name of bundled weights.
        map_location: As in ``torch.load``. Safetensors and pre-1.6 files always load on the CPU.

    Returns:
        The checkpoint. For a ``.safetensors`` file, its keys are ``state_dict`` and ``meta``.

    Raises:
        InputError: If the file is corrupt, or contains an object that is not on the allowlist.
    """
    path = str(resolve_bundled_path(Path(filename).expanduser(), WEIGHTS))
    if not os.path.isfile(path):
        raise FileNotFoundError(f'{path}: no such checkpoint')
    try:
        is_weights = path.lower().endswith('.safetensors')
        checkpoint = _load_weights(path) if is_weights else _load_pickled(path, map_location)
    except InputError:
        raise
    except Exception as error:  # a corrupt pickle may fail in any way
        raise InputError(
            f'{path}: not loaded, because it is corrupt or contains more than weights and '
            f'training state. {_format_cause(error)}'
        ) from error
    if not isinstance(checkpoint, dict) or not isinstance(checkpoint.get('meta', {}), dict):
        raise InputError(
            f'{path}: contains a {type(checkpoint).__name__}; expected a dict of weights'
        )
    # Runner.resume() would execute this entry as Python, only to compare GPU counts.
    checkpoint.get('meta', {}).pop('config', None)
    return checkpoint


def load_from_hub(filename: str, map_location: Any = 'cpu') -> dict[str, Any]:
    """Read ``hf://owner/name``, the weights of a model on the Hugging Face Hub."""
    return load_checkpoint(str(find_pretrained(filename.removeprefix(_HUB_PREFIX))), map_location)


def load_url(
    url: str, model_dir: str | None = None, map_location: Any = 'cpu', progress: bool = True
) -> dict[str, Any]:
    """Download ``url`` into PyTorch's cache, and read it with ``load_checkpoint``."""
    cache_directory = Path(model_dir or Path(torch.hub.get_dir()) / 'checkpoints')
    path = cache_directory / PurePosixPath(urlparse(url).path).name
    if not path.is_file():
        cache_directory.mkdir(parents=True, exist_ok=True)
        torch.hub.download_url_to_file(url, str(path), progress=progress)
    return load_checkpoint(str(path), map_location)


def _format_cause(error: Exception) -> str:
    """Return the unpickler's message, without PyTorch's advice to load unsafely."""
    return str(error).rpartition('WeightsUnpickler error:')[2].strip().split('. ')[0]


def install() -> None:
    original_init_model = BaseInferencer._init_model

    def init_from_config(inferencer: Any, cfg: Any, weights: Any, *args: Any, **kwargs: Any) -> Any:
        if not cfg:
            raise InputError(
                f'{weights}: pass a config as `model` too. The config in a checkpoint is ignored, '
                'because it could run arbitrary code'
            )
        return original_init_model(inferencer, cfg, weights, *args, **kwargs)

    BaseInferencer._init_model = init_from_config
    mmengine_checkpoint.load_url = load_url
    CheckpointLoader.register_scheme(prefixes='', loader=load_checkpoint, force=True)
    CheckpointLoader.register_scheme(prefixes=_HUB_PREFIX, loader=load_from_hub, force=True)
