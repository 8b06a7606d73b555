# The paper's model at 1000x600, on Pascal VOC 2007 and 2012.
_base_ = ['../_base_/ms-rpn_r101.py', '../_base_/voc0712_gpu.py']

model = dict(
    backbone=dict(init_cfg=_base_.imagenet),
    roi_head=dict(
        shared_head=dict(init_cfg=_base_.imagenet), bbox_head=dict(num_classes=len(_base_.classes))
    ),
)
