"""The camera pose at each frame of a video, from its telemetry and its camera motion."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from mmfsuav.errors import InputError
from mmfsuav.fileio.images.camera_pose import (
    CameraMetadataError,
    CameraOverrides,
    CameraPose,
    focal_length_from_35mm,
    focal_length_from_fov,
)
from mmfsuav.fileio.images.georeference import wgs84_to_local
from mmfsuav.fileio.images.video_telemetry import Telemetry, find_telemetry_file, read_telemetry
from mmfsuav.structures import AnnotatedImage
from mmfsuav.survey.tracking.camera_motion import CameraPath, MotionStatus, warp_points
from mmfsuav.survey.tracking.video_detection import CameraMotion

_MAX_ENTRY_DISTANCE_SECONDS = 1.5
_MIN_ALTITUDE_METERS = 1
_BASELINE_SECONDS, _SMOOTHING_SECONDS = 5, 60
_MIN_TRAVEL_METERS = 10
_MIN_CORRELATION = 0.9  # between the displacements from GPS and from the camera motion
_MAX_SCALE_ERROR = 0.25


class FramePoses(NamedTuple):
    poses: dict[int, CameraPose]  # by frame index
    notes: list[str]


def locate_frames(
    frames: Sequence[AnnotatedImage], motion: CameraMotion, overrides: CameraOverrides
) -> FramePoses:
    """Return the poses of one video's ``frames``, if a DJI subtitle file lies beside it.

    Where the telemetry has no yaw or focal length, they follow from comparing the GPS track with
    the motion of the ground in the image.
    """
    if not frames or not (path := find_telemetry_file(frames[0].path)):
        return FramePoses({}, [])
    try:
        telemetry = _resample_telemetry(read_telemetry(path), motion.path.times)
    except InputError as error:
        return FramePoses({}, [f'tracks have no map position, as {error}.'])
    size = frames[0].width, frames[0].height
    altitudes, pitches = telemetry.altitudes, telemetry.pitches
    focal_lengths = focal_length_from_35mm(1, size) * telemetry.focal_lengths
    if overrides.height is not None:
        altitudes = np.full_like(altitudes, overrides.height)
    if overrides.pitch is not None:
        pitches = np.full_like(pitches, overrides.pitch)
    if overrides.fov is not None:
        focal_lengths = np.full_like(focal_lengths, focal_length_from_fov(overrides.fov, size))
    telemetry = telemetry._replace(
        altitudes=altitudes, pitches=pitches, focal_lengths=focal_lengths
    )
    estimates = np.concatenate(
        [
            _fit_image_to_ground(
                Telemetry(*(column[shot] for column in telemetry)),
                motion.path.slice_frames(shot),
                size,
            )
            for shot in motion.path.list_shots()
        ]
    )

    poses, reasons = {}, Counter[str]()
    for index in (frame.frame or 0 for frame in frames):
        row = np.searchsorted(motion.frame_indices, index)
        try:
            entry = Telemetry(*(column[row] for column in telemetry))
            poses[index] = _build_pose(entry, complex(estimates[row]), size)
        except CameraMetadataError as error:
            reasons[str(error)] += 1
    note = f'{len(poses)} of {len(frames)} frames were located from {path.name}'
    if any(pose.is_pitch_assumed for pose in poses.values()):
        note += ', which has no gimbal pitch; a nadir view is assumed unless --pitch is given'
    notes = [f'{count} frames have no map position ({why}).' for why, count in reasons.items()]
    return FramePoses(poses, [f'{note}.', *notes])


def _resample_telemetry(telemetry: Telemetry, times: np.ndarray) -> Telemetry:
    """Interpolate each field at ``times``, with NaN where no entry is near."""
    columns = []
    for name, values in list(telemetry._asdict().items())[1:]:
        entry_times, values = telemetry.times[~np.isnan(values)], values[~np.isnan(values)]
        if not len(values):
            columns.append(np.full(len(times), np.nan))
            continue
        nearest = np.interp(times, entry_times, np.arange(len(values))).round().astype(int)
        is_near = np.abs(entry_times[nearest] - times) <= _MAX_ENTRY_DISTANCE_SECONDS
        if name in ('longitudes', 'yaws', 'rolls'):
            unwrapped = np.interp(times, entry_times, np.unwrap(values, period=360))
            resampled = (unwrapped + 180) % 360 - 180
        else:
            resampled = np.interp(times, entry_times, values)
        columns.append(np.where(is_near, resampled, np.nan))
    return Telemetry(times, *columns)


def _fit_image_to_ground(
    telemetry: Telemetry, path: CameraPath, size: tuple[int, int]
) -> np.ndarray:
    """Return ``exp(-i yaw) / focal_length`` at each frame of a shot, or NaN if it is undetermined.

    As complex numbers, ``east + i north`` equals ``right + i up`` in the image times the altitude
    times that value.
    """
    undetermined = np.full(len(path.times), np.nan, complex)
    degrees = np.stack([telemetry.longitudes, telemetry.latitudes], axis=1)
    is_valid = np.isfinite(degrees).all(axis=1) & (telemetry.altitudes >= _MIN_ALTITUDE_METERS)
    if is_valid.sum() < 2:
        return undetermined
    center = np.divide(size, 2)
    shifts, rights = (
        (warp_points(center + offset, path.homographies) - center) @ [1, -1j]
        for offset in ([0, 0], [1, 0])
    )
    headings = np.exp(-1j * np.cumsum(np.angle(rights - shifts)))
    # At a pitch p, the ground is at the altitude over sin p, and is foreshortened by sin p.
    sines = np.sin(np.radians(-np.nan_to_num(telemetry.pitches, nan=-90))).clip(min=0.1)
    steps = (shifts.real + 1j * shifts.imag / sines) / sines * headings * telemetry.altitudes
    image_positions = -np.cumsum(np.where(is_valid, steps, 0))
    ground_positions = np.zeros(len(is_valid), complex)
    origin = tuple(degrees[is_valid][0])
    ground_positions[is_valid] = wgs84_to_local(degrees[is_valid], origin) @ [1, 1j]

    interval = float(np.median(np.diff(path.times)))
    lag = max(min(round(_BASELINE_SECONDS / interval), len(is_valid) // 2), 1)
    failure_counts = np.cumsum(~is_valid | (path.statuses == MotionStatus.FAILED))
    is_usable = is_valid[:-lag] & (failure_counts[lag:] == failure_counts[:-lag])
    image, ground = (
        np.pad(is_usable * (positions[lag:] - positions[:-lag]), (lag // 2, lag - lag // 2))
        for positions in (image_positions, ground_positions)
    )
    # A moving window follows the drift in `headings`. The mean takes over while the drone hovers.
    product, image_power, ground_power = (
        scipy.ndimage.uniform_filter1d(values, max(round(_SMOOTHING_SECONDS / interval), 1))
        + 0.1 * values.mean()
        for values in (ground * image.conj(), np.abs(image) ** 2, np.abs(ground) ** 2)
    )
    travel = np.abs(ground_positions[is_valid]).max()
    if travel < _MIN_TRAVEL_METERS or not image_power.min() > 0:
        return undetermined
    is_consistent = np.abs(product) ** 2 > _MIN_CORRELATION**2 * image_power * ground_power
    return np.where(is_consistent, headings * product / image_power, np.nan)


def _build_pose(entry: Telemetry, estimate: complex, size: tuple[int, int]) -> CameraPose:
    _, longitude, latitude, altitude, yaw, pitch, roll, focal_length = map(float, entry)
    if math.isnan(longitude + latitude):
        raise CameraMetadataError('no GPS position')
    if not altitude >= _MIN_ALTITUDE_METERS:
        raise CameraMetadataError('no altitude above the ground; pass --height')
    if math.isnan(yaw):
        yaw = -float(np.angle(estimate, deg=True))
    if math.isnan(yaw):
        raise CameraMetadataError('no gimbal yaw, and the GPS track does not determine it')
    if math.isnan(focal_length):
        focal_length = 1 / abs(estimate)
    if math.isnan(focal_length):
        raise CameraMetadataError('no focal length; pass --fov')
    is_pitch_assumed = math.isnan(pitch)
    if is_pitch_assumed and abs(abs(estimate) * focal_length - 1) > _MAX_SCALE_ERROR:
        raise CameraMetadataError(
            "the ground's motion does not fit a nadir view from the recorded altitude; pass "
            '--pitch or --height'
        )
    pose = CameraPose(
        longitude,
        latitude,
        altitude,
        focal_length,
        size,
        yaw,
        -90 if is_pitch_assumed else pitch,
        0 if math.isnan(roll) else roll,
        is_pitch_assumed=is_pitch_assumed,
    )
    pose.check_tilt()
    return pose
