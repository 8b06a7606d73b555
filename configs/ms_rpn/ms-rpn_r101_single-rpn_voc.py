# Table 2, second column: Faster R-CNN's single-level RPN, with nine anchors on res4w.
_base_ = './ms-rpn_r101_voc.py'

anchors = [
    (round(size / ratio**0.5), round(size * ratio**0.5))
    for size in (128, 256, 512)
    for ratio in (0.5, 1, 2)
]
model = dict(
    backbone=dict(taps=('res4w', 'res4w')),
    rpn_head=dict(in_channels=[1024], strides=[16], windows=[anchors], steps=[16]),
    train_cfg=dict(
        rpn=dict(
            assigner=dict(pos_iou_thr=0.7, neg_iou_thr=0.3),
            sampler=dict(type='RandomSampler', num=256),
        )
    ),
)
