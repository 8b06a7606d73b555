annotations = dict(type='LoadAnnotations', with_bbox=True)
augment = [
    dict(type='SmallObjectCopyPaste'),
    dict(prob=0.5, type='RandomFlip'),
]
auto_scale_lr = dict(base_batch_size=2, enable=False)
custom_imports = dict(imports=[
    'mmfsuav',
])
data = dict(
    data_root='work_dirs/demo/scenes',
    novel_classes=[
        'novel-1',
        'novel-2',
    ],
    shots=5,
    sources=[
        dict(format='coco', test='test.json', train='train.json'),
    ],
    tile_size=640,
    type='FewShotDAN')
default_hooks = dict(
    buffers=dict(type='ShareBuffersHook'),
    checkpoint=dict(
        _scope_='mmdet', interval=1, max_keep_ckpts=2, type='CheckpointHook'),
    logger=dict(_scope_='mmdet', interval=50, type='LoggerHook'),
    param_scheduler=dict(_scope_='mmdet', type='ParamSchedulerHook'),
    sampler_seed=dict(_scope_='mmdet', type='DistSamplerSeedHook'),
    timer=dict(_scope_='mmdet', type='IterTimerHook'),
    visualization=dict(_scope_='mmdet', type='DetVisualizationHook'))
default_scope = 'mmdet'
env_cfg = dict(
    cudnn_benchmark=False,
    dist_cfg=dict(backend='nccl'),
    mp_cfg=dict(mp_start_method='fork', opencv_num_threads=0))
epochs = 18
launcher = 'none'
load = dict(type='LoadImageFromFile')
load_from = None
log_level = 'INFO'
log_processor = dict(
    _scope_='mmdet', by_epoch=True, type='LogProcessor', window_size=50)
model = dict(
    backbone=dict(
        depths=(
            2,
            3,
            3,
        ),
        growth_rate=12,
        out_indices=(
            0,
            1,
            2,
        ),
        stem_channels=(
            16,
            32,
        ),
        type='SwishDenseNet'),
    bbox_head=dict(
        attention_weight=2.0,
        embed_channels=32,
        in_channels=32,
        loss_bbox=dict(loss_weight=2.0, type='GIoULoss'),
        loss_match=dict(alpha=None, gamma=2.0, negative_weight=0.5),
        quality_targets=True,
        strides=(
            4,
            8,
            16,
        ),
        target_model=dict(size=1, steps=5),
        type='SiameseFCOSHead'),
    data_preprocessor=dict(
        bgr_to_rgb=True,
        mean=[
            100.0,
            100.0,
            100.0,
        ],
        pad_size_divisor=16,
        std=[
            58.0,
            58.0,
            58.0,
        ],
        type='DetDataPreprocessor'),
    neck=dict(in_channels=[
        56,
        64,
        68,
    ], out_channels=32, type='ProductFPN'),
    supports=dict(
        data_root='work_dirs/demo/scenes',
        novel_classes=[
            'novel-1',
            'novel-2',
        ],
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(type='LoadAnnotations', with_bbox=True),
            dict(
                interpolation='area',
                keep_ratio=True,
                scale_factor=1.0,
                type='Resize'),
            dict(type='PackDetInputs'),
        ],
        shots=5,
        sources=[
            dict(format='coco', test='test.json', train='train.json'),
        ],
        subset='support',
        tile_size=640,
        type='FewShotDAN'),
    test_cfg=dict(
        compete=True,
        max_per_img=None,
        nms=dict(iou_threshold=0.5, type='SoftNMS'),
        nms_pre=5000,
        score_thr=0.05,
        target_model=dict(
            background_weight=4, lookalike_ratio=1.0, rival_weight=5,
            steps=30)),
    type='SiameseFCOS')
optim_wrapper = dict(
    clip_grad=dict(max_norm=10),
    optimizer=dict(lr=0.02, type='ConvMuon', weight_decay=0.05),
    paramwise_cfg=dict(
        bias_decay_mult=0,
        custom_keys=dict(match_=dict(decay_mult=0)),
        norm_decay_mult=0),
    type='OptimWrapper')
