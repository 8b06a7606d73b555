# From scratch on NWPU VHR-10 alone, within 90 minutes on 2 CPU cores.
_base_ = './siamese-fcos_swish-densenet_dan.py'

data = dict(
    sources=[dict(format='nwpu', root='nwpu')],
    novel_classes=['airplane', 'storage-tank', 'vehicle'],
    tile_size=None,
)

# NWPU's objects are large enough for downsampling, which saves time.
resize = dict(_base_.resize, scale_factor=0.6)
train_pipeline = [
    _base_.load,
    _base_.annotations,
    dict(type='RandomObjectCrop', size=176, scale_range=(0.4, 0.8), anywhere_prob=0.15),
    dict(type='SmallObjectCopyPaste', max_pastes=2, prob=0.3),
    dict(type='PasteInventedObjects', size_range=(16, 60)),
    dict(type='YOLOXHSVRandomAug', hue_delta=4, saturation_delta=20, value_delta=25),
    dict(type='RandomQuarterTurn'),
    dict(type='RandomFlip', prob=0.5),
    dict(type='SharedInEpisode', transforms=[dict(type='PhotoMetricDistortion')]),
    _base_.pack,
]

model = dict(
    supports=dict(pipeline=[_base_.load, _base_.annotations, resize, _base_.pack]),
    bbox_head=dict(
        quality_targets=True,
        attention_weight=2.0,
        loss_match=dict(alpha=None),
        loss_bbox=dict(type='GIoULoss', loss_weight=2.0),
    ),
    test_cfg=dict(target_model=dict(steps=30, rival_weight=5, background_weight=4)),
)

train_dataloader = dict(
    num_workers=1,
    dataset=dict(episodes_per_epoch=500, mirror=True, pipeline=train_pipeline),
)
val_dataloader = dict(
    num_workers=0,
    dataset=dict(pipeline=[_base_.load, resize, _base_.annotations, _base_.pack]),
)
test_dataloader = val_dataloader
val_evaluator = dict(mode='11points')
test_evaluator = val_evaluator

epochs = 18
train_cfg = dict(max_epochs=epochs, val_interval=epochs)
optim_wrapper = dict(
    _delete_=True,
    type='OptimWrapper',
    optimizer=dict(type='ConvMuon', lr=0.012, weight_decay=0.05),
    paramwise_cfg=dict(
        norm_decay_mult=0, bias_decay_mult=0, custom_keys=dict(match_=dict(decay_mult=0))
    ),
    clip_grad=dict(max_norm=10),
)
# Without an `end`, the cosine schedule spans the entire training.
param_scheduler = [
    dict(type='LinearLR', start_factor=0.05, by_epoch=False, end=50),
    dict(type='CosineAnnealingLR', eta_min_ratio=0.02, by_epoch=False),
]
