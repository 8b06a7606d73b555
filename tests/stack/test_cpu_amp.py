import pytest
import torch
from helpers import ROOT, make_data_sample, make_demo_config
from mmdet.registry import MODELS
from mmengine.config import Config
from mmengine.optim import build_optim_wrapper
from mmengine.runner import Runner

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU uses mmengine's own AMP")


def build_amp_wrapper(model, cfg):
    """Build the optimizer wrapper as tools/train.py --amp does."""
    settings = dict(cfg.optim_wrapper, type='AmpOptimWrapper', loss_scale='dynamic')
    return build_optim_wrapper(model, settings)


def test_cpu_amp_uses_bfloat16_and_keeps_boxes_exact():
    cfg = Config.fromfile(ROOT / 'configs/baselines/faster-rcnn_slim-fpn_hit-uav.py')
    model, recorded = MODELS.build(cfg.model), {}
    model.rpn_head.rpn_conv.register_forward_hook(lambda m, x, y: recorded.update(conv=y.dtype))
    pool = model.roi_head.bbox_roi_extractor.roi_layers[0]
    pool.register_forward_hook(lambda m, x, y: recorded.update(rois=x[1][:, 1:].tolist()))
    box = [601.0, 11.0, 611.0, 21.0]
    batch = dict(
        inputs=[torch.rand(3, 64, 640) * 255],
        data_samples=[make_data_sample((64, 640), [box], [0])],
    )
    assert model.train_step(batch, build_amp_wrapper(model, cfg))['loss'].isfinite()
    assert recorded['conv'] == torch.bfloat16
    assert box in recorded['rois']
    assert not model.backbone._forward_hooks


def test_cpu_amp_loss_matches_float32(scenes):
    cfg = make_demo_config(scenes, episodes=2)
    model = MODELS.build(cfg.model)
    model.init_weights()
    batch = next(iter(Runner.build_dataloader(cfg.train_dataloader)))
    float32_loss = model.parse_losses(model(**model.data_preprocessor(batch, True), mode='loss'))[0]
    amp_loss = model.train_step(batch, build_amp_wrapper(model, cfg))['loss']
    assert amp_loss.item() == pytest.approx(float32_loss.item(), rel=0.03)
