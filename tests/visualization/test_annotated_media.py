from pathlib import Path

import av
import numpy as np
import pytest
from helpers import limit_file_size
from PIL import Image
from video_helpers import encode_clip, generate_ground

from mmfsuav.fileio.images import Video
from mmfsuav.fileio.images.video_writer import write_video
from mmfsuav.structures import AnnotatedImage, Box
from mmfsuav.visualization.annotated_media import (
    get_visualization_paths,
    save_annotated_image,
    save_annotated_video,
)


@pytest.fixture
def frames(tmp_path):
    ground = generate_ground(260, 120)
    path = encode_clip(tmp_path / 'clip.mp4', [ground[:, x : x + 160] for x in range(0, 100, 10)])
    boxes = (Box('car', 40, 60, 100, 100, score=0.9),)
    return [AnnotatedImage(path, 160, 120, boxes * (index == 3), index) for index in (0, 3, 6)]


def test_get_visualization_paths_mirrors_directories():
    paths = get_visualization_paths([Path('in/a/1.jpg'), Path('in/b/1.MOV')], Path('out'))
    assert list(paths.values()) == [Path('out/a/1.jpg.boxes.jpg'), Path('out/b/1.MOV.boxes.mp4')]


def test_save_annotated_video_draws_each_frames_boxes_in_h264(tmp_path, frames):
    save_annotated_video(path := tmp_path / 'out.mp4', frames, ['car'], 3)
    with av.open(str(path)) as container:
        codec = container.streams.video[0].cctx
        assert (codec.name, codec.pix_fmt) == ('h264', 'yuv420p')
    with Video(path) as video:
        decoded = list(video.iter_frames())
    assert [frame.time for frame in decoded] == pytest.approx([0, 0.3, 0.6])
    has_box = [np.ptp(frame.pixels[58:63, 50:90], axis=2).max() > 60 for frame in decoded]
    assert has_box == [False, True, False]


def test_write_video_keeps_times_and_colors_and_pads_odd_sizes(tmp_path):
    pixels, times = np.full((33, 47, 3), (200, 40, 90), np.uint8), [0, 0.1, 0.9, 1]
    write_video(path := tmp_path / 'a.mp4', [(time, pixels) for time in times], (47, 33), 10)
    with Video(path) as video:
        assert video.size == (48, 34)
        assert [frame.time for frame in video.iter_frames()] == pytest.approx(times)
        np.testing.assert_allclose(video.read_frame(2)[9, 9, ::-1], pixels[0, 0], atol=4)


@pytest.mark.parametrize('suffix', ['.mp4', '.jpg'])
@pytest.mark.parametrize('missing_bytes', [1, 300, 4000])
def test_save_keeps_the_previous_file_on_a_full_disk(tmp_path, frames, suffix, missing_bytes):
    path = tmp_path / f'out{suffix}'

    def save_file():
        if suffix == '.mp4':
            save_annotated_video(path, frames, ['car'], 3)
        else:
            save_annotated_image(path, Image.fromarray(generate_ground(200, 200)))

    save_file()
    expected = path.read_bytes()
    with limit_file_size(len(expected) - missing_bytes), pytest.raises(OSError, match='too large'):
        save_file()
    assert path.read_bytes() == expected
