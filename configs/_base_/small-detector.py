# mmdet's RTMDet head on one feature map of a MobileNetV4-small, for objects of about 20 to 70 px.
_base_ = './runtime.py'

model = dict(
    type='SingleStageDetector',
    data_preprocessor=dict(
        type='DetDataPreprocessor',
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
        bgr_to_rgb=True,
    ),
    backbone=dict(type='TimmBackbone', model_name='mobilenetv4_conv_small.e2400_r224_in1k'),
    neck=dict(type='OneMapNeck', in_channels=[64, 96, 960], out_channels=96),
    bbox_head=dict(
        type='RTMDetHead',
        num_classes=1,
        in_channels=96,
        feat_channels=96,
        stacked_convs=0,
        pred_kernel_size=3,
        with_objectness=False,
        anchor_generator=dict(type='MlvlPointGenerator', offset=0.5, strides=[8]),
        bbox_coder=dict(type='DistancePointBBoxCoder'),
        loss_cls=dict(type='QualityFocalLoss', use_sigmoid=True, beta=2.0),
        loss_bbox=dict(type='GIoULoss', loss_weight=2.0),
    ),
    train_cfg=dict(
        assigner=dict(type='DynamicSoftLabelAssigner', topk=13), allowed_border=-1, pos_weight=-1
    ),
    test_cfg=dict(
        nms_pre=30000,
        min_bbox_size=0,
        score_thr=0.02,
        nms=dict(type='nms', iou_threshold=0.4),
        max_per_img=300,
    ),
)
