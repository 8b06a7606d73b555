"""COCO mAP for datasets of any annotation format."""

from collections.abc import Sequence
from typing import Any

from mmdet.evaluation import CocoMetric
from mmdet.registry import METRICS
from mmdet.structures.bbox import get_box_tensor


@METRICS.register_module()
class CocoMAP(CocoMetric):
    """mmdet's ``CocoMetric``, with the ground truth from the samples instead of a COCO file.

    Ignored boxes are crowd regions. As for ``DetectionMetric``, the test pipeline must load the
    annotations after any resize, so that they are in the coordinates of the original image.

    Args:
        **kwargs: The arguments of ``CocoMetric``, such as ``classwise``, except ``ann_file``.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(ann_file=None, **kwargs)

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        """Store the detections and the ground truth of a batch."""
        self._coco_api = None  # rebuild the ground truth in each evaluation
        samples = [dict(sample, instances=self._build_instances(sample)) for sample in data_samples]
        super().process(data_batch, samples)

    def compute_metrics(self, results: list[Any]) -> dict[str, float]:
        """Evaluate with pycocotools, and return ``bbox_mAP``, ``bbox_mAP_50`` and so on."""
        # Renumber the images, because their ids may repeat in a concatenated dataset.
        self.img_ids = list(range(len(results)))
        results = [
            (dict(gt, img_id=index), dict(pred, img_id=index))
            for index, (gt, pred) in enumerate(results)
        ]
        return super().compute_metrics(results)

    def _build_instances(self, sample: dict[str, Any]) -> list[dict[str, Any]]:
        all_labels = range(len(self.dataset_meta['classes']))
        instances = []
        for key, ignore_flag in (('gt_instances', 0), ('ignored_instances', 1)):
            if 'bboxes' not in (fields := sample.get(key, {})):
                continue
            boxes = get_box_tensor(fields['bboxes']).tolist()
            for bbox, label in zip(boxes, fields['labels'].tolist(), strict=True):
                # A negative label is a region that is ignored for every class.
                instances += [
                    dict(bbox=bbox, bbox_label=bbox_label, ignore_flag=ignore_flag)
                    for bbox_label in (all_labels if label < 0 else [label])
                ]
        return instances
