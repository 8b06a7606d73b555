import pytest
import torch
import torch.nn.functional as F
from helpers import ROOT
from safetensors.torch import load_file

from mmfsuav.models import SimilarityFCOSHead
from mmfsuav.models.similarity.box_relation import BoxRelation, VerifiedBoxes
from mmfsuav.models.similarity.class_models import compute_similarity_maps
from mmfsuav.models.similarity.losses import compute_box_losses
from mmfsuav.models.similarity.support_features import BoxFeatures, SupportFeatures
from mmfsuav.structures.box_roles import COMPLETE, IGNORED, NEGATIVE, POSITIVE, RoleBoxes

COVERAGE_MAP, SELF_TRAINED_MAP = 1, 6
EXAMPLE, NEIGHBOR = (14, 14, 56, 56), (98, 98, 140, 140)
OBJECT, OTHER = 2 * torch.eye(16)[1:3]


@pytest.fixture
def head():
    head = SimilarityFCOSHead(in_channels=16, num_layers=1, stride=14).requires_grad_(False)
    head.prior += torch.diag(torch.tensor([*[0.01] * 16, 1]))
    return head


def make_batch(head, objects):
    """A 12x12 map with one direction for the background, and a 3x3 object at each (x, y)."""
    features = 0.05 * torch.randn(1, 12, 12, 16)
    features[..., 0] += 1
    for x, y, direction in objects:
        features[:, y : y + 3, x : x + 3] += direction
    features, images = F.normalize(features, dim=3), torch.zeros(1, 3, 168, 168)
    return head.pack_features(features.to(head.prior.device), images.to(head.prior.device))


def make_role_boxes(bboxes, roles):
    crop = torch.tensor(bboxes).float(), torch.tensor(roles), torch.arange(len(roles))
    return RoleBoxes.from_crops([crop])


def fit_class(head, batch, bboxes, roles):
    examples = make_role_boxes(bboxes, roles).to(head.prior.device)
    return head.fit_class(SupportFeatures.from_batch(batch, examples))[0]


def compute_maps(head, batch, bboxes, roles):
    filters = fit_class(head, batch, bboxes, roles).dense.filters
    return compute_similarity_maps(batch.features, filters)[0] / 3


def test_mixed_box_passes_linear_filter_but_not_cosine(head, device):
    head.to(device)
    model = fit_class(head, make_batch(head, [(1, 1, OBJECT)]), [EXAMPLE], [POSITIVE])
    query = make_batch(head, [(7, 1, OBJECT), (7, 7, OBJECT + 1.2 * OTHER)])
    maps = compute_similarity_maps(query.features, model.dense.filters)
    assert maps[0, COVERAGE_MAP, 8, 8] / 3 > 0.5
    bboxes = torch.tensor([EXAMPLE, (98, 14, 140, 56), NEIGHBOR], device=device).float()
    pooled = BoxFeatures.from_boxes(query, bboxes.new_zeros(3).long(), bboxes)
    background, same, mixed = (model.prototypes.compare_boxes(pooled)[0][:, 0] + 1) / 4
    assert same > 0.95
    assert max(background, mixed) < 0.75


def test_negative_example_is_suppressed_more_than_unlabeled_one(head):
    batch = make_batch(head, [(1, 1, OBJECT), (7, 7, OBJECT + 0.3 * OTHER)])
    unlabeled = compute_maps(head, batch, [EXAMPLE], [POSITIVE])[COVERAGE_MAP]
    negative = compute_maps(head, batch, [EXAMPLE, NEIGHBOR], [POSITIVE, NEGATIVE])[COVERAGE_MAP]
    assert negative[8, 8] < unlabeled[8, 8] - 0.1
    assert min(unlabeled[2, 2], negative[2, 2]) > 0.6
    assert max(unlabeled[2, 8], negative[8, 8]) < 0.35


