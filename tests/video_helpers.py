"""Generated videos for the tests."""

from fractions import Fraction

import av
import cv2
import numpy as np

from mmfsuav.fileio.images import Video
from mmfsuav.structures import Box
from mmfsuav.survey.tracking import CountingRegion, detect_in_video, track_videos

DISC_RADIUS = 12


def encode_video(
    path, frames, frame_rate=10, codec='libx264', options=None, first_pts=0, **container_settings
):
    """Encode BGR `frames`. `container_settings` go to `av.open`, except for `metadata`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    metadata = container_settings.pop('metadata', {})
    with av.open(str(path), 'w', **container_settings) as container:
        container.metadata.update(metadata)
        stream = container.add_stream(codec, frame_rate, options or {})
        stream.cctx.height, stream.cctx.width = frames[0].shape[:2]
        stream.cctx.pix_fmt = 'yuvj420p' if codec == 'mjpeg' else 'yuv420p'
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format='bgr24')
            frame.pts, frame.time_base = first_pts + index, Fraction(1, frame_rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def encode_clip(path, frames, frame_rate=10, **container_settings):
    options = dict(preset='ultrafast', crf='16')
    return encode_video(path, frames, frame_rate, options=options, **container_settings)


def generate_ground(width, height, seed=0):
    """Return a gray BGR texture with detail at several scales."""
    rng, luminance = np.random.default_rng(seed), np.full((height, width), 110.0)
    for cell_size in (4, 12, 40):
        noise = rng.normal(0, 13, (height // cell_size + 2, width // cell_size + 2))
        luminance += cv2.resize(noise, (width, height), interpolation=cv2.INTER_CUBIC)
    return cv2.cvtColor(luminance.clip(0, 255).astype(np.uint8), cv2.COLOR_GRAY2BGR)


def draw_discs(background, centers, radius=DISC_RADIUS):
    """Return a copy of `background` with the red discs that `helpers.RedDetector` detects."""
    pixels = background.copy()
    for x, y in centers:
        cv2.circle(pixels, (round(x), round(y)), radius, (0, 0, 255), -1)
    return pixels


def detect_discs(frame):
    """Return a box with a score of 0.9 around each red disc in a video `Frame`."""
    is_red = frame.pixels[..., 2].astype(int) - frame.pixels[..., 0] > 110
    statistics = cv2.connectedComponentsWithStats(is_red.astype(np.uint8))[2][1:].tolist()
    return [Box('disc', x, y, x + w, y + h, score=0.9) for x, y, w, h, _ in statistics]


def track_discs(paths, lines=(), zones=(), frame_step=1, overrides=None, detect=detect_discs):
    """Return the `TrackingResult` of the red discs in the videos at `paths`."""
    videos = {}
    for path in paths:
        with Video(path) as video:
            frames, motion, failure = detect_in_video(video, detect, frame_step=frame_step)
        assert failure is None
        videos[path] = frames, motion
    regions = [CountingRegion.from_coordinates(line, True) for line in lines]
    regions += [CountingRegion.from_coordinates(zone, False) for zone in zones]
    return track_videos(videos, dict(disc=0.5), regions, overrides)


def write_subtitles(path, entries, interval=1, **text_options):
    """Write a SubRip file in which each of `entries` lasts `interval` seconds."""
    times = [
        f'00:00:{index * interval:06.3f}'.replace('.', ',') for index in range(len(entries) + 1)
    ]
    blocks = (
        f'{index + 1}\n{times[index]} --> {times[index + 1]}\n{entry}\n\n'
        for index, entry in enumerate(entries)
    )
    path.write_text(''.join(blocks), **{'encoding': 'utf-8'} | text_options)
    return path
