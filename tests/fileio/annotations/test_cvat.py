import numpy as np
import pytest
import shapely
from helpers import write_image
from shapely import affinity
from video_helpers import encode_clip

from mmfsuav.errors import InputError
from mmfsuav.fileio.annotations import read_labels
from mmfsuav.structures import Box

LABELS = (
    '<labels><label><name>Car</name></label><label><name>bus</name></label>'
    '<label><name>night</name><type>tag</type></label></labels>'
)
BOX = 'xtl="10" ytl="20" xbr="40" ybr="60"'
TRACK = (
    f'<track id="0" label="car"><box frame="2" outside="0" keyframe="1" {BOX}/>'
    f'<box frame="4" outside="1" keyframe="1" {BOX}/></track>'
)


def write_cvat(directory, body, task=''):
    path = directory / 'annotations.xml'
    meta = f'<meta><task>{LABELS}{task}</task></meta>'
    path.write_text(f'<annotations><version>1.1</version>{meta}\n{body}</annotations>')
    return path


def read_shapes(directory, shapes, **options):
    write_image(directory / 'images/a.png')
    path = write_cvat(
        directory, f'<image id="0" name="a.png" width="100" height="80">{shapes}</image>'
    )
    return read_labels(path, **options).images[0].boxes


@pytest.mark.parametrize(
    'shape',
    [
        f'<box label="car" occluded="1" {BOX}><attribute name="color">red</attribute></box>',
        '<box label="car" xtl="5" ytl="25" xbr="45" ybr="55" rotation="90"/>',
        '<polygon label="car" points="25,20;40,40;25,60;10,40"/>',
        '<ellipse label="car" cx="25" cy="40" rx="15" ry="20"/>',
        '<mask label="car" rle="0, 1200" left="10" top="20" width="30" height="40"/>',
    ],
)
def test_cvat_shape_becomes_axis_aligned_box(tmp_path, shape):
    (box,) = read_shapes(tmp_path, f'<tag label="night"/>{shape}')
    assert (box.name, box.corners) == ('Car', pytest.approx((10, 20, 40, 60)))


def test_cvat_rotated_ellipse_matches_shapely(tmp_path):
    ellipse = affinity.scale(shapely.Point(50, 40).buffer(1, quad_segs=64), 30, 10)
    (box,) = read_shapes(
        tmp_path, '<ellipse label="bus" cx="50" cy="40" rx="30" ry="10" rotation="35"/>'
    )
    assert box.corners == pytest.approx(affinity.rotate(ellipse, 35).bounds, abs=0.01)


def test_cvat_points_are_separate_objects(tmp_path):
    boxes = read_shapes(tmp_path, '<points label="bus" points="10,10;50,30"/>', object_size=10)
    assert boxes == (Box('bus', 5, 5, 15, 15), Box('bus', 45, 25, 55, 35))


@pytest.mark.parametrize(
    ('shape', 'message'),
    [
        ('<polyline label="car" points="1,2;3,4"/>', 'a <polyline> is not supported'),
        ('<polygon label="car" points="1,2;3"/>', "points is '1,2;3'"),
        ('<box label="car" xtl="1"/>', "has no 'ytl'"),
        (f'<box {BOX}/>', "has no 'label'"),
    ],
)
def test_cvat_error_names_line_and_cause(tmp_path, shape, message):
    with pytest.raises(InputError, match=rf'annotations\.xml:2: {message}'):
        read_shapes(tmp_path, shape)


def test_cvat_directory_lists_empty_images_and_classes(tmp_path):
    write_image(tmp_path / 'images/a.png')
    write_cvat(tmp_path, '<image id="0" name="a.png" width="100" height="80"/>')
    annotations = read_labels(tmp_path)
    assert (annotations.classes, len(annotations.images)) == (('Car', 'bus'), 1)
    write_cvat(tmp_path, '<image id="0" name="a.png" width="50" height="40"/>')
    with pytest.raises(InputError, match='width is 50'):
        read_labels(tmp_path)


def test_cvat_tracks_annotate_source_video(tmp_path):
    encode_clip(tmp_path / 'clip.mp4', [np.zeros((80, 96, 3), np.uint8)] * 8, 10)
    task = '<source>clip.mp4</source><stop_frame>5</stop_frame><frame_filter>step=2</frame_filter>'
    images = read_labels(write_cvat(tmp_path, TRACK, task)).images
    expected = [(0, ()), (2, (Box('Car', 10, 20, 40, 60, track=0),)), (4, ())]
    assert [(image.frame, image.boxes) for image in images] == expected


def test_cvat_tracks_annotate_exported_frames(tmp_path):
    path = write_cvat(tmp_path, TRACK)
    with pytest.raises(InputError, match='names no <source> video'):
        read_labels(path)
    for frame in (1, 2):
        write_image(tmp_path / f'images/frame_{frame:06}.PNG')
    assert [len(image.boxes) for image in read_labels(path).images] == [0, 1]
