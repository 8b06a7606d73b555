import copy

import pytest
import torch
from helpers import load_config, make_data_sample
from mmdet.registry import MODELS
from mmengine.runner.checkpoint import load_state_dict

from mmfsuav.errors import InputError

SIZE = (64, 80)
BOX, OTHER_BOX = [10, 12, 30, 28], [40, 30, 70, 60]


@pytest.fixture
def model():
    cfg = load_config('demo').model
    cfg.supports = None
    cfg.test_cfg.score_thr = cfg.test_cfg.nms.min_score = 1e-9
    return MODELS.build(cfg)


def make_packed_image(*args, size=SIZE, **kwargs):
    pixels = torch.randint(256, (3, *size), dtype=torch.uint8)
    return dict(inputs=pixels, data_samples=make_data_sample(size, *args, **kwargs))


def collate_images(*images):
    return {key: [copy.deepcopy(image[key]) for image in images] for key in images[0]}


def compute_losses(model, *images):
    return model(**model.data_preprocessor(collate_images(*images), True), mode='loss')


def predict_instances(model, image):
    with torch.inference_mode():
        return model.eval().test_step(collate_images(image))[0].pred_instances


@pytest.mark.parametrize(
    'boxes',
    [[[], []], [[BOX], []], [[BOX]], [[BOX], [OTHER_BOX]], [[[3, 3, 4, 4]], [[7, 7, 7.5, 8]]]],
    ids=['all empty', 'one empty', 'one image', 'ordinary', 'tiny'],
)
def test_loss_gives_every_parameter_a_finite_gradient(model, boxes, device):
    terms = compute_losses(
        model.to(device), *(make_packed_image(bboxes, [0] * len(bboxes)) for bboxes in boxes)
    )
    assert all(term.isfinite() for term in terms.values())
    assert (terms['loss_bbox'] > 0) == any(boxes)
    sum(terms.values()).backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_autocast_keeps_losses_and_scores_in_float32(model, device):
    model.to(device).set_supports([make_packed_image([BOX], [0])], ['a'])
    with torch.autocast(device):
        total = sum(
            compute_losses(
                model, make_packed_image([BOX], [0]), make_packed_image([BOX], [0])
            ).values()
        )
        scores = predict_instances(model, make_packed_image()).scores
    total.backward()
    assert total.dtype == scores.dtype == torch.float32
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_negative_loss_applies_only_to_absent_classes(model):
    same = compute_losses(model, make_packed_image([BOX], [3]), make_packed_image([BOX], [3]))
    assert same['loss_match'] > 0 == same['loss_negative']
    different = compute_losses(model, make_packed_image([BOX], [3]), make_packed_image([BOX], [5]))
    assert different['loss_negative'] > 0 == different['loss_match']


def test_negative_loss_excludes_ignore_regions(model):
    support, full_image_box = make_packed_image([BOX], [0]), [0, 0, 80, 64]
    assert compute_losses(model, make_packed_image(), support)['loss_negative'] > 0
    assert (
        compute_losses(model, make_packed_image(ignored=[full_image_box]), support)['loss_negative']
        == 0
    )


@pytest.mark.parametrize(('classes', 'shots'), [(1, 1), (2, 7), (12, 1)])
def test_predict_handles_any_classes_and_shots_without_weight_updates(model, classes, shots):
    before = copy.deepcopy(model.state_dict())
    supports = [
        make_packed_image([BOX], [label], size=(50 + 9 * shot, 45))
        for label in range(classes)
        for shot in range(shots)
    ]
    model.set_supports(supports, map(str, range(classes)))
    detections = predict_instances(model, make_packed_image(size=(37, 53)))
    assert set(detections.labels.tolist()) == set(range(classes))
    assert (detections.bboxes >= 0).all()
    assert (detections.bboxes[:, 2:] <= torch.tensor([53, 37])).all()
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)


def test_predict_returns_no_boxes_below_score_threshold(model):
    model.set_supports([make_packed_image([BOX], [0])], ['a'])
    model.bbox_head.test_cfg.score_thr = 0.99
    assert predict_instances(model, make_packed_image()).bboxes.shape == (0, 4)


def test_target_models_are_cached_until_weights_change(model):
    model.eval().set_supports([make_packed_image([BOX], [0])], ['a'])
    first = model.get_class_models()
    assert model.eval().get_class_models() is first

    state = copy.deepcopy(model.state_dict())
    model.neck.laterals[0].conv.weight.data[-1] *= -1  # in place, as an EMA swap does it
    assert not torch.equal(model.get_class_models(), first)
    load_state_dict(model, state)
    assert torch.equal(model.get_class_models(), first)
    compute_losses(
        model.train(), make_packed_image(), make_packed_image()
    )  # updates only the batch norm statistics
    assert not torch.equal(model.eval().get_class_models(), first)


def test_predict_reports_missing_supports(model):
    with pytest.raises(InputError, match='no examples'):
        predict_instances(model, make_packed_image())
    model.set_supports([make_packed_image([BOX], [0])], ['car', 'boat'])
    with pytest.raises(InputError, match='has no example of boat'):
        predict_instances(model, make_packed_image())
    model.set_supports([make_packed_image([BOX, BOX], [0, 1])], ['car'])
    with pytest.raises(InputError, match='no class name'):
        predict_instances(model, make_packed_image())


def test_score_is_foreground_times_match(model):
    head = model.bbox_head
    attention = torch.zeros(1, 2, 4, 4)
    attention[0, 0, :, :2], attention[0, 1] = 1, 0.2
    inputs = torch.tensor([[1.0]]), torch.tensor([[[0.0, 0, 16, 8]]]), attention
    odds = (head.match_log_gain.exp() * torch.tensor([0.5, 0.2]) + head.match_bias).exp()
    sigmoid_scores, softmax_scores = (
        head.compute_log_scores(*inputs, c).exp().flatten() for c in (False, True)
    )
    torch.testing.assert_close(sigmoid_scores, inputs[0][0].sigmoid() * odds / (1 + odds))
    torch.testing.assert_close(softmax_scores, inputs[0][0].sigmoid() * odds / (1 + odds.sum()))


@pytest.mark.parametrize('option', ['box_tower', 'regress_supported_only', 'pool_before_embedding'])
def test_paper_option_changes_only_its_loss_term(model, option):
    cfg = load_config('demo').model
    cfg.supports, cfg.bbox_head[option] = None, True
    variant = MODELS.build(cfg)
    variant.load_state_dict(model.state_dict(), strict=option != 'box_tower')
    images = make_packed_image([BOX, OTHER_BOX], [0, 1]), make_packed_image([BOX], [0])
    default_losses, variant_losses = (
        compute_losses(model, *images),
        compute_losses(variant, *images),
    )
    term = 'loss_match' if option == 'pool_before_embedding' else 'loss_bbox'
    assert default_losses[term] != variant_losses[term]
    if option != 'box_tower':
        (other_term,) = {'loss_match', 'loss_bbox'} - {term}
        assert default_losses[other_term] == variant_losses[other_term]