pack = dict(type='PackDetInputs')
param_scheduler = [
    dict(by_epoch=False, end=50, start_factor=0.05, type='LinearLR'),
    dict(by_epoch=False, eta_min_ratio=0.02, type='CosineAnnealingLR'),
]
randomness = dict(seed=0)
resize = dict(
    interpolation='area', keep_ratio=True, scale_factor=1.0, type='Resize')
resume = False
scale = 1.0
test_cfg = dict(type='SearchTestLoop')
test_dataloader = dict(
    batch_size=1,
    dataset=dict(
        data_root='work_dirs/demo/scenes',
        novel_classes=[
            'novel-1',
            'novel-2',
        ],
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(
                interpolation='area',
                keep_ratio=True,
                scale_factor=1.0,
                type='Resize'),
            dict(type='LoadAnnotations', with_bbox=True),
            dict(type='PackDetInputs'),
        ],
        shots=5,
        sources=[
            dict(format='coco', test='test.json', train='train.json'),
        ],
        subset='test',
        tile_size=640,
        type='FewShotDAN'),
    num_workers=0,
    sampler=dict(shuffle=False, type='DefaultSampler'))
test_evaluator = dict(mode='area', type='FewShotMetric')
train_cfg = dict(max_epochs=1, type='EpochBasedTrainLoop', val_interval=18)
train_dataloader = dict(
    batch_sampler=dict(type='EpisodeBatchSampler'),
    batch_size=2,
    dataset=dict(
        data_root='work_dirs/demo/scenes',
        episodes_per_epoch=1600,
        mirror=True,
        novel_classes=[
            'novel-1',
            'novel-2',
        ],
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(type='LoadAnnotations', with_bbox=True),
            dict(scale_range=(
                0.8,
                1.2,
            ), size=112, type='RandomObjectCrop'),
            dict(
                classes=2,
                max_objects=2,
                prob=0.4,
                size_range=(
                    14,
                    30,
                ),
                type='PasteInventedObjects'),
            dict(type='RandomQuarterTurn'),
            dict(
                transforms=[
                    dict(hue_delta=180, type='PhotoMetricDistortion'),
                ],
                type='SharedInEpisode'),
            dict(type='PackDetInputs'),
        ],
        shots=5,
        sources=[
            dict(format='coco', test='test.json', train='train.json'),
        ],
        subset='train',
        tile_size=640,
        type='FewShotDAN'),
    num_workers=0,
    persistent_workers=False,
    sampler=dict(shuffle=True, type='DefaultSampler'))
train_pipeline = [
    dict(type='LoadImageFromFile'),
    dict(type='LoadAnnotations', with_bbox=True),
    dict(scale_range=(
        0.8,
        1.2,
    ), size=112, type='RandomObjectCrop'),
    dict(
        classes=2,
        max_objects=2,
        prob=0.4,
        size_range=(
            14,
            30,
        ),
        type='PasteInventedObjects'),
    dict(type='RandomQuarterTurn'),
    dict(
        transforms=[
            dict(hue_delta=180, type='PhotoMetricDistortion'),
        ],
        type='SharedInEpisode'),
    dict(type='PackDetInputs'),
]
tta_model = dict(
    tta_cfg=dict(max_per_img=None, nms=dict(iou_threshold=0.5, type='nms')),
    type='FlipTTAModel')
val_cfg = dict(type='SearchValLoop')
val_dataloader = dict(
    batch_size=1,
    dataset=dict(
        data_root='work_dirs/demo/scenes',
        novel_classes=[
            'novel-1',
            'novel-2',
        ],
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(
                interpolation='area',
                keep_ratio=True,
                scale_factor=1.0,
                type='Resize'),
            dict(type='LoadAnnotations', with_bbox=True),
            dict(type='PackDetInputs'),
        ],
        shots=5,
        sources=[
            dict(format='coco', test='test.json', train='train.json'),
        ],
        subset='test',
        tile_size=640,
        type='FewShotDAN'),
    num_workers=0,
    sampler=dict(shuffle=False, type='DefaultSampler'))
val_evaluator = dict(mode='area', type='FewShotMetric')
vis_backends = [
    dict(_scope_='mmdet', type='LocalVisBackend'),
]
visualizer = dict(
    _scope_='mmdet',
    name='visualizer',
    type='DetLocalVisualizer',
    vis_backends=[
        dict(type='LocalVisBackend'),
    ])
work_dir = './work_dirs/siamese-fcos_swish-densenet_demo'
