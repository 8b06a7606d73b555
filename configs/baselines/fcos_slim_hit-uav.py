# Upstream FCOS at a quarter of its width, as the slim backbone is.
_base_ = '../_base_/hit-uav_cpu.py'

# mmdet's FCOS config also defines data and a schedule, so it cannot be a second `_base_`.
from mmengine.hub import get_config  # noqa: E402

model = get_config('mmdet::fcos/fcos_r50-caffe_fpn_gn-head_1x_coco.py').model.to_dict()
model['data_preprocessor'].update(_base_.img_norm_cfg)
model['backbone'] = dict(
    _base_.slim_backbone, type='TappedResNet', taps=['res3d', 'res4w', 'res5c']
)
model['neck'].update(in_channels=[128, 256, 512], out_channels=64, start_level=0)
model['bbox_head'].update(in_channels=64, feat_channels=64, num_classes='auto')
model['test_cfg'].update(max_per_img=1000)

val_evaluator = dict(_base_.val_evaluator[0], _delete_=True)  # FCOS has no proposals
test_evaluator = val_evaluator
# FPN has no normalization layers, and needs a lower learning rate.
optim_wrapper = dict(optimizer=dict(lr=0.002))
