# The FPN baseline with the anchors that tools/analysis_tools/fit_windows.py prints for it.
_base_ = './faster-rcnn_slim-fpn_hit-uav.py'

model = dict(rpn_head=dict(anchor_generator=dict(scales=[2.8, 4.0])))
