import math

import numpy as np
import pytest
import torch
from helpers import ROOT, compute_reference_iou, make_data_sample, make_instances, sample_boxes
from mmdet.models.task_modules import AssignResult
from mmdet.registry import MODELS, TASK_UTILS
from mmengine.config import Config
from mmengine.structures import InstanceData

from mmfsuav.errors import InputError
from mmfsuav.ops import compute_nwd

PAPER_MODEL = Config.fromfile(ROOT / 'configs/_base_/ms-rpn_r101.py').model
NO_BOXES = make_instances([], [])


def build_head(**options):
    rpn_cfgs = dict(train_cfg=PAPER_MODEL.train_cfg.rpn, test_cfg=PAPER_MODEL.test_cfg.rpn)
    head_cfg = dict(PAPER_MODEL.rpn_head, in_channels=[4, 4, 4], feat_channels=4)
    return MODELS.build(head_cfg | rpn_cfgs | options)


def sample_features(height, width, batch_size=1):
    return [
        torch.randn(batch_size, 4, math.ceil(height / s), math.ceil(width / s)) for s in (8, 16, 32)
    ]


def get_anchors(head, scores):
    return head.prior_generator.grid_priors([s.shape[2:] for s in scores], device='cpu')


def build_assigner(assigner_type='NWDAssigner', **options):
    return TASK_UTILS.build(dict(type=assigner_type, pos_iou_thr=0.5, neg_iou_thr=0.2, **options))


def make_priors(boxes):
    return InstanceData(priors=torch.as_tensor(np.array(boxes), dtype=torch.float32).reshape(-1, 4))


def test_head_has_paper_anchors_at_1000x600():
    head = build_head()
    scores, _ = head(sample_features(600, 1000))
    levels = get_anchors(head, scores)
    assert [len(level) for level in levels] == [s.numel() for s in scores]
    assert sum(map(len, levels)) == 13_794
    widths = [(level[:, 2] - level[:, 0]).unique().tolist() for level in levels]
    assert widths == [[40, 56], [80, 112, 144], [224, 288, 352]]


@pytest.mark.parametrize('step', [2, 4, 8, 16])
def test_head_aligns_outputs_with_anchor_positions(step):
    head, features = build_head(steps=[step, 16, 32]), sample_features(128, 160)
    before = head(features)[0]
    features[0][0, :, 6, 10] += 100
    changed = (head(features)[0][0] != before[0]).permute(0, 2, 3, 1).flatten()
    centers = get_anchors(head, before)[0][changed].reshape(-1, 2, 2).mean(dim=1)
    assert len(centers)
    assert (centers - torch.tensor([80, 48])).abs().max() < 16


def test_head_loss_matches_weighted_per_level_reference(device):
    weights, boxes = [1.0, 2.0, 0.5], [[20, 20, 62, 66], [10, 5, 120, 118], [70, 90, 80, 99]]
    sample_all_cfg = dict(
        PAPER_MODEL.train_cfg.rpn, sampler=dict(PAPER_MODEL.train_cfg.rpn.sampler, num=10**4)
    )
    head = build_head(
        level_weights=weights, train_cfg=sample_all_cfg, loss_bbox=dict(type='L1Loss')
    )
    scores, offsets = head.to(device)(
        [m.to(device) for m in sample_features(128, 128, batch_size=2)]
    )
    objects = [NO_BOXES.to(device), make_instances(boxes, [0] * 3).to(device)]
    losses = head.loss_by_feat(scores, offsets, objects, [{}, {}])

    levels = [level.tolist() for level in get_anchors(head, scores)]
    max_ious = [
        max(compute_reference_iou(anchor, box) for level in levels for anchor in level)
        for box in boxes
    ]
    for level, weight in enumerate(weights):
        logits = scores[level].permute(0, 2, 3, 1).reshape(2, -1).tolist()
        deltas = offsets[level][1].permute(1, 2, 0).reshape(-1, 4).cpu()
        terms, errors = [math.log1p(math.exp(logit)) for logit in logits[0]], 0
        for anchor, logit, delta in zip(levels[level], logits[1], deltas, strict=True):
            overlaps = [compute_reference_iou(anchor, box) for box in boxes]
            gt_indices = [i for i in range(3) if overlaps[i] >= min(0.5, max_ious[i])]
            if gt_indices:
                terms.append(math.log1p(math.exp(-logit)))
                pair = (
                    torch.tensor([b], dtype=torch.float) for b in (anchor, boxes[gt_indices[-1]])
                )
                errors += (head.bbox_coder.encode(*pair) - delta).abs().sum().item()
            elif max(overlaps) < 0.2:
                terms.append(math.log1p(math.exp(logit)))
        actual = losses['loss_rpn_cls'][level].item(), losses['loss_rpn_bbox'][level].item()
        expected = weight * np.mean(terms), weight * errors / len(terms)
        assert actual == pytest.approx(expected, rel=1e-4)


def test_head_samples_128_anchors_per_level_and_image():
    head = build_head()
    outputs = head(sample_features(600, 1000, batch_size=2))
    objects = [make_instances([[100, 100, 150, 150]], [0]), NO_BOXES]
    loss = sum(head.loss_by_feat(*outputs, objects, [{}, {}])['loss_rpn_cls'])
    for gradient in torch.autograd.grad(loss, outputs[0]):
        assert gradient.flatten(1).count_nonzero(dim=1).tolist() == [128, 128]


def test_head_gives_zero_loss_and_all_gradients_for_ignored_image():
    head = build_head()
    losses = head.loss(
        sample_features(64, 64), [make_data_sample((64, 64), ignored=[[-400, -400, 400, 400]])]
    )
    total = sum(map(sum, losses.values()))
    total.backward()
    assert total == 0
    assert all(parameter.grad is not None for parameter in head.parameters())


