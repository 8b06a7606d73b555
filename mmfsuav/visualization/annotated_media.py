"""Annotated copies of images and videos."""

import io
import os
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

import numpy as np
from PIL import Image

from mmfsuav.fileio.images.video import Video, is_video
from mmfsuav.fileio.images.video_writer import write_video
from mmfsuav.fileio.output_manifest import open_output_file
from mmfsuav.fileio.paths import ANNOTATED_IMAGE_SUFFIX, ANNOTATED_VIDEO_SUFFIX
from mmfsuav.structures import AnnotatedImage
from mmfsuav.utils.prefetch import prefetch_items
from mmfsuav.visualization.boxes import draw_boxes

MAX_VISUALIZATION_SIZE = 8192


def get_visualization_paths(inputs: Sequence[Path], output_directory: Path) -> dict[Path, Path]:
    """Map each input to its annotated copy, mirroring the inputs' directory structure."""
    root = os.path.commonpath([os.path.abspath(path.parent) for path in inputs])
    paths = {}
    for path in inputs:
        suffix = ANNOTATED_VIDEO_SUFFIX if is_video(path) else ANNOTATED_IMAGE_SUFFIX
        paths[path] = output_directory / (os.path.relpath(path, root) + suffix)
    return paths


def save_annotated_image(path: Path, image: Image.Image) -> None:
    """Write ``image`` atomically, and record it in the output manifest as a visualization."""
    # Encoded in memory, because Pillow ignores a short write to a file on a full disk.
    image.save(buffer := io.BytesIO(), 'JPEG', quality=90)
    with open_output_file(path, True) as temporary_path:
        temporary_path.write_bytes(buffer.getvalue())


def save_annotated_video(
    path: Path, frames: Sequence[AnnotatedImage], classes: Sequence[str], frame_step: int
) -> None:
    """Decode a video again, and write ``frames`` with their boxes as H.264.

    Args:
        path: The MP4 file. An existing one is replaced only by a complete video.
        frames: The processed frames of one video, in order.
        classes: All class names, whose order sets the colors.
        frame_step: The stride at which ``frames`` were sampled.
    """
    boxes = {image.frame: image.boxes for image in frames}
    last_index = frames[-1].frame or 0
    with Video(frames[0].path) as video, open_output_file(path, True) as temporary_path:
        source = takewhile(lambda frame: frame.index <= last_index, video.iter_frames(frame_step))
        with prefetch_items(source) as decoded:
            annotated = (
                (time, np.asarray(draw_boxes(pixels, boxes.get(index, ()), classes)))
                for index, time, pixels in decoded
            )
            write_video(temporary_path, annotated, video.size, video.frame_rate / frame_step)
