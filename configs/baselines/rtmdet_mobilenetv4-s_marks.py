# mmdet's RTMDet head on an ImageNet MobileNetV4, small enough to fine-tune in minutes on a CPU.
# `tools/analysis_tools/wide_benchmark.py --fine-tune` sets the labels, the classes and the scale.
_base_ = '../_base_/runtime.py'

from mmengine.hub import get_config  # noqa: E402

norm_cfg = dict(type='BN')
model = get_config('mmdet::rtmdet/rtmdet_tiny_8xb32-300e_coco.py').model.to_dict()
model['use_syncbn'] = False
model['data_preprocessor'].update(
    mean=[123.675, 116.28, 103.53],
    std=[58.395, 57.12, 57.375],
    bgr_to_rgb=True,
    pad_size_divisor=32,
)
model['backbone'] = dict(type='TimmBackbone', model_name='mobilenetv4_conv_small.e2400_r224_in1k')
model['neck'] = dict(
    type='FPN', in_channels=[64, 96, 960], out_channels=48, num_outs=3, norm_cfg=norm_cfg
)
model['bbox_head'].update(
    num_classes=1, in_channels=48, feat_channels=48, stacked_convs=1, norm_cfg=norm_cfg
)
model['test_cfg'].update(nms=dict(type='nms', iou_threshold=0.4))

load = [dict(type='LoadImageFromFile'), dict(type='LoadAnnotations', with_bbox=True)]
augment = [
    dict(type='RandomObjectCrop', size=160, scale_range=(0.75, 1.33), anywhere_prob=0.15),
    dict(type='RandomQuarterTurn'),
    dict(type='RandomFlip', prob=0.5),
]
resize, pack = dict(type='Resize', scale_factor=1.0, keep_ratio=True), dict(type='PackDetInputs')
data = dict(type='LabelledImages', data_root='.', labels='marks.json', classes=['object'])
train_dataloader = dict(
    batch_size=8,
    sampler=dict(type='InfiniteSampler', shuffle=True),
    dataset=dict(data, pipeline=[*load, *augment, pack]),
)
test_dataloader = dict(
    sampler=dict(type='DefaultSampler', shuffle=False),
    dataset=dict(data, pipeline=[*load, resize, pack]),
)
test_evaluator = dict(type='DetectionMetric')
test_cfg = dict(type='TestLoop')

train_cfg = dict(type='TimedTrainLoop', minutes=1)
optim_wrapper = dict(
    type='OptimWrapper',
    optimizer=dict(type='AdamW', lr=0.004, weight_decay=0.05),
    paramwise_cfg=dict(bypass_duplicate=True, custom_keys=dict(backbone=dict(lr_mult=0.1))),
    clip_grad=dict(max_norm=10),
)
default_hooks = dict(checkpoint=dict(by_epoch=False, interval=10**6, filename_tmpl='last.pth'))
log_processor = dict(by_epoch=False)
