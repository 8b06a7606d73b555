# An upstream detector, fine-tuned from ImageNet on the same shots that a few-shot detector gets.
_base_ = ['mmdet::_base_/models/faster-rcnn_r50_fpn.py', '../_base_/runtime.py']

data = dict(
    type='FewShotDAN',
    data_root='{{$MMFSUAV_DATA:data}}',
    sources=[dict(format='nwpu', root='nwpu')],
    novel_classes=['airplane', 'baseball-diamond', 'tennis-court'],
    shots=10,
    tile_size=None,
)
imagenet = dict(type='Pretrained', checkpoint='hf://timm/resnet50.a1_in1k')
model = dict(backbone=dict(init_cfg=imagenet), roi_head=dict(bbox_head=dict(num_classes=10)))

load = [dict(type='LoadImageFromFile'), dict(type='LoadAnnotations', with_bbox=True)]
resize = dict(type='Resize', scale_factor=1.0, keep_ratio=True)
augment = [
    dict(type='RandomObjectCrop', size=512, scale_range=(0.8, 1.25)),
    dict(type='RandomQuarterTurn'),
    dict(type='RandomFlip', prob=0.5),
]
pack = dict(type='PackDetInputs')

train_dataloader = dict(
    batch_size=4,
    sampler=dict(type='InfiniteSampler', shuffle=True),
    dataset=dict(_use_data_=True, subset='support', pipeline=[*load, *augment, pack]),
)
test_dataloader = dict(
    sampler=dict(type='DefaultSampler', shuffle=False),
    dataset=dict(_use_data_=True, subset='test', pipeline=[*load, resize, pack]),
)
test_evaluator = dict(type='FewShotMetric', mode='11points')
test_cfg = dict(type='SearchTestLoop')

train_cfg = dict(type='TimedTrainLoop', max_iters=1000)
optim_wrapper = dict(type='OptimWrapper', optimizer=dict(type='AdamW', lr=1e-4))
default_hooks = dict(checkpoint=dict(by_epoch=False, interval=1000))
log_processor = dict(by_epoch=False)
