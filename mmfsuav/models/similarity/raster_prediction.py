"""Runs the head over one image, each class at its scales."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from mmfsuav.fileio.images import Raster
from mmfsuav.inference import TileCallback, TilePass, TilingConfig, run_tiled_inference
from mmfsuav.models.similarity.class_models import ClassModel
from mmfsuav.models.similarity.scale_check import find_better_scale, select_better_result
from mmfsuav.models.similarity.scale_selector import WorkingScale
from mmfsuav.structures import Boxes, Grid, Window

_PROBE_SIZE = 168  # after resizing


class FittedClass(NamedTuple):
    scales: tuple[float, ...]
    model: ClassModel


@dataclass
class RasterPrediction:
    """The passes over one image. All methods return boxes before NMS.

    Args:
        raster: The image.
        classes: The class of each label.
        predict_tile: Returns the boxes of some class models in a resized tile.
        selector: Selects scales and tiles.
        tiling: The user's tile size and overlap.
        callback: Reports progress, and may load and save tile results.
    """

    raster: Raster
    classes: Sequence[FittedClass]
    predict_tile: Callable[[list[ClassModel], np.ndarray], Boxes]
    selector: WorkingScale
    tiling: TilingConfig
    callback: TileCallback | None

    def predict_at_scales(self, label_scales: Iterable[tuple[int, float]]) -> Boxes:
        """Detect each label at each of its scales. The classes at one scale share a pass."""
        labels_by_scale, parts = defaultdict(list), []
        for label, scale in dict.fromkeys(label_scales):
            labels_by_scale[scale].append(label)
        for scale, labels in labels_by_scale.items():
            grid = self.selector.build_grid(
                scale, self.tiling, self.raster.width, self.raster.height
            )
            boxes = self._run_pass(labels, grid, scale, f'{scale:.3f}{labels}')
            parts.append(copy.replace(boxes, labels=np.array(labels)[boxes.labels]))
        return Boxes.cat(parts)

    def retry_at_better_scales(self, detections: Boxes, stride: int) -> Boxes:
        """Retry the classes that score higher at another scale, and keep the better result."""
        parts = [detections[detections.labels == label] for label in range(len(self.classes))]
        pixel_count, retries = self.raster.width * self.raster.height, {}
        for label, ((scales, model), boxes) in enumerate(zip(self.classes, parts, strict=True)):
            size, probe = stride * float(model.dense.shape[0]), partial(self._probe_score, label)
            if scale := find_better_scale(boxes, scales, size, pixel_count, self.selector, probe):
                retries[label] = scale
        retried = self.predict_at_scales(retries.items())
        for label in retries:
            parts[label] = select_better_result(parts[label], retried[retried.labels == label])
        return Boxes.cat(parts)

    def _probe_score(self, label: int, x: float, y: float, scale: float) -> float:
        image_size = self.raster.width, self.raster.height
        rows, columns = Window.from_center(x, y, round(_PROBE_SIZE / scale), *image_size).slices
        boxes = self._run_pass(
            [label], Grid([columns], [rows]), scale, f'probe {scale:.3f} {label}'
        )
        return float(boxes.scores.max(initial=0))

    def _run_pass(self, labels: list[int], grid: Grid, scale: float, name: str) -> Boxes:
        predict_tile = partial(self.predict_tile, [self.classes[label].model for label in labels])
        tile_pass = TilePass(predict_tile, grid, scale, name)
        return run_tiled_inference(self.raster, tile_pass, self.callback)
