"""Validation and test loops with the tiled inference of ``mmfsuav detect``."""

from pathlib import Path
from typing import Any

import torch
from mmdet.registry import LOOPS
from mmengine.model import is_model_wrapper
from mmengine.runner import TestLoop, ValLoop, autocast

from mmfsuav.fileio.images import open_image
from mmfsuav.inference import TilingConfig
from mmfsuav.inference.pipeline_predictor import PipelinePredictor, unwrap_dataset_config
from mmfsuav.structures.instances import to_instance_data


class _TiledLoopMixin:
    """Split each image that exceeds one tile, and merge the detections of its tiles.

    Args:
        tile_size, tile_overlap: As for ``mmfsuav detect``.
    """

    mode: str
    runner: Any
    evaluator: Any
    fp16: bool

    def __init__(
        self, tile_size: int | None = None, tile_overlap: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.tiling = TilingConfig(tile_size, tile_overlap)
        self.tiling.validate_sizes()

    @torch.no_grad()
    def run_iter(self, idx: int, data_batch: Any) -> None:
        runner = self.runner
        runner.call_hook(f'before_{self.mode}_iter', batch_idx=idx, data_batch=data_batch)
        with autocast(enabled=self.fp16):
            outputs = self._predict(data_batch)
        self.evaluator.process(data_samples=outputs, data_batch=data_batch)
        runner.call_hook(
            f'after_{self.mode}_iter', batch_idx=idx, data_batch=data_batch, outputs=outputs
        )

    def _predict(self, batch: Any) -> list[Any]:
        model, dataset = self.runner.model, self.runner.cfg[f'{self.mode}_dataloader']['dataset']
        model = model.module if is_model_wrapper(model) else model
        predictor = PipelinePredictor(model, unwrap_dataset_config(dataset)['pipeline'])
        samples = batch['data_samples']
        if isinstance(samples[0], list | tuple):  # under --tta, a list for each view
            samples = min(samples, key=lambda view: view[0].flip)
        shapes = (sample.ori_shape[:2] for sample in samples)
        grids = (predictor.build_grid(width, height, self.tiling) for height, width in shapes)
        if all(len(grid.list_windows()) == 1 for grid in grids):
            return model.test_step(batch)
        for sample in samples:
            with open_image(Path(sample.img_path)) as raster:
                sample.pred_instances = to_instance_data(
                    predictor.predict_raster(raster, tiling=self.tiling)
                )
            if class_names := getattr(getattr(model, 'module', model), 'class_names', None):
                sample.set_metainfo(dict(class_names=class_names))
        return list(samples)


@LOOPS.register_module()
class SearchValLoop(_TiledLoopMixin, ValLoop):
    """``ValLoop`` with tiled inference."""

    mode = 'val'


@LOOPS.register_module()
class SearchTestLoop(_TiledLoopMixin, TestLoop):
    """``TestLoop`` with tiled inference."""

    mode = 'test'
