import numpy as np
import pytest
from helpers import compute_reference_iou
from scipy import ndimage

from mmfsuav.fileio.annotations import SupportImage, SupportSet
from mmfsuav.models.similarity.scale_selector import WorkingScale
from mmfsuav.models.similarity.support_crops import generate_support_crops, group_by_class
from mmfsuav.models.similarity.tasks import build_class_tasks
from mmfsuav.structures import Box
from mmfsuav.structures.box_roles import NEGATIVE, POSITIVE

SELECTOR, CROP_SIZE = WorkingScale((28, 42)), 196


def make_support_set(boxes, annotation_count=None):
    """White boxes on dark noise, of which the first `annotation_count` are annotated."""
    pixels = np.random.default_rng(0).integers(0, 60, (600, 800, 3), np.uint8)
    for box in boxes:
        pixels[box.y1 : box.y2, box.x1 : box.x2] = 255
    classes = tuple(dict.fromkeys(box.name for box in boxes if 'negative' not in box.name))
    return SupportSet(classes, [SupportImage.from_array(pixels, boxes[:annotation_count])])


@pytest.mark.parametrize('scale', [0.4, 1, 2.8])
def test_crop_boxes_match_crop_pixels(scale):
    support = make_support_set([Box('a', 3, 5, 43, 35), Box('a', 740, 550, 800, 600)])
    crops = list(generate_support_crops(group_by_class(support)['a'], [scale] * 2, 8, CROP_SIZE))
    assert len(crops) == 8
    for crop in crops:
        components = ndimage.find_objects(ndimage.label(crop.pixels[0].numpy() > 150)[0])
        expected = [(x.start, y.start, x.stop, y.stop) for y, x in components]
        actual = crop.bboxes[np.logical_not(crop.is_ignored)].tolist()
        assert actual
        assert all(max(compute_reference_iou(a, b) for b in expected) > 0.8 for a in actual)


@pytest.mark.parametrize('count', [1, 4, 7, 13, 30, 90])
def test_new_example_adds_only_its_crops_and_all_examples_are_used(count):
    grid = [Box('a', 70 * x, 60 * y, 70 * x + 50, 60 * y + 50) for y, x in np.ndindex(10, 11)]
    boxes = [grid[index] for index in np.random.default_rng(count).permutation(len(grid))]
    (before,), (after,) = (
        build_class_tasks(make_support_set(boxes[: count + 1], size), SELECTOR, 20, CROP_SIZE)
        for size in (count, count + 1)
    )
    new_keys = {crop.key for crop in after.crops} - {crop.key for crop in before.crops}
    assert len(new_keys) <= max(20 // (count + 1), 1)
    role_boxes = after.build_role_boxes(after.crops)
    assert len(role_boxes.ids[role_boxes.roles == POSITIVE].unique()) == count + 1


def test_negatives_are_classes_of_similar_size_and_negative_examples():
    boxes = [Box('whole', 0, 0, 300, 300), Box('part', 100, 100, 150, 150)]
    boxes += [Box('other', 400, 100, 450, 150), Box('negative:other', 400, 300, 450, 350)]
    tasks = build_class_tasks(make_support_set(boxes), SELECTOR, 1, CROP_SIZE)
    negatives = [{name for name, role in task.roles.items() if role == NEGATIVE} for task in tasks]
    assert negatives == [
        {'negative', 'negative:whole'},
        {'negative', 'negative:part', 'other'},
        {'negative', 'negative:other', 'part'},
    ]
