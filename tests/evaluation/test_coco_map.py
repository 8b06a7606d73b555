import json

import pytest
import torch
from mmdet.evaluation import CocoMetric

from mmfsuav.evaluation import CocoMAP

BOX = [0, 0, 100, 100]
FAR_BOX = [200, 200, 300, 300]


def make_fields(boxes, labels):
    return dict(
        bboxes=torch.tensor(boxes, dtype=torch.float).reshape(-1, 4),
        labels=torch.tensor(labels, dtype=torch.long),
        scores=torch.linspace(0.9, 0.8, len(labels)),
    )


def make_sample(detections, **fields):
    return dict(img_id=7, ori_shape=(400, 400), pred_instances=make_fields(*detections)) | fields


def evaluate_samples(metric, samples, **metainfo):
    metric.dataset_meta = dict(classes=('car', 'boat'), **metainfo)
    metric.process({}, samples)
    return metric.evaluate(len(samples))


def test_coco_map_averages_over_ten_iou_thresholds():
    # An IoU of 0.72 passes the thresholds 0.5 to 0.7. The two images have the same id.
    samples = [make_sample(([[0, 0, 100, 72]], [0]), gt_instances=make_fields([BOX], [0]))] * 2
    metric = CocoMAP()
    for _ in range(2):  # as in repeated validation; the dataset's category ids do not apply
        metrics = evaluate_samples(metric, samples, category_ids=[9, 4])
        assert metrics['coco/bbox_mAP'] == 0.5
        assert (metrics['coco/bbox_mAP_50'], metrics['coco/bbox_mAP_75']) == (1, 0)


@pytest.mark.parametrize(('ignored_label', 'expected'), [(0, 1), (-1, 1), (1, 0.5)])
def test_coco_map_does_not_count_detections_on_ignored_boxes(ignored_label, expected):
    sample = make_sample(
        ([FAR_BOX, BOX], [0, 0]),
        gt_instances=make_fields([BOX], [0]),
        ignored_instances=make_fields([FAR_BOX], [ignored_label]),
    )
    assert evaluate_samples(CocoMAP(), [sample])['coco/bbox_mAP'] == expected


def test_coco_map_matches_few_shot_labels_by_class_name():
    sample = make_sample(
        ([FAR_BOX, BOX], [0, 2]),
        gt_instances=make_fields([BOX], [0]),
        class_names=('plane', 'boat', 'car'),
    )
    assert evaluate_samples(CocoMAP(), [sample])['coco/bbox_mAP'] == 1


def test_coco_metric_uses_dataset_category_ids_and_images(tmp_path):
    annotations = [
        dict(
            id=index + 1, image_id=image_id, category_id=category_id, bbox=BOX, area=1e4, iscrowd=0
        )
        for index, (image_id, category_id) in enumerate([(7, 9), (7, 4), (8, 9)])
    ]
    categories = [dict(id=4, name='boat'), dict(id=9, name='car')]
    document = dict(info={}, images=[dict(id=7), dict(id=8)], categories=categories)
    (tmp_path / 'a.json').write_text(json.dumps(dict(document, annotations=annotations)))
    metric = CocoMetric(str(tmp_path / 'a.json'), classwise=True)
    metrics = evaluate_samples(metric, [make_sample(([BOX], [0]))], category_ids=[9, 4])
    assert (metrics['coco/car_precision'], metrics['coco/boat_precision']) == (1, 0)
