"""Synthetic survey flights: overlapping photos of one scene, tagged as a DJI camera tags them."""

import math
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image

from mmfsuav.fileio.images.camera_pose import CameraPose, focal_length_from_35mm
from mmfsuav.fileio.images.georeference import local_to_wgs84

ORIGIN = -3.2, 55.9  # the longitude and latitude of a scene's top left corner
_FOCAL_LENGTH_35MM = 24
_PHOTO_INTERVAL_SECONDS = 2
_START_SECONDS = (datetime(2026, 5, 1, 10) - datetime.min).total_seconds()


class FlightPlan(NamedTuple):
    """Parallel lines, flown alternately north and south."""

    photo_size: tuple[int, int] = (400, 300)
    gsd: float = 0.1  # of the scene and the photos, in meters per pixel
    overlap: float = 0.7  # between neighboring photos, along and across the lines
    gps_error: float = 2.0  # standard deviation along each axis, in meters
    yaw_error: float = 3.0  # standard deviation, in degrees
    tilt_error: float = 0.5  # the same for the pitch
    reverses_yaw: bool = False  # the yaw tag is wrong by 180 degrees on every fourth line
    seed: int = 0


class Exposure(NamedTuple):
    """One photo of a flight."""

    tagged_pose: CameraPose  # with the plan's errors
    to_scene: np.ndarray  # the true homography from the photo's pixels to the scene's


def iter_exposures(scene_size: tuple[int, int], plan: FlightPlan) -> Iterator[Exposure]:
    """Yield the exposures that cover a scene of ``scene_size`` pixels, in order of capture."""
    rng = np.random.default_rng(plan.seed)
    focal_length = focal_length_from_35mm(_FOCAL_LENGTH_35MM, plan.photo_size)
    camera = CameraPose(0, 0, focal_length * plan.gsd, focal_length, plan.photo_size)
    to_rays = np.linalg.inv(
        [[focal_length, 0, camera.size[0] / 2], [0, focal_length, camera.size[1] / 2], [0, 0, 1]]
    )
    xs, ys = (
        np.linspace(
            side / 4, total - side / 4, math.ceil((total / side - 0.5) / (1 - plan.overlap)) + 1
        )
        for total, side in zip(scene_size, plan.photo_size, strict=True)
    )
    time = _START_SECONDS
    for line_index, x in enumerate(xs):
        for y in ys if line_index % 2 else ys[::-1]:
            yaw = 180 * (line_index % 2) + rng.uniform(-10, 10)
            true_pose = camera._replace(yaw=yaw, pitch=rng.normal(-90, plan.tilt_error))
            to_pixels = np.array([[1 / plan.gsd, 0, x], [0, -1 / plan.gsd, y], [0, 0, 1]])
            position = plan.gsd * np.array([x, -y]) + rng.normal(0, plan.gps_error, 2)
            longitude, latitude = local_to_wgs84(position, ORIGIN).tolist()
            yaw += rng.normal(0, plan.yaw_error) + 180 * (plan.reverses_yaw and line_index % 4 == 1)
            yield Exposure(
                camera._replace(longitude=longitude, latitude=latitude, yaw=yaw, time=time),
                to_pixels @ true_pose.compute_ground_homography() @ to_rays,
            )
            time += _PHOTO_INTERVAL_SECONDS


def write_flight(
    output_directory: Path, scene: np.ndarray | Callable[[int], np.ndarray], plan: FlightPlan
) -> list[Path]:
    """Photograph a scene.

    Args:
        output_directory: Where to write the JPEG files.
        scene: (H, W, 3) BGR pixels, or a function that returns them for each photo's index.
        plan: The flight lines and the errors of the tags.

    Returns:
        The photos, in order of capture.
    """
    get_scene = scene if callable(scene) else lambda index: scene
    height, width = get_scene(0).shape[:2]
    # OpenCV's integer coordinates are the centers of pixels.
    to_corners = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])
    paths = []
    for index, (pose, to_scene) in enumerate(iter_exposures((width, height), plan)):
        scene_pixels = get_scene(index)
        pixels = cv2.warpPerspective(
            scene_pixels,
            np.linalg.inv(to_corners) @ to_scene @ to_corners,
            plan.photo_size,
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderValue=cv2.mean(scene_pixels),
        )
        paths.append(output_directory / f'DJI_{index:04}.jpg')
        write_photo(paths[-1], pixels, pose)
    return paths


def write_photo(path: Path, pixels: np.ndarray, pose: CameraPose) -> None:
    """Write BGR ``pixels`` as a JPEG with DJI's tags for ``pose``, and a 24 mm equivalent lens."""
    exif = Image.Exif()
    tags = exif.get_ifd(ExifTags.IFD.Exif)
    tags[ExifTags.Base.FocalLengthIn35mmFilm] = _FOCAL_LENGTH_35MM
    tags[ExifTags.Base.ExifImageWidth], tags[ExifTags.Base.ExifImageHeight] = pose.size
    if pose.time is not None:
        time = datetime.min + timedelta(seconds=pose.time)
        tags[ExifTags.Base.DateTimeOriginal] = f'{time:%Y:%m:%d %H:%M:%S}'
    gps = exif.get_ifd(ExifTags.IFD.GPSInfo)
    for tag, degrees, hemispheres in (
        (ExifTags.GPS.GPSLongitude, pose.longitude, 'EW'),
        (ExifTags.GPS.GPSLatitude, pose.latitude, 'NS'),
    ):
        minutes, seconds = divmod(3600 * abs(degrees), 60)
        gps[tag - 1], gps[tag] = hemispheres[degrees < 0], (*divmod(minutes, 60), round(seconds, 5))
    properties = dict(
        RelativeAltitude=pose.altitude, GimbalYawDegree=pose.yaw, GimbalPitchDegree=pose.pitch
    )
    attributes = ' '.join(
        f'drone-dji:{name}="{value:+.2f}"'
        for name, value in properties.items()
        if value is not None
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    xmp = f'<rdf:Description {attributes}/>'.encode()
    Image.fromarray(pixels[..., ::-1]).save(path, quality=95, exif=exif, xmp=xmp)
