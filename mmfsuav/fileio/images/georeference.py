"""Conversions between an image's pixels and map coordinates."""

from functools import cache, lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mmfsuav.errors import InputError

if TYPE_CHECKING:
    import pyproj

WGS84 = 'EPSG:4326'  # always in the order longitude, latitude


class Georeference(NamedTuple):
    """An affine georeference. Pixel (0, 0) is the outer corner of the first pixel."""

    crs: str
    transform: tuple[float, ...]  # a, b, c, d, e, f of x = a col + b row + c, y = d col + e row + f

    def to_map(self, pixels: np.ndarray, crs: str | None = None) -> np.ndarray:
        """Convert (..., 2) ``pixels`` to ``crs``, by default the image's own."""
        matrix = np.reshape(self.transform, (2, 3))
        return reproject(pixels @ matrix[:, :2].T + matrix[:, 2], self.crs, crs or self.crs)

    def to_pixels(self, points: np.ndarray, crs: str) -> np.ndarray:
        """Convert (..., 2) ``points`` in ``crs`` to pixels."""
        matrix = np.reshape(self.transform, (2, 3))
        return (reproject(points, crs, self.crs) - matrix[:, 2]) @ np.linalg.inv(matrix[:, :2]).T

    def compute_gsd(self, x: float, y: float) -> tuple[float, float]:
        """Return the ground size in meters of pixel (``x``, ``y``), along a row and a column."""
        origin, *neighbors = self.to_map(np.array([[x, y], [x + 1, y], [x, y + 1]]), WGS84)
        offsets = wgs84_to_local(np.array(neighbors), tuple(origin))
        gsd_x, gsd_y = np.linalg.norm(offsets, axis=1).tolist()
        if not gsd_x > 0 < gsd_y:
            raise InputError(
                f'The CRS {self.crs[:40]!r} does not locate the image on Earth; give '
                '--object-size in pixels'
            )
        return gsd_x, gsd_y


def reproject(points: np.ndarray, source: str, target: str) -> np.ndarray:
    """Convert (..., 2 or 3) ``points`` from the CRS ``source`` to ``target``, or to NaN."""
    if source == target or points.size == 0:
        return points
    if (transformer := _get_transformer(source, target)) is None:
        return np.full(points.shape, np.nan)
    result = np.stack(transformer.transform(*np.moveaxis(points, -1, 0)), axis=-1)
    return np.where(np.isfinite(result), result, np.nan)


def wgs84_to_local(degrees: np.ndarray, origin: tuple[float, float]) -> np.ndarray:
    """Convert (..., 2) WGS 84 points to meters east and north of ``origin``.

    The projection is azimuthal equidistant, so it has no seam at the antimeridian.
    """
    origins = np.broadcast_to(origin, degrees.shape).reshape(-1, 2)
    azimuths, _, distances = _get_ellipsoid().inv(*origins.T, *degrees.reshape(-1, 2).T)
    angles = np.radians(azimuths)
    return np.c_[distances * np.sin(angles), distances * np.cos(angles)].reshape(degrees.shape)


def local_to_wgs84(meters: np.ndarray, origin: tuple[float, float]) -> np.ndarray:
    """Invert ``wgs84_to_local``. Longitudes are in [-180, 180]."""
    origin_x, origin_y = np.broadcast_to(origin, meters.shape).reshape(-1, 2).T
    east, north = meters.reshape(-1, 2).T
    azimuths, distances = np.degrees(np.arctan2(east, north)), np.hypot(east, north)
    longitudes, latitudes, _ = _get_ellipsoid().fwd(origin_x, origin_y, azimuths, distances)
    return np.c_[longitudes, latitudes].reshape(meters.shape)


@lru_cache(maxsize=64)
def _get_transformer(source: str, target: str) -> pyproj.Transformer | None:
    import pyproj  # Most jobs have no georeference, and need not load PROJ.

    try:
        return pyproj.Transformer.from_crs(source, target, always_xy=True)
    except pyproj.exceptions.ProjError:
        return None


@cache
def _get_ellipsoid() -> pyproj.Geod:
    import pyproj

    return pyproj.Geod(ellps='WGS84')
