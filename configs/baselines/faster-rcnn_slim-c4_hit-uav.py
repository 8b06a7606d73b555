# Upstream Faster R-CNN C4, narrowed to the slim MS-RPN's backbone and RoI head.
_base_ = ['mmdet::_base_/models/faster-rcnn_r50-caffe-c4.py', '../_base_/hit-uav_cpu.py']

ignore_regions = dict(ignore_iof_thr=0.5)
model = dict(
    data_preprocessor=_base_.img_norm_cfg,
    backbone=dict(_base_.slim_backbone, _delete_=True, type='TappedResNet', taps=['res4w']),
    rpn_head=dict(in_channels=256, feat_channels=256),
    roi_head=dict(
        bbox_roi_extractor=dict(out_channels=256, roi_layer=dict(output_size=7, sampling_ratio=1)),
        shared_head=dict(
            _base_.slim_res5, _delete_=True, type='Res5Head', in_channels=256, inception=False
        ),
        bbox_head=dict(roi_feat_size=4, in_channels=256, num_classes='auto'),
    ),
    train_cfg=dict(
        rpn=dict(assigner=ignore_regions),
        rpn_proposal=_base_.crop_proposals,
        rcnn=dict(assigner=ignore_regions, sampler=_base_.crop_regions),
    ),
    test_cfg=dict(rpn=dict(max_per_img=300), rcnn=dict(max_per_img=-1)),
)
