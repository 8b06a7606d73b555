"""Soft-NMS (Siamese FCOS, Eq. 9; Bodla et al., 2017) over the sparse set of overlapping pairs."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from mmfsuav.structures.boxes import compute_overlaps

type DecayFunction = Callable[[np.ndarray], np.ndarray]

# Above this many overlapping pairs per box, the sequential algorithm is faster than listing them.
_MAX_PAIRS_PER_BOX = 128
_PAIRS_PER_CHUNK = 1 << 16


def soft_nms(
    boxes: Tensor,
    scores: Tensor,
    *,
    iou_threshold: float = 0.5,
    method: str = 'linear',
    sigma: float = 0.5,
    min_score: float = 1e-3,
) -> tuple[Tensor, Tensor]:
    """Decay the score of each box that overlaps a box with a higher score.

    Args:
        boxes: Shape (N, 4), as (x1, y1, x2, y2).
        scores: Non-negative scores, shape (N,).
        iou_threshold: The minimum IoU at which ``linear`` and ``naive`` decay a score.
        method: The decay factor: ``1 - IoU`` (``linear``), ``exp(-IoU**2 / sigma)``
            (``gaussian``) or 0 (``naive``).
        sigma: The width of the ``gaussian`` decay.
        min_score: Boxes whose score falls below it are dropped. As in mmcv, the box with the
            highest score is always kept.

    Returns:
        The decayed scores in descending order, and the indices of their boxes.
    """
    decay_functions: dict[str, DecayFunction] = {
        'linear': lambda iou: np.where(iou >= iou_threshold, 1 - iou, 1),
        'gaussian': lambda iou: np.exp(-iou * iou / sigma),
        'naive': lambda iou: (iou < iou_threshold).astype(iou.dtype),
    }
    if method not in decay_functions:
        raise ValueError(f'method must be one of {", ".join(decay_functions)}, got {method!r}')
    if len(boxes) == 0:
        return scores, scores.new_zeros(0, dtype=torch.long)

    compute_decay = decay_functions[method]
    coordinates = np.ascontiguousarray(boxes.detach().float().cpu().numpy().T)  # (4, N)
    new_scores = scores.detach().float().cpu().numpy().copy()
    min_score = min(min_score, float(new_scores.max()))
    min_iou = 0.0 if method == 'gaussian' else iou_threshold
    # With iou_threshold=0, `naive` also suppresses boxes that do not overlap.
    is_sparse = compute_decay(np.zeros(1, np.float32))[0] == 1
    pairs = _find_decaying_pairs(coordinates, compute_decay, min_iou) if is_sparse else None
    if pairs is None:
        _decay_sequentially(coordinates, new_scores, compute_decay, min_score)
    else:
        _decay_in_parallel(*pairs, new_scores, min_score)

    keep = np.flatnonzero(new_scores >= min_score)
    keep = keep[np.argsort(-new_scores[keep], kind='stable')]
    return torch.from_numpy(new_scores[keep]).to(scores), torch.from_numpy(keep).to(scores.device)


def _find_decaying_pairs(
    coordinates: np.ndarray, compute_decay: DecayFunction, min_iou: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """Find the pairs whose decay factor is below 1, with a sweep along x.

    Returns:
        Both indices and the factor of each pair, or None if the pairs exceed
        ``_MAX_PAIRS_PER_BOX`` per box.
    """
    order = np.argsort(coordinates[0])
    coordinates = coordinates[:, order]
    left, top, right, bottom = coordinates
    # To reach min_iou, a box further right must start within the fraction 1 - min_iou of the width.
    max_left = left + (right - left) * min(1.001 - min_iou, 1)
    indices = np.arange(len(order))
    counts = np.maximum(np.searchsorted(left, max_left, side='right') - indices - 1, 0)
    starts = np.cumsum(counts) - counts

    chunk_pairs, pair_count = [], 0
    for chunk in np.split(indices, np.flatnonzero(np.diff(starts // _PAIRS_PER_CHUNK)) + 1):
        first = np.repeat(chunk, counts[chunk])
        second = np.arange(len(first)) + starts[chunk[0]] - starts[first] + first + 1
        overlaps_in_y = (top[second] < bottom[first]) & (top[first] < bottom[second])
        first, second = first[overlaps_in_y], second[overlaps_in_y]
        ious = compute_overlaps(coordinates.take(first, 1).T, coordinates.take(second, 1).T)
        factors = compute_decay(ious)
        mask = factors < 1
        chunk_pairs.append((order[first[mask]], order[second[mask]], factors[mask]))
        pair_count += np.count_nonzero(mask)
        if pair_count > _MAX_PAIRS_PER_BOX * len(order):
            return None
    first, second, factors = map(np.concatenate, zip(*chunk_pairs, strict=True))
    return first, second, factors


def _decay_in_parallel(
    first: np.ndarray, second: np.ndarray, factors: np.ndarray, scores: np.ndarray, min_score: float
) -> None:
    """Update ``scores`` in place, finalizing all local maxima in each iteration.

    Scores only decrease. A box that scores higher than all its pending neighbors would therefore
    be selected before them by the sequential algorithm, with its current score.
    """
    is_pending = scores >= min_score
    while True:
        is_active = is_pending[first] & is_pending[second]
        first, second, factors = first[is_active], second[is_active], factors[is_active]
        if len(first) == 0:
            return
        margin = scores[first] - scores[second]
        is_first_higher = (margin > 0) | ((margin == 0) & (first < second))
        higher = np.where(is_first_higher, first, second)
        lower = np.where(is_first_higher, second, first)
        is_pending = np.zeros_like(is_pending)
        is_pending[lower] = True
        is_final = ~is_pending[higher]
        np.multiply.at(scores, lower[is_final], factors[is_final])
        is_pending &= scores >= min_score


def _decay_sequentially(
    coordinates: np.ndarray, scores: np.ndarray, compute_decay: DecayFunction, min_score: float
) -> None:
    """Update ``scores`` in place in linear memory, for inputs in which most pairs overlap."""
    remaining = np.flatnonzero(scores >= min_score)
    while len(remaining):
        best = remaining[scores[remaining].argmax()]
        remaining = remaining[remaining != best]
        ious = compute_overlaps(coordinates[:, best], coordinates.take(remaining, 1).T)
        scores[remaining] *= compute_decay(ious)
        remaining = remaining[scores[remaining] >= min_score]
