# Table 2, third column: RoIs are pooled from res4w without upsampling.
_base_ = './ms-rpn_r101_voc.py'

model = dict(neck=None, roi_head=dict(bbox_roi_extractor=dict(featmap_strides=[16])))
