# Table 3, first column: the second column with SSD's backbone, from scratch, at the same strides.
_base_ = './siamese-fcos_relu-densenet_no-optimisation_dan.py'

model = dict(
    backbone=dict(_delete_=True, type='SSDVGG', depth=16, out_feature_indices=(15, 22, 29)),
    neck=dict(in_channels=[256, 512, 512]),
)
find_unused_parameters = True  # SSD's last two convolutions are unused
