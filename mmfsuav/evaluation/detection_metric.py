"""mAP and miss rate, with no limit on detections per image and no extra pixel on boxes."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from mmdet.registry import METRICS
from mmdet.structures.bbox import get_box_tensor
from mmengine.evaluator import BaseMetric
from mmengine.logging import print_log
from terminaltables import AsciiTable

from mmfsuav.errors import InputError
from mmfsuav.evaluation.average_precision import (
    Matches,
    check_ap_mode,
    compute_ap,
    concatenate_matches,
    format_ap_name,
    match_detections,
)
from mmfsuav.structures import normalize_class_name

SIZE_RANGES = dict(tiny=(0, 16), small=(16, 32), medium=(32, 96), large=(96, math.inf))
_DONT_CARE_LABEL = -1


@METRICS.register_module()
class DetectionMetric(BaseMetric):
    """The AP of each class, its mean over all classes and by object size, and the miss rate.

    Every detection is evaluated, however many an image has. Results are fractions. A class or size
    range without ground truth has no result, and is excluded from the means.

    Args:
        iou_threshold: The minimum IoU of a true positive.
        mode: ``area`` under the precision-recall curve, or VOC 2007's ``11points``.
        score_threshold: The minimum score for the miss rate and the false alarm count.
        size_ranges: Named ranges of the square root of an object's area, in original pixels.
    """

    default_prefix = 'det'

    def __init__(
        self,
        *,
        iou_threshold: float = 0.5,
        mode: str = 'area',
        score_threshold: float = 0.5,
        size_ranges: Mapping[str, tuple[float, float]] = SIZE_RANGES,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_ap_mode(mode)
        self.iou_threshold = iou_threshold
        self.mode = mode
        self.score_threshold = score_threshold
        self.size_ranges = size_ranges

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        """Append one ``Matches`` per class to ``self.results``, for each of ``data_samples``."""
        classes = tuple(self.dataset_meta['classes'])
        for sample in data_samples:
            predictions = sample['pred_instances']
            scores = predictions['scores'].float().cpu().numpy()
            labels = predictions['labels'].cpu().numpy()
            ignored_instances = sample.get('ignored_instances', {})
            self.results.append(
                [
                    match_detections(
                        select_boxes(predictions, predicted_label),
                        scores[labels == predicted_label],
                        select_boxes(sample['gt_instances'], label),
                        select_boxes(ignored_instances, label, _DONT_CARE_LABEL),
                        self.iou_threshold,
                    )
                    for label, predicted_label in enumerate(_map_labels(classes, sample))
                ]
            )

    def get_class_groups(self) -> dict[str, list[str]]:
        """Return named groups of classes, each of which gets its own mean AP."""
        return {}

    def compute_metrics(self, results: list[list[Matches]]) -> dict[str, float]:
        """Return the metrics of all images, and log a table of the classes."""
        classes = self.dataset_meta['classes']
        class_matches = map(concatenate_matches, zip(*results, strict=True))
        matches = dict(zip(classes, class_matches, strict=True))
        aps = {name: compute_ap(matches[name], self.mode) for name in classes}
        ap_name = format_ap_name(self.iou_threshold)
        metrics = {f'm{ap_name}': _compute_mean(aps.values())}
        for group_name, members in self.get_class_groups().items():
            metrics[f'{group_name}_m{ap_name}'] = _compute_mean(aps[name] for name in members)
        for size_name, size_range in self.size_ranges.items():
            size_aps = (compute_ap(matches[name], self.mode, size_range) for name in classes)
            metrics[f'm{ap_name}_{size_name}'] = _compute_mean(size_aps)
        all_matches = concatenate_matches(matches.values())
        metrics['miss_rate'] = 1 - _compute_recall(all_matches, self.score_threshold)
        is_false_alarm = ~all_matches.is_true_positive & (
            all_matches.scores >= self.score_threshold
        )
        metrics['false_alarms_per_image'] = np.count_nonzero(is_false_alarm) / len(results)
        metrics.update({f'{ap_name}/{name}': ap for name, ap in aps.items()})
        self._log_table(matches, aps)
        return {key: value for key, value in metrics.items() if not math.isnan(value)}

    def _log_table(self, matches: dict[str, Matches], aps: dict[str, float]) -> None:
        group_suffixes = {
            name: f' ({group_name})'
            for group_name, members in self.get_class_groups().items()
            for name in members
        }
        ap_name = format_ap_name(self.iou_threshold, self.mode)
        rows = [['class', 'objects', 'detections', 'recall', 'miss rate', ap_name]]
        for name, class_matches in matches.items():
            counts = len(class_matches.gt_sizes), len(class_matches.scores)
            miss_rate = 1 - _compute_recall(class_matches, self.score_threshold)
            fractions = _compute_recall(class_matches, 0), miss_rate, aps[name]
            cells = *map(str, counts), *(f'{fraction:.3f}' for fraction in fractions)
            rows.append([name + group_suffixes.get(name, ''), *cells])
        print_log('\n' + AsciiTable(rows).table, 'current')


def select_boxes(instances: dict[str, Any], *labels: int) -> np.ndarray:
    """Return the (N, 4) boxes of ``instances`` that have one of ``labels``; by default all."""
    if 'bboxes' not in instances:
        return np.zeros((0, 4), np.float32)
    bboxes = get_box_tensor(instances['bboxes']).float().cpu().numpy()
    return bboxes[np.isin(instances['labels'].cpu().numpy(), labels)] if labels else bboxes


def _map_labels(classes: tuple[str, ...], sample: dict[str, Any]) -> list[int]:
    """Return the predicted label of each dataset class, or -1 if the model lacks that class.

    A few-shot detector numbers the classes as its support set does.
    """
    if 'class_names' not in sample:
        return list(range(len(classes)))
    model_classes = tuple(sample['class_names'])
    labels_by_key = {normalize_class_name(name): i for i, name in enumerate(model_classes)}
    labels = [labels_by_key.get(normalize_class_name(name), -1) for name in classes]
    if max(labels) < 0:
        raise InputError(
            f'the support set has the classes {model_classes}, but the test set has {classes}'
        )
    return labels


def _compute_recall(matches: Matches, score_threshold: float) -> float:
    gt_count = len(matches.gt_sizes)
    tp_count = np.count_nonzero(matches.is_true_positive & (matches.scores >= score_threshold))
    return tp_count / gt_count if gt_count else math.nan


def _compute_mean(values: Iterable[float]) -> float:
    """Return the mean of the values that are not NaN."""
    valid_values = [value for value in values if not math.isnan(value)]
    return sum(valid_values) / len(valid_values) if valid_values else math.nan
