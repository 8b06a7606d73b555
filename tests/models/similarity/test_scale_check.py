import numpy as np
import pytest

from mmfsuav.models.similarity.scale_check import find_better_scale, select_better_result
from mmfsuav.models.similarity.scale_selector import WorkingScale
from mmfsuav.structures import Boxes

SELECTOR = WorkingScale((45, 81))


def make_row(step, scores, size=50):
    corners = [[step * index, 0, step * index + size, size] for index in range(len(scores))]
    return Boxes.from_arrays(corners, scores, np.zeros(len(scores), int))


def check_scale(size, score, probe_scores, scales=(1.0,), pixel_count=10**5):
    """Return the scale for nine boxes of `size`, given examples of 50 px, and the probed scales."""
    probed = []

    def probe_score(x, y, scale):
        probed.append(scale)
        return probe_scores[len(probed) - 1]

    detections = make_row(200, [score] * 9, size)
    return find_better_scale(detections, scales, 50, pixel_count, SELECTOR, probe_score), probed


@pytest.mark.parametrize(
    ('size', 'score', 'probe_score', 'expected'),
    [
        (45, 0.4, 0.9, 2),
        (30, 0.85, 0.88, None),
        (30, 0.85, 0.95, 2),
        (45, 0.1, 0.4, None),
        (90, 0.8, 0.8, 0.5),
    ],
)
def test_other_scale_must_raise_best_score(size, score, probe_score, expected):
    assert check_scale(size, score, [probe_score])[0] == expected


def test_no_probe_for_confident_box_noise_or_maximum_scale():
    assert check_scale(45, 0.7, []) == check_scale(50, 0.01, []) == (None, [])
    assert check_scale(15, 0.5, [], scales=(2**1.5,)) == (None, [])


@pytest.mark.parametrize(('better_count', 'expected'), [(4, None), (5, 2)])
def test_large_image_needs_majority_of_probes(better_count, expected):
    probe_scores = [0.9] * better_count + [0.1] * (9 - better_count)
    assert check_scale(45, 0.4, probe_scores, pixel_count=10**9) == (expected, [2] * 9)


def test_single_large_box_does_not_downscale():
    detections = Boxes.cat([make_row(0, [0.99], 120), make_row(0, [0.9] * 3)])
    assert find_better_scale(detections, (1.0,), 50, 10**5, SELECTOR, lambda *_: 1.0) is None


def test_uncertain_duplicate_or_partial_boxes_are_not_better_result():
    best, empty = make_row(100, [0.9, 0.9]), Boxes.from_arrays()
    others = make_row(100, [0.4] * 20), make_row(1, [0.95] * 5), make_row(25, [0.9] * 5, 20), empty
    for other in others:
        assert select_better_result(best, other) is select_better_result(other, best) is best
    assert select_better_result(empty, make_row(100, [0.01])) is empty
