# Table 2, first column: ResNet's standard bottleneck.
_base_ = './ms-rpn_r101_voc.py'

model = dict(backbone=dict(type='TappedResNet'), roi_head=dict(shared_head=dict(inception=False)))
