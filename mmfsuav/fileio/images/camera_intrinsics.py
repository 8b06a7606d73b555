"""Focal length, principal point and lens distortion from a photo's tags."""

import math
from typing import NamedTuple

from mmfsuav.fileio.images.camera_pose import (
    CameraMetadataError,
    focal_length_from_35mm,
    focal_length_from_fov,
)
from mmfsuav.fileio.images.photo_tags import PhotoTags

_MM_PER_RESOLUTION_UNIT = {2: 25.4, 3: 10, 4: 1, 5: 0.001}
_MIN_SENSOR_WIDTH_MM = 3
_MIN_THERMAL_PIXEL_PITCH_MM = 0.01
_MAX_FOCAL_LENGTH_RATIO = 1.25  # between two tags that describe the same lens
_ASPECT_RATIO_TOLERANCE = 0.01
_SENSOR_ASPECT_RATIOS = 5 / 4, 4 / 3, 3 / 2, 16 / 9
_MIN_SENSOR_PIXELS = 640  # on the long side


class Intrinsics(NamedTuple):
    """The fields of ``CameraPose`` that describe the lens, for the image's actual size."""

    focal_length: float
    principal_point: tuple[float, float] = (0, 0)
    distortion: tuple[float, ...] = ()


def read_intrinsics(tags: PhotoTags, fov: float | None = None) -> Intrinsics:
    """Derive the intrinsics from the most precise tags that agree with the others.

    Args:
        tags: The photo's tags.
        fov: A horizontal field of view in degrees, which replaces the tags.

    Raises:
        CameraMetadataError: If the tags do not determine the focal length in pixels.
    """
    if fov is not None:
        return Intrinsics(focal_length_from_fov(fov, tags.size))
    if (tagged_size := _get_tagged_size(tags)) and not _has_aspect_ratio(
        tags.size, tagged_size[0] / tagged_size[1]
    ):
        raise CameraMetadataError('cropped: the EXIF size has another aspect ratio; pass --fov')
    zoom = max(tags.get_number('exif:DigitalZoomRatio') or 1, 1)
    intrinsics = _read_dji_calibration(tags) or _read_pix4d_calibration(tags)
    if equivalent_mm := tags.get_positive_number('exif:FocalLengthIn35mmFilm'):
        equivalent = focal_length_from_35mm(equivalent_mm, tags.size)
        optical = intrinsics.focal_length if intrinsics else _read_physical_focal_length(tags)
        # Some cameras include the digital zoom in the equivalent focal length, and some do not.
        if optical and zoom > _MAX_FOCAL_LENGTH_RATIO and _are_close(equivalent, optical * zoom):
            equivalent /= zoom
        if not (intrinsics and _are_close(equivalent, intrinsics.focal_length)):
            intrinsics = Intrinsics(equivalent)
    focal_length, (x, y), distortion = intrinsics or Intrinsics(_require_focal_length(tags))
    if tags.get_number('exif:Orientation') in range(2, 9):
        x = y = 0  # The offset refers to the unrotated sensor.
    return Intrinsics(zoom * focal_length, (zoom * x, zoom * y), distortion)


def is_full_frame(tags: PhotoTags) -> bool:
    """Return whether the image has the size that the camera recorded.

    An editor copies the tags to a crop as it does to a resized image, so no other size can be
    trusted. It may update or omit the EXIF size too, so the shape must also be a sensor's.
    """
    tagged_size = _get_tagged_size(tags)
    has_sensor_shape = any(_has_aspect_ratio(tags.size, ratio) for ratio in _SENSOR_ASPECT_RATIOS)
    if tagged_size is None:
        return has_sensor_shape and max(tags.size) >= _MIN_SENSOR_PIXELS
    return has_sensor_shape and tagged_size == (max(tags.size), min(tags.size))


