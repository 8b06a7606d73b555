"""The interface through which detection, export and benchmarking run any model."""

from typing import Protocol, runtime_checkable

from mmfsuav.fileio.images import Raster
from mmfsuav.inference.tiled_inference import TileCallback, TilingConfig
from mmfsuav.structures import Boxes


@runtime_checkable
class RasterPredictor(Protocol):
    """A model implements this itself, or ``PipelinePredictor`` adapts it."""

    def predict_raster(
        self,
        raster: Raster,
        *,
        score_thr: float | None = None,
        tiling: TilingConfig = ...,
        callback: TileCallback | None = None,
        use_cache: bool = False,
    ) -> Boxes:
        """Detect objects in an image of any size.

        Args:
            raster: The image.
            score_thr: The minimum score, which then alone limits the number of boxes. None applies
                the threshold and limits of the model's ``test_cfg``.
            tiling: Overrides of the model's tile size and overlap.
            callback: Reports progress, and loads or saves each tile's result.
            use_cache: Whether backbone features may be cached for a later call on the same image.

        Returns:
            The boxes after NMS, in image pixels and in any order.
        """
        ...

    def set_precision(self, precision: str) -> None:
        """Compute in ``float32`` or ``bfloat16``. Call it before the first prediction."""
        ...
