# Table 3, third column: the target model is the mean of the support features, without optimization.
_base_ = './siamese-fcos_swish-densenet_dan.py'

model = dict(bbox_head=dict(target_model=dict(steps=0)))
