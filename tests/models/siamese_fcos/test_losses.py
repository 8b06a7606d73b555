import pytest
import torch
import torch.nn.functional as F
from torchvision.ops import sigmoid_focal_loss

from mmfsuav.models.siamese_fcos.losses import TwoWayContrastiveLoss


def test_contrastive_loss_matches_focal_loss_and_cross_entropy():
    logits = (3 * torch.randn(2, 2, 3, 20)).double().requires_grad_()
    is_present = torch.tensor([[True, False, False], [True, True, False]])
    targets = ((torch.rand(2, 3, 20) < 0.2) & is_present[..., None]).double()
    valid_mask = torch.rand(2, 20) < 0.8
    actual = TwoWayContrastiveLoss()(
        F.logsigmoid(logits).sum(dim=0), targets, valid_mask, is_present
    )

    scores, expected = logits.sigmoid().prod(dim=0), [0, 0]
    for image in range(2):
        for label in range(3):
            p, t = scores[image, label, valid_mask[image]], targets[image, label, valid_mask[image]]
            if is_present[image, label]:
                expected[0] += sigmoid_focal_loss(p.logit(), t, 0.25, 2, 'sum')
            else:
                weight = 0.5 / (~is_present[image]).sum()
                expected[1] += weight * F.binary_cross_entropy(p, t, reduction='sum')
    torch.testing.assert_close(list(actual), expected)
    torch.testing.assert_close(*(torch.autograd.grad(sum(y), logits) for y in (actual, expected)))


@pytest.mark.parametrize('logit', [-200.0, 200.0])
@pytest.mark.parametrize('target', [0.0, 1.0])
def test_contrastive_loss_is_finite_for_saturated_scores(logit, target):
    logits = torch.full((1, 2, 1), logit, requires_grad=True)
    valid_mask, is_present = torch.tensor([[True]]), torch.tensor([[True, False]])
    targets = torch.tensor([[[target], [0]]])
    loss = sum(TwoWayContrastiveLoss()(F.logsigmoid(logits), targets, valid_mask, is_present))
    loss.backward()
    assert loss.isfinite()
    assert logits.grad.isfinite().all()
