"""The georeference of a perspective photo of flat ground."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import shapely

from mmfsuav.fileio.images.camera_pose import CameraPose
from mmfsuav.fileio.images.georeference import WGS84, local_to_wgs84, reproject


@dataclass(frozen=True, eq=False)
class PhotoGeoreference:
    """Maps a photo's pixels to the ground. It can be used in place of a ``Georeference``."""

    pose: CameraPose  # supplies the intrinsics
    homography: np.ndarray  # from normalized pixels to meters east and north of ``origin``
    origin: tuple[float, float]  # longitude and latitude; shared by photos registered together
    crs: str = WGS84

    @classmethod
    def from_pose(cls, pose: CameraPose) -> Self:
        """Georeference a photo by its tags alone, with the origin below the camera."""
        return cls(pose, pose.compute_ground_homography(), (pose.longitude, pose.latitude))

    @property
    def outline(self) -> np.ndarray:
        """(N, 2) pixels on the image's border."""
        return self.pose.outline

    @cached_property
    def footprint(self) -> shapely.Polygon:
        """The ground in view, in meters from ``origin``."""
        return shapely.make_valid(shapely.Polygon(self.to_meters(self.outline)))

    def to_meters(self, pixels: np.ndarray) -> np.ndarray:
        """Convert (..., 2) ``pixels`` to meters east and north of ``origin``."""
        return apply_homography(self.homography, self.pose.normalize_pixels(pixels))

    def to_map(self, pixels: np.ndarray, crs: str | None = None) -> np.ndarray:
        """Convert (..., 2) ``pixels`` to ``crs``, by default WGS 84."""
        return reproject(local_to_wgs84(self.to_meters(pixels), self.origin), WGS84, crs or WGS84)


def apply_homography(homography: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Transform (..., 2) ``points`` by a (..., 3, 3) ``homography``. Leading axes broadcast."""
    x, y = points[..., 0, None], points[..., 1, None]
    mapped = homography[..., 0] * x + homography[..., 1] * y + homography[..., 2]
    return mapped[..., :2] / mapped[..., 2:]