def test_head_applies_nms_across_levels_and_keeps_100_proposals():
    head = build_head(windows=[[64]] * 3, steps=[32] * 3)
    head.init_weights()
    boxes = head.predict(sample_features(480, 480), [make_data_sample((480, 480))])[
        0
    ].bboxes.tolist()
    assert len(boxes) == 100
    assert max(compute_reference_iou(a, b) for i, a in enumerate(boxes) for b in boxes[:i]) <= 0.7


@pytest.mark.parametrize(
    ('options', 'message'),
    [
        (dict(steps=[12, 16, 32]), 'got step 12'),
        (dict(steps=[8, 16]), 'one entry per level'),
        (dict(windows=[[8], [], [9]]), 'each level of windows must'),
    ],
)
def test_head_rejects_invalid_anchor_arguments(options, message):
    with pytest.raises(InputError, match=message):
        build_head(**options)


def test_ranked_sampler_mixes_hardest_and_random_negatives():
    overlaps = torch.zeros(1000)
    overlaps[500:540] = torch.linspace(0.01, 0.19, 40)
    result = AssignResult(1, torch.zeros(1000, dtype=torch.long), overlaps, torch.zeros(1000))
    sampler = TASK_UTILS.build(dict(PAPER_MODEL.train_cfg.rpn.sampler, num=60))
    neg_indices = sampler.sample(
        result, make_priors(np.ones((1000, 4))), NO_BOXES
    ).neg_inds.tolist()
    assert len(neg_indices) == 60
    assert set(range(510, 540)) < set(neg_indices)
    assert min(neg_indices) < 200
    assert max(neg_indices) > 800


@pytest.mark.parametrize('objects', [[], [[10, 10, 30, 30]]])
def test_ignoring_assigner_has_no_negatives_on_ignored_boxes(objects):
    candidates = make_priors(
        [[10, 10, 30, 30], [50, 50, 60, 60], [195, 195, 215, 215], [0, 300, 9, 309]]
    )
    ignored = make_instances([[0, 0, 100, 100], [200, 200, 210, 210]], [-1, 0])
    result = build_assigner('IgnoringIoUAssigner').assign(
        candidates, make_instances(objects, [0] * len(objects)), ignored
    )
    assert result.gt_inds.tolist() == [1 if objects else -1, -1, -1, 0]


def compute_reference_nwd(a, b, scale=12.8):
    """Use the general formula for Gaussians: |m - n|² + tr(A + B - 2 (AB)^½)."""
    means = [np.add(box[:2], box[2:]) / 2 for box in (a, b)]
    first, second = (np.diag(np.subtract(box[2:], box[:2]) ** 2 / 4) for box in (a, b))
    covariance_term = np.trace(first + second - 2 * np.sqrt(first @ second))
    return math.exp(-math.sqrt(np.square(means[0] - means[1]).sum() + covariance_term) / scale)


@pytest.mark.parametrize('seed', range(4))
def test_nwd_assigner_matches_reference(seed):
    rng = np.random.default_rng(seed)
    objects, anchors = sample_boxes(rng, 12, 60, (3, 24)), sample_boxes(rng, 40, 60, (8, 40))
    objects, anchors = (boxes + np.float32(5000) for boxes in (objects, anchors))
    nwd = np.array(
        [[compute_reference_nwd(a, b) for b in anchors.tolist()] for a in objects.tolist()]
    )
    actual = compute_nwd(torch.tensor(objects), torch.tensor(anchors), 12.8)
    np.testing.assert_allclose(actual, nwd, atol=1e-4)

    gt_instances = make_instances(objects, list(range(12)))
    expected = (
        build_assigner('MaxIoUAssigner').assign(make_priors(anchors), gt_instances).gt_inds.tolist()
    )
    tiny = np.flatnonzero((objects[:, 2:] - objects[:, :2]).prod(axis=1) < 16**2)
    candidates = [(nwd[i, j], i, j) for i in tiny for j in np.argsort(-nwd[i])[:3]]
    for similarity, gt_index, anchor in sorted(candidates):
        if similarity >= 0.3:
            expected[anchor] = gt_index + 1
    result = build_assigner(min_similarity=0.3).assign(make_priors(anchors), gt_instances)
    assert result.gt_inds.tolist() == expected
    assert result.labels.tolist() == [max(index, 0) - 1 for index in expected]


def test_nwd_assigner_handles_empty_inputs():
    assert build_assigner().assign(make_priors([[0, 0, 5, 5]]), NO_BOXES).gt_inds.tolist() == [0]
    assert not len(
        build_assigner().assign(make_priors([]), make_instances([[0, 0, 5, 5]], [0])).gt_inds
    )


@pytest.mark.parametrize(
    ('assigner_type', 'has_positives'), [('MaxIoUAssigner', False), ('NWDAssigner', True)]
)
def test_nwd_assigner_gives_upstream_rpn_positives_for_6_px_object(assigner_type, has_positives):
    model_cfg = Config.fromfile(ROOT / 'configs/baselines/faster-rcnn_slim-fpn_hit-uav.py').model
    model_cfg.train_cfg.rpn.assigner.type = assigner_type
    losses = MODELS.build(model_cfg).loss(
        torch.randn(1, 3, 64, 64),
        [make_data_sample((64, 64), [[20, 20, 26, 26]], [0], pad_shape=(64, 64))],
    )
    assert (sum(losses['loss_rpn_bbox']) > 0) == has_positives
