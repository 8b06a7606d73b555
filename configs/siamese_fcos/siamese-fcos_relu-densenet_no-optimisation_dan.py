# Table 3, second column: no target model optimization, and ReLU instead of Swish.
_base_ = './siamese-fcos_swish-densenet_no-optimisation_dan.py'

relu = dict(act_cfg=dict(type='ReLU'))
model = dict(backbone=relu, neck=relu, bbox_head=relu)
