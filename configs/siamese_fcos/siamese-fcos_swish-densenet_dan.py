# The paper's recipe: DOTA and NWPU VHR-10 in 640 px tiles, batches of 32 episodes, 80 epochs.
_base_ = '../_base_/runtime.py'

# The default arguments of every dataset with `_use_data_=True`. A child config may override them.
data = dict(
    type='FewShotDAN',
    data_root='{{$MMFSUAV_DATA:data}}',
    sources=[dict(format='dota', root='dota'), dict(format='nwpu', root='nwpu')],
    novel_classes=['plane', 'storage-tank', 'small-vehicle', 'large-vehicle'],
    shots=10,
    tile_size=640,
)

load = dict(type='LoadImageFromFile')
annotations = dict(type='LoadAnnotations', with_bbox=True)
resize = dict(type='Resize', scale_factor=1.0, keep_ratio=True, interpolation='area')
augment = [dict(type='SmallObjectCopyPaste'), dict(type='RandomFlip', prob=0.5)]
pack = dict(type='PackDetInputs')

model = dict(
    type='SiameseFCOS',
    supports=dict(_use_data_=True, subset='support', pipeline=[load, annotations, resize, pack]),
    data_preprocessor=dict(
        type='DetDataPreprocessor',
        mean=[100.0, 100.0, 100.0],
        std=[58.0, 58.0, 58.0],
        bgr_to_rgb=True,
        pad_size_divisor=16,
    ),
    backbone=dict(type='SwishDenseNet', out_indices=(0, 1, 2)),
    neck=dict(type='ProductFPN', in_channels=[224, 256, 416], out_channels=64),
    bbox_head=dict(
        type='SiameseFCOSHead',
        in_channels=64,
        strides=(4, 8, 16),
        target_model=dict(size=3, steps=5),
        loss_match=dict(gamma=2.0, alpha=0.25, negative_weight=0.5),
        loss_bbox=dict(type='IoULoss', loss_weight=1.0),
    ),
    test_cfg=dict(
        score_thr=0.05,
        nms_pre=5000,
        nms=dict(type='SoftNMS', iou_threshold=0.5),
        max_per_img=None,
        target_model=dict(lookalike_ratio=1.0),
    ),
)

train_dataloader = dict(
    batch_size=2,  # episodes, of 3 images each
    num_workers=4,
    persistent_workers=False,
    sampler=dict(type='DefaultSampler', shuffle=True),
    batch_sampler=dict(type='EpisodeBatchSampler'),
    dataset=dict(
        _use_data_=True, subset='train', pipeline=[load, annotations, resize, *augment, pack]
    ),
)
val_dataloader = dict(
    batch_size=1,
    num_workers=2,
    sampler=dict(type='DefaultSampler', shuffle=False),
    # Annotations are loaded after the resize, so that they stay in the original coordinates.
    dataset=dict(_use_data_=True, subset='test', pipeline=[load, resize, annotations, pack]),
)
test_dataloader = val_dataloader
val_evaluator = dict(type='FewShotMetric', mode='area')
test_evaluator = val_evaluator

train_cfg = dict(type='EpochBasedTrainLoop', max_epochs=80, val_interval=80)
val_cfg = dict(type='SearchValLoop')
test_cfg = dict(type='SearchTestLoop')
optim_wrapper = dict(
    type='OptimWrapper',
    optimizer=dict(type='SGD', lr=2e-4, momentum=0.9, weight_decay=5e-4),
    accumulative_counts=16,
    clip_grad=dict(max_norm=35),
)
auto_scale_lr = dict(enable=False, base_batch_size=2)
