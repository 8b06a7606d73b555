import numpy as np
import pytest
from helpers import compute_reference_iou, sample_boxes

from mmfsuav.fileio.annotations import SupportImage, SupportSet
from mmfsuav.fileio.images import ArrayRaster
from mmfsuav.inference import override_with_annotations
from mmfsuav.structures import Box, Boxes

PIXELS = np.random.default_rng(0).integers(0, 256, (300, 300, 3), np.uint8)
CLASS_NAMES = 'car', 'van'


def apply_override(detections, annotations, pixels=PIXELS, reviewed=False):
    """``detections`` is a list of (label, corners, score)."""
    labels, corners, scores = zip(*detections, strict=True)
    image = SupportImage.from_array(PIXELS, annotations)._replace(reviewed=reviewed)
    boxes, support_set = (
        Boxes.from_arrays(corners, scores, labels),
        SupportSet(CLASS_NAMES, [image]),
    )
    result = override_with_annotations(boxes, ArrayRaster(pixels), support_set)
    return list(result.iter_boxes(CLASS_NAMES))


@pytest.mark.parametrize('seed', range(20))
def test_override_keeps_annotations_and_removes_only_overlapping_detections(seed):
    rng = np.random.default_rng(seed)
    names = rng.choice([*CLASS_NAMES, 'negative', 'negative:van'], 12).tolist()
    rows = zip(names, sample_boxes(rng, 12, 250).tolist(), strict=True)
    annotations = [Box(name, *corners) for name, corners in rows]
    jittered = [np.add(box.corners, rng.uniform(-0.3, 0.3, 4)).tolist() for box in annotations]
    bboxes = jittered + sample_boxes(rng, 30, 250).tolist()
    detections = [(int(rng.integers(2)), corners, 0.9) for corners in bboxes]
    result = apply_override(detections, annotations)

    def compute_max_iou(corners, names):
        others = (box.corners for box in annotations if box.name in names)
        return max((compute_reference_iou(corners, other) for other in others), default=0)

    expected = [
        box._replace(score=1, marked=True) for box in annotations if box.name in CLASS_NAMES
    ]
    assert [box for box in result if box.marked] == expected
    for box in (box for box in result if not box.marked):
        assert compute_max_iou(box.corners, (box.name, 'negative', f'negative:{box.name}')) <= 0.4
    disjoint = {tuple(corners) for corners in bboxes if compute_max_iou(corners, names) == 0}
    assert disjoint <= {box.corners for box in result}
    assert not any(box.marked for box in apply_override(detections, annotations, PIXELS[::-1]))


def test_override_keeps_other_classes_under_class_negative_and_inside_annotation():
    detections = [
        (0, (10, 10, 50, 50), 0.9),
        (1, (10, 10, 50, 50), 0.8),
        (1, (110, 110, 120, 120), 0.7),
    ]
    annotations = [Box('negative:car', 10, 10, 50, 50), Box('car', 100, 100, 200, 200)]
    result = apply_override(detections, annotations)
    assert [(box.name, box.score) for box in result] == [('car', 1), ('van', 0.8), ('van', 0.7)]


def test_override_removes_detections_in_complete_area():
    detections = [(0, (10, 10, 50, 50), 0.9), (0, (210, 10, 250, 50), 0.9)]
    annotations = [Box('complete-area', 0, 0, 150, 300), Box('car', 70, 70, 90, 90)]
    assert [box.x1 for box in apply_override(detections, annotations)] == [70, 210]


def test_override_adds_to_reviewed_image_only_confident_boxes_of_edited_class():
    reviewed = [Box('car', 0, 0, 20, 20, score=0.7), Box('van', 0, 30, 20, 50, score=0.7)]
    detections = [
        (0, (100, 0, 120, 20), 0.9),
        (0, (150, 0, 170, 20), 0.6),
        (1, (200, 0, 220, 20), 0.9),
    ]
    assert apply_override(detections, reviewed, reviewed=True) == reviewed
    edited = apply_override(detections, [*reviewed, Box('car', 0, 100, 20, 120)], reviewed=True)
    assert [box.x1 for box in edited] == [0, 0, 0, 100]


def test_override_returns_below_threshold_boxes_but_not_ignore_regions():
    box = Box('car', 0, 0, 20, 20, score=0.3)
    annotations = [box._replace(below_threshold=True), Box('car', 50, 0, 70, 20, ignored=True)]
    assert apply_override([(0, (0, 0, 20, 21), 0.9)], annotations) == [box]
