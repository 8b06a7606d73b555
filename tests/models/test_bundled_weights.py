"""The bundled Siamese FCOS and MS-RPN weights give fixed metrics on fixed data."""

import pytest
from helpers import NWPU_WEIGHTS, ROOT, load_config, make_scenes_config
from mmdet.apis import DetInferencer, inference_detector, init_detector
from mmdet.registry import MODELS
from mmengine.config import Config
from mmengine.runner import Runner

from mmfsuav.stack.checkpoints import load_checkpoint

NWPU_CONFIG = ROOT / 'configs/siamese_fcos/siamese-fcos_swish-densenet_nwpu.py'
HIT_UAV_CONFIG = ROOT / 'configs/ms_rpn/ms-rpn_slim_hit-uav.py'
HIT_UAV_WEIGHTS = NWPU_WEIGHTS.with_name('ms-rpn_slim_hit-uav.safetensors')
# Rounding differs between CPUs, and may swap the ranks of a few detections.
TOLERANCE = 0.005


def assert_metrics_close(cfg, weights, work_directory, expected):
    cfg.merge_from_dict(dict(work_dir=str(work_directory), load_from=str(weights)))
    metrics = Runner.from_cfg(cfg).test()
    assert {key: metrics[key] for key in expected} == pytest.approx(expected, abs=TOLERANCE)


@pytest.mark.parametrize(
    ('config_path', 'weights'),
    [(NWPU_CONFIG, NWPU_WEIGHTS), (HIT_UAV_CONFIG, HIT_UAV_WEIGHTS)],
    ids=['siamese-fcos', 'ms-rpn'],
)
def test_bundled_weights_load_strictly(config_path, weights):
    model = MODELS.build(Config.fromfile(config_path).model)
    result = model.load_state_dict(load_checkpoint(str(weights))['state_dict'], strict=False)
    assert (result.missing_keys, result.unexpected_keys) == ([], [])


def test_siamese_fcos_map_on_synthetic_scenes(scenes, tmp_path):
    cfg = make_scenes_config(scenes)
    cfg.model.supports.shots = 2
    expected = {'few_shot/base_mAP50': 0.793, 'few_shot/novel_mAP50': 0.805}
    assert_metrics_close(cfg, NWPU_WEIGHTS, tmp_path, expected)


def test_ms_rpn_top_detections_on_synthetic_image(nests):
    model = init_detector(HIT_UAV_CONFIG, str(HIT_UAV_WEIGHTS), device='cpu')
    detections = inference_detector(model, str(nests / '000.png')).pred_instances[:3]
    assert detections.labels.tolist() == [1, 1, 0]
    assert detections.scores.tolist() == pytest.approx([0.989, 0.988, 0.713], abs=TOLERANCE)
    assert detections.bboxes[2].tolist() == pytest.approx([17.35, 32.13, 27.83, 43.48], abs=0.05)


@pytest.mark.slow
@pytest.mark.usefixtures('real_data')
def test_siamese_fcos_map_on_nwpu_subset(tmp_path):
    cfg = load_config('nwpu')
    cfg.test_dataloader.dataset.indices = list(range(0, 163, 9))
    cfg.model.supports.shots = 3
    expected = {'few_shot/base_mAP50': 0.877, 'few_shot/novel_mAP50': 0.203}
    assert_metrics_close(cfg, NWPU_WEIGHTS, tmp_path, expected)


@pytest.mark.slow
@pytest.mark.usefixtures('hit_uav')
def test_ms_rpn_map_on_hit_uav_subset(tmp_path):
    cfg = Config.fromfile(HIT_UAV_CONFIG)
    cfg.merge_from_dict(dict(coco_map=True))
    cfg.test_dataloader.dataset.indices = list(range(0, 290, 12))
    expected = {
        'det/mAP50': 0.532,
        'det/AP50/Person': 0.753,
        'det/AP50/Car': 0.830,
        'proposals/recall@100_IoU0.50': 0.899,
        'coco/bbox_mAP': 0.309,
    }
    assert_metrics_close(cfg, HIT_UAV_WEIGHTS, tmp_path, expected)


@pytest.mark.slow
def test_siamese_fcos_works_with_mmdet_inference_apis(scenes, tmp_path):
    make_scenes_config(scenes).dump(tmp_path / 'config.py')
    image_path = str(scenes / 'test-000.png')
    model = init_detector(tmp_path / 'config.py', str(NWPU_WEIGHTS), device='cpu')
    result = inference_detector(model, image_path)
    labels = result.pred_instances.labels[result.pred_instances.scores > 0.3]
    assert {'novel-1', 'novel-2'} <= {result.class_names[label] for label in labels}

    inferencer = DetInferencer(str(tmp_path / 'config.py'), str(NWPU_WEIGHTS), device='cpu')
    scores = inferencer(image_path)['predictions'][0]['scores']
    assert scores == pytest.approx(result.pred_instances.scores.tolist(), abs=1e-4)
