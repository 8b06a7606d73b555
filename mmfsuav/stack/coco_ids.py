"""Make ``CocoMetric`` match labels to categories as the dataset and the detector define them.

Upstream, label N is the N-th category of the annotation file, and all images of that file are
evaluated. Here a dataset may set ``category_ids`` in its metainfo: label N then has the N-th of
these ids, and only the dataset's images are evaluated. A few-shot detector's labels, which index
the ``class_names`` of its support set, are converted to the dataset's by name.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from mmdet.evaluation import CocoMetric


def install() -> None:
    original_process, original_compute_metrics = CocoMetric.process, CocoMetric.compute_metrics

    def process(metric: CocoMetric, data_batch: Any, data_samples: Sequence[Any]) -> None:
        samples = [
            _relabel_detections(sample, metric.dataset_meta['classes'])
            if 'class_names' in sample
            else sample
            for sample in data_samples
        ]
        original_process(metric, data_batch, samples)

    def compute_metrics(metric: CocoMetric, results: list[Any]) -> dict[str, float]:
        category_ids = metric.dataset_meta.get('category_ids')
        # Without an annotation file, upstream builds one whose category ids are the labels.
        if not category_ids or not _has_annotation_file(metric):
            return original_compute_metrics(metric, results)
        for category_id, name in zip(category_ids, metric.dataset_meta['classes'], strict=True):
            metric._coco_api.cats.setdefault(category_id, dict(id=category_id, name=name))
        # pycocotools sorts the ids, and upstream's per-class table assumes that they were sorted.
        metric.cat_ids = sorted(category_ids)
        ranks = np.argsort(np.argsort(category_ids))
        metric.img_ids = [gt['img_id'] for gt, _ in results]
        results = [(gt, dict(pred, labels=ranks[pred['labels']])) for gt, pred in results]
        return original_compute_metrics(metric, results)

    CocoMetric.process, CocoMetric.compute_metrics = process, compute_metrics


def _has_annotation_file(metric: CocoMetric) -> bool:
    # Upstream assigns _coco_api during the first evaluation if there is no file.
    return vars(metric).setdefault('has_annotation_file', metric._coco_api is not None)


def _relabel_detections(sample: dict[str, Any], classes: Sequence[str]) -> dict[str, Any]:
    """Convert labels to indices into ``classes``, and drop the detections of other classes."""
    detections = sample['pred_instances']
    label_map = [classes.index(name) if name in classes else -1 for name in sample['class_names']]
    labels = detections['labels'].new_tensor(label_map)[detections['labels']]
    columns = dict(bboxes=detections['bboxes'], scores=detections['scores'], labels=labels)
    return dict(sample, pred_instances={key: value[labels >= 0] for key, value in columns.items()})
