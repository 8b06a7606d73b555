# A template for custom COCO files: copy it and edit `data`.
_base_ = './siamese-fcos_swish-densenet_nwpu.py'

data = dict(
    data_root='data/my-survey',
    # Without `test`, a fifth of the images is held out for testing.
    sources=[dict(format='coco', train='train.json', test='val.json', image_root='images')],
    novel_classes=['boat'],
    shots=5,
    tile_size=640,
)

# Images are resized by this factor. Most objects should then be 12 to 100 px long.
scale = 1.0
resize = dict(_base_.resize, scale_factor=scale)
train_pipeline = _base_.train_pipeline
train_pipeline[2].update(scale_range=(0.7 * scale, 1.3 * scale))

model = dict(supports=dict(pipeline=[_base_.load, _base_.annotations, resize, _base_.pack]))
train_dataloader = dict(dataset=dict(pipeline=train_pipeline))
val_dataloader = dict(dataset=dict(pipeline=[_base_.load, resize, _base_.annotations, _base_.pack]))
test_dataloader = val_dataloader
val_evaluator = dict(mode='area')
test_evaluator = val_evaluator
