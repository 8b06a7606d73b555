"""MS-RPN's configs and their baselines."""

import pytest
import torch
from helpers import ROOT
from mmdet.registry import MODELS
from mmengine.config import Config
from mmengine.optim import build_optim_wrapper
from mmengine.runner import Runner

PATHS = [*sorted(ROOT.glob('configs/ms_rpn/*.py')), *sorted(ROOT.glob('configs/baselines/*.py'))]
PATHS = [path for path in PATHS if not path.stem.endswith('_marks')]  # see test_wide_benchmark.py


def load_small_config(path, nests):
    """Load the config at ``path``, with small images and no pretrained weights."""
    cfg = Config.fromfile(path)
    for loader in (cfg.train_dataloader, cfg.test_dataloader):
        loader.update(batch_size=2, num_workers=0)
        for dataset in loader.dataset.get('datasets', [loader.dataset]):
            dataset.update(data_root=str(nests), classes=['nest'], split=None, one_based=False)
            for step in dataset.pipeline:
                if 'scale' in step:
                    step.scale = (128, 128)
    cfg.model.backbone.init_cfg = None
    if 'roi_head' in cfg.model:
        cfg.model.roi_head.get('shared_head', {})['init_cfg'] = None
        cfg.model.train_cfg.rcnn.sampler.num = cfg.model.test_cfg.rpn.max_per_img = 8
        cfg.model.test_cfg.rcnn.score_thr = 0
    else:
        cfg.model.test_cfg.score_thr = 0
    return cfg


@pytest.mark.parametrize(
    'path',
    [pytest.param(p, marks=pytest.mark.slow) if 'r101' in p.stem else p for p in PATHS],
    ids=lambda path: path.stem,
)
def test_config_trains_all_parameters_and_predicts(path, nests):
    cfg = load_small_config(path, nests)
    train_batch, test_batch = (
        next(iter(Runner.build_dataloader(loader)))
        for loader in (cfg.train_dataloader, cfg.test_dataloader)
    )
    model = MODELS.build(cfg.model)
    model.init_weights()
    model.train()
    optim_wrapper = build_optim_wrapper(model, cfg.optim_wrapper)
    loss, _ = model.parse_losses(model(**model.data_preprocessor(train_batch, True), mode='loss'))
    loss.backward()
    assert loss.isfinite()
    # Distributed training fails on a weight without a gradient.
    assert not [name for name, p in model.named_parameters() if p.requires_grad and p.grad is None]
    optim_wrapper.step()
    with torch.no_grad():
        predictions = model.eval().test_step(test_batch)[0].pred_instances
    assert len(predictions)
    assert predictions.bboxes.isfinite().all()


@pytest.mark.parametrize(
    'path', [path for path in PATHS if 'slim' in path.stem], ids=lambda path: path.stem
)
def test_config_has_finite_loss_without_objects(path, nests):
    cfg = load_small_config(path, nests)
    batch = next(iter(Runner.build_dataloader(cfg.train_dataloader)))
    for sample in batch['data_samples']:
        sample.gt_instances = sample.gt_instances[:0]
    model = MODELS.build(cfg.model)
    assert model.train_step(batch, build_optim_wrapper(model, cfg.optim_wrapper))['loss'].isfinite()


def test_hit_uav_configs_share_data_budget_and_backbone():
    reference, *others = (Config.fromfile(path) for path in PATHS if 'hit-uav' in path.stem)
    assert len(others) >= 4
    for cfg in others:
        for key in ('train_dataloader', 'test_dataloader', 'train_cfg'):
            assert cfg[key] == reference[key]
        for key in ('depth', 'base_channels', 'stem_channels', 'init_cfg'):
            assert cfg.model.backbone[key] == reference.model.backbone[key]
