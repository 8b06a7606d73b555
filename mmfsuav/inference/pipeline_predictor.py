"""Adapt any mmdet model and its test pipeline to ``RasterPredictor``."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from mmcv.transforms import Compose
from mmengine.dataset import pseudo_collate
from mmengine.registry import DefaultScope

from mmfsuav.fileio.images import Raster
from mmfsuav.inference.raster_predictor import RasterPredictor
from mmfsuav.inference.tiled_inference import (
    TileCallback,
    TilePass,
    TilingConfig,
    run_tiled_inference,
)
from mmfsuav.stack.cpu_amp import enable_bfloat16_autocast
from mmfsuav.structures import Boxes, Grid
from mmfsuav.structures.instances import to_boxes

_TILE_SIZE, _TILE_OVERLAP = 1280, 128  # after the pipeline's resize
_DEFAULT_TILING = TilingConfig()
_UNLIMITED = 10**7
# A two-stage model is rerun with more proposals while it has too few for its confident detections.
_CONFIDENT_SCORE = 0.3
_PROPOSALS_PER_DETECTION = 4
_PROPOSAL_GROWTH = 3
_MAX_PROPOSALS = 10_000
_MODEL_LOCKS: WeakKeyDictionary[Any, threading.Lock] = WeakKeyDictionary()


def build_predictor(model: Any, pipeline: Sequence[Any]) -> RasterPredictor:
    """Return ``model`` if it is a ``RasterPredictor``, or else a ``PipelinePredictor`` for it."""
    return model if isinstance(model, RasterPredictor) else PipelinePredictor(model, pipeline)


def unwrap_dataset_config(dataset_cfg: Any) -> Any:
    """Return the config of the first dataset inside any dataset wrappers."""
    while 'pipeline' not in dataset_cfg and dataset_cfg.keys() & {'dataset', 'datasets'}:
        dataset_cfg = dataset_cfg.get('dataset') or dataset_cfg['datasets'][0]
    return dataset_cfg


def get_final_stage_cfg(test_cfg: Any) -> Any:
    """Return ``test_cfg.rcnn`` for a two-stage model, or else ``test_cfg``; {} for None."""
    return test_cfg.get('rcnn', test_cfg) if test_cfg else {}


class PipelinePredictor:
    """Runs a test pipeline and ``model.test_step`` on each tile. See ``RasterPredictor``.

    Args:
        model: An mmdet detector in evaluation mode.
        pipeline: Its test pipeline's config. The steps that load files are skipped.

    Attributes:
        box_limits: The ``test_cfg`` limits of a head with NMS when ``score_thr`` is given. A head
            without NMS keeps its own, because ``max_per_img`` cannot exceed its query count.
    """

    def __init__(self, model: Any, pipeline: Sequence[Any]) -> None:
        self.model = model
        self.box_limits: dict[str, int] = dict(nms_pre=_UNLIMITED, max_per_img=_UNLIMITED)
        steps = [step for step in pipeline[1:] if 'LoadAnnotations' not in str(step['type'])]
        resize_steps = (step for step in steps if 'Resize' in str(step['type']))
        self._resize_cfg: dict[str, Any] = next(resize_steps, {})
        with DefaultScope.overwrite_default_scope('mmdet'):
            self._transform = Compose([dict(type='mmdet.LoadImageFromNDArray'), *steps])
        self._autocast: Any = nullcontext

    def predict_raster(
        self,
        raster: Raster,
        *,
        score_thr: float | None = None,
        tiling: TilingConfig = _DEFAULT_TILING,
        callback: TileCallback | None = None,
        use_cache: bool = False,
    ) -> Boxes:
        grid = self.build_grid(raster.width, raster.height, tiling)
        tile_pass = TilePass(partial(self._predict_tile, score_thr), grid)
        return run_tiled_inference(raster, tile_pass, callback)

    def set_precision(self, precision: str) -> None:
        device_type = next(self.model.parameters()).device.type
        autocast = partial(enable_bfloat16_autocast, self.model, device_type)
        self._autocast = autocast if precision == 'bfloat16' else nullcontext

    def build_grid(self, width: int, height: int, tiling: TilingConfig) -> Grid:
        """Return the tiles for a ``width`` x ``height`` image."""
        if not self._resize_cfg.get('scale'):
            factor = float(np.max(self._resize_cfg.get('scale_factor') or 1))
            size, overlap = round(_TILE_SIZE / factor), round(_TILE_OVERLAP / factor)
            return tiling.build_grid(False, size, overlap, width, height)
        # The pipeline resizes every input to one size. So tiles must be equal, and by default they
        # have the size that needs no resizing.
        short_side, long_side = sorted(np.broadcast_to(self._resize_cfg['scale'], 2).tolist())
        fits = min(width, height) <= short_side and max(width, height) <= long_side
        if tiling.size is None and fits:
            return Grid.from_tile_size(width, height, None, 0)
        return tiling.build_grid(True, short_side, _TILE_OVERLAP, width, height)

    def _predict_tile(self, score_thr: float | None, pixels: np.ndarray) -> Boxes:
        test_cfg = getattr(self.model, 'test_cfg', None) or {}
        proposal_count, factor = (test_cfg.get('rpn') or {}).get('max_per_img', _UNLIMITED), 1
        while True:
            detections = self._run_model(pixels, score_thr, factor)
            required = _PROPOSALS_PER_DETECTION * (detections.scores > _CONFIDENT_SCORE).sum()
            if proposal_count * factor >= min(required, _MAX_PROPOSALS):
                return detections
            factor *= _PROPOSAL_GROWTH

    @torch.no_grad()
    def _run_model(
        self, pixels: np.ndarray, score_thr: float | None, proposal_factor: int
    ) -> Boxes:
        batch = pseudo_collate([self._transform(dict(img=pixels, img_id=0))])
        with _override_test_cfg(self.model, score_thr, self.box_limits, proposal_factor):
            with self._autocast():
                detections = to_boxes(self.model.test_step(batch)[0].pred_instances)
            if score_thr is None:
                test_cfg = getattr(self.model, 'test_cfg', None)
                score_thr = get_final_stage_cfg(test_cfg).get('score_thr', 0)
        return detections[detections.scores >= score_thr]  # a head without NMS does not filter


@contextmanager
def _override_test_cfg(
    model: Any, score_thr: float | None, box_limits: Mapping[str, int], proposal_factor: int
) -> Iterator[None]:
    """Pass per-call arguments to mmdet's heads, which accept them only through ``test_cfg``.

    Each head's ``test_cfg`` is replaced by an updated copy inside the block. A lock keeps threads
    that share ``model`` from seeing each other's values.
    """
    with _MODEL_LOCKS.setdefault(model, threading.Lock()):
        originals = []
        try:
            for name, module in model.named_modules():
                if not (cfg := vars(module).get('test_cfg')):
                    continue
                if name.endswith('rpn_head'):
                    keys = cfg.keys() & {'nms_pre', 'max_per_img'}
                    updates = {key: proposal_factor * cfg[key] for key in keys}
                elif score_thr is not None:
                    updates = dict(box_limits if 'nms' in cfg else {}, score_thr=score_thr)
                else:
                    continue
                originals.append((module, cfg))
                module.test_cfg = type(cfg)({**cfg, **updates})
            yield
        finally:
            for module, cfg in originals:
                module.test_cfg = cfg
