"""Shortened runs of the recipes in docs/recipes.md."""

import json
import pickle

import numpy as np
import pytest
from helpers import NWPU_WEIGHTS, ROOT, make_scenes_config, run_tool
from mmengine.config import Config
from mmengine.runner import Runner

from mmfsuav import Detector
from mmfsuav.errors import InputError
from mmfsuav.utils.hub import find_pretrained

pytestmark = pytest.mark.slow


@pytest.mark.parametrize('path', sorted(ROOT.glob('configs/recipes/*.py')), ids=lambda p: p.stem)
def test_recipe_trains_and_evaluates(path, real_data, tmp_path):
    cfg = Config.fromfile(path)
    if weights := cfg.model.backbone.get('init_cfg'):
        try:
            find_pretrained(weights.checkpoint.removeprefix('hf://'))
        except InputError:
            pytest.skip('the Hugging Face Hub is unreachable')
    cfg.train_dataloader.update(batch_size=1, num_workers=0)
    cfg.train_dataloader.dataset.pipeline[2].size = 128
    cfg.test_dataloader.dataset.update(indices=1)
    cfg.test_dataloader.dataset.pipeline[1 if 'supports' in cfg.model else 2].scale_factor = 0.2
    if 'supports' in cfg.model:
        cfg.model.supports.shots, cfg.model.supports.pipeline[2].scale_factor = 1, 0.2
    else:
        cfg.model.train_cfg.rcnn.sampler.num = cfg.model.test_cfg.rpn.max_per_img = 8
    cfg.train_cfg = dict(type='IterBasedTrainLoop', max_iters=1)
    cfg.update(work_dir=str(tmp_path), val_cfg=None, val_dataloader=None, val_evaluator=None)
    cfg.default_hooks.checkpoint, cfg.param_scheduler = None, None
    runner = Runner.from_cfg(cfg)
    runner.train()
    assert 0 < runner.message_hub.get_scalar('train/loss').current() < 100
    assert 'few_shot/mAP50' in runner.test()


def test_score_draws_prints_mean_and_standard_deviation(scenes, tmp_path):
    cfg = make_scenes_config(scenes)
    cfg.model.supports.shots, cfg.test_dataloader.dataset.indices = 1, 3
    cfg.dump(tmp_path / 'config.py')
    flags = '--draws', 2, '--work-dir', tmp_path
    process = run_tool(
        'analysis_tools/score_draws.py', tmp_path / 'config.py', NWPU_WEIGHTS.name, *flags
    )
    a, b = (100 * json.loads(p.read_text())['few_shot/mAP50'] for p in tmp_path.glob('*/*/*.json'))
    assert a != b
    expected = f'few_shot/mAP50: {(a + b) / 2:.1f} ± {abs(a - b) / 2**0.5:.1f}'
    assert expected in process.stdout


def test_tiled_test_loop_matches_detector(scenes, tmp_path):
    cfg = make_scenes_config(scenes)
    cfg.model.supports.shots, cfg.test_dataloader.dataset.indices = 1, 1
    cfg.model.test_cfg.score_thr = 0.3
    cfg.test_cfg.tile_size = 128
    cfg.test_evaluator = dict(type='DumpDetResults', out_file_path=str(tmp_path / 'detections.pkl'))
    cfg.update(work_dir=str(tmp_path), load_from=str(NWPU_WEIGHTS))
    Runner.from_cfg(cfg).test()
    (result,) = pickle.loads((tmp_path / 'detections.pkl').read_bytes())
    expected = Detector(cfg, NWPU_WEIGHTS, score_thr=0.3, tile_size=128)(result['img_path'])
    detections = result['pred_instances']
    assert len(expected) > 5
    sorted_boxes = detections['bboxes'][detections['scores'].argsort(descending=True)]
    np.testing.assert_allclose(sorted_boxes, expected.boxes, atol=1e-3)
