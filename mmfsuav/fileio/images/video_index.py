"""The mapping between a video's frame indices and its timestamps, for any container."""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import NamedTuple, cast

import av
import numpy as np
from av.container import InputContainer

from mmfsuav.errors import InputError
from mmfsuav.utils.files import get_file_signature

# Excludes playlist formats, with which a file makes FFmpeg open other files or URLs.
_DEMUXERS = 'mov,avi,matroska,mpegts,mpeg,asf,flv,mxf,h264,hevc,m4v,mpegvideo,mjpeg'
_MPEG_STREAM_FORMATS = 'mpegts', 'mpeg'
_DEFAULT_FRAME_RATE = 30.0
_PROBE_FRAME_COUNT = 16
_MIN_DURATION_TOLERANCE_SECONDS = 0.1  # covers an audio codec's padding
_TRANSPORT_PACKET_SIZES = 188, 192, 204
_MIN_INTERVAL_SECONDS, _MAX_REORDER_SECONDS = 1e-4, 1
_MAX_STREAM_GAP_SECONDS = 10  # in an MPEG stream, a longer gap is a clock discontinuity


def open_container(path: Path) -> InputContainer:
    """Open a local file that has a video stream, or raise an ``InputError``."""
    options = dict(protocol_whitelist='file', format_whitelist=_DEMUXERS)
    try:
        container = av.open(str(path.absolute()), 'r', container_options=options)
    except av.FFmpegError as error:
        raise InputError(f'{path}: cannot be read as a video ({error.strerror})') from error
    if not container.streams.video or container.streams.video[0].cctx is None:
        container.close()
        raise InputError(f'{path}: cannot be read as a video (no supported video stream)')
    return container


def get_frame_rate(container: InputContainer) -> float:
    stream = container.streams.video[0]
    return float(stream.average_rate or stream.guessed_rate or _DEFAULT_FRAME_RATE)


def count_declared_frames(container: InputContainer) -> int | None:
    """Return the frame count of an MP4's sample table, less the frames that its edit list hides."""
    if not container.format.name.startswith('mov'):
        return None
    entries = container.streams.video[0].index_entries
    return sum(entry.size > 0 and not entry.is_discard for entry in entries)


class PacketDecoder:
    """Decodes the first video stream of ``container``, continuing after corrupt packets."""

    def __init__(self, container: InputContainer) -> None:
        self.container, self._stream = container, container.streams.video[0]
        self._stream.cctx.thread_type = 'AUTO'
        self._packets = _iter_packets(container, self._stream)
        self.has_errors = False

    def iter_frames(self) -> Iterator[av.VideoFrame]:
        # A packet cut short by the end of the file would fail the frames buffered with it.
        # In an MPEG stream the flag marks any discontinuity, after which most frames decode.
        is_mpeg_stream = self.container.format.name in _MPEG_STREAM_FORMATS
        packets = (packet for packet in self._packets if is_mpeg_stream or not packet.is_corrupt)
        has_started = False  # a stream may begin with packets that lack their keyframe
        for packet in chain(packets, [None]):  # None flushes the decoder
            try:
                frames = self._stream.cctx.decode(packet)
            except av.FFmpegError:
                self.has_errors |= has_started
                continue
            has_started |= bool(frames)
            yield from frames

    def seek_keyframe(self, timestamp: int, margin: float) -> int | None:
        """Seek to ``margin`` seconds before ``timestamp``; return the next keyframe's timestamp."""
        offset = round(margin / float(self._stream.time_base))
        with suppress(av.FFmpegError):
            self.container.seek(timestamp - offset, stream=self._stream)
            packets = _iter_packets(self.container, self._stream)
            for packet in packets:
                if packet.is_keyframe:
                    self._packets = chain([packet], packets)
                    return packet.pts
        return None


class FrameIndex(NamedTuple):
    times: np.ndarray  # (N,) strictly increasing seconds since the first frame
    timestamps: list[int] | None  # (N,) in the stream's time base; None unless all are unique
    indices: dict[int | None, int]  # the inverse of `timestamps`
    complete_count: int | None  # if the file is truncated, the frame count of the complete file

    def enumerate_frames(
        self, decoder: PacketDecoder, start: int = 0
    ) -> Iterator[tuple[int, av.VideoFrame]]:
        """Yield the decoder's frames from index ``start``, with increasing indices."""
        for frame in decoder.iter_frames():
            index = start if self.timestamps is None else self.indices.get(frame.pts, -1)
            if start <= index < len(self.times):
                start = index + 1
                yield index, frame


