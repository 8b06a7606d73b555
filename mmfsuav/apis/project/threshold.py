"""Fit a class's score threshold to the user's yes-or-no answers."""

from collections.abc import Sequence

import numpy as np
import scipy

_OFFSETS = np.linspace(-3, 3, 61)  # From the default threshold, in logits.
_SLOPE = 1.5


def fit_threshold(answers: Sequence[tuple[float, bool]], default_threshold: float) -> float:
    """Return the posterior mean of the score at which a detection is correct half of the time.

    The model is P(correct) = sigmoid(1.5 * (logit(score) - t)), and the prior on t is a unit
    normal distribution around logit(default_threshold).

    Args:
        answers: The score of each reviewed detection, and whether it was correct.
        default_threshold: The result if there are no answers.
    """
    if not answers:
        return default_threshold
    scores, is_correct = np.array(answers, float).T
    candidates = scipy.special.logit(np.clip(default_threshold, 0.01, 0.99)) + _OFFSETS
    margins = scipy.special.logit(scores.clip(1e-4, 1 - 1e-4))[:, None] - candidates
    log_likelihood = scipy.special.log_expit(_SLOPE * (2 * is_correct[:, None] - 1) * margins).sum(
        axis=0
    )
    return round(
        float(
            scipy.special.expit(
                scipy.special.softmax(log_likelihood - _OFFSETS**2 / 2) @ candidates
            )
        ),
        2,
    )
