"""A layer of polygons in memory."""

import io
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely

from mmfsuav.stack.ogr import import_pyogrio


class VectorLayer(NamedTuple):
    """Polygons with their attributes."""

    shapes: np.ndarray  # (N,) polygons, or None for a feature without a geometry
    fields: dict[str, np.ndarray]  # (N,) each; the masked values of a masked array are null
    crs: str

    def write(self, target: Path | io.BytesIO, name: str, **options: Any) -> None:
        """Write the layer as ``name``. ``options`` are those of ``pyogrio.raw.write``."""
        columns = self.fields.values()
        import_pyogrio('a vector layer').raw.write(
            str(target.absolute()) if isinstance(target, Path) else target,
            shapely.to_wkb(self.shapes),
            [np.ma.getdata(column) for column in columns],
            list(self.fields),
            field_mask=[np.ma.getmaskarray(column) for column in columns],
            layer=name,
            geometry_type='Polygon',
            crs=self.crs,
            **options,
        )
