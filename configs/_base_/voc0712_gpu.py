# Pascal VOC 2007 and 2012 at 1000x600, with the MS-RPN paper's augmentations.
_base_ = './fixed-classes.py'

classes = [
    'aeroplane', 'bicycle', 'bird', 'boat', 'bottle', 'bus', 'car', 'cat', 'chair', 'cow',
    'diningtable', 'dog', 'horse', 'motorbike', 'person', 'pottedplant', 'sheep', 'sofa', 'train',
    'tvmonitor',
]  # fmt: skip
voc = dict(type='VOCFolder', classes=classes, one_based=True)
voc07 = dict(voc, data_root='{{$MMFSUAV_DATA:data}}/VOCdevkit/VOC2007')
voc12 = dict(voc, data_root='{{$MMFSUAV_DATA:data}}/VOCdevkit/VOC2012')

imagenet = dict(type='Pretrained', checkpoint='{{$MMFSUAV_RESNET:hf://timm/resnet101.a1_in1k}}')

load = dict(type='LoadImageFromFile')
annotations = dict(type='LoadAnnotations', with_bbox=True)
resize = dict(type='Resize', scale=(1000, 600), keep_ratio=True)
pack = dict(type='PackDetInputs')
train_pipeline = [
    load,
    annotations,
    resize,
    dict(type='RandomFlip', prob=0.5),
    dict(type='Rotate', prob=0.3, max_mag=10.0),
    # Remove the boxes that the rotation moved outside the image.
    dict(type='FilterAnnotations', min_gt_bbox_wh=(1e-2, 1e-2), keep_empty=False),
    dict(type='Contrast', prob=0.5, min_mag=0.7, max_mag=1.5),
    dict(type='GaussianNoise', prob=0.3, sigma_range=(0, 10)),
    pack,
]
test_pipeline = [load, resize, annotations, pack]

train_dataloader = dict(
    batch_size=2,
    num_workers=2,
    sampler=dict(type='DefaultSampler', shuffle=True),
    batch_sampler=dict(type='AspectRatioBatchSampler'),
    dataset=dict(
        type='ConcatDataset',
        datasets=[
            dict(voc07, split='trainval', pipeline=train_pipeline),
            dict(voc12, split='trainval', pipeline=train_pipeline),
        ],
    ),
)
val_dataloader = dict(
    batch_size=1,
    num_workers=2,
    sampler=dict(type='DefaultSampler', shuffle=False),
    dataset=dict(voc07, split='test', test_mode=True, pipeline=test_pipeline),
)
test_dataloader = val_dataloader
val_evaluator = [dict(type='DetectionMetric', mode='11points'), _base_.val_evaluator[1]]
test_evaluator = val_evaluator

train_cfg = dict(type='EpochBasedTrainLoop', max_epochs=12, val_interval=12)
optim_wrapper = dict(
    type='OptimWrapper',
    optimizer=dict(type='SGD', lr=0.0025, momentum=0.9, weight_decay=1e-4),
    clip_grad=dict(max_norm=35),
)
param_scheduler = [
    dict(type='LinearLR', start_factor=0.001, by_epoch=False, end=500),
    dict(type='MultiStepLR', milestones=[8, 11], gamma=0.1),
]
auto_scale_lr = dict(enable=False, base_batch_size=2)
