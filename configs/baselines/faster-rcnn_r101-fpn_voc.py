# Upstream Faster R-CNN ResNet-101 FPN.
_base_ = ['mmdet::_base_/models/faster-rcnn_r50_fpn.py', '../_base_/voc0712_gpu.py']

model = dict(
    backbone=dict(depth=101, init_cfg=_base_.imagenet),
    roi_head=dict(bbox_head=dict(num_classes=len(_base_.classes))),
)
