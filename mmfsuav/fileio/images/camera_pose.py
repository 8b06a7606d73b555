"""The position, orientation and intrinsics of the camera that took a photo."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from mmfsuav.errors import InputError

MAX_TILT_DEGREES = 35
_FILM_DIAGONAL_MM = 43.27
_MIN_DEPRESSION_DEGREES = 3  # of any ray, below the horizon
_UNDISTORT_CRITERIA = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 100, 1e-9


class CameraMetadataError(InputError):
    """A photo cannot be located. The message is the reason, without the file's name."""


class CameraOverrides(NamedTuple):
    """Values from the user, which take precedence over a photo's tags."""

    height: float | None = None  # altitude above the ground, in meters
    pitch: float | None = None  # in degrees from the horizon; -90 is nadir
    fov: float | None = None  # horizontal field of view, in degrees


class CameraPose(NamedTuple):
    """A camera above flat ground. Angles are in degrees, as DJI's gimbals define them.

    The camera is rotated by ``yaw`` (clockwise from north), then by ``pitch`` (up from the
    horizon), then by ``roll`` (clockwise about the optical axis).
    """

    longitude: float
    latitude: float
    altitude: float  # above the ground, in meters
    focal_length: float  # in pixels
    size: tuple[int, int]  # width and height
    yaw: float | None = None
    pitch: float = -90
    roll: float = 0
    time: float | None = None  # in seconds, on the camera's clock
    sensor: str = ''  # equal for the photos of one camera and band
    principal_point: tuple[float, float] = (0, 0)  # offset from the image center, in pixels
    distortion: tuple[float, ...] = ()  # OpenCV's k1, k2, p1, p2, k3[, k4, k5, k6]
    is_pitch_assumed: bool = False  # no tag or override gives the pitch

    @property
    def gsd(self) -> float:
        """The ground sample distance on the optical axis, in meters per pixel."""
        return self.altitude / self.focal_length / math.sin(math.radians(-self.pitch))

    @property
    def outline(self) -> np.ndarray:
        """(N, 2) pixels on the image's border, which distortion bends on the ground."""
        corners = np.array([[0, 0], [0, 1], [1, 1], [1, 0]]) * self.size
        ends = np.roll(corners, -1, axis=0)
        steps = np.linspace(corners, ends, 4 if self.distortion else 1, endpoint=False, axis=1)
        return steps.reshape(-1, 2)

    def normalize_pixels(self, pixels: np.ndarray) -> np.ndarray:
        """Convert (..., 2) pixels to undistorted coordinates on the image plane at depth 1."""
        center = np.divide(self.size, 2) + self.principal_point
        points = (pixels - center) / self.focal_length
        if not self.distortion or points.size == 0:
            return points
        return cv2.undistortPoints(
            points.reshape(-1, 1, 2),
            np.eye(3),
            np.array(self.distortion, float),
            criteria=_UNDISTORT_CRITERIA,
        ).reshape(points.shape)

    def compute_rotation(self) -> np.ndarray:
        """Return the (3, 3) rotation from (right, down, forward) to (east, north, up)."""
        yaw, pitch, roll = np.radians([self.yaw or 0, self.pitch, self.roll])
        forward = np.array(
            [np.sin(yaw) * np.cos(pitch), np.cos(yaw) * np.cos(pitch), np.sin(pitch)]
        )
        level_right = np.array([np.cos(yaw), -np.sin(yaw), 0])
        right = np.cos(roll) * level_right + np.sin(roll) * np.cross(forward, level_right)
        return np.stack([right, np.cross(forward, right), forward], axis=1)

    def compute_ground_homography(self) -> np.ndarray:
        """Return the homography from normalized pixels to meters east and north of the nadir."""
        return self.compute_rotation() * [[self.altitude], [self.altitude], [-1]]

    def check_tilt(self) -> None:
        """Raise ``CameraMetadataError`` if the view is too oblique for a flat-ground model."""
        points = self.normalize_pixels(self.outline)
        rays = np.c_[points, np.ones(len(points))]
        sines = -rays @ self.compute_rotation()[2] / np.linalg.norm(rays, axis=1)
        if abs(self.pitch + 90) > MAX_TILT_DEGREES:
            raise CameraMetadataError(
                f'too oblique: over {MAX_TILT_DEGREES} degrees from nadir; pass --pitch if the '
                'tag is wrong'
            )
        if not sines.min() > math.sin(math.radians(_MIN_DEPRESSION_DEGREES)):
            raise CameraMetadataError(
                'too oblique: the horizon is in view; pass --pitch or --fov if the tags are wrong'
            )


def focal_length_from_35mm(millimeters: float, size: tuple[int, int]) -> float:
    """Convert a 35 mm equivalent focal length to pixels of an image of ``size``."""
    long_side, short_side = max(size), min(size)
    # A 16:9 image is a crop of a 4:3 sensor, whose diagonal the equivalent refers to.
    diagonal = 1.25 * long_side if long_side > 1.6 * short_side else math.hypot(*size)
    return millimeters * diagonal / _FILM_DIAGONAL_MM


def focal_length_from_fov(degrees: float, size: tuple[int, int]) -> float:
    """Convert a horizontal field of view to a focal length in pixels of an image of ``size``."""
    return size[0] / 2 / math.tan(math.radians(degrees) / 2)
