from fractions import Fraction

import numpy as np
import pytest
import torch
from helpers import compute_reference_iou, make_data_sample, make_instances, sample_boxes
from mmengine.evaluator import Evaluator

from mmfsuav.errors import InputError
from mmfsuav.evaluation import FewShotMetric

A, B, C = [0, 0, 10, 10], [100, 100, 150, 150], [300, 300, 320, 320]


def make_sample(gt_boxes, labels, boxes, box_labels, scores=None, **extra):
    sample = make_data_sample((999, 999), gt_boxes, labels, **extra)
    sample.pred_instances = make_instances(boxes, box_labels)
    scores = np.linspace(0.9, 0.1, len(boxes)) if scores is None else scores
    sample.pred_instances.scores = torch.tensor(scores)
    return sample


def run_metric(*images, **settings):
    evaluator = Evaluator(FewShotMetric(prefix='', **settings))
    evaluator.dataset_meta = dict(classes=('car', 'boat'), novel_classes=('boat',))
    evaluator.process(list(images))
    return {k.removeprefix('few_shot/'): v for k, v in evaluator.evaluate(len(images)).items()}


def compute_reference_ap(scenes, mode):
    ranked = [
        (s, i, b)
        for i, (_, boxes, scores) in enumerate(scenes)
        for b, s in zip(boxes, scores, strict=True)
    ]
    total, matched, curve = sum(len(gt_boxes) for gt_boxes, _, _ in scenes), set(), []
    for rank, (_, index, box) in enumerate(sorted(ranked, key=lambda row: -row[0]), start=1):
        overlaps = [compute_reference_iou(box, other) for other in scenes[index][0]]
        if max(overlaps) >= 0.5:
            matched.add((index, int(np.argmax(overlaps))))
        curve.append((Fraction(len(matched), total), len(matched) / rank))
    if mode == 'area':
        levels = [Fraction(i, total) for i in range(1, total + 1)]
    else:
        levels = [Fraction(i, 10) for i in range(11)]
    return np.mean([max((p for r, p in curve if r >= level), default=0) for level in levels])


@pytest.mark.parametrize('mode', ['area', '11points'])
@pytest.mark.parametrize('seed', range(5))
def test_ap_matches_reference(seed, mode):
    rng, scenes = np.random.default_rng(seed), []
    for _ in range(4):
        gt_boxes = sample_boxes(rng, 10, 100, (15, 40))
        boxes = gt_boxes[rng.integers(10, size=25)] + rng.uniform(-6, 6, (25, 4))
        scenes.append((gt_boxes, boxes, rng.random(25)))
    metrics = run_metric(
        *(make_sample(o, [0] * 10, b, [0] * 25, s) for o, b, s in scenes), mode=mode
    )
    assert 0.1 < metrics['AP50/car'] == pytest.approx(compute_reference_ap(scenes, mode), abs=1e-6)


@pytest.mark.parametrize('mode', ['area', '11points'])
@pytest.mark.parametrize('count', [300, 1500])
def test_ap_has_no_detection_limit(mode, count):
    boxes = [[5 * i, 0, 5 * i + 4, 4] for i in range(count)]
    metrics = run_metric(make_sample(boxes, [1] * count, boxes, [1] * count), mode=mode)
    aps = {name: value for name, value in metrics.items() if 'AP' in name}
    assert aps == dict.fromkeys(['mAP50', 'novel_mAP50', 'mAP50_tiny', 'AP50/boat'], 1)


def test_map_is_split_by_group_and_size():
    metrics = run_metric(make_sample([A, B, C], [0, 0, 1], [B, A], [0, 1]))
    assert [metrics[f'{part}mAP50'] for part in ('base_', 'novel_', '')] == [0.5, 0, 0.25]
    assert [metrics[f'mAP50_{size}'] for size in ('tiny', 'small', 'medium')] == [0, 0, 1]
    assert 'mAP50_large' not in metrics


def test_iou_has_no_extra_pixel():
    assert run_metric(make_sample([[0, 0, 2, 2]], [0], [[1, 0, 3, 2]], [0]))['mAP50'] == 0


def test_detection_in_ignore_region_is_excluded():
    assert run_metric(make_sample([A], [0], [B, A], [0, 0], ignored=[B]))['mAP50'] == 1
    assert run_metric(make_sample([A], [0], [C, A], [0, 0], ignored=[B]))['mAP50'] == 0.5


def test_ap_without_detections_is_zero():
    assert run_metric(make_sample([A], [0], [], []), make_sample([], [], [], []))['base_mAP50'] == 0


def test_classes_are_matched_by_name():
    assert run_metric(make_sample([A], [0], [A], [1], class_names=('boat', 'Car')))['mAP50'] == 1
    with pytest.raises(InputError, match='the support set has'):
        run_metric(make_sample([A], [0], [A], [0], class_names=('nest',)))
