"""Conversion of 16-bit or floating-point data to uint8, robust to fill values and hot spots."""

from typing import NamedTuple, Self

import numpy as np

_CLIP_PERCENTILE = 0.02
# The core range lies between this percentile and its complement.
_CORE_PERCENTILE = 3
# In multiples of the core range: if a clip percentile lies further than _OUTLIER_DISTANCE outside
# the core range, it is recomputed from the values within _INLIER_DISTANCE of it.
_OUTLIER_DISTANCE, _INLIER_DISTANCE = 4.0, 1.5
# Bright outliers may be the objects, so they are compressed into the levels above this one.
_KNEE_LEVEL = 224


class ContrastStretch(NamedTuple):
    """A piecewise linear map: steep from ``low`` to ``high``, then flatter up to ``peak``."""

    low: float
    high: float
    peak: float

    @classmethod
    def fit(cls, sample: np.ndarray) -> Self:
        """Fit the stretch to ``sample``, a 1-D array of finite pixel values."""
        if sample.size == 0:
            return cls(0.0, 1.0, 1.0)
        values = _remove_fill_values(np.sort(sample))
        low, high = _compute_percentile_range(values, _CLIP_PERCENTILE)
        if high == low:
            return cls(float(sample.min()), float(sample.max()), float(sample.max()))
        core_low, core_high = _compute_percentile_range(values, _CORE_PERCENTILE)
        core_range = (core_high - core_low) or np.inf
        margin = _INLIER_DISTANCE * core_range
        inliers = values[(values > core_low - margin) & (values < core_high + margin)]
        inlier_low, inlier_high = _compute_percentile_range(inliers, _CLIP_PERCENTILE)
        return cls(
            inlier_low if low < core_low - _OUTLIER_DISTANCE * core_range else low,
            inlier_high if high > core_high + _OUTLIER_DISTANCE * core_range else high,
            high,
        )

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Map ``values`` to uint8. NaN becomes 0."""
        low, high, peak = self
        values = np.nan_to_num(values.astype(np.result_type(values, np.float32)), nan=low)
        high_level = _KNEE_LEVEL if peak > high else 255
        levels = (values.clip(low, high) - low) * (high_level / max(high - low, 1e-30))
        if peak > high:
            levels += (values.clip(high, peak) - high) * ((255 - high_level) / (peak - high))
        return levels.round().astype(np.uint8)


def _compute_percentile_range(values: np.ndarray, percentile: float) -> tuple[float, float]:
    low, high = np.percentile(values, [percentile, 100 - percentile]).tolist()
    return low, high


def _remove_fill_values(sorted_values: np.ndarray) -> np.ndarray:
    """Remove up to two constants at each end that lie more than one core range from the data."""
    for sign in (1, -1, 1, -1):
        ascending = sorted_values if sign == 1 else -sorted_values[::-1]
        remaining = ascending[np.searchsorted(ascending, ascending[0], 'right') :]
        if remaining.size:
            core_low, core_high = _compute_percentile_range(remaining, _CORE_PERCENTILE)
            if 0 < core_high - core_low < core_low - ascending[0]:
                sorted_values = remaining if sign == 1 else -remaining[::-1]
    return sorted_values
