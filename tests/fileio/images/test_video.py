"""FFmpeg generated the three stored clips. Their frames have a brighter stripe on the left.

In `uneven.mp4`, ten frames last 0.1 s and ten last 0.5 s.
"""

from pathlib import Path

import av
import numpy as np
import pytest
from video_helpers import encode_video

from mmfsuav.errors import InputError
from mmfsuav.fileio.images import Video, open_image, read_image_size

DATA_DIRECTORY = Path(__file__).parent
FRAME_COUNT, FRAME_RATE, BIT_COUNT = 150, 30, 8
H264 = dict(options={'g': '30', 'bf': '2', 'sc_threshold': '0', 'b_strategy': '0'})
OPEN_GOP = dict(options=H264['options'] | {'x264-params': 'open-gop=1'})
FAST_START = dict(container_options=dict(movflags='faststart'))
ENCODINGS = {
    'h264.mp4': H264 | FAST_START,
    'open-gop.mov': OPEN_GOP | FAST_START,
    'h264.mkv': H264,
    'transport-stream.mts': H264 | dict(format='mpegts', first_pts=45),
    'open-gop.ts': OPEN_GOP,
    'b-frames.avi': H264,
    'open-gop.avi': OPEN_GOP,
    'mpeg4.avi': dict(codec='mpeg4', options=dict(bf='2')),
    'mjpeg.avi': dict(codec='mjpeg'),
    'mpeg2.mpg': dict(codec='mpeg2video', options=dict(bf='2')),
    'without-timestamps.mpg': H264,
}


def write_indexed_video(path, **encoding):
    """Each frame shows its index as stripes, lowest bit first."""
    bits = np.arange(FRAME_COUNT)[:, None] >> np.arange(BIT_COUNT) & 1
    rows = (255 * bits).astype(np.uint8).repeat(16, axis=1)
    frames = np.broadcast_to(rows[:, None, :, None], (FRAME_COUNT, 32, 16 * BIT_COUNT, 3))
    return encode_video(path, frames, FRAME_RATE, **encoding)


def decode_index(pixels):
    return int((pixels[16, 8::16, 1] > 127) @ (1 << np.arange(BIT_COUNT)))


def read_to_end(path):
    with Video(path) as video:
        frames = list(video.iter_frames())
        video.check_not_truncated()
    return frames


def list_packets(path):
    with av.open(str(path)) as container:
        return [(packet.pos, packet.size) for packet in container.demux() if packet.size]


@pytest.mark.parametrize('name', ENCODINGS)
def test_video_has_exact_indices_times_and_seeks(tmp_path, name):
    path = write_indexed_video(tmp_path / name, **ENCODINGS[name])
    frames, expected = read_to_end(path), np.arange(FRAME_COUNT)
    assert [frame.index for frame in frames] == expected.tolist()
    assert [decode_index(frame.pixels) for frame in frames] == expected.tolist()
    np.testing.assert_allclose([frame.time for frame in frames], expected / FRAME_RATE, atol=1e-3)
    indices = [5, 149, 89, 88, 90, 29, 119, 0, *np.random.default_rng(0).permutation(150)[:25]]
    with Video(path) as video:
        assert video.frame_count == FRAME_COUNT
        assert [decode_index(video.read_frame(index)) for index in indices] == indices
        assert [frame.index for frame in video.iter_frames(60)] == [0, 60, 120]
        with pytest.raises(InputError, match='has no frame 150'):
            video.read_frame(FRAME_COUNT)


def test_video_trimmed_by_an_edit_list_is_valid(tmp_path):
    path = write_indexed_video(tmp_path / 'trimmed.mp4', first_pts=-24, **H264)
    frames = read_to_end(path)
    assert [decode_index(frame.pixels) for frame in frames] == list(range(24, FRAME_COUNT))
    assert (frames[0].index, frames[0].time) == (0, 0)
    with Video(path) as video:
        assert (video.frame_count, decode_index(video.read_frame(100))) == (126, 124)


@pytest.mark.parametrize('name', ['h264.mp4', 'h264.mkv', 'mjpeg.avi', 'b-frames.avi'])
@pytest.mark.parametrize('extra_bytes', [0, 7])
def test_video_reports_truncation(tmp_path, name, extra_bytes):
    path = write_indexed_video(tmp_path / name, **ENCODINGS[name])
    path.write_bytes(path.read_bytes()[: list_packets(path)[142][0] + extra_bytes])
    with pytest.raises(InputError, match=r'damaged after 142 of 150 frames'):
        read_to_end(path)


def test_video_reports_a_partial_transport_packet(tmp_path):
    path = write_indexed_video(tmp_path / 'a.ts', **H264)
    path.write_bytes(path.read_bytes()[: 188 * 101 + 1])
    with pytest.raises(InputError, match='the file is truncated'):
        read_to_end(path)


def test_video_continues_after_a_corrupt_frame_and_reports_it(tmp_path):
    path = write_indexed_video(tmp_path / 'a.avi', codec='mjpeg')
    content, (position, size) = bytearray(path.read_bytes()), list_packets(path)[40]
    content[position : position + size] = bytes(size)
    path.write_bytes(content)
    with Video(path) as video:
        indices = [(frame.index, decode_index(frame.pixels)) for frame in video.iter_frames()]
        assert indices == [(index, index) for index in range(FRAME_COUNT) if index != 40]
        with pytest.raises(InputError, match='damaged after 40 of 150 frames: 1 frame'):
            video.check_not_truncated()
        with pytest.raises(InputError, match='frame 40 is damaged'):
            video.read_frame(40)


def test_video_times_increase_when_the_stream_clock_restarts(tmp_path):
    path = write_indexed_video(tmp_path / 'a.ts', **H264)
    path.write_bytes(2 * path.read_bytes())
    with Video(path) as video:
        times = [frame.time for frame in video.iter_frames()]
        assert decode_index(video.read_frame(FRAME_COUNT + 7)) == 7
    np.testing.assert_allclose(times, np.arange(2 * FRAME_COUNT) / FRAME_RATE, atol=1e-3)


def test_video_keeps_variable_frame_durations():
    path = DATA_DIRECTORY / 'uneven.mp4'
    frames = read_to_end(path)
    expected = [*np.arange(10) / 10, *(1 + np.arange(10) / 2)]
    assert [frame.time for frame in frames] == pytest.approx(expected)
    for index in (17, 3, 4, 12, 0, 19):
        np.testing.assert_array_equal(open_image(path, frame=index).read(), frames[index].pixels)


def test_video_with_a_longer_audio_track_is_valid(tmp_path):
    path = DATA_DIRECTORY / 'long-sound.mkv'
    assert len(read_to_end(path)) == 20
    content = path.read_bytes()
    (tmp_path / 'a.mkv').write_bytes(content[: int(0.9 * len(content))])
    with pytest.raises(InputError, match='damaged after'):
        read_to_end(tmp_path / 'a.mkv')


def test_video_applies_the_rotation_tag():
    path = DATA_DIRECTORY / 'turned.mp4'
    pixels = open_image(path, frame=1).read()
    assert read_image_size(path) == pixels.shape[1::-1] == (16, 32)
    assert pixels[:6].min() > pixels[10:].max()


@pytest.mark.parametrize('content', [b'', b'text', b'ffconcat version 1.0\nfile valid.avi\n'])
def test_video_rejects_other_content(tmp_path, content):
    write_indexed_video(tmp_path / 'valid.avi', codec='mjpeg')
    (tmp_path / 'a.mp4').write_bytes(content)
    with pytest.raises(InputError, match=r'a\.mp4: cannot be read as a video'):
        Video(tmp_path / 'a.mp4')
