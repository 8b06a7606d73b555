annotations = dict(type='LoadAnnotations', with_bbox=True)
classes = [
    'Person',
    'Car',
    'Bicycle',
    'OtherVehicle',
]
crop_proposals = dict(max_per_img=100, nms_pre=300)
crop_regions = dict(num=32, pos_fraction=0.5)
custom_hooks = [
    dict(type='NumClassCheckHook'),
    dict(type='ProposalHook'),
]
custom_imports = dict(imports=[
    'mmfsuav',
])
data = dict(
    classes=[
        'Person',
        'Car',
        'Bicycle',
        'OtherVehicle',
    ],
    data_root='data/hit-uav',
    type='VOCFolder')
default_hooks = dict(
    buffers=dict(type='ShareBuffersHook'),
    checkpoint=dict(
        _scope_='mmdet',
        by_epoch=False,
        interval=1000,
        max_keep_ckpts=2,
        type='CheckpointHook'),
    logger=dict(_scope_='mmdet', interval=100, type='LoggerHook'),
    param_scheduler=dict(_scope_='mmdet', type='ParamSchedulerHook'),
    sampler_seed=dict(_scope_='mmdet', type='DistSamplerSeedHook'),
    timer=dict(_scope_='mmdet', type='IterTimerHook'),
    visualization=dict(_scope_='mmdet', type='DetVisualizationHook'))
default_scope = 'mmdet'
env_cfg = dict(
    cudnn_benchmark=False,
    dist_cfg=dict(backend='nccl'),
    mp_cfg=dict(mp_start_method='fork', opencv_num_threads=0))
iou_rules = dict(min_pos_iou=0.01, type='IgnoringIoUAssigner')
launcher = 'none'
load = dict(type='LoadImageFromFile')
load_from = None
log_level = 'INFO'
log_processor = dict(
    _scope_='mmdet', by_epoch=False, type='LogProcessor', window_size=50)
model = dict(
    backbone=dict(
        base_channels=16,
        depth=26,
        frozen_stages=-1,
        init_cfg=None,
        norm_eval=False,
        stem_channels=32,
        taps=(
            'res4w',
            'res3d',
            'res2c',
            'res4f',
            'res5c',
        ),
        type='InceptionResNet'),
    data_preprocessor=dict(
        bgr_to_rgb=True,
        mean=[
            123.675,
            116.28,
            103.53,
        ],
        pad_size_divisor=32,
        std=[
            58.395,
            57.12,
            57.375,
        ],
        type='DetDataPreprocessor'),
    neck=dict(
        in_channels=[
            256,
            128,
            64,
        ], out_channels=64, type='FusedDeconvNeck'),
    roi_head=dict(
        bbox_head=dict(
            in_channels=256,
            loss_bbox=dict(type='L1Loss'),
            num_classes=4,
            roi_feat_size=4,
            type='BBoxHead',
            with_avg_pool=True),
        bbox_roi_extractor=dict(
            featmap_strides=[
                4,
            ],
            out_channels=64,
            roi_layer=dict(output_size=7, sampling_ratio=1, type='RoIAlign'),
            type='SingleRoIExtractor'),
        shared_head=dict(
            depth=26,
            in_channels=64,
            norm_eval=False,
            out_channels=256,
            stride=2,
            type='Res5Head'),
        type='StandardRoIHead'),
    rpn_head=dict(
        feat_channels=64,
        in_channels=[
            64,
            256,
            512,
        ],
        steps=[
            4,
            16,
            32,
        ],
        strides=[
            8,
            16,
            32,
        ],
        type='MSRPNHead',
        windows=[
            [
                (
                    9,
                    17,
                ),
                (
                    15,
                    15,
                ),
                (
                    16,
                    25,
                ),
                (
                    30,
                    19,
                ),
                (
                    30,
                    34,
                ),
            ],
            [
                (
                    62,
                    36,
                ),
                (
                    43,
                    65,
                ),
                (
                    85,
                    85,
                ),
            ],
            [
                (
                    160,
                    160,
                ),
            ],
        ]),
    test_cfg=dict(
        rcnn=dict(
            max_per_img=-1,
            nms=dict(iou_threshold=0.5, type='nms'),
            score_thr=0.05),
        rpn=dict(
            max_per_img=300,
            min_bbox_size=0,
            nms=dict(iou_threshold=0.7, type='nms'),
            nms_pre=1000)),
    train_cfg=dict(
        rcnn=dict(
            assigner=dict(
                match_low_quality=False,
                min_pos_iou=0.01,
                neg_iou_thr=0.5,
                pos_iou_thr=0.5,
                type='IgnoringIoUAssigner'),
            pos_weight=-1,
            sampler=dict(num=32, pos_fraction=0.5, type='RandomSampler')),
        rpn=dict(
            assigner=dict(
                min_pos_iou=0.01,
                neg_iou_thr=0.2,
                pos_iou_thr=0.5,
                type='NWDAssigner'),
            sampler=dict(
                add_gt_as_proposals=False,
                num=128,
                pos_fraction=0.5,
                type='IoURankedSampler')),
        rpn_proposal=dict(
            max_per_img=100,
            min_bbox_size=0,
            nms=dict(iou_threshold=0.7, type='nms'),
            nms_pre=300)),
    type='FasterRCNN')
