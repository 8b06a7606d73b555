"""The single pass over a video that detects objects and estimates the camera motion."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from tqdm import tqdm

from mmfsuav.errors import InputError
from mmfsuav.fileio.images.video import Frame, Video
from mmfsuav.structures import AnnotatedImage, Box
from mmfsuav.survey.tracking.camera_motion import CameraMotionEstimator, CameraPath, MotionImage
from mmfsuav.utils.prefetch import prefetch_items

_MIN_MOTION_FRAME_RATE = 9.9  # camera motion is also estimated between the processed frames


class CameraMotion(NamedTuple):
    """What tracking needs of a video, apart from its boxes."""

    path: CameraPath
    frame_indices: list[int]  # in the video, of each entry of `path`
    first_image: MotionImage
    last_image: MotionImage
    frame_rate: float
    duration: float  # seconds
    creation_time: float | None  # POSIX time


class VideoResult(NamedTuple):
    frames: list[AnnotatedImage]
    motion: CameraMotion | None  # None without tracking, or if no frame was processed
    failure: str | None  # `frames` are valid even then


def detect_in_video(
    video: Video,
    detect: Callable[[Frame], Iterable[Box]],
    *,
    frame_step: int = 1,
    track: bool = True,
    hide_progress: bool | None = True,
) -> VideoResult:
    """Run a detector on a video, while a thread decodes the next frame.

    Args:
        video: The open video.
        detect: Returns the boxes of a frame.
        frame_step: ``detect`` gets each frame whose index is a multiple of this.
        track: Whether to estimate the camera motion, which ``track_videos`` needs.
        hide_progress: Whether to hide the progress bar. None hides it outside a terminal.

    Returns:
        The frames that could be processed, and the message of an ``InputError`` if one occurred.
    """
    max_step = min(max(int(video.frame_rate / _MIN_MOTION_FRAME_RATE), 1), frame_step)
    motion_step = max(step for step in range(1, max_step + 1) if frame_step % step == 0)
    estimator, motion_indices = CameraMotionEstimator(), []

    def iter_selected_frames() -> Iterator[Frame]:
        for frame in video.iter_frames(motion_step if track else frame_step):
            if track:
                estimator.add_frame(frame.pixels, frame.time)
                motion_indices.append(frame.index)
            if frame.index % frame_step == 0:
                yield frame

    frames, failure = [], None
    try:
        total = -(-video.frame_count // frame_step)
        with prefetch_items(iter_selected_frames()) as selected:
            for frame in tqdm(selected, None, total, False, unit='frame', disable=hide_progress):
                image = AnnotatedImage(video.path, *video.size, tuple(detect(frame)), frame.index)
                frames.append(image._replace(time=round(frame.time, 4)))
        video.check_not_truncated()
    except InputError as error:
        failure = str(error)
    if not (frames and estimator.first_image and estimator.last_image):
        return VideoResult(frames, None, failure)
    motion = CameraMotion(
        estimator.get_path(),
        motion_indices,
        estimator.first_image,
        estimator.last_image,
        video.frame_rate,
        video.duration,
        video.creation_time,
    )
    return VideoResult(frames, motion, failure)
