annotations = dict(type='LoadAnnotations', with_bbox=True)
custom_imports = dict(imports=[
    'mmfsuav',
])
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
launcher = 'none'
load = dict(type='LoadImageFromFile')
load_from = None
log_level = 'INFO'
log_processor = dict(
    _scope_='mmdet', by_epoch=True, type='LogProcessor', window_size=50)
model = dict(
    backbone=dict(out_indices=(
        5,
        8,
        11,
    ), type='FrozenDINOv2'),
    bbox_head=dict(type='SimilarityFCOSHead'),
    data_preprocessor=dict(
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
        ],
        type='DetDataPreprocessor'),
    skimming=dict(),
    supports=dict(
        path='examples.json',
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(type='LoadAnnotations', with_bbox=True),
            dict(keep_ratio=True, scale_factor=1.0, type='Resize'),
            dict(type='PackDetInputs'),
        ],
        type='MarkedExamples'),
    test_cfg=dict(
        max_per_img=None,
        nms=dict(iou_threshold=0.4, type='SoftNMS'),
        nms_pre=50000,
        rival_iou=0.6,
        score_thr=0.5),
    type='SimilarityFCOS',
    working_scale=dict(max_scale=3, sizes=(
        45,
        81,
    )))
pack = dict(type='PackDetInputs')
randomness = dict(seed=0)
resize = dict(keep_ratio=True, scale_factor=1.0, type='Resize')
resume = False
test_dataloader = dict(
    dataset=dict(
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(keep_ratio=True, scale_factor=1.0, type='Resize'),
            dict(type='LoadAnnotations', with_bbox=True),
            dict(type='PackDetInputs'),
        ],
        type='BaseDetDataset'))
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
work_dir = './work_dirs/similarity-fcos_dinov2-s'
