"""The models that can be benchmarked. Pipelines do not resize, so all get the same pixels."""

from pathlib import Path
from typing import Any, NamedTuple

import torch
from mmdet.registry import MODELS
from mmengine.config import Config
from mmengine.hub import get_config
from mmengine.logging import MMLogger
from mmengine.registry import DefaultScope

from mmfsuav.apis.distillation.student_spec import WEIGHTS_FILE, is_student_directory
from mmfsuav.apis.model_loading import (
    get_pretrained_config_path,
    get_pretrained_weights_path,
    get_test_dataset_config,
    is_few_shot_config,
    resolve_model,
)
from mmfsuav.errors import InputError
from mmfsuav.stack.checkpoints import save_weights
from mmfsuav.utils.resources import CONFIGS, PRETRAINED_MODELS, WEIGHTS

# An untrained model keeps as many boxes as a trained one has on a crowded aerial image.
UNTRAINED_BOX_LIMITS = dict(nms_pre=100, max_per_img=30, min_bbox_size=-1)


class ModelSpec(NamedTuple):
    """A model to benchmark.

    Attributes:
        config: A config file, an ``mmdet::`` config name, or a taught model's directory.
        weights: The checkpoint, or None for random weights.
        class_count: Overrides the workload's number of classes.
        is_baseline: Whether speedups are reported relative to this model.
        cfg_options: Config overrides by dotted key.
    """

    config: str | Path
    weights: Path | None = None
    class_count: int | None = None
    is_baseline: bool = False
    cfg_options: dict[str, Any] | None = None


def _make_pretrained_spec(name: str, **fields: Any) -> ModelSpec:
    return ModelSpec(get_pretrained_config_path(name), get_pretrained_weights_path(name), **fields)


def _make_bundled_spec(config_name: str) -> ModelSpec:
    config = CONFIGS / config_name
    return ModelSpec(config, WEIGHTS / f'{config.stem}.safetensors')


_BASELINE_CONFIGS: dict[str, str | Path] = {
    'fcos': 'mmdet::fcos/fcos_r50-caffe_fpn_gn-head_1x_coco.py',
    'rtmdet-tiny': 'mmdet::rtmdet/rtmdet_tiny_8xb32-300e_coco.py',
    'faster-rcnn': 'mmdet::faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py',
    'r101-c4': CONFIGS / 'baselines/faster-rcnn_r101-c4_voc.py',
    'r101-fpn': CONFIGS / 'baselines/faster-rcnn_r101-fpn_voc.py',
}
MODEL_SPECS = {
    **{name: _make_pretrained_spec(name) for name in PRETRAINED_MODELS},
    'ready': _make_pretrained_spec('default'),
    'ready-unscaled': _make_pretrained_spec(
        'default', cfg_options={'model.working_scale.scale': 1.0}
    ),
    'ready-1-class': _make_pretrained_spec('default', class_count=1),
    'ready-10-classes': _make_pretrained_spec('default', class_count=10),
    'siamese-fcos': _make_bundled_spec('siamese_fcos/siamese-fcos_swish-densenet_nwpu.py'),
    'ms-rpn-slim': _make_bundled_spec('ms_rpn/ms-rpn_slim_hit-uav.py'),
    'ms-rpn': ModelSpec(CONFIGS / 'ms_rpn/ms-rpn_r101_voc.py'),
    **{name: ModelSpec(config, is_baseline=True) for name, config in _BASELINE_CONFIGS.items()},
}


def get_model_spec(name: str) -> ModelSpec:
    """Return the spec of a taught model's directory, or else of a key of ``MODEL_SPECS``."""
    if is_student_directory(directory := Path(name).expanduser()):
        return ModelSpec(directory, directory / WEIGHTS_FILE)
    if name not in MODEL_SPECS:
        raise InputError(
            f'models must be directories from `mmfsuav teach` or among {", ".join(MODEL_SPECS)}, '
            f'got {name!r}'
        )
    return MODEL_SPECS[name]


def build_model_config(
    spec: ModelSpec, class_count: int, proposal_count: int, random_weights_path: Path
) -> tuple[Config, Path]:
    """Return the config and weights to benchmark for ``spec``.

    Args:
        class_count: The number of classes of an untrained model.
        proposal_count: The number of proposals of a two-stage model.
        random_weights_path: Where to save the weights of an untrained model.
    """
    source = str(spec.config)
    if Path(source).is_dir():  # a taught model keeps its resize, which is part of its cost
        return resolve_model(spec.config, None)
    cfg = get_config(source) if source.startswith('mmdet::') else Config.fromfile(source)
    cfg.merge_from_dict(spec.cfg_options or {})
    load, pack = dict(type='LoadImageFromFile'), dict(type='PackDetInputs')
    resize = dict(type='Resize', scale_factor=1.0, keep_ratio=True)
    get_test_dataset_config(cfg).pipeline = [load, resize, pack]
    if is_few_shot_config(cfg):
        cfg.model.supports.pipeline = [load, dict(type='LoadAnnotations'), resize, pack]
    if rpn_cfg := cfg.model.test_cfg.get('rpn'):
        rpn_cfg.max_per_img = proposal_count
    if spec.weights:
        return cfg, spec.weights
    _save_random_weights(cfg.model, class_count, random_weights_path)
    return cfg, random_weights_path


def _save_random_weights(model_cfg: Any, class_count: int, path: Path) -> None:
    """Adapt ``model_cfg`` in place to ``class_count``, and save its seeded initial weights."""
    head_parent_cfg = model_cfg.get('roi_head', model_cfg)
    head_parent_cfg.bbox_head.num_classes = class_count
    model_cfg.data_preprocessor.pad_size_divisor = 32
    shared_head_cfg = head_parent_cfg.get('shared_head', {})
    for module_cfg in (model_cfg.backbone, shared_head_cfg):
        module_cfg.pop('init_cfg', None)
    if shared_head_cfg.get('type') == 'ResLayer':
        # mmdet's C4 configs use this style, which downsamples earlier and so is faster.
        model_cfg.backbone.style = shared_head_cfg.style = 'caffe'
    with DefaultScope.overwrite_default_scope('mmdet'), torch.random.fork_rng([]):
        torch.manual_seed(0)
        model = MODELS.build(model_cfg)
        logger = MMLogger.get_current_instance()
        logger.disabled = True  # init_weights logs every tensor
        try:
            model.init_weights()
        finally:
            logger.disabled = False
    class_names = [f'class-{index}' for index in range(class_count)]
    save_weights(str(path), model.state_dict(), dict(dataset_meta=dict(classes=class_names)))
