"""Detectors of fixed classes."""

import copy
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
import torch
from helpers import ROOT, compute_reference_iou, write_geotiff
from mmdet.apis import inference_detector, init_detector
from mmdet.registry import MODELS
from mmengine.hub import get_config
from model_helpers import QUERY, extract_taught_model

from mmfsuav import Detector
from mmfsuav.apis.model_loading import read_weights
from mmfsuav.errors import InputError
from mmfsuav.fileio.images import ArrayRaster, read_image
from mmfsuav.inference import TileCallback
from mmfsuav.stack.checkpoints import save_weights

MS_RPN_CONFIG = ROOT / 'configs/ms_rpn/ms-rpn_slim_hit-uav.py'
MS_RPN_WEIGHTS = ROOT / 'mmfsuav/weights/ms-rpn_slim_hit-uav.safetensors'


@pytest.fixture(scope='module')
def frame(hit_uav):
    """The validation frame with the most cars."""
    names = (hit_uav / 'ImageSets/Main/val.txt').read_text().split()
    name = max(names, key=lambda n: (hit_uav / f'Annotations/{n}.xml').read_text().count('>Car<'))
    return read_image(hit_uav / f'JPEGImages/{name}.jpg')


@pytest.fixture(scope='module')
def taught_model(tmp_path_factory):
    return extract_taught_model(tmp_path_factory.mktemp('taught'))


def test_detector_matches_mmdet_on_single_tile(frame):
    detections = Detector(MS_RPN_CONFIG, MS_RPN_WEIGHTS, device='cpu')(frame)
    model = init_detector(str(MS_RPN_CONFIG), str(MS_RPN_WEIGHTS), device='cpu')
    expected = inference_detector(model, frame).pred_instances
    assert detections.class_names == ('Person', 'Car', 'Bicycle', 'OtherVehicle')
    assert detections.counts()['Car'] > 10
    np.testing.assert_allclose(detections.boxes, expected.bboxes[expected.scores > 0.8], atol=0.01)


def test_default_threshold_comes_from_checkpoint_or_is_0_3(tmp_path):
    assert Detector(MS_RPN_CONFIG, MS_RPN_WEIGHTS).default_score_thr == 0.8
    state_dict, meta = read_weights(MS_RPN_WEIGHTS)
    save_weights(tmp_path / 'a.safetensors', state_dict, dict(dataset_meta=meta['dataset_meta']))
    assert Detector(MS_RPN_CONFIG, tmp_path / 'a.safetensors').default_score_thr == 0.3


@pytest.mark.slow
def test_default_threshold_counts_hit_uav_objects(hit_uav):
    names = (hit_uav / 'ImageSets/Main/val.txt').read_text().split()[::20]
    texts = [(hit_uav / f'Annotations/{name}.xml').read_text() for name in names]
    detector = Detector(MS_RPN_CONFIG, MS_RPN_WEIGHTS)
    expected = sum(text.count(f'>{name}<') for text in texts for name in detector.class_names)
    count = sum(len(detector(hit_uav / f'JPEGImages/{name}.jpg')) for name in names)
    assert count == pytest.approx(expected, rel=0.2)


@pytest.mark.parametrize('tile_size', [256, 400])
def test_tiled_detection_matches_whole_image(taught_model, tmp_path, tile_size):
    mosaic = np.tile(read_image(QUERY), (2, 2, 1))
    path = write_geotiff(tmp_path / 'a.tif', mosaic[..., ::-1].transpose(2, 0, 1))
    expected = Detector(taught_model, tile_size=0, score_thr=0.5)(mosaic)
    tiled = Detector(taught_model, tile_size=tile_size, tile_overlap=100, score_thr=0.5)(path)
    assert tiled.counts() == expected.counts() == {'kind-a': 16, 'kind-b': 12}
    for box in expected:
        assert sum(compute_reference_iou(box.corners, b.corners) > 0.6 for b in tiled) == 1


def test_score_thr_applies_per_class(taught_model):
    detector = Detector(taught_model, score_thr={'Kind A': 0.85})
    assert detector.score_thresholds == {'kind-a': 0.85, 'kind-b': 0.612}
    assert detector(QUERY).counts() == {'kind-a': 2, 'kind-b': 3}


@pytest.mark.parametrize(
    ('options', 'message'),
    [
        (dict(score_thr={'kind-c': 0.2}), "score_thr: unknown class 'kind-c'"),
        (dict(score_thr=50), 'from 0 to 1, got 50'),
        (dict(device='gpu'), "device 'gpu' is not available"),
    ],
)
def test_detector_rejects_invalid_options(taught_model, options, message):
    with pytest.raises(InputError, match=message):
        Detector(taught_model, **options)


def test_predict_frame_lowers_threshold_for_that_call_only(taught_model):
    detector, raster = Detector(taught_model, score_thr=0.85), ArrayRaster(read_image(QUERY))
    original_cfg = copy.deepcopy(detector.model.bbox_head.test_cfg)
    calls = [detector.predict_frame, detector.predict_raster] * 4
    with ThreadPoolExecutor(4) as executor:
        results = executor.map(lambda predict: predict(raster, TileCallback()), calls)
        assert list(map(len, results)) == [7, 5] * 4
    assert detector.model.bbox_head.test_cfg == original_cfg


def test_proposal_limit_does_not_cap_count(frame):
    detector = Detector(MS_RPN_CONFIG, MS_RPN_WEIGHTS, score_thr=0.5)
    expected = len(detector(frame))
    for cfg in (detector.model.test_cfg.rpn, detector.model.rpn_head.test_cfg):
        cfg.max_per_img = 5
    assert len(detector(frame)) >= 0.95 * expected > 5


def test_upstream_detector_is_tiled_at_its_input_size_without_box_limit(tmp_path):
    cfg = get_config('mmdet::fcos/fcos_r50-caffe_fpn_gn-head_1x_coco.py')
    cfg.model.backbone.update(depth=18, base_channels=4, stem_channels=4, init_cfg=None)
    cfg.model.neck.update(in_channels=[4, 8, 16, 32], out_channels=64)
    cfg.model.bbox_head.update(in_channels=64, feat_channels=64, stacked_convs=1, num_classes=1)
    cfg.test_dataloader.dataset.pipeline[1].scale = (200, 128)
    model = MODELS.build(cfg.model)
    torch.nn.init.constant_(model.bbox_head.conv_reg.bias, 1)
    torch.save(dict(state_dict=model.state_dict(), meta=dict(CLASSES=['dot'])), tmp_path / 'a.pth')
    detector, shapes = Detector(cfg, tmp_path / 'a.pth', score_thr=0.01), []
    detector.model.backbone.register_forward_pre_hook(lambda _, x: shapes.append(x[0].shape[2:]))
    noise = np.random.default_rng(0).integers(0, 256, (128, 300, 3), np.uint8)
    assert detector(noise).counts()['dot'] > 3 * cfg.model.test_cfg.max_per_img
    assert shapes == [(128, 128)] * 3
    assert detector(cv2.resize(noise, (50, 32))).boxes.max() <= 50
