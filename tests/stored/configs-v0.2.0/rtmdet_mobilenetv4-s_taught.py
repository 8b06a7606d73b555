annotations = dict(type='LoadAnnotations', with_bbox=True)
custom_imports = dict(imports=[
    'mmfsuav',
])
data = dict(
    classes=[
        'object',
    ], data_root='.')
default_hooks = dict(
    buffers=dict(type='ShareBuffersHook'),
    checkpoint=dict(
        _scope_='mmdet',
        by_epoch=False,
        filename_tmpl='last.pth',
        interval=1000000,
        max_keep_ckpts=2,
        type='CheckpointHook'),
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
launcher = 'none'
load_from = 'first-look_mobilenetv4-s.safetensors'
log_level = 'INFO'
log_processor = dict(
    _scope_='mmdet', by_epoch=False, type='LogProcessor', window_size=50)
model = dict(
    backbone=dict(
        model_name='mobilenetv4_conv_small',
        norm_eval=True,
        type='TimmBackbone'),
    bbox_head=dict(
        anchor_generator=dict(
            offset=0.5, strides=[
                8,
            ], type='MlvlPointGenerator'),
        bbox_coder=dict(type='DistancePointBBoxCoder'),
        feat_channels=96,
        in_channels=96,
        loss_bbox=dict(loss_weight=2.0, type='GIoULoss'),
        loss_cls=dict(beta=2.0, type='QualityFocalLoss', use_sigmoid=True),
        num_classes=1,
        pred_kernel_size=3,
        stacked_convs=0,
        type='RTMDetHead',
        with_objectness=False),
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
            64,
            96,
            960,
        ],
        norm_eval=True,
        out_channels=96,
        type='OneMapNeck'),
    test_cfg=dict(
        max_per_img=300,
        min_bbox_size=0,
        nms=dict(iou_threshold=0.4, type='nms'),
        nms_pre=30000,
        score_thr=0.02),
    train_cfg=dict(
        allowed_border=-1,
        assigner=dict(topk=13, type='DynamicSoftLabelAssigner'),
        pos_weight=-1),
    type='SingleStageDetector')
optim_wrapper = dict(
    clip_grad=dict(max_norm=10),
    optimizer=dict(fused=True, lr=0.001, type='AdamW', weight_decay=0.01),
    paramwise_cfg=dict(
        custom_keys=dict(
            backbone=dict(lr_mult=0.15), rtm_cls=dict(lr_mult=10))),
    type='OptimWrapper')
pack = dict(type='PackDetInputs')
randomness = dict(seed=0)
resume = False
test_cfg = dict(type='TestLoop')
test_dataloader = dict(
    dataset=dict(
        classes=[
            'object',
        ],
        data_root='.',
        labels='model-labelled-held-out.json',
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(keep_ratio=True, scale_factor=1.0, type='Resize'),
            dict(type='LoadAnnotations', with_bbox=True),
            dict(type='PackDetInputs'),
        ],
        type='LabelledImages'),
    sampler=dict(shuffle=False, type='DefaultSampler'))
test_evaluator = dict(type='DetectionMetric')
train_cfg = dict(minutes=3, type='TimedTrainLoop')
train_dataloader = dict(
    batch_size=8,
    dataset=dict(
        classes=[
            'object',
        ],
        data_root='.',
        labels='model-labelled.json',
        pipeline=[
            dict(type='LoadAnnotations', with_bbox=True),
            dict(
                anywhere_prob=0.3,
                scale_range=(
                    0.75,
                    1.33,
                ),
                size=128,
                type='RandomObjectCrop'),
            dict(type='RandomQuarterTurn'),
            dict(prob=0.5, type='RandomFlip'),
            dict(type='PackDetInputs'),
        ],
        type='ModelLabelledImages'),
    sampler=dict(shuffle=True, type='InfiniteSampler'))
tta_model = dict(
    tta_cfg=dict(max_per_img=None, nms=dict(iou_threshold=0.5, type='nms')),
    type='FlipTTAModel')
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
work_dir = './work_dirs/rtmdet_mobilenetv4-s_taught'