nms = dict(iou_threshold=0.7, type='nms')
normalise = dict(
    bgr_to_rgb=True,
    mean=[
        123.675,
        116.28,
        103.53,
    ],
    std=[
        58.395,
        57.12,
        57.375,
    ])
optim_wrapper = dict(
    clip_grad=dict(max_norm=10),
    optimizer=dict(lr=0.008, type='ConvMuon', weight_decay=0.05),
    paramwise_cfg=dict(bias_decay_mult=0, norm_decay_mult=0),
    type='OptimWrapper')
pack = dict(type='PackDetInputs')
randomness = dict(seed=0)
resize = dict(keep_ratio=True, scale_factor=1.0, type='Resize')
resume = False
slim_backbone = dict(
    base_channels=16,
    depth=26,
    init_cfg=None,
    norm_eval=False,
    stem_channels=32)
slim_res5 = dict(depth=26, norm_eval=False, out_channels=256, stride=2)
test_cfg = dict(type='TestLoop')
test_dataloader = dict(
    batch_size=1,
    dataset=dict(
        classes=[
            'Person',
            'Car',
            'Bicycle',
            'OtherVehicle',
        ],
        data_root='data/hit-uav',
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(keep_ratio=True, scale_factor=1.0, type='Resize'),
            dict(type='LoadAnnotations', with_bbox=True),
            dict(type='PackDetInputs'),
        ],
        split='val',
        test_mode=True,
        type='VOCFolder'),
    num_workers=0,
    sampler=dict(shuffle=False, type='DefaultSampler'))
test_evaluator = [
    dict(type='DetectionMetric'),
    dict(proposals=100, type='ProposalRecall'),
]
train_cfg = dict(minutes=20, type='TimedTrainLoop')
train_dataloader = dict(
    batch_size=8,
    dataset=dict(
        classes=[
            'Person',
            'Car',
            'Bicycle',
            'OtherVehicle',
        ],
        data_root='data/hit-uav',
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(type='LoadAnnotations', with_bbox=True),
            dict(
                anywhere_prob=0.2,
                scale_range=(
                    0.8,
                    1.25,
                ),
                size=224,
                type='RandomObjectCrop'),
            dict(prob=0.5, type='RandomFlip'),
            dict(type='PackDetInputs'),
        ],
        split='train',
        type='VOCFolder'),
    num_workers=0,
    sampler=dict(shuffle=True, type='InfiniteSampler'))
train_pipeline = [
    dict(type='LoadImageFromFile'),
    dict(type='LoadAnnotations', with_bbox=True),
    dict(
        anywhere_prob=0.2,
        scale_range=(
            0.8,
            1.25,
        ),
        size=224,
        type='RandomObjectCrop'),
    dict(prob=0.5, type='RandomFlip'),
    dict(type='PackDetInputs'),
]
tta_model = dict(
    tta_cfg=dict(max_per_img=None, nms=dict(iou_threshold=0.5, type='nms')),
    type='FlipTTAModel')
val_cfg = dict(type='ValLoop')
val_dataloader = dict(
    batch_size=1,
    dataset=dict(
        classes=[
            'Person',
            'Car',
            'Bicycle',
            'OtherVehicle',
        ],
        data_root='data/hit-uav',
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(keep_ratio=True, scale_factor=1.0, type='Resize'),
            dict(type='LoadAnnotations', with_bbox=True),
            dict(type='PackDetInputs'),
        ],
        split='val',
        test_mode=True,
        type='VOCFolder'),
    num_workers=0,
    sampler=dict(shuffle=False, type='DefaultSampler'))
val_evaluator = [
    dict(type='DetectionMetric'),
    dict(proposals=100, type='ProposalRecall'),
]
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
work_dir = './work_dirs/ms-rpn_slim_hit-uav'
