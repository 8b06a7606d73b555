import pytest
import torch
from helpers import make_data_sample, make_instances

from mmfsuav.evaluation import DetectionMetric, ProposalRecall, detection_metric
from mmfsuav.visualization.recall_curves import parse_recall_curve

OBJECTS = [[0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 50, 10], [60, 0, 70, 10]]


def run_metric(metric, sample, **predictions):
    for name, (boxes, scores) in predictions.items():
        instances = make_instances(boxes, [0] * len(boxes))
        instances.scores = torch.tensor(scores)
        setattr(sample, name, instances)
    metric.dataset_meta = dict(classes=('nest', 'bird'))
    metric.process(None, [sample.to_dict()])
    return metric.evaluate(1)


def test_miss_rate_uses_score_threshold():
    boxes = [*OBJECTS[:2], OBJECTS[0], [80, 0, 90, 10]]
    sample = make_data_sample((99, 99), OBJECTS, [0] * 4)
    scores = run_metric(DetectionMetric(), sample, pred_instances=(boxes, [0.9, 0.4, 0.8, 0.1]))
    assert (scores['det/miss_rate'], scores['det/false_alarms_per_image']) == (0.75, 1)
    assert scores['det/mAP50'] == pytest.approx(0.25 + 0.25 * 2 / 3)


@pytest.mark.parametrize(('label', 'false_alarms'), [(-1, 0), (0, 0), (1, 1)])
def test_dont_care_region_applies_to_every_class(label, false_alarms):
    sample = make_data_sample((99, 99), OBJECTS[:1], [0])
    sample.ignored_instances = make_instances([[15, 0, 99, 99]], [label])
    scores = run_metric(DetectionMetric(), sample, pred_instances=(OBJECTS[:2], [0.6, 0.9]))
    assert scores['det/false_alarms_per_image'] == false_alarms


def test_proposal_recall_uses_top_scoring_proposals():
    boxes = [OBJECTS[3], OBJECTS[0], [20, 0, 30, 7], [40, 0, 50, 5]]
    sample = make_data_sample((99, 99), OBJECTS, [0, 1, 0, 1])
    metric = ProposalRecall(proposals=3)
    curve = parse_recall_curve(
        run_metric(metric, sample, pred_proposals=(boxes, [0.1, 0.9, 0.8, 0.7]))
    )
    assert curve.proposals == 3
    assert [curve.recalls[iou] for iou in (0.5, 0.55, 0.7, 0.75)] == [0.75, 0.5, 0.5, 0.25]


def test_proposal_recall_without_proposals_or_rpn():
    assert run_metric(ProposalRecall(), make_data_sample((99, 99), OBJECTS, [0] * 4)) == {}
    sample = make_data_sample((99, 99), OBJECTS, [0] * 4)
    assert set(run_metric(ProposalRecall(), sample, pred_proposals=([], [])).values()) == {0}


@pytest.mark.parametrize(('mode', 'name'), [('area', '(area)'), ('11points', '(11-point)')])
def test_table_names_ap_method(monkeypatch, mode, name):
    messages = []
    monkeypatch.setattr(detection_metric, 'print_log', lambda text, _: messages.append(text))
    sample = make_data_sample((99, 99), OBJECTS, [0] * 4)
    run_metric(DetectionMetric(mode=mode), sample, pred_instances=(OBJECTS[:1], [0.9]))
    assert f'AP50 {name}' in messages[0]
