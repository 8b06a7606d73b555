"""The result of running a detector on one image."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from PIL import Image

from mmfsuav.fileio.images import ArrayRaster, Bands
from mmfsuav.structures import Box, Boxes
from mmfsuav.visualization.boxes import draw_boxes


@dataclass(frozen=True, eq=False)
class Detections(Boxes):
    """Detections in order of descending score. Iteration yields each as a ``Box``.

    Attributes:
        class_names: The name of each label.
        bands: The detector's band selection, which ``draw`` applies too.
    """

    class_names: tuple[str, ...]
    bands: Bands = None

    @property
    def boxes(self) -> np.ndarray:
        """(N, 4) x1, y1, x2, y2 in pixels."""
        return self.corners

    def __iter__(self) -> Iterator[Box]:
        return self.iter_boxes(self.class_names)

    def counts(self) -> dict[str, int]:
        """Return the number of detections for each class name."""
        counts = np.bincount(self.labels, minlength=len(self.class_names))
        return dict(zip(self.class_names, counts.tolist(), strict=True))

    def draw(self, image: np.ndarray) -> Image.Image:
        """Draw the boxes and per-class counts on a copy of ``image``.

        Args:
            image: Any array that the detector accepts: gray, BGR or BGRA, of any bit depth.

        Returns:
            An RGB image of the pixels as the detector received them.
        """
        pixels = ArrayRaster(image, self.bands).read()
        return draw_boxes(pixels, list(self), self.class_names)
