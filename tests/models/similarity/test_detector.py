import numpy as np
import pytest
import torch
from helpers import ROOT, enable_mixed_precision
from mmdet.apis import DetInferencer
from mmdet.registry import MODELS
from mmengine.config import Config
from mmengine.runner import Runner

from mmfsuav import FewShotDetector
from mmfsuav.fileio.annotations import SupportImage, SupportSet
from mmfsuav.fileio.images import read_image
from mmfsuav.structures import Box

CONFIGS = ROOT / 'configs/similarity_fcos'


def test_head_takes_channels_from_backbone():
    cfg = Config.fromfile(CONFIGS / 'similarity-fcos_dinov2-s.py').model
    cfg.backbone.update(model_name='vit_base_patch14_reg4_dinov2.lvd142m', out_indices=(8, 11))
    assert MODELS.build(cfg).bbox_head.prior.shape == (2, 769, 769)


def test_feature_cache_is_bounded_and_does_not_change_features(tiny_backbone):
    cfg = Config.fromfile(CONFIGS / 'similarity-fcos_dinov2-s.py').model
    model = MODELS.build(dict(cfg, cache_megabytes=1))
    pixels, keys = torch.randint(256, (3, 3, 196, 196), dtype=torch.uint8), ['a', 'b', 'c']
    expected = model.encode(pixels).features
    assert not model.cache
    model.encode(pixels[1:2], keys[1:2])
    assert torch.equal(model.encode(pixels, keys).features, expected)
    assert sorted(model.cache) == ['a', 'c']
    model.encode(torch.zeros(1, 3, 400, 400, dtype=torch.uint8), ['larger than the cache'])
    assert sorted(model.cache) == ['a', 'c']


def test_det_inferencer_matches_few_shot_detector(tiny_backbone, survey):
    cfg = Config.fromfile(CONFIGS / 'similarity-fcos_dinov2-s.py')
    cfg.merge_from_dict({'model.views': 1, 'model.test_cfg.score_thr': 0.1})
    cfg.model.supports.path = str(survey / 'examples.json')
    weights, image = (
        'similarity-fcos_dinov2-s_default.safetensors',
        min(survey.glob('photos/*.png')),
    )
    detector = FewShotDetector(survey / 'examples.json', model=cfg, weights=weights, score_thr=0.1)
    expected = detector(read_image(image))
    (actual,) = DetInferencer(cfg, weights, device='cpu')(str(image))['predictions']
    assert len(expected)
    assert actual['scores'] == pytest.approx(expected.scores.tolist(), abs=1e-5)


@pytest.mark.slow
def test_head_learns_novel_classes_from_cached_features(dinov2, scenes, tmp_path):
    cfg = Config.fromfile(CONFIGS / 'similarity-fcos_dinov2-s_default.py')
    source = dict(format='coco', train='train.json', test='test.json')
    split = dict(data_root=str(scenes), sources=[source], novel_classes=['novel-1', 'novel-2'])
    for data in (cfg.model.supports, cfg.test_dataloader.dataset):
        data.update(split, shots=2, excluded_classes=[f'base-{n}' for n in range(1, 9)])
    cfg.train_dataloader.update(batch_size=1)
    cfg.train_dataloader.dataset.update(split, invented_share=0, tasks=1)
    cfg.train_dataloader.dataset.cache.update(groups=24, directory=str(tmp_path / 'cache'))
    cfg.model.bbox_head.update(feat_channels=32, fine_channels=16, fine_dilations=[(1, 1)])
    cfg.train_cfg.max_iters = 280
    cfg.update(work_dir=str(tmp_path), load_from=None)
    cfg.optim_wrapper.optimizer.lr = 0.008
    cfg.optim_wrapper.type = enable_mixed_precision()
    cfg.test_dataloader.dataset.indices, cfg.model.views = 4, 4
    runner = Runner.from_cfg(cfg)
    assert runner.test()['few_shot/novel_mAP50'] < 0.05
    runner.train()
    assert runner.test()['few_shot/novel_mAP50'] > 0.3
    assert all(key.startswith('bbox_head.') for key in runner.model.state_dict())


def test_fit_uses_all_of_a_thousand_examples(tiny_backbone):
    pixels = np.random.default_rng(0).integers(0, 80, (330, 1010, 3), np.uint8)
    boxes = [Box('dot', 20 * x, 16 * y, 20 * x + 12, 16 * y + 12) for y, x in np.ndindex(20, 50)]
    cfg = Config.fromfile(CONFIGS / 'similarity-fcos_dinov2-s.py').model
    model = MODELS.build(dict(cfg, working_scale=dict(scale=1.2)))
    model.set_examples(SupportSet(('dot',), [SupportImage.from_array(pixels, boxes)]))
    (fitted,) = model.get_class_models()
    assert len(fitted.model.prototypes.positives[0].unique(dim=0)) >= 1000
