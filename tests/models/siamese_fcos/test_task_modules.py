import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import compute_reference_soft_nms, make_data_sample, sample_boxes
from mmdet.models.task_modules.prior_generators import MlvlPointGenerator
from mmdet.registry import MODELS, TASK_UTILS
from mmengine.config import ConfigDict

from mmfsuav.models.siamese_fcos.point_assigner import BACKGROUND, IGNORED, CenterPointAssigner
from mmfsuav.models.siamese_fcos.target_model import SupportImages, TargetModelBuilder
from mmfsuav.ops import correlate

NO_BOXES = torch.zeros(0, 4)
PRIORS = MlvlPointGenerator([4, 8]).grid_priors([(16, 16), (8, 8)], device='cpu', with_stride=True)
assign = CenterPointAssigner([(0, 20), (20, math.inf)]).assign


@pytest.mark.parametrize('seed', range(10))
def test_assigner_gives_every_object_a_positive(seed):
    rng = np.random.default_rng(seed)
    boxes = np.vstack([sample_boxes(rng, 25, 20, (0.3, 3)), sample_boxes(rng, 5, 20, (5, 40))])
    assigned = assign(PRIORS, torch.tensor(boxes), NO_BOXES)
    assert set(assigned.tolist()) == {BACKGROUND, *range(30)}


def test_assigner_selects_central_points_on_matching_level():
    boxes = torch.tensor([[3.0, 3, 5, 5], [16, 16, 64, 64]])
    assigned = assign(PRIORS, boxes, torch.tensor([[0.0, 40, 8, 48]]))
    points = torch.cat(PRIORS)
    assert points[assigned == 0].tolist() == [[2, 2, 4, 4]]
    assert points[assigned == 1].tolist() == [[x, y, 8, 8] for y in (36, 44) for x in (36, 44)]
    ignored = [[2, 42], [6, 42], [2, 46], [6, 46], [4, 44]]
    assert points[assigned == IGNORED, :2].tolist() == ignored


def make_supports(features, boxes, labels):
    features = F.normalize(features, dim=1)
    return [
        SupportImages(features, [torch.tensor(boxes)], [torch.tensor(labels)], [NO_BOXES], features)
    ]


def test_initial_model_is_mean_of_class_supports():
    features = torch.zeros(1, 3, 6, 18)
    for channel in range(3):
        features[0, channel, :, 6 * channel : 6 * channel + 6] = 1
    images = make_supports(features, [[x + 1.0, 1, x + 5, 5] for x in (0, 6, 12)], [7, 4, 7])
    models = TargetModelBuilder(steps=0)(images, torch.tensor([4, 7]))
    torch.testing.assert_close(models.sum(dim=(2, 3)), torch.tensor([[0, 1, 0], [0.5, 0, 0.5]]))


def test_optimization_separates_object_from_similar_background():
    features = torch.ones(1, 4, 12, 12) + 0.02 * torch.randn(1, 4, 12, 12)
    features[0, 0, 4:8, 4:8] = 3
    images = make_supports(features, [[4.0, 4, 8, 8]], [0])

    def compute_margin(steps):
        builder = TargetModelBuilder(steps=steps, ridge=1e-3)
        models = builder(images, torch.tensor([0]))
        response = correlate(images[0].features, models)[0, 0]
        return response[5, 5] - response[2, 2]

    assert compute_margin(5) > 4 * compute_margin(0) > 0


def test_lookalike_ratio_excludes_unannotated_objects_from_background():
    features = torch.zeros(1, 2, 8, 16)
    features[0, 0, :, :12] = features[0, 1, :, 12:] = 1
    images = make_supports(features, [[1.0, 1, 5, 5]], [0])
    filtered, unfiltered = (
        TargetModelBuilder(size=1, lookalike_ratio=ratio)(images, torch.tensor([0]))
        for ratio in (0.9, None)
    )
    assert filtered[0, 0] > 0.6
    assert unfiltered[0, 0] < 0.3


def test_upstream_head_accepts_soft_nms_config():
    def predict_with_nms(nms):
        torch.manual_seed(0)
        test_cfg = ConfigDict(nms_pre=999, score_thr=0, nms=nms, max_per_img=999)
        options = dict(num_classes=1, in_channels=32, feat_channels=32, stacked_convs=1)
        head = MODELS.build(dict(type='FCOSHead', strides=[8], test_cfg=test_cfg, **options))
        head.conv_reg.bias.data.fill_(3)
        with torch.no_grad():
            return head.eval().predict([torch.randn(1, 32, 8, 8)], [make_data_sample((64, 64))])[0]

    candidates, suppressed = (
        predict_with_nms(None),
        predict_with_nms(dict(type='SoftNMS', iou_threshold=0.4)),
    )
    expected = compute_reference_soft_nms(candidates.bboxes, candidates.scores, iou_threshold=0.4)
    assert suppressed.scores.tolist() == pytest.approx([score for _, score in expected], rel=1e-4)
    assert suppressed.scores.sum() < 0.7 * candidates.scores.sum()
    assert TASK_UTILS.build(dict(type='SoftNMS')).iou_threshold == 0.5


def test_cell_weights_balance_foreground_other_classes_and_background():
    (images,) = make_supports(torch.ones(1, 2, 10, 10), [[0.0, 0, 2, 2], [5, 5, 10, 10]], [0, 1])
    labels, background = images.build_label_maps(torch.tensor([0, 1]))
    builder = TargetModelBuilder(background_weight=96, rival_weight=50)
    (weights,) = builder.compute_cell_weights([labels], [background])
    assert weights[0, 0].diag()[[0, 3, 7]].tolist() == pytest.approx([1 / 4, 1, 1 + 50 / 25])


def test_target_model_fit_never_reads_tensor_values():
    """Reading a value raises on the meta device, and would synchronize a GPU."""
    with torch.device('meta'):
        features, boxes, labels = torch.rand(2, 8, 12, 12), torch.rand(3, 4), torch.arange(3)
        images = SupportImages(features, [boxes] * 2, [labels] * 2, [boxes[:1]] * 2, features)
        models = TargetModelBuilder(lookalike_ratio=1.0)([images], labels[:2])
    assert models.shape == (2, 8, 3, 3)
