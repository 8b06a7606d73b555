# Upstream Faster R-CNN FPN at a quarter of its width, as the slim backbone is.
_base_ = ['mmdet::_base_/models/faster-rcnn_r50_fpn.py', '../_base_/hit-uav_cpu.py']

ignore_regions = dict(ignore_iof_thr=0.5)
taps = ['res2c', 'res3d', 'res4w', 'res5c']
model = dict(
    backbone=dict(_base_.slim_backbone, _delete_=True, type='TappedResNet', taps=taps),
    neck=dict(in_channels=[64, 128, 256, 512], out_channels=64),
    rpn_head=dict(in_channels=64, feat_channels=64),
    roi_head=dict(
        bbox_roi_extractor=dict(out_channels=64, roi_layer=dict(sampling_ratio=1)),
        bbox_head=dict(in_channels=64, fc_out_channels=256, num_classes='auto'),
    ),
    train_cfg=dict(
        rpn=dict(assigner=ignore_regions),
        rpn_proposal=_base_.crop_proposals,
        rcnn=dict(assigner=ignore_regions, sampler=_base_.crop_regions),
    ),
    test_cfg=dict(rpn=dict(max_per_img=300), rcnn=dict(max_per_img=-1)),
)
# FPN has no normalization layers, and needs a lower learning rate.
optim_wrapper = dict(optimizer=dict(lr=0.002))
