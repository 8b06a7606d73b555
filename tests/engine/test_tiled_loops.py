import numpy as np
from helpers import ROOT, write_nests
from mmengine.config import Config
from mmengine.evaluator import BaseMetric, Evaluator
from mmengine.runner import Runner

from mmfsuav import Detector

MODEL_NAME = 'ms-rpn_slim_hit-uav'


class PredictionRecorder(BaseMetric):
    def process(self, data_batch, data_samples):
        self.predictions = data_samples[0]['pred_instances']
        self.results.append({})

    def compute_metrics(self, results):
        return {}


def test_tiled_test_loop_matches_detector(tmp_path):
    write_nests(tmp_path / 'data', count=1, image_size=160)
    tiling = dict(tile_size=96, tile_overlap=32)
    cfg = Config.fromfile(ROOT / f'configs/ms_rpn/{MODEL_NAME}.py')
    cfg.model.test_cfg.rpn.max_per_img, cfg.model.test_cfg.rcnn.score_thr = 5, 1e-4
    detector = Detector(cfg.copy(), MODEL_NAME, score_thr=1e-4, device='cpu', **tiling)
    expected = detector(tmp_path / 'data/000.png')

    dataset = dict(data_root=str(tmp_path / 'data'), classes=['nest'], split=None, one_based=False)
    cfg.test_dataloader.dataset.update(dataset)
    cfg.update(load_from=MODEL_NAME, work_dir=str(tmp_path), log_level='ERROR', custom_hooks=None)
    cfg.test_cfg = dict(type='SearchTestLoop', **tiling)
    runner, recorder = Runner.from_cfg(cfg), PredictionRecorder(prefix='test')
    runner.test_loop.evaluator = Evaluator(recorder)
    runner.test()

    order = recorder.predictions['scores'].argsort(descending=True, stable=True)
    assert len(expected) > 5
    np.testing.assert_allclose(
        recorder.predictions['bboxes'][order].cpu(), expected.boxes, atol=0.01
    )
