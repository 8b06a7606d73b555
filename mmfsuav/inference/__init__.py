"""Resizing, tiling and merging for any detector. Only ``pipeline_predictor`` imports PyTorch."""

from mmfsuav.inference.annotation_override import override_with_annotations
from mmfsuav.inference.raster_predictor import RasterPredictor
from mmfsuav.inference.tiled_inference import (
    TileCallback,
    TilePass,
    TilingConfig,
    run_tiled_inference,
)

__all__ = [
    'RasterPredictor',
    'TileCallback',
    'TilePass',
    'TilingConfig',
    'override_with_annotations',
    'run_tiled_inference',
]
