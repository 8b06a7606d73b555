"""Resolve a model name, directory or config and its weights, and build the model."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from mmdet.registry import DATASETS, MODELS
from mmengine.config import Config
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import DefaultScope

from mmfsuav.apis.distillation import student_spec
from mmfsuav.datasets.utils import to_name_tuple
from mmfsuav.deploy import WEIGHTS_FILE, attach_onnx_sessions
from mmfsuav.errors import InputError
from mmfsuav.inference.pipeline_predictor import get_final_stage_cfg, unwrap_dataset_config
from mmfsuav.models.common.few_shot_detector import BaseFewShotDetector
from mmfsuav.stack.checkpoints import load_checkpoint
from mmfsuav.utils.resources import CONFIGS, PRETRAINED_MODELS, WEIGHTS, resolve_bundled_path

PRETRAINED_CONFIG = CONFIGS / 'similarity_fcos/similarity-fcos_dinov2-s.py'
# Configs use far lower thresholds to compute AP, which would make counts meaningless.
MIN_DEFAULT_SCORE = 0.3
# Published checkpoints contain these tensors in addition to the model's.
_UNUSED_KEY_PREFIXES = ('data_preprocessor.', 'ema_')


def get_pretrained_config_path(name: str) -> Path:
    """Return the config of the bundled model ``name``."""
    if name == 'large':
        return PRETRAINED_CONFIG.with_stem('similarity-fcos_dinov2-b')
    return PRETRAINED_CONFIG


def get_pretrained_weights_path(name: str) -> Path:
    """Return the weights of the bundled model ``name``."""
    return WEIGHTS / f'{get_pretrained_config_path(name).stem}_{name}.safetensors'


def resolve_model(model: Any, weights: Any, *, is_few_shot: bool = False) -> tuple[Config, Path]:
    """Find the config and weights of ``model``.

    Args:
        model: A bundled model's name, a taught model's directory, a config file or a ``Config``.
            A taught model's directory takes precedence over a bundled model of the same name.
        weights: A checkpoint or export directory. None selects the model's own weights.
        is_few_shot: Whether the caller has examples. A taught model takes none, so a bundled model
            then takes precedence.

    Returns:
        A config that the caller may modify, and the path of the weights.
    """
    if isinstance(model, Config):
        return _validate_config(copy.deepcopy(model), weights)
    path = Path(model).expanduser()
    is_bundled = isinstance(model, str) and model in PRETRAINED_MODELS
    if is_bundled and (is_few_shot or not student_spec.is_student_directory(path)):
        cfg = Config.fromfile(get_pretrained_config_path(model))
        return _validate_config(cfg, weights or get_pretrained_weights_path(model))
    if path.is_dir():
        cfg = student_spec.StudentSpec.load(path).build_config(path)
        return cfg, Path(weights or path / student_spec.WEIGHTS_FILE).expanduser()
    path = resolve_bundled_path(path, CONFIGS)
    if path.suffix != '.py' or not path.is_file():
        raise InputError(
            f'model must be a config file, a directory from `mmfsuav teach` or one of '
            f'{", ".join(PRETRAINED_MODELS)}, got {str(model)!r}'
        )
    return _validate_config(Config.fromfile(path), weights)


def _validate_config(cfg: Config, weights: Any) -> tuple[Config, Path]:
    if weights is None:
        raise InputError(
            f'weights is required when model is a config (model={cfg.filename!r}); pass --weights'
        )
    if missing := [key for key in ('model', 'test_dataloader') if not cfg.get(key)]:
        raise InputError(f'{cfg.filename}: the config must define {" and ".join(missing)}')
    return cfg, resolve_bundled_path(Path(weights).expanduser(), WEIGHTS)


def read_weights(weights: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the state dict and metadata of a checkpoint file or export directory."""
    try:
        checkpoint = load_checkpoint(str(weights / WEIGHTS_FILE if weights.is_dir() else weights))
    except FileNotFoundError as error:
        raise InputError(str(error)) from error
    state_dict = {
        key: tensor
        for key, tensor in checkpoint.get('state_dict', checkpoint).items()
        if not key.startswith(_UNUSED_KEY_PREFIXES)
    }
    return state_dict, checkpoint.get('meta', {})


def load_model(cfg: Config, weights: Path, device: torch.device) -> tuple[Any, dict[str, Any]]:
    """Build ``cfg.model`` in evaluation mode, and load ``weights`` strictly.

    Returns:
        The model on ``device``, and the checkpoint's metadata.
    """
    state_dict, meta = read_weights(weights)
    with DefaultScope.overwrite_default_scope('mmdet'):
        model = revert_sync_batchnorm(MODELS.build(cfg.model))
    try:
        # mmengine's loader only logs a mismatch, and the model would then detect noise.
        model.load_state_dict(state_dict)
    except RuntimeError as error:
        raise InputError(
            f'{weights}: the checkpoint does not match model type {type(model).__name__} '
            f'({_describe_mismatch(model.state_dict(), state_dict)}); '
            'pass the --model that it was trained with'
        ) from error
    if weights.is_dir():
        attach_onnx_sessions(model, weights, device)
    return model.to(device).eval(), meta


def is_few_shot_config(cfg: Config) -> bool:
    """Return whether ``cfg.model`` is a detector that takes examples."""
    model_class = cfg.model.get('type')
    if isinstance(model_class, str):
        with DefaultScope.overwrite_default_scope('mmdet'):
            model_class = MODELS.get(model_class)
    return isinstance(model_class, type) and issubclass(model_class, BaseFewShotDetector)


def get_test_dataset_config(cfg: Config) -> Any:
    return unwrap_dataset_config(cfg.test_dataloader.dataset)


def get_default_threshold(cfg: Config, meta: Mapping[str, Any]) -> float:
    """Return the checkpoint's ``score_thr``, or else 0.3, or the config's if that is higher."""
    config_threshold = get_final_stage_cfg(cfg.model.get('test_cfg')).get('score_thr', 0)
    return max(config_threshold, meta.get('score_thr', MIN_DEFAULT_SCORE))


def get_class_names(cfg: Config, meta: Mapping[str, Any]) -> tuple[str, ...]:
    """Return the class names from the checkpoint's ``meta``, or else from the test dataset."""
    dataset_meta = {key.lower(): value for key, value in (meta.get('dataset_meta') or meta).items()}
    dataset_cfg = get_test_dataset_config(cfg)
    with DefaultScope.overwrite_default_scope('mmdet'):
        class_metainfo = getattr(DATASETS.get(dataset_cfg['type']), 'METAINFO', {})
    for source in (dataset_meta, dataset_cfg.get('metainfo') or {}, dataset_cfg, class_metainfo):
        if names := source.get('classes'):
            return to_name_tuple(names)
    raise InputError(
        f'{cfg.filename}: neither the config nor the checkpoint has class names; '
        'set test_dataloader.dataset.metainfo.classes'
    )


def _describe_mismatch(expected: Mapping[str, Any], actual: Mapping[str, Any]) -> str:
    shared_keys = expected.keys() & actual.keys()
    groups = {
        'missing keys': expected.keys() - shared_keys,
        'unexpected keys': actual.keys() - shared_keys,
        'shape mismatches': {
            key for key in shared_keys if getattr(actual[key], 'shape', None) != expected[key].shape
        },
    }
    return ', '.join(
        f'{len(keys)} {description} such as {min(keys)}'
        for description, keys in groups.items()
        if keys
    )
