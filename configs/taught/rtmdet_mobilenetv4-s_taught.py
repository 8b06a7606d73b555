# The student of `mmfsuav teach`, which sets the data root, classes, scale, crop size and schedule.
# Taught models are built from this file, so its path and its model's parameters must not change.
_base_ = '../_base_/small-detector.py'

model = dict(
    data_preprocessor=dict(pad_size_divisor=32),
    # Without a tag nothing is downloaded: all weights come from `load_from`.
    backbone=dict(model_name='mobilenetv4_conv_small', norm_eval=True),
    neck=dict(norm_eval=True),
)
load_from = 'first-look_mobilenetv4-s.safetensors'

annotations, pack = dict(type='LoadAnnotations', with_bbox=True), dict(type='PackDetInputs')
data = dict(data_root='.', classes=['object'])
train_dataloader = dict(
    batch_size=8,
    sampler=dict(type='InfiniteSampler', shuffle=True),
    dataset=dict(
        data,
        type='ModelLabelledImages',
        labels='model-labelled.json',
        pipeline=[
            annotations,
            dict(type='RandomObjectCrop', size=128, scale_range=(0.75, 1.33), anywhere_prob=0.3),
            dict(type='RandomQuarterTurn'),
            dict(type='RandomFlip', prob=0.5),
            pack,
        ],
    ),
)
test_dataloader = dict(
    sampler=dict(type='DefaultSampler', shuffle=False),
    dataset=dict(
        data,
        type='LabelledImages',
        labels='model-labelled-held-out.json',
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(type='Resize', scale_factor=1.0, keep_ratio=True),
            annotations,
            pack,
        ],
    ),
)
test_evaluator = dict(type='DetectionMetric')
test_cfg = dict(type='TestLoop')

train_cfg = dict(type='TimedTrainLoop', minutes=3)
optim_wrapper = dict(
    type='OptimWrapper',
    optimizer=dict(type='AdamW', lr=0.001, weight_decay=0.01, fused=True),
    paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.15), rtm_cls=dict(lr_mult=10))),
    clip_grad=dict(max_norm=10),
)
default_hooks = dict(checkpoint=dict(by_epoch=False, interval=10**6, filename_tmpl='last.pth'))
log_processor = dict(by_epoch=False)
