# Upstream Faster R-CNN ResNet-101 C4 with 300 proposals: the MS-RPN paper's baseline.
_base_ = ['mmdet::_base_/models/faster-rcnn_r50-caffe-c4.py', '../_base_/voc0712_gpu.py']

# The same ImageNet weights as MS-RPN's, which are in PyTorch's style.
resnet101 = dict(depth=101, style='pytorch', init_cfg=_base_.imagenet)
model = dict(
    data_preprocessor=_base_.img_norm_cfg,
    backbone=resnet101,
    roi_head=dict(shared_head=resnet101, bbox_head=dict(num_classes=len(_base_.classes))),
    test_cfg=dict(rpn=dict(max_per_img=300)),
)
