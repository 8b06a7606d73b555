"""Reading the flight telemetry that DJI drones write to a subtitle file beside each video.

DJI does not document the format. The fields here are those in files from its Phantom, Mavic, Mini,
Air and Matrice series.
"""

import math
import re
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

from mmfsuav.errors import InputError

_MAX_FILE_BYTES = 256 << 20  # over three hours at 60 entries per second
_NUMBER = r'[-+]?\d+(?:\.\d+)?'
_FIELD = re.compile(
    r'\b(latitude|longitude|rel_alt|barometer|hb|gb_yaw|gb_pitch|gb_roll|focal_len|dzoom_ratio)'
    rf'\s*:\s*({_NUMBER})|(?<![\w.])(h) ({_NUMBER})m\b'
)
_TRIPLE = rf'\s*\(\s*({_NUMBER})[^,\d]*,\s*({_NUMBER})[^,\d]*,\s*({_NUMBER})'
_POSITION, _GIMBAL = re.compile(rf'\b(?:gps|rtk){_TRIPLE}(m?)'), re.compile(rf'\bg\.pry{_TRIPLE}')


class Telemetry(NamedTuple):
    """(N,) arrays over the entries with a GPS fix. A field that an entry lacks is NaN."""

    times: np.ndarray  # seconds in the video
    longitudes: np.ndarray
    latitudes: np.ndarray
    altitudes: np.ndarray  # meters above the takeoff point
    yaws: np.ndarray  # of the gimbal, in degrees clockwise from north
    pitches: np.ndarray  # degrees above the horizon
    rolls: np.ndarray
    focal_lengths: np.ndarray  # 35 mm equivalent in millimeters, including digital zoom


def find_telemetry_file(video_path: Path) -> Path | None:
    paths = (video_path.with_suffix(suffix) for suffix in ('.SRT', '.srt', '.Srt'))
    return next(filter(Path.is_file, paths), None)


def has_telemetry(video_path: Path) -> bool:
    return find_telemetry_file(video_path) is not None


def read_telemetry(path: Path) -> Telemetry:
    """Parse a subtitle file. Raises an ``InputError`` with only the reason if it is unusable."""
    rows = []
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise InputError(f'{path.name} exceeds the limit of {_MAX_FILE_BYTES >> 20} MB')
        with av.open(str(path.absolute()), 'r', format='srt') as container:
            for packet in container.demux():
                fields = _parse_entry(bytes(packet).decode(errors='replace').lower())
                if fields and packet.pts is not None:
                    rows.append([packet.pts * float(packet.time_base), *fields])
    except (av.FFmpegError, OSError) as error:
        raise InputError(f'{path.name} cannot be read as subtitles: {error.strerror}') from error
    if not rows:
        raise InputError(f'{path.name} has no entry with a GPS position')
    return Telemetry(*np.array(rows).T)


def _parse_entry(text: str) -> list[float] | None:
    fields = {match[1] or match[3]: match[2] or match[4] for match in _FIELD.finditer(text)}
    if position := _POSITION.search(text):
        # The Matrice series writes the latitude first, and a unit after the third value.
        names = ('latitude', 'longitude') if position[4] else ('longitude', 'latitude')
        fields |= dict(zip(names, position.groups(), strict=False))
    if gimbal := _GIMBAL.search(text):
        fields |= dict(zip(('gb_pitch', 'gb_roll', 'gb_yaw'), gimbal.groups(), strict=True))

    def get_value(*names: str) -> float:
        return next((float(fields[name]) for name in names if name in fields), math.nan)

    longitude, latitude = get_value('longitude'), get_value('latitude')
    if not (abs(longitude) <= 180 and abs(latitude) < 90 and (longitude or latitude)):
        return None  # a drone without a fix writes zeros
    # Older firmware writes integers: 240 for 24 mm, and 10000 for no zoom. Newer firmware writes
    # decimals, and includes the zoom in the focal length.
    focal_length, zoom = get_value('focal_len'), get_value('dzoom_ratio')
    if focal_length >= 100 and fields['focal_len'].isdigit():
        focal_length *= (zoom / 10_000 if zoom >= 10_000 else 1) / 10
    return [
        longitude,
        latitude,
        get_value('rel_alt', 'h', 'barometer', 'hb'),
        *map(get_value, ('gb_yaw', 'gb_pitch', 'gb_roll')),
        focal_length if focal_length > 0 else math.nan,
    ]
