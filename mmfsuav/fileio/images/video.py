"""Reading video frames with PyAV, by exact index and timestamp."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from datetime import UTC, datetime
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

from mmfsuav.errors import InputError
from mmfsuav.fileio.images.video_index import (
    FrameIndex,
    PacketDecoder,
    count_declared_frames,
    get_frame_rate,
    load_frame_index,
    open_container,
)
from mmfsuav.utils.files import get_file_signature

VIDEO_SUFFIXES = (
    *('.mp4', '.mov', '.m4v', '.avi', '.mkv', '.webm'),
    *('.mts', '.m2ts', '.ts', '.mpg', '.mpeg', '.wmv'),
)
_MAX_FRAMES_TO_SKIP = 60  # decoding this many costs about as much as a seek
_SEEK_MARGINS_SECONDS = (0, 1, 4, 16, 64)
_READ_LOCK = threading.Lock()


class Frame(NamedTuple):
    index: int  # type: ignore[assignment]  # 0-based, in display order
    time: float  # seconds since the first frame
    pixels: np.ndarray  # (H, W, 3) BGR


class Video(AbstractContextManager['Video']):
    """A video file, with its rotation tag applied to the frames.

    Attributes:
        size: Width and height after rotation.
        frame_rate: Mean frames per second.
        creation_time: POSIX time from the container's metadata, or None.

    Raises:
        InputError: If ``path`` has no decodable video stream.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        with open_container(path) as container:
            first_frame = next(PacketDecoder(container).iter_frames(), None)
            if first_frame is None:
                raise InputError(f'{path}: cannot be read as a video (no frame can be decoded)')
            self.frame_rate = get_frame_rate(container)
            self.creation_time = _parse_time(container.metadata.get('creation_time', ''))
            self._declared_count = count_declared_frames(container)
        self._coded_size = first_frame.width, first_frame.height
        self._quarter_turns = round(first_frame.rotation / 90) % 4
        self.size = self._coded_size[::-1] if self._quarter_turns % 2 else self._coded_size
        self._decoder: PacketDecoder | None = None
        self._frames: Iterator[tuple[int, av.VideoFrame]] = iter(())
        self._next_index = 0
        self._corrupt_indices: list[int] = []

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def close(self) -> None:
        if self._decoder:
            self._decoder.container.close()
        self._decoder = None

    @property
    def frame_count(self) -> int:
        """The number of frames that a player shows. An MP4's comes from its header."""
        return self._declared_count or len(self._frame_index.times)

    @property
    def duration(self) -> float:
        """Seconds from the start of the first frame to the end of the last."""
        return float(self._frame_index.times[-1]) + 1 / self.frame_rate

    def iter_frames(self, step: int = 1) -> Iterator[Frame]:
        """Yield each frame whose index is a multiple of ``step``, skipping undecodable ones."""
        decoder = self._rewind()
        self._corrupt_indices, times = [], self._frame_index.times
        for index, frame in self._frames:
            self._corrupt_indices += range(self._next_index, index)
            is_first_error = decoder.has_errors and not self._corrupt_indices
            if frame.is_corrupt or frame.decode_error_flags or is_first_error:
                self._corrupt_indices.append(index)
            self._next_index = index + 1
            if index % step == 0:
                yield Frame(index, float(times[index]), self._to_pixels(frame))
        self._corrupt_indices += range(self._next_index, len(times))

    def check_not_truncated(self) -> None:
        """Raise an ``InputError`` if the file ends early, or ``iter_frames`` met corrupt frames."""
        frame_index, corrupt_indices = self._frame_index, self._corrupt_indices
        stored_count = len(frame_index.times)
        if frame_index.complete_count is not None:
            raise InputError(
                f'{self.path}: damaged after {stored_count - len(corrupt_indices)} of '
                f'{frame_index.complete_count} frames: the file is truncated. Copy it again'
            )
        if corrupt_indices:
            raise InputError(
                f'{self.path}: damaged after {corrupt_indices[0]} of {stored_count} frames: '
                f'{len(corrupt_indices)} frame(s) have decoding errors'
            )

    def read_frame(self, index: int) -> np.ndarray:
        """Return the BGR pixels of the frame with the 0-based ``index``."""
        if not 0 <= index < (stored_count := len(self._frame_index.times)):
            raise InputError(f'{self.path}: has no frame {index} (it has {stored_count} frames)')
        if not self._decoder or not 0 <= index - self._next_index <= _MAX_FRAMES_TO_SKIP:
            self._seek(index)
        for decoded_index, frame in self._frames:
            self._next_index = decoded_index + 1
            if decoded_index == index:
                return self._to_pixels(frame)
            if decoded_index > index:
                break
        raise InputError(f'{self.path}: frame {index} is damaged and cannot be decoded')

    @cached_property
    def _frame_index(self) -> FrameIndex:
        return load_frame_index(self.path)

    def _rewind(self) -> PacketDecoder:
        self.close()
        self._decoder = decoder = PacketDecoder(open_container(self.path))
        self._frames, self._next_index = self._frame_index.enumerate_frames(decoder), 0
        return decoder

    def _seek(self, index: int) -> None:
        """Position the decoder at a keyframe at or before ``index``."""
        frame_index = self._frame_index
        if frame_index.timestamps is None:
            if not self._decoder or index < self._next_index:
                self._rewind()
            return
        decoder = self._decoder or self._rewind()
        # Containers without a keyframe index land after the keyframe, so retry further back.
        for margin in _SEEK_MARGINS_SECONDS:
            if margin >= frame_index.times[index]:
                break
            timestamp = decoder.seek_keyframe(frame_index.timestamps[index], margin)
            if (keyframe_index := frame_index.indices.get(timestamp, index + 1)) <= index:
                self._frames = frame_index.enumerate_frames(decoder, keyframe_index)
                self._next_index = keyframe_index
                return
        self._rewind()

    def _to_pixels(self, frame: av.VideoFrame) -> np.ndarray:
        width, height = self._coded_size  # a stream may change its resolution
        pixels = frame.to_ndarray(width=width, height=height, format='bgr24')
        return np.ascontiguousarray(np.rot90(pixels, self._quarter_turns))


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def read_frame(path: Path, index: int) -> np.ndarray:
    """Return one frame's BGR pixels. Thread-safe; consecutive calls decode each frame once."""
    with _READ_LOCK:
        return _open_cached_video(path, get_file_signature(path)).read_frame(index)


@lru_cache(maxsize=1)
def _open_cached_video(path: Path, signature: str) -> Video:
    return Video(path)


def _parse_time(text: str) -> float | None:
    with suppress(ValueError):
        time = datetime.fromisoformat(text)
        return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
    return None
