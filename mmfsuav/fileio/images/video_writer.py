"""Writing H.264 in MP4, which browsers play."""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
from av.video.reformatter import ColorRange, Colorspace

_TIME_BASE = Fraction(1, 90_000)
_BT709 = 1  # FFmpeg's code for the primaries, the transfer function and the matrix


def write_video(
    path: Path, frames: Iterable[tuple[float, np.ndarray]], size: tuple[int, int], frame_rate: float
) -> None:
    """Encode ``frames``, each at its own time.

    Args:
        path: The MP4 file, which is incomplete if an exception is raised.
        frames: Increasing times in seconds, each with (H, W, 3) RGB pixels.
        size: Width and height of the frames. An odd one is padded by a pixel, as 4:2:0 needs.
        frame_rate: Nominal frames per second, which sets the duration of the last frame.

    Raises:
        OSError: If the file cannot be written completely, as on a full disk.
    """
    right, bottom = size[0] % 2, size[1] % 2
    # Through a Python file, so that every failed write raises, including the last flush.
    with path.open('w+b') as file, av.open(file, 'w', format='mp4') as container:
        rate = Fraction(frame_rate).limit_denominator(1001)
        stream = container.add_stream('libx264', rate, dict(preset='veryfast', crf='21'))
        codec = stream.cctx
        codec.width, codec.height, codec.pix_fmt = size[0] + right, size[1] + bottom, 'yuv420p'
        codec.time_base, codec.max_b_frames = _TIME_BASE, 0
        codec.colorspace = codec.color_primaries = codec.color_trc = _BT709
        for time, pixels in frames:
            padded = cv2.copyMakeBorder(pixels, 0, bottom, 0, right, cv2.BORDER_REPLICATE)
            frame = av.VideoFrame.from_ndarray(padded, format='rgb24').reformat(
                format='yuv420p', dst_colorspace=Colorspace.ITU709, dst_color_range=ColorRange.MPEG
            )
            frame.pts, frame.time_base = round(time / _TIME_BASE), _TIME_BASE
            frame.duration = round(1 / (rate * _TIME_BASE))
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
