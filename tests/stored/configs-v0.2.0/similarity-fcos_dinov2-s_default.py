annotations = dict(type='LoadAnnotations', with_bbox=True)
custom_imports = dict(imports=[
    'mmfsuav',
])
data = dict(
    data_root='data',
    sources=[
        dict(format='nwpu', root='nwpu'),
    ],
    tile_size=None,
    type='FewShotDAN')
default_hooks = dict(
    buffers=dict(type='ShareBuffersHook'),
    checkpoint=dict(
        _scope_='mmdet',
        by_epoch=False,
        filename_tmpl='last.pth',
        interval=1000,
        max_keep_ckpts=-1,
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
launcher = 'none'
load = dict(type='LoadImageFromFile')
load_from = 'work_dirs/similarity-fcos_dinov2-s_common/last.pth'
log_level = 'INFO'
log_processor = dict(
    _scope_='mmdet', by_epoch=False, type='LogProcessor', window_size=100)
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
        data_root='data',
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(type='LoadAnnotations', with_bbox=True),
            dict(keep_ratio=True, scale_factor=1.0, type='Resize'),
            dict(type='PackDetInputs'),
        ],
        sources=[
            dict(format='nwpu', root='nwpu'),
        ],
        subset='support',
        tile_size=None,
        type='FewShotDAN'),
    test_cfg=dict(
        max_per_img=None,
        nms=dict(iou_threshold=0.4, type='SoftNMS'),
        nms_pre=50000,
        rival_iou=0.6,
        score_thr=0.02),
    type='SimilarityFCOS',
    working_scale=dict(max_scale=3, sizes=(
        45,
        81,
    )))
nwpu = dict(format='nwpu', root='nwpu')
open_sets = dict({
    'apples': 1,
    'aquarium': 1.5,
    'bolts-washers': 1,
    'buildings-oam': 4,
    'chess-pieces': 0.75,
    'coco-no-people': 5,
    'junkyard-cars': 1.25,
    'letter-cubes': 0.25,
    'pears': 1,
    'potholes': 1.25,
    'tomatoes': 1.25
})
optim_wrapper = dict(
    clip_grad=dict(max_norm=10),
    optimizer=dict(lr=0.002, type='ConvMuon', weight_decay=0.05),
    paramwise_cfg=dict(bias_decay_mult=0),
    type='OptimWrapper')
pack = dict(type='PackDetInputs')
randomness = dict(seed=0)
research_sets = dict({
    'pcb-defects': 1,
    'seeds': 0.5,
    'shelves': 0.5,
    'steel-defects': 0.5
})
resize = dict(keep_ratio=True, scale_factor=1.0, type='Resize')
resume = False
test_cfg = dict(type='TestLoop')
test_dataloader = dict(
    batch_size=1,
    dataset=dict(
        data_root='data',
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(keep_ratio=True, scale_factor=1.0, type='Resize'),
            dict(type='LoadAnnotations', with_bbox=True),
            dict(type='PackDetInputs'),
        ],
        sources=[
            dict(format='nwpu', root='nwpu'),
        ],
        subset='test',
        tile_size=None,
        type='FewShotDAN'),
    num_workers=0,
    sampler=dict(shuffle=False, type='DefaultSampler'))
test_evaluator = dict(mode='11points', type='FewShotMetric')
train_cfg = dict(minutes=26, type='TimedTrainLoop')
train_dataloader = dict(
    batch_sampler=dict(type='EpisodeBatchSampler'),
    batch_size=1,
    dataset=dict(
        cache=dict(
            backbone=dict(out_indices=(
                5,
                8,
                11,
            ), type='FrozenDINOv2'),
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
            groups=730),
        data_root='data',
        episodes_per_epoch=100000,
        invented_share=0.35,
        sources=[
            dict(format='nwpu', root='nwpu', weight=6),
            dict(format='dota', root='dota', weight=1),
            dict(format='voc', root='hit-uav', weight=2),
            dict(format='any', train='visdrone', weight=1.5),
            dict(
                format='any', train='wide/train/apples/labels.json', weight=1),
            dict(
                format='any',
                train='wide/train/aquarium/labels.json',
                weight=1.5),
            dict(
                format='any',
                train='wide/train/bolts-washers/labels.json',
                weight=1),
            dict(
                format='any',
                train='wide/train/buildings-oam/labels.json',
                weight=4),
            dict(
                format='any',
                train='wide/train/chess-pieces/labels.json',
                weight=0.75),
            dict(
                format='any',
                train='wide/train/coco-no-people/labels.json',
                weight=5),
            dict(
                format='any',
                train='wide/train/junkyard-cars/labels.json',
                weight=1.25),
            dict(
                format='any',
                train='wide/train/letter-cubes/labels.json',
                weight=0.25),
            dict(format='any', train='wide/train/pears/labels.json', weight=1),
            dict(
                format='any',
                train='wide/train/potholes/labels.json',
                weight=1.25),
            dict(
                format='any',
                train='wide/train/tomatoes/labels.json',
                weight=1.25),
            dict(
                format='any',
                train='wide/train/pcb-defects/labels.json',
                weight=1),
            dict(
                format='any', train='wide/train/seeds/labels.json',
                weight=0.5),
            dict(
                format='any',
                train='wide/train/shelves/labels.json',
                weight=0.5),
            dict(
                format='any',
                train='wide/train/steel-defects/labels.json',
                weight=0.5),
        ],
        tasks=3,
        type='ViewEpisodes'),
    num_workers=0,
    sampler=dict(shuffle=False, type='DefaultSampler'))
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
work_dir = './work_dirs/similarity-fcos_dinov2-s_default'