def load_frame_index(path: Path) -> FrameIndex:
    """Return the index of ``path``, which is cached until the file changes."""
    return _build_frame_index(path, get_file_signature(path))


@lru_cache(maxsize=8)
def _build_frame_index(path: Path, signature: str) -> FrameIndex:
    with open_container(path) as container:
        time_base, frame_rate = container.streams.video[0].time_base, get_frame_rate(container)
        is_mpeg_stream = container.format.name in _MPEG_STREAM_FORMATS
        packet_timestamps, complete_count = _scan_packets(container)
    with open_container(path) as container:
        decoded = (frame.pts for frame in PacketDecoder(container).iter_frames())
        timestamps = list(islice(decoded, _PROBE_FRAME_COUNT))
        # Packets do not map to frames in field-coded streams, or in AVI files with B-frames.
        if packet_timestamps and timestamps == packet_timestamps[:_PROBE_FRAME_COUNT]:
            timestamps = list(packet_timestamps)
        else:
            timestamps += decoded
    seconds = np.array(timestamps, float) * float(time_base)  # None becomes NaN
    indices = {timestamp: index for index, timestamp in enumerate(timestamps)}
    is_unique = None not in indices and len(indices) == len(timestamps)
    return FrameIndex(
        _compute_times(seconds, frame_rate, is_mpeg_stream),
        cast(list[int], timestamps) if is_unique else None,
        indices,
        complete_count,
    )


def _compute_times(seconds: np.ndarray, frame_rate: float, is_mpeg_stream: bool) -> np.ndarray:
    """Return strictly increasing times from 0, bridging missing timestamps and clock jumps."""
    intervals = np.diff(seconds)
    max_interval = _MAX_STREAM_GAP_SECONDS if is_mpeg_stream else np.inf
    is_valid = (intervals > -_MAX_REORDER_SECONDS) & (intervals != 0) & (intervals < max_interval)
    # AVI's timestamps are in decoding order, so sorting them gives the display times.
    times = np.sort(np.cumsum([0, *np.where(is_valid, intervals, 1 / frame_rate)]))
    ramp = _MIN_INTERVAL_SECONDS * np.arange(len(times))
    return (np.maximum.accumulate(times - times[0] - ramp) + ramp).round(6)


def _scan_packets(container: InputContainer) -> tuple[list[int] | None, int | None]:
    """Read all packets without decoding them.

    Returns:
        The sorted timestamps of the visible video packets, or None if some are missing or the
        clock restarts; and ``FrameIndex.complete_count``.
    """
    stream, frame_rate = container.streams.video[0], get_frame_rate(container)
    declared_count = count_declared_frames(container)
    timestamps, decode_timestamps, end_time, is_last_partial = [], [], 0.0, False
    for packet in _iter_packets(container):
        if (start := packet.dts if packet.pts is None else packet.pts) is not None:
            end_time = max(end_time, (start + (packet.duration or 0)) * float(packet.time_base))
        if packet.stream_index == stream.index and not packet.is_discard:
            timestamps.append(packet.pts)
            decode_timestamps += [] if packet.dts is None else [packet.dts]
            is_last_partial = packet.is_corrupt

    missing_count = 0
    if declared_count is not None:
        missing_count = declared_count - len(timestamps)
    elif container.format.name == 'avi' and decode_timestamps:
        # The header counts ticks, including the empty chunks that stand for dropped frames.
        ticks_per_frame = max(int(np.median([1, *np.diff(decode_timestamps)])), 1)
        missing_count = (stream.frames - decode_timestamps[-1] - 1) // ticks_per_frame
    elif container.format.name.startswith(('matroska', 'asf')) and container.duration:
        missing_seconds = container.duration / av.time_base - end_time
        if missing_seconds > max(1.5 / frame_rate, _MIN_DURATION_TOLERANCE_SECONDS):
            missing_count = round(missing_seconds * frame_rate)
    elif container.format.name == 'mpegts':  # which declares no duration
        is_last_partial |= all((container.size or 0) % size for size in _TRANSPORT_PACKET_SIZES)
    is_ordered = None not in timestamps and all(a < b for a, b in pairwise(decode_timestamps))
    return (
        sorted(cast(list[int], timestamps)) if is_ordered else None,
        len(timestamps) + max(missing_count, 0) if missing_count > 0 or is_last_partial else None,
    )


def _iter_packets(container: InputContainer, *streams: av.VideoStream) -> Iterator[av.Packet]:
    with suppress(av.FFmpegError):  # an unreadable remainder shows as truncation
        yield from (packet for packet in container.demux(*streams) if packet.size)
