# The MS-RPN paper's model, without num_classes and ImageNet weights.
assigner = dict(type='IgnoringIoUAssigner', min_pos_iou=0.01)
nms = dict(type='nms', iou_threshold=0.7)

model = dict(
    type='FasterRCNN',
    data_preprocessor=dict(
        type='DetDataPreprocessor',
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
        bgr_to_rgb=True,
        pad_size_divisor=32,
    ),
    # The RoI head pools from the first feature map, and the RPN uses the others.
    backbone=dict(
        type='InceptionResNet',
        depth=101,
        taps=('res4w', 'res3d', 'res4f', 'res5c'),
        frozen_stages=1,
    ),
    neck=dict(type='DeconvNeck', in_channels=1024),
    rpn_head=dict(
        type='MSRPNHead',
        in_channels=[512, 1024, 2048],
        feat_channels=256,
        strides=[8, 16, 32],
        windows=[[40, 56], [80, 112, 144], [224, 288, 352]],
        steps=[16, 16, 32],
    ),
    roi_head=dict(
        type='StandardRoIHead',
        bbox_roi_extractor=dict(
            type='SingleRoIExtractor',
            roi_layer=dict(type='RoIAlign', output_size=6, sampling_ratio=2),
            out_channels=1024,
            featmap_strides=[8],
        ),
        shared_head=dict(type='Res5Head', depth=101),
        bbox_head=dict(
            type='BBoxHead',
            with_avg_pool=True,
            roi_feat_size=6,
            in_channels=2048,
            loss_bbox=dict(type='L1Loss'),
        ),
    ),
    train_cfg=dict(
        rpn=dict(
            assigner=dict(assigner, pos_iou_thr=0.5, neg_iou_thr=0.2),
            sampler=dict(
                type='IoURankedSampler', num=128, pos_fraction=0.5, add_gt_as_proposals=False
            ),
        ),
        rpn_proposal=dict(nms_pre=2000, max_per_img=1000, nms=nms, min_bbox_size=0),
        rcnn=dict(
            assigner=dict(assigner, pos_iou_thr=0.5, neg_iou_thr=0.5, match_low_quality=False),
            sampler=dict(type='RandomSampler', num=128, pos_fraction=0.25),
            pos_weight=-1,
        ),
    ),
    test_cfg=dict(
        rpn=dict(nms_pre=1000, max_per_img=100, nms=nms, min_bbox_size=0),
        rcnn=dict(score_thr=0.05, nms=dict(type='nms', iou_threshold=0.5), max_per_img=-1),
    ),
)
