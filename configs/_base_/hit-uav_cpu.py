# HIT-UAV from scratch on a CPU: the data and schedule of the slim MS-RPN and its baselines.
_base_ = './fixed-classes.py'

classes = ['Person', 'Car', 'Bicycle', 'OtherVehicle']
# The default arguments of every dataset with `_use_data_=True`. A child config may override them.
data = dict(type='VOCFolder', data_root='{{$MMFSUAV_DATA:data}}/hit-uav', classes=classes)

slim_backbone = dict(depth=26, base_channels=16, stem_channels=32, norm_eval=False, init_cfg=None)
slim_res5 = dict(depth=26, out_channels=256, stride=2, norm_eval=False)
# A crop covers a sixth of an image, so it needs fewer RoIs than mmdet's 512.
crop_proposals = dict(nms_pre=300, max_per_img=100)
crop_regions = dict(num=32, pos_fraction=0.5)

load = dict(type='LoadImageFromFile')
annotations = dict(type='LoadAnnotations', with_bbox=True)
resize = dict(type='Resize', scale_factor=1.0, keep_ratio=True)
pack = dict(type='PackDetInputs')
train_pipeline = [
    load,
    annotations,
    dict(type='RandomObjectCrop', size=224, scale_range=(0.8, 1.25), anywhere_prob=0.2),
    dict(type='RandomFlip', prob=0.5),
    pack,
]

train_dataloader = dict(
    batch_size=8,
    num_workers=0,
    sampler=dict(type='InfiniteSampler', shuffle=True),
    dataset=dict(_use_data_=True, split='train', pipeline=train_pipeline),
)
val_dataloader = dict(
    batch_size=1,
    num_workers=0,
    sampler=dict(type='DefaultSampler', shuffle=False),
    dataset=dict(
        _use_data_=True, split='val', test_mode=True, pipeline=[load, resize, annotations, pack]
    ),
)
test_dataloader = val_dataloader

# The bundled MS-RPN's 5,533 iterations took 20 minutes on 2 cores. Set `minutes` for a time budget.
train_cfg = dict(type='TimedTrainLoop', max_iters=5500)
optim_wrapper = dict(
    type='OptimWrapper',
    optimizer=dict(type='ConvMuon', lr=0.008, weight_decay=0.05),
    paramwise_cfg=dict(norm_decay_mult=0, bias_decay_mult=0),
    clip_grad=dict(max_norm=10),
)
default_hooks = dict(checkpoint=dict(by_epoch=False, interval=1000), logger=dict(interval=100))
log_processor = dict(by_epoch=False)
