"""Each component replaces its counterpart in an upstream config when only `type` is changed."""

import pytest
import torch
from helpers import make_data_sample
from mmdet.registry import MODELS
from mmengine.dataset import Compose
from mmengine.hub import get_config

UPSTREAM_CONFIGS = dict(
    fcos='fcos/fcos_r50-caffe_fpn_gn-head_1x_coco.py',
    retinanet='retinanet/retinanet_r50_fpn_1x_coco.py',
    faster='faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py',
    c4='faster_rcnn/faster-rcnn_r50-caffe_c4-1x_coco.py',
)
BACKBONES = 'SwishDenseNet', 'InceptionResNet', 'TappedResNet'
NECKS = 'ProductFPN', 'DeconvNeck', 'FusedDeconvNeck'
TWO_STAGE = {
    'rpn_head.type': 'MSRPNHead',
    'train_cfg.rpn.assigner.type': 'NWDAssigner',
    'train_cfg.rpn.sampler.type': 'IoURankedSampler',
}
# Every detector is combined with every backbone and with every neck.
SWAPS = [
    (name, {'backbone.type': backbone, 'neck.type': NECKS[(row + shift) % 3]})
    for shift, name in enumerate(('fcos', 'retinanet', 'faster'))
    for row, backbone in enumerate(BACKBONES)
]
SWAPS += [('faster', TWO_STAGE), ('c4', TWO_STAGE | {'roi_head.shared_head.type': 'Res5Head'})]


def load_upstream_config(name):
    return get_config(f'mmdet::{UPSTREAM_CONFIGS[name]}')


@pytest.mark.parametrize(('name', 'swap'), SWAPS, ids=lambda value: str(value)[:70])
def test_upstream_detector_trains_and_predicts_with_swapped_components(name, swap):
    cfg = load_upstream_config(name)
    cfg.merge_from_dict({f'model.{key}': value for key, value in swap.items()})
    test_cfg = cfg.model.test_cfg.get('rcnn', cfg.model.test_cfg)
    test_cfg.update(score_thr=0, nms_pre=20)
    test_cfg.nms.type = 'SoftNMS'
    if 'roi_head' in cfg.model:
        cfg.model.train_cfg.rcnn.sampler.num = cfg.model.test_cfg.rpn.max_per_img = 2
    model = MODELS.build(cfg.model)

    def make_batch():
        samples = [make_data_sample((64, 96), [[4, 4, 40, 50]], [3]) for _ in range(2)]
        return dict(inputs=list(torch.randint(256, (2, 3, 64, 96)).byte()), data_samples=samples)

    loss, _ = model.parse_losses(model(**model.data_preprocessor(make_batch(), True), mode='loss'))
    loss.backward()
    assert loss.isfinite()
    for component in {key.partition('.')[0] for key in swap} - {'train_cfg'}:
        weights = [p for p in getattr(model, component).parameters() if p.requires_grad]
        assert all(p.grad is not None for p in weights)
    with torch.no_grad():
        predictions = model.eval().test_step(make_batch())[0].pred_instances
    assert len(predictions)
    assert predictions.bboxes.isfinite().all()


@pytest.mark.parametrize('name', ['fcos', 'retinanet', 'faster'])
@pytest.mark.parametrize('neck', NECKS)
def test_neck_output_shapes_match_fpn(name, neck):
    settings = load_upstream_config(name).model.neck
    sizes = (17, 19), (9, 10), (5, 5), (3, 3)
    feature_maps = [torch.rand(2, 256 << level, *size) for level, size in enumerate(sizes)]
    expected, actual = (
        MODELS.build(dict(settings, type=neck_type))(feature_maps) for neck_type in ('FPN', neck)
    )
    assert [level.shape for level in actual] == [level.shape for level in expected]


@pytest.mark.parametrize('name', ['fcos', 'retinanet', 'faster'])
def test_copy_paste_adds_objects_in_upstream_pipeline(name, nests):
    steps = load_upstream_config(name).train_dataloader.dataset.pipeline
    steps.insert(2, dict(type='SmallObjectCopyPaste', prob=1))
    objects = [dict(bbox=[20, 20, 36, 36], bbox_label=5, ignore_flag=0)]
    packed = Compose(steps)(dict(img_id=0, img_path=str(nests / '000.png'), instances=objects))
    assert packed['data_samples'].gt_instances.labels.tolist() == [5, 5]
