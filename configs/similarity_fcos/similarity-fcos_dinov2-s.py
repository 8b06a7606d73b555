# The pretrained few-shot detector. The other configs in this directory train its heads.
_base_ = '../_base_/runtime.py'

load = dict(type='LoadImageFromFile')
annotations = dict(type='LoadAnnotations', with_bbox=True)
resize = dict(type='Resize', scale_factor=1.0, keep_ratio=True)
pack = dict(type='PackDetInputs')

model = dict(
    type='SimilarityFCOS',
    supports=dict(
        type='MarkedExamples', path='examples.json', pipeline=[load, annotations, resize, pack]
    ),
    working_scale=dict(),  # the weights store their object sizes
    data_preprocessor=dict(
        type='PassThroughPreprocessor',
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
        bgr_to_rgb=True,
    ),
    backbone=dict(type='FrozenDINOv2', out_indices=(5, 8, 11)),
    bbox_head=dict(type='SimilarityFCOSHead'),
    test_cfg=dict(
        score_thr=0.5,
        nms_pre=50000,
        nms=dict(type='SoftNMS', iou_threshold=0.4),
        rival_iou=0.6,
        max_per_img=None,
    ),
)
# mmdet's inference tools read their pipeline here.
test_dataloader = dict(
    dataset=dict(type='BaseDetDataset', pipeline=[load, resize, annotations, pack])
)
