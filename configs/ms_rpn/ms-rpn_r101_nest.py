# A template for a custom VOC dataset on a GPU, set up for the paper's bird's-nest data.
_base_ = './ms-rpn_r101_voc.py'

classes = ['nest']
data = dict(type='VOCFolder', data_root='{{$MMFSUAV_DATA:data}}/nest', classes=classes)

model = dict(
    roi_head=dict(bbox_head=dict(num_classes='auto')),
    # Paste the output of tools/analysis_tools/fit_windows.py here.
)
train_dataloader = dict(
    dataset=dict(_delete_=True, _use_data_=True, split='train', pipeline=_base_.train_pipeline)
)
val_dataloader = dict(
    dataset=dict(
        _delete_=True, _use_data_=True, split='val', test_mode=True, pipeline=_base_.test_pipeline
    )
)
test_dataloader = val_dataloader
_base_.val_evaluator[0].mode = _base_.test_evaluator[0].mode = 'area'
