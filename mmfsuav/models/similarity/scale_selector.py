"""Selects the scale at which each class is detected."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from mmdet.registry import TASK_UTILS

from mmfsuav.inference import TilingConfig
from mmfsuav.structures import Grid

# Scales are powers of this, so that one more example seldom changes one and invalidates the cache.
SCALE_STEP = math.sqrt(2)
_MAX_QUARTILE_RATIO = 1.5  # of the sizes of a class that gets a single scale
_MIN_OBJECT_SIZE = 14  # by default, smaller objects are enlarged only as much as this size is
# In steps. The head tolerates a smaller change, and a larger one is more likely wrong metadata.
_MIN_GSD_STEPS, _MAX_GSD_STEPS = 0.75, 7


@TASK_UTILS.register_module()
@dataclass
class WorkingScale:
    """Selects scales from the powers of the square root of 2.

    Args:
        sizes: The range, in pixels, into which resizing brings a class's examples. A class whose
            sizes vary too much gets two scales. The detector's default is that of its weights.
        max_scale: The largest scale. Time grows with its square. By default it is the one that
            brings a 14 px object into `sizes`.
        scale: One scale for all classes, in place of the selected ones.
        tile: The side of a tile after resizing, which bounds memory.
        tile_overlap: The overlap of tiles after resizing.
    """

    sizes: tuple[float, float]
    max_scale: float | None = None
    scale: float | None = None
    tile: int = 2240
    tile_overlap: int = 168

    def select_scale(self, size: float) -> float:
        """Return the scale nearest to 1 that brings an object of `size` into `sizes`.

        Downscaling loses detail, and upscaling takes time.
        """
        min_step, max_step = (math.log(limit / size, SCALE_STEP) for limit in self.sizes)
        step = min(max(math.ceil(min_step), 0), math.floor(max_step))
        return self.scale or self._get_scale(step)

    def select_class_scales(self, sizes: Mapping[str, np.ndarray]) -> dict[str, tuple[float, ...]]:
        """Return each class's scales, given its examples' sizes. Classes share one if they can."""
        selected: dict[str, tuple[float, ...]] = {}
        for name in sorted(sizes, key=lambda name: np.median(sizes[name])):
            small, median, large = np.quantile(sizes[name], [0.25, 0.5, 0.75]).tolist()
            in_use = sorted({scale for scales in selected.values() for scale in scales})
            pair = self._share_scale(large, in_use), self._share_scale(small, in_use)
            needs_two = (
                large > _MAX_QUARTILE_RATIO * small and pair[1] > 1.01 * SCALE_STEP * pair[0]
            )
            selected[name] = pair if needs_two else (self._share_scale(median, in_use),)
        return {name: selected[name] for name in sizes}

    def adjust_to_gsd(
        self, scale: float, gsd: float | None, support_gsds: Iterable[float]
    ) -> float:
        """Correct `scale` for an image whose ground sample distance differs from all examples'."""
        steps = [math.log(gsd / support_gsd, SCALE_STEP) for support_gsd in support_gsds if gsd]
        step = min(steps, key=abs, default=0)
        if self.scale or not _MIN_GSD_STEPS < abs(step) < _MAX_GSD_STEPS:
            return scale
        return self.multiply_scale(scale, SCALE_STEP**step)

    def multiply_scale(self, scale: float, factor: float) -> float:
        """Return the allowed scale that is nearest to `scale * factor`."""
        return self._get_scale(round(math.log(scale * factor, SCALE_STEP)))

    def build_grid(self, scale: float, tiling: TilingConfig, width: int, height: int) -> Grid:
        """Return the tiles of an image of `width` and `height` that is resized by `scale`."""
        size, overlap = round(self.tile / scale), round(self.tile_overlap / scale)
        bounded = tiling._replace(size=min(tiling.size or size, size))
        return bounded.build_grid(False, size, overlap, width, height)

    def _share_scale(self, size: float, in_use: list[float]) -> float:
        min_size, max_size = self.sizes
        suitable = (scale for scale in in_use if min_size <= scale * size <= max_size)
        return next(suitable, self.select_scale(size))

    def _get_scale(self, step: int) -> float:
        max_scale = self.max_scale or self.sizes[0] / _MIN_OBJECT_SIZE
        return 2 ** (min(step, math.floor(math.log(max_scale, SCALE_STEP) + 1e-9)) / 2)
