# A slim MS-RPN for a CPU, on HIT-UAV's thermal drone images.
_base_ = ['../_base_/ms-rpn_r101.py', '../_base_/hit-uav_cpu.py']

model = dict(
    backbone=dict(
        _base_.slim_backbone, frozen_stages=-1, taps=('res4w', 'res3d', 'res2c', 'res4f', 'res5c')
    ),
    neck=dict(type='FusedDeconvNeck', in_channels=[256, 128, 64], out_channels=64),
    rpn_head=dict(
        in_channels=[64, 256, 512],
        feat_channels=64,
        # From tools/analysis_tools/fit_windows.py.
        windows=[
            [(9, 17), (15, 15), (16, 25), (30, 19), (30, 34)],
            [(62, 36), (43, 65), (85, 85)],
            [(160, 160)],
        ],
        steps=[4, 16, 32],
    ),
    roi_head=dict(
        bbox_roi_extractor=dict(
            out_channels=64, featmap_strides=[4], roi_layer=dict(output_size=7, sampling_ratio=1)
        ),
        shared_head=dict(_base_.slim_res5, in_channels=64),
        bbox_head=dict(roi_feat_size=4, in_channels=256, num_classes='auto'),
    ),
    train_cfg=dict(
        rpn=dict(assigner=dict(type='NWDAssigner')),
        rpn_proposal=_base_.crop_proposals,
        rcnn=dict(sampler=_base_.crop_regions),
    ),
    test_cfg=dict(rpn=dict(max_per_img=300)),
)