def test_pseudo_labels_apply_only_outside_complete_areas(head):
    head.builder.pseudo_labeler.predictor.bias.fill_(10)
    batch = make_batch(head, [(1, 1, OBJECT)])
    partial = compute_maps(head, batch, [EXAMPLE], [POSITIVE])
    assert partial[SELF_TRAINED_MAP, 8, 8] > partial[COVERAGE_MAP, 8, 8] + 0.3
    complete = compute_maps(head, batch, [EXAMPLE, (0, 0, 168, 168)], [POSITIVE, COMPLETE])
    torch.testing.assert_close(complete[SELF_TRAINED_MAP], complete[COVERAGE_MAP])


@pytest.mark.parametrize('box', [(0, 0, 168, 168), (20, 20, 21, 21)])
def test_example_may_fill_its_crop_or_lie_within_one_cell(head, box):
    model = fit_class(head, make_batch(head, []), [box], [POSITIVE])
    assert all(tensor.isfinite().all() for tensor in (*model.dense, *model.prototypes))


@pytest.mark.parametrize('seed', range(3))
def test_relation_ignores_order_distant_boxes_and_other_images(seed):
    torch.manual_seed(seed)
    relation, origins = BoxRelation(2, 8), 12 * torch.rand(700, 2)
    origins[30:600] += 100 * torch.rand(570, 2) + 30
    boxes = VerifiedBoxes(
        (torch.arange(700) >= 600).long(),
        torch.cat([origins, origins + 1 + torch.rand(700, 2)], dim=1),
        torch.randn(700),
        torch.randn(700, 8),
        F.normalize(torch.randn(2, 700, 5), dim=2),
        torch.randn(700, 6),
    )

    def select_boxes(indices):
        return VerifiedBoxes(*(x[:, indices] if x.dim() == 3 else x[indices] for x in boxes))

    order = torch.randperm(30)
    torch.testing.assert_close(relation(select_boxes(order)), relation(boxes)[order])
    assert not torch.allclose(relation(select_boxes(order[:1])), relation(boxes)[order[:1]])


def test_box_losses_lower_duplicates_and_skip_ignored_regions():
    truth = make_role_boxes([EXAMPLE, NEIGHBOR], [POSITIVE, IGNORED])
    bboxes = torch.tensor([EXAMPLE, (16, 16, 58, 58), NEIGHBOR, (70, 0, 90, 20)]).float()
    verified, final = (torch.tensor([1.0, 0, 0, 0], requires_grad=True) for _ in range(2))
    losses = compute_box_losses(torch.zeros(4).long(), bboxes, verified, final, truth)
    (losses['loss_verify'] + losses['loss_relation']).backward()
    assert verified.grad.sign().tolist() == [-1, -1, 0, 1]
    assert final.grad.sign().tolist() == [-1, 1, 0, 1]
    expected_count = torch.tensor(3.0).sigmoid() + 0.5 + 0.5
    assert losses['loss_count'].item() == pytest.approx(0.25 * (expected_count - 1) / 6)


def test_migrated_head_ignores_its_new_channels_and_round_trips():
    weights = load_file(ROOT / 'tests/stored/export-v1-ready/weights.safetensors')
    weights = {key.removeprefix('bbox_head.'): tensor for key, tensor in weights.items()}
    features = F.normalize(torch.randn(1, 12, 12, 3, 384), dim=4).flatten(3)
    images = torch.randn(1, 3, 168, 168)

    def predict_scores(state_dict, **widths):
        head = SimilarityFCOSHead(in_channels=384, num_layers=3, stride=14, **widths)
        head.requires_grad_(False).load_state_dict(state_dict)
        assert head.input_sizes.tolist() == [45, 81, 336]
        batch = head.pack_features(features, images)
        model = fit_class(head, batch, [EXAMPLE], [POSITIVE])
        return head.predict_candidates(batch, [model]).scores, head.state_dict()

    narrow = dict(verifier_channels=48, fine_dilations=())
    expected, _ = predict_scores(weights, **narrow)
    actual, migrated = predict_scores(weights, feat_channels=80, fine_channels=48)
    assert len(expected)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(
        predict_scores(migrated, feat_channels=80, fine_channels=48)[0], actual
    )