def _read_dji_calibration(tags: PhotoTags) -> Intrinsics | None:
    """Read the calibration in pixels that DJI and Skydio write for the full-size image."""
    focal_length = tags.get_positive_number('CalibratedFocalLength', 'CalibratedFocalLength/X')
    full_width = (_get_tagged_size(tags) or (max(tags.size),))[0]
    center_x = tags.get_positive_number('CalibratedOpticalCenterX', 'CalibratedOpticalCenter/X')
    if center_x and not math.isclose(2 * center_x, full_width, rel_tol=0.05):
        full_width = 2 * center_x  # An editor has updated the EXIF size.
    scale = max(tags.size) / full_width
    values = tags.get_numbers('DewarpDataK6') or tags.get_numbers('DewarpData')
    if len(values) in (9, 12) and values[0] > 0 and tags.get_number('DewarpFlag') != 1:
        # DJI: fx, fy, cx and cy from the image center, then OpenCV's coefficients.
        offset = scale * values[2], scale * values[3]
        return Intrinsics(scale * (values[0] + values[1]) / 2, offset, _drop_zeros(values[4:]))
    if focal_length is None:
        return None
    if len(values) == 3 and tags.get_text('PhotoDewarpResult') == 'PHOTO_DEWARP_NONE':
        k1, k2, k3 = values  # Skydio
        return Intrinsics(scale * focal_length, distortion=_drop_zeros([k1, k2, 0, 0, k3]))
    return Intrinsics(scale * focal_length)


def _read_pix4d_calibration(tags: PhotoTags) -> Intrinsics | None:
    """Read the calibration in millimeters of Pix4D's ``Camera`` namespace."""
    focal_length_mm = tags.get_positive_number('Camera:PerspectiveFocalLength')
    if not (focal_length_mm and (pixels_per_mm := _read_pixels_per_mm(tags))):
        return None
    intrinsics = Intrinsics(focal_length_mm * pixels_per_mm)
    if len(point := tags.get_numbers('Camera:PrincipalPoint')) == 2:
        x, y = (mm * pixels_per_mm - side / 2 for mm, side in zip(point, tags.size, strict=True))
        if math.hypot(x, y) < 0.1 * max(tags.size):
            intrinsics = intrinsics._replace(principal_point=(x, y))
    if len(coefficients := tags.get_numbers('Camera:PerspectiveDistortion')) == 5:
        k1, k2, k3, p1, p2 = coefficients
        intrinsics = intrinsics._replace(distortion=_drop_zeros([k1, k2, p1, p2, k3]))
    return intrinsics


def _read_physical_focal_length(tags: PhotoTags) -> float | None:
    focal_length_mm = tags.get_positive_number('exif:FocalLength')
    pixels_per_mm = _read_pixels_per_mm(tags)
    return focal_length_mm * pixels_per_mm if focal_length_mm and pixels_per_mm else None


def _require_focal_length(tags: PhotoTags) -> float:
    if focal_length := _read_physical_focal_length(tags):
        return focal_length
    if not tags.get_positive_number('exif:FocalLength'):
        raise CameraMetadataError('no focal length; pass --fov')
    if tags.get_positive_number('exif:FocalPlaneXResolution'):
        raise CameraMetadataError(
            'FocalPlaneXResolution gives an implausible sensor size, as after resizing; pass --fov'
        )
    raise CameraMetadataError('no sensor size or 35 mm equivalent focal length; pass --fov')


def _read_pixels_per_mm(tags: PhotoTags) -> float | None:
    """Return the pixel density on the sensor at the image's actual size, if it is plausible."""
    resolution = tags.get_positive_number('exif:FocalPlaneXResolution')
    unit = _MM_PER_RESOLUTION_UNIT.get(int(tags.get_number('exif:FocalPlaneResolutionUnit') or 2))
    if not (resolution and unit):
        return None
    pixel_pitch = unit / resolution
    sensor_width = pixel_pitch * (_get_tagged_size(tags) or (max(tags.size),))[0]
    if sensor_width < _MIN_SENSOR_WIDTH_MM and pixel_pitch < _MIN_THERMAL_PIXEL_PITCH_MM:
        return None
    return max(tags.size) / sensor_width


def _get_tagged_size(tags: PhotoTags) -> tuple[float, float] | None:
    """Return the long and the short side according to EXIF."""
    width = tags.get_positive_number('exif:ExifImageWidth')
    height = tags.get_positive_number('exif:ExifImageHeight')
    return (max(width, height), min(width, height)) if width and height else None


def _has_aspect_ratio(size: tuple[int, int], ratio: float) -> bool:
    return math.isclose(max(size) / min(size), ratio, rel_tol=_ASPECT_RATIO_TOLERANCE)


def _are_close(first: float, second: float) -> bool:
    return max(first, second) < _MAX_FOCAL_LENGTH_RATIO * min(first, second)


def _drop_zeros(coefficients: list[float]) -> tuple[float, ...]:
    return tuple(coefficients) if any(coefficients) else ()
