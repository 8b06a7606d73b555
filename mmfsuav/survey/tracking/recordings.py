"""Finding the video files into which a camera has split one recording."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mmfsuav.structures import AnnotatedImage
from mmfsuav.survey.tracking.camera_motion import CameraPath, register_images, warp_points
from mmfsuav.survey.tracking.video_detection import CameraMotion

type DetectedVideos = Mapping[Path, tuple[Sequence[AnnotatedImage], CameraMotion]]

_MAX_CLOCK_GAP_SECONDS = 5
_MAX_SHIFT_RATIO = 0.15  # of the frame's diagonal, between two files
_MAX_FRAME_RATE_ERROR = 0.01
# GoPro puts the chapter before the recording's number, and older models call chapter 0 "GOPR".
_GOPRO_STEM = re.compile(r'g(?:opr|[a-z](\d\d))(\d{4})')


class Recording(NamedTuple):
    """Consecutive files on one time axis."""

    start_times: dict[Path, float]  # of each file, in seconds
    frames: list[AnnotatedImage]  # with their times in their own files
    path: CameraPath  # at `frames`


def group_recordings(videos: DetectedVideos) -> list[Recording]:
    """Join each file to the preceding one in its numbered series, if it continues the scene."""
    groups: list[dict[Path, np.ndarray]] = []
    previous = None
    for path in sorted(videos, key=_get_series_key):
        transition = None
        if previous and _get_series_key(previous)[0] == _get_series_key(path)[0]:
            transition = _find_transition(videos[previous][1], videos[path][1])
        if transition is None:
            groups.append({})
        groups[-1][path], previous = np.eye(3) if transition is None else transition, path
    input_order = {path: index for index, path in enumerate(videos)}
    groups.sort(key=lambda group: min(map(input_order.__getitem__, group)))
    return [_concatenate_videos(videos, group) for group in groups]


def _get_series_key(path: Path) -> tuple[tuple[str, ...], list[int]]:
    """Return what the files of a series share, and the numbers that order them."""
    stem, location = path.stem.lower(), (str(path.parent), path.suffix.lower())
    if match := _GOPRO_STEM.fullmatch(stem):
        return (*location, match[2]), [int(match[1] or 0)]
    return (*location, re.sub(r'\d+', '0', stem)), list(map(int, re.findall(r'\d+', stem)))


def _find_transition(first: CameraMotion, second: CameraMotion) -> np.ndarray | None:
    """Return the homography from the end of ``first`` to ``second``, if they are consecutive."""
    end, start = first.last_image, second.first_image
    if (end.pixels.shape, end.downscale) != (start.pixels.shape, start.downscale):
        return None
    if abs(first.frame_rate / second.frame_rate - 1) > _MAX_FRAME_RATE_ERROR:
        return None
    if first.creation_time is not None and second.creation_time is not None:
        # A camera may stamp a file with the recording's start, the file's start or the file's end.
        elapsed = second.creation_time - first.creation_time
        errors = np.abs(elapsed - np.array([0, first.duration, second.duration]))
        if errors.min() > _MAX_CLOCK_GAP_SECONDS:
            return None
    if (homography := register_images(end, start)) is None:
        return None
    size = np.array(start.pixels.shape[::-1]) * start.downscale
    shift = np.linalg.norm(warp_points(size / 2, homography) - size / 2)
    return homography if shift < _MAX_SHIFT_RATIO * np.linalg.norm(size) else None


def _concatenate_videos(videos: DetectedVideos, transitions: dict[Path, np.ndarray]) -> Recording:
    start_times, frames, paths, indices = {}, list[AnnotatedImage](), [], []
    start_time, start_index = 0.0, 0
    for file_path, transition in transitions.items():
        file_frames, motion = videos[file_path]
        homographies = np.concatenate([transition[None], motion.path.homographies[1:]])
        paths.append((start_time + motion.path.times, homographies, motion.path.statuses))
        frame_indices = [frame.frame or 0 for frame in file_frames]
        indices.append(start_index + np.searchsorted(motion.frame_indices, frame_indices))
        frames += file_frames
        start_times[file_path] = start_time
        start_time, start_index = start_time + motion.duration, start_index + len(homographies)
    path = CameraPath(*map(np.concatenate, zip(*paths, strict=True)))
    return Recording(start_times, frames, path.select_frames(np.concatenate(indices)))
