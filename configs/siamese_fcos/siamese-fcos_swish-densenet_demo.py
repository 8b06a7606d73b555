# A narrow network that learns synthetic scenes in about two minutes on 2 CPU cores. Write them with
# mmfsuav.datasets.synthetic.scenes.write_scenes(Path('work_dirs/demo/scenes')).
_base_ = './siamese-fcos_swish-densenet_coco-file.py'

data = dict(
    data_root='work_dirs/demo/scenes',
    sources=[dict(format='coco', train='train.json', test='test.json')],
    novel_classes=['novel-1', 'novel-2'],
    shots=5,
)
train_pipeline = [
    _base_.load,
    _base_.annotations,
    dict(type='RandomObjectCrop', size=112, scale_range=(0.8, 1.2)),
    dict(type='PasteInventedObjects', classes=2, prob=0.4, max_objects=2, size_range=(14, 30)),
    dict(type='RandomQuarterTurn'),
    dict(type='SharedInEpisode', transforms=[dict(type='PhotoMetricDistortion', hue_delta=180)]),
    _base_.pack,
]

model = dict(
    backbone=dict(stem_channels=(16, 32), growth_rate=12, depths=(2, 3, 3)),
    neck=dict(in_channels=[56, 64, 68], out_channels=32),
    bbox_head=dict(in_channels=32, embed_channels=32, target_model=dict(size=1)),
    test_cfg=dict(compete=True),
)
train_dataloader = dict(
    num_workers=0, dataset=dict(episodes_per_epoch=1600, pipeline=train_pipeline)
)

train_cfg = dict(max_epochs=1)
optim_wrapper = dict(optimizer=dict(lr=0.02))
