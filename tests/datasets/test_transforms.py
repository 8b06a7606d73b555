import itertools

import cv2
import numpy as np
import pytest
from helpers import compute_reference_iou
from mmdet.structures.bbox import HorizontalBoxes

from mmfsuav.datasets.transforms import (
    PasteInventedObjects,
    RandomObjectCrop,
    RandomQuarterTurn,
    SharedInEpisode,
    SmallObjectCopyPaste,
)
from mmfsuav.datasets.transforms.boxes import get_boxes

parametrize_seed = pytest.mark.parametrize('seed', range(12))


def make_results(boxes, ignored=(), size=(160, 200), seed=0, **extra):
    """Build pipeline results of white rectangles on black, with one label per rectangle."""
    np.random.seed(seed)
    image = np.zeros((*size, 3), np.uint8)
    for x1, y1, x2, y2 in boxes:
        image[y1:y2, x1:x2] = 255
    return dict(
        img=image,
        img_shape=size,
        gt_bboxes=HorizontalBoxes(np.array(boxes, np.float32).reshape(-1, 4)),
        gt_bboxes_labels=np.arange(len(boxes)),
        gt_ignore_flags=np.isin(np.arange(len(boxes)), ignored),
        **extra,
    )


def compute_mask_box(mask):
    ys, xs = np.nonzero(mask)
    return [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]


@parametrize_seed
@pytest.mark.parametrize('shape', ['rectangle', 'disc'])
def test_copy_paste_box_matches_pasted_pixels(seed, shape):
    results = make_results([[20, 20, 49, 49 if shape == 'disc' else 36]], seed=seed)
    if shape == 'disc':
        results['img'][:] = 0
        cv2.circle(results['img'], (34, 34), 14, (255, 255, 255), -1)
    before = results['img'].copy()
    results = SmallObjectCopyPaste(prob=1)(results)
    _, pasted = get_boxes(results)
    added = results['img'][..., 0].astype(int) - before[..., 0]
    np.testing.assert_allclose(pasted, compute_mask_box(added > 100), atol=1.5)
    assert 0.8**2 - 0.02 <= added.sum() / before[..., 0].sum() <= 1.2**2 + 0.02
    if shape == 'rectangle':
        moments = cv2.moments(added.astype(np.float32))
        angle = np.degrees(np.arctan2(2 * moments['mu11'], moments['mu20'] - moments['mu02']) / 2)
        assert abs(angle) <= 15.2


@parametrize_seed
def test_copy_paste_copies_only_small_isolated_objects_onto_background(seed):
    small, large, at_edge, ignored = (
        [9, 9, 25, 21],
        [60, 9, 110, 60],
        [0, 80, 9, 90],
        [9, 99, 25, 115],
    )
    touching = [[130, 100, 150, 120], [145, 115, 160, 130]]
    results = make_results([small, large, at_edge, ignored, *touching], ignored=[3], seed=seed)
    before, originals = results['img'].copy(), get_boxes(results).astype(int)
    results = SmallObjectCopyPaste(prob=1, copies=15)(results)
    boxes = get_boxes(results)
    assert set(results['gt_bboxes_labels'][6:]) == {0}
    assert len(boxes) == len(results['gt_ignore_flags']) > 12
    assert all(
        compute_reference_iou(boxes[i], other) == 0
        for i in range(6, len(boxes))
        for other in boxes[:i]
    )
    assert (boxes >= 0).all()
    assert (boxes[:, 2:] <= [200, 160]).all()
    for x1, y1, x2, y2 in originals:
        assert np.array_equal(results['img'][y1:y2, x1:x2], before[y1:y2, x1:x2])


@pytest.mark.parametrize(
    'transform', [SmallObjectCopyPaste(prob=1), RandomObjectCrop(64), RandomQuarterTurn()]
)
def test_transform_accepts_image_without_objects(transform):
    assert get_boxes(transform(make_results([]))).shape == (0, 4)


@parametrize_seed
def test_quarter_turn_keeps_boxes_on_objects(seed):
    results = RandomQuarterTurn()(make_results([[10, 30, 50, 45]], seed=seed))
    assert get_boxes(results).tolist() == [compute_mask_box(results['img'][..., 0])]
    assert results['img_shape'] == results['img'].shape[:2]


@parametrize_seed
@pytest.mark.parametrize('size', [48, 300])
def test_object_crop_contains_episode_object(seed, size):
    results = make_results([[2, 2, 12, 12], [150, 110, 180, 130]], seed=seed, episode_label=1)
    results['img'][:20] = 0
    results = RandomObjectCrop(size, scale_range=(0.5, 1.4))(results)
    assert results['img'].shape == (size, size, 3)
    assert (results['gt_bboxes_labels'][-1], results['gt_ignore_flags'][-1]) == (1, False)
    np.testing.assert_allclose(
        get_boxes(results)[-1], compute_mask_box(results['img'][..., 0] > 127), atol=1
    )


def test_object_crop_samples_classes_uniformly_without_episode():
    def contains_rare_class(seed):
        results = make_results([[2, 2, 12, 12]] * 9 + [[150, 110, 160, 120]], seed=seed)
        results['gt_bboxes_labels'] = np.array([0] * 9 + [1])
        return 1 in RandomObjectCrop(32)(results)['gt_bboxes_labels']

    assert 35 < sum(map(contains_rare_class, range(100))) < 65


def test_shared_in_episode_repeats_parameters_and_restores_generator():
    shared = SharedInEpisode([dict(type='PhotoMetricDistortion')])

    def apply_transform(seed, episode):
        image = shared(make_results([[1, 1, 9, 9]], seed=seed, episode_seed=(episode,)))['img']
        return image.mean(), np.random.rand()

    assert apply_transform(0, 1)[0] == apply_transform(1, 1)[0]
    assert apply_transform(0, 1)[1] != apply_transform(1, 1)[1]
    assert len({apply_transform(0, episode)[0] for episode in range(5)}) > 1


@parametrize_seed
def test_synthetic_classes_are_per_episode_and_avoid_real_objects(seed):
    transform = PasteInventedObjects(classes=2, prob=1, size_range=(12, 24))
    real_box = [60, 60, 100, 100]
    first, second, other = (
        transform(make_results([real_box], seed=image, episode_seed=(episode,)))
        for image, episode in ((0, seed), (1, seed), (0, seed + 100))
    )
    labels = [set(results['gt_bboxes_labels'][1:]) for results in (first, second, other)]
    assert labels[0] == labels[1]
    assert len(labels[0] - labels[2]) == 2
    boxes = get_boxes(first)
    assert all(compute_reference_iou(box, real_box) == 0 for box in boxes[1:])
    assert all(compute_reference_iou(a, b) < 0.7 for a, b in itertools.combinations(boxes, 2))
    for x1, y1, x2, y2 in boxes.round().astype(int):
        assert first['img'][y1:y2, x1:x2].any()
