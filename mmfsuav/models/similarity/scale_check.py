"""Checks whether an image's objects are detected better at half or twice their class's scale."""

from collections.abc import Callable

import numpy as np
import torch
from torchvision.ops import nms

from mmfsuav.models.similarity.scale_selector import WorkingScale
from mmfsuav.structures import Boxes, compute_box_sizes
from mmfsuav.structures.boxes import compute_box_areas

_MIN_SCORE = 0.05
_MAX_SIZE_RATIO, _MIN_SIZE_RATIO = 1.2, 0.72  # of detections to examples
_CONFIDENT_SCORE, _UNCERTAIN_SCORE = 0.6, 0.5
# The logit gain that another scale needs. Upscaling takes four times as long, so it needs more.
_UPSCALING_GAIN, _DOWNSCALING_GAIN = 0.5, -0.3
_PIXELS_PER_PROBE, _MAX_PROBE_COUNT = 2e6, 9


def find_better_scale(
    detections: Boxes,
    scales: tuple[float, ...],
    example_size: float,
    pixel_count: int,
    selector: WorkingScale,
    probe_score: Callable[[float, float, float], float],
) -> float | None:
    """Return a scale at which one class's best `detections` score higher, if there is one.

    Predicted sizes are biased toward the examples', so they only suggest which scale to probe.

    Args:
        detections: The class's boxes at `scales`, before NMS.
        scales: The class's scales, in ascending order.
        example_size: The examples' median size after resizing.
        pixel_count: The image's area.
        selector: Limits the scales.
        probe_score: Returns the best score around x and y at a scale.
    """
    detections = detections[detections.scores > _MIN_SCORE]
    if not len(detections):
        return None
    max_score = detections.scores.max()
    likely = detections[detections.scores > max_score / 2]
    ratio = np.median(compute_box_sizes(likely.corners)) / example_size
    if ratio * scales[0] > _MAX_SIZE_RATIO:
        scale, gain = selector.multiply_scale(scales[0], 0.5), _DOWNSCALING_GAIN
    elif ratio * scales[-1] < (1 if max_score < _UNCERTAIN_SCORE else _MIN_SIZE_RATIO):
        scale, gain = selector.multiply_scale(scales[-1], 2), _UPSCALING_GAIN
    else:
        return None
    if scale in scales:
        return None
    count = int(np.clip(pixel_count * scales[-1] ** 2 / _PIXELS_PER_PROBE, 1, _MAX_PROBE_COUNT))
    best = detections[np.argsort(-detections.scores, kind='stable')[:count]]
    centers = (best.corners[:, :2] + best.corners[:, 2:]) / 2
    scores = np.array([probe_score(x, y, scale) for x, y in centers])
    # Compare the odds, without dividing by a score of 1.
    has_gain = scores * (1 - best.scores) > np.exp(gain) * best.scores * (1 - scores)
    return scale if (has_gain & (scores > _CONFIDENT_SCORE)).mean() > 0.5 else None


def select_better_result(first: Boxes, second: Boxes) -> Boxes:
    """Return the result for one class and image whose confident boxes cover the larger area.

    Counting boxes would favor the finer scale, at which an object's parts are detected separately.
    """

    def compute_evidence(result: Boxes) -> float:
        result = result[result.scores > _MIN_SCORE]
        result = result[nms(torch.tensor(result.corners), torch.tensor(result.scores), 0.4).numpy()]
        return float(result.scores**4 @ compute_box_areas(result.corners))

    return max(first, second, key=compute_evidence)
