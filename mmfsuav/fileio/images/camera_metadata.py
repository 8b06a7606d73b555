"""Camera poses from the EXIF and XMP conventions of drone makers."""

import re
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import scipy  # Its subpackages load on first use, which keeps the command's startup fast.

from mmfsuav.fileio.images.camera_intrinsics import is_full_frame, read_intrinsics
from mmfsuav.fileio.images.camera_pose import CameraMetadataError, CameraOverrides, CameraPose
from mmfsuav.fileio.images.photo_tags import PhotoTags, read_photo_tags

_MIN_ALTITUDE_METERS = 1
_NO_OVERRIDES = CameraOverrides()
_ALTITUDE_TAGS = 'Camera:AboveGroundAltitude', 'AboveGroundAltitude', 'RelativeAltitude'
# DJI and Autel, Parrot, Skydio.
_GIMBAL_TAG_PATTERNS = 'Gimbal{}Degree', 'Camera{}Degree', 'CameraOrientationNED/{}'
_ANGLE_NAMES = 'Yaw', 'Pitch', 'Roll'
_SENSOR_TAGS = (
    ('exif:Model', 'Model'),
    ('ImageSource', 'CameraSource'),
    ('Camera:BandName', 'BandName', 'Camera:RigCameraIndex'),
)
# As in DJI_0001_T and DJI_0001_MS_NIR.
_SENSOR_SUFFIX = re.compile(r'\d_([a-z][a-z_]*)$', re.IGNORECASE)


class MissingPositionError(CameraMetadataError):
    """The file is not a photo with a GPS position."""


class _Attitude(NamedTuple):
    yaw: float | None
    pitch: float | None
    roll: float


def read_camera_pose(path: Path, overrides: CameraOverrides = _NO_OVERRIDES) -> CameraPose:
    """Read the pose of the camera that took a photo.

    Args:
        path: An image file.
        overrides: Values that replace those in the tags.

    Returns:
        The pose, with intrinsics for the image's actual size. Without a pitch, it is nadir.

    Raises:
        MissingPositionError: If the file has no GPS position.
        CameraMetadataError: If it has one, but cannot be located on the ground.
    """
    return _build_pose(path, read_photo_tags(path), overrides)


def read_photo_gsd(path: Path) -> float | None:
    """Return the ground sample distance in meters per pixel, if the photo's tags are reliable.

    Returns None for a photo that may have been cropped or resized since it was taken.
    """
    tags = read_photo_tags(path)
    with suppress(CameraMetadataError):
        if tags and is_full_frame(tags):
            return _build_pose(path, tags, _NO_OVERRIDES).gsd
    return None


def _build_pose(path: Path, tags: PhotoTags | None, overrides: CameraOverrides) -> CameraPose:
    if tags is None or (position := _read_position(tags)) is None:
        raise MissingPositionError('no GPS position')
    tagged_altitudes = (tags.get_number(name) or 0 for name in _ALTITUDE_TAGS)
    altitude = overrides.height or next(
        (value for value in tagged_altitudes if value >= _MIN_ALTITUDE_METERS), None
    )
    if altitude is None:
        raise CameraMetadataError('no altitude above the ground; pass --height')
    yaw, pitch, roll = _read_attitude(tags, overrides.pitch)
    intrinsics = read_intrinsics(tags, overrides.fov)
    pose = CameraPose(
        *position,
        altitude,
        intrinsics.focal_length,
        tags.size,
        yaw,
        -90 if pitch is None else pitch,
        roll,
        time=_read_time(tags),
        sensor=_describe_sensor(path, tags),
        principal_point=intrinsics.principal_point,
        distortion=intrinsics.distortion,
        is_pitch_assumed=pitch is None,
    )
    pose.check_tilt()
    return pose


def _read_position(tags: PhotoTags) -> tuple[float, float] | None:
    degrees = []
    for name in ('exif:GPSLongitude', 'exif:GPSLatitude'):
        if not (parts := tags.get_numbers(name)):
            return None
        sign = -1 if tags.get_text(f'{name}Ref').upper().startswith(('S', 'W')) else 1
        degrees.append(sign * sum(part / 60**index for index, part in enumerate(parts)))
    longitude, latitude = degrees
    # A receiver without a fix writes zeros.
    is_valid = abs(longitude) <= 180 and abs(latitude) < 90 and any(degrees)
    return (longitude, latitude) if is_valid else None


def _read_attitude(tags: PhotoTags, pitch_override: float | None) -> _Attitude:
    heading = tags.get_number('FlightYawDegree', 'exif:GPSImgDirection')
    for pattern in _GIMBAL_TAG_PATTERNS:
        yaw, pitch, roll = (tags.get_number(pattern.format(name)) for name in _ANGLE_NAMES)
        if yaw or pitch or roll:  # A gimbal that reports no angles writes three zeros.
            pitch = pitch if pitch_override is None else pitch_override
            return _Attitude(heading if yaw is None else yaw, pitch, roll or 0)
    yaw, pitch, roll = (tags.get_number(f'Camera:{name}') for name in _ANGLE_NAMES)
    yaw = heading if yaw is None else yaw
    if pitch is None or pitch_override is not None:
        return _Attitude(yaw, pitch_override, 0)
    # Pix4D's angles are those of an airframe that carries a nadir camera, with the top of the
    # image toward its nose. SenseFly's roll has the opposite sign.
    roll_sign = -1 if tags.get_text('exif:Make').lower() == 'sensefly' else 1
    from_euler = scipy.spatial.transform.Rotation.from_euler
    airframe = from_euler('ZYX', [yaw or 0, pitch, roll_sign * (roll or 0)], degrees=True)
    camera = airframe * from_euler('Y', -90, degrees=True)
    angles = camera.as_euler('ZYX', degrees=True, suppress_warnings=True).tolist()
    return _Attitude(*angles) if yaw is not None else _Attitude(None, pitch - 90, 0)


def _read_time(tags: PhotoTags) -> float | None:
    with suppress(ValueError):
        time = datetime.strptime(tags.get_text('exif:DateTimeOriginal'), '%Y:%m:%d %H:%M:%S')
        return (time - datetime.min).total_seconds()
    return None


def _describe_sensor(path: Path, tags: PhotoTags) -> str:
    """Return a description that differs between the cameras and the bands of one aircraft."""
    parts = [tags.get_text(*names) for names in _SENSOR_TAGS]
    if suffix := _SENSOR_SUFFIX.search(path.stem):
        parts.append(f'_{suffix[1]}')
    parts.append(f'{max(tags.size)}x{min(tags.size)}')
    if millimeters := tags.get_positive_number('exif:FocalLengthIn35mmFilm', 'exif:FocalLength'):
        parts.append(f'{millimeters:.0f} mm')
    return ' '.join(filter(None, parts))
