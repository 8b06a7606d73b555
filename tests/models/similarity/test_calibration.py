import math

import pytest
import torch
from mmengine.structures import InstanceData

from mmfsuav.models.similarity.calibration import Calibration
from mmfsuav.structures.box_roles import COMPLETE, POSITIVE, RoleBoxes

EXAMPLES = torch.tensor([[0.0, 0, 40, 40], [100, 100, 160, 130]])


def make_candidates(factor, score):
    """A box at each example with `factor` times its sides, and a more confident one elsewhere."""
    centers = (EXAMPLES + EXAMPLES[:, [2, 3, 0, 1]]) / 2
    bboxes = [centers + factor * (EXAMPLES - centers), torch.tensor([[300.0, 0, 310, 10]])]
    return InstanceData(bboxes=torch.cat(bboxes), scores=torch.tensor([score, score, 0.999]))


def fit_calibration(candidates, bboxes=EXAMPLES, roles=(POSITIVE, POSITIVE)):
    annotations = RoleBoxes.from_crops([(bboxes, torch.tensor(roles), torch.arange(len(roles)))])
    return Calibration.fit([(annotations, candidates)])


@pytest.mark.parametrize('factor', [0.6, 1, 1.5])
def test_boxes_are_resized_toward_examples_about_their_centers(factor):
    candidates = make_candidates(factor, 0.924142)  # a logit of 2.5
    bboxes, scores = fit_calibration(candidates).correct_boxes(candidates.bboxes, candidates.scores)
    torch.testing.assert_close(bboxes[:2], make_candidates(factor**0.2, 0.99).bboxes[:2])
    torch.testing.assert_close(scores, candidates.scores)


def test_offset_grows_as_examples_score_lower_and_keeps_order():
    offsets = [fit_calibration(make_candidates(1, s)).logit_offset for s in (0.99, 0.7, 0.3)]
    assert -1 < offsets[0] < 0 < offsets[1] < offsets[2]
    candidates = make_candidates(1, 0.3)
    _, scores = Calibration(1, offsets[2]).correct_boxes(candidates.bboxes, candidates.scores)
    assert 0.5 < scores[0] < scores[2] <= 1


def test_box_scale_is_one_without_candidates():
    calibration = fit_calibration(InstanceData(bboxes=torch.zeros(0, 4), scores=torch.zeros(0)))
    assert calibration.box_scale == 1
    assert 0 < calibration.logit_offset < 4


def test_crowd_of_uncertain_neighbors_raises_offset_outside_complete_area():
    def compute_offset(count, score, *annotations):
        bboxes = torch.tensor([[0.0, 200, 20, 220]]) + 25 * torch.arange(count)[:, None]
        crowd = InstanceData(bboxes=bboxes, scores=torch.full([count], score))
        candidates = InstanceData.cat([make_candidates(1, 0.9), crowd])
        return fit_calibration(candidates, *annotations).logit_offset

    baseline = compute_offset(0, 0.3)
    assert (
        compute_offset(10, 0.3) == compute_offset(20, 0.9) == compute_offset(20, 0.01) == baseline
    )
    assert compute_offset(20, 0.3) == pytest.approx(baseline + 0.5 - math.log(0.3 / 0.7))
    bboxes = torch.cat([EXAMPLES, torch.tensor([[0.0, 0, 999, 999]])])
    assert compute_offset(20, 0.3, bboxes, (POSITIVE, POSITIVE, COMPLETE)) == baseline
