# A template for a custom VOC dataset on a CPU.
_base_ = './ms-rpn_slim_hit-uav.py'

classes = ['nest']
data = dict(data_root='{{$MMFSUAV_DATA:data}}/nest', classes=classes)
# Images are resized by this factor. Most objects should then be 10 to 100 px long.
scale = 1.0

resize = dict(_base_.resize, scale_factor=scale)
train_pipeline = _base_.train_pipeline
train_pipeline[2].update(scale_range=(0.8 * scale, 1.25 * scale))

model = dict(
    # Paste the output of tools/analysis_tools/fit_windows.py here.
)
train_dataloader = dict(dataset=dict(pipeline=train_pipeline))
val_dataloader = dict(dataset=dict(pipeline=[_base_.load, resize, _base_.annotations, _base_.pack]))
test_dataloader = val_dataloader
