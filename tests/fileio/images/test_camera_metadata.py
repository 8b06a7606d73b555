import math

import numpy as np
import pytest
from PIL import ExifTags, Image, TiffImagePlugin, TiffTags
from scipy.spatial.transform import Rotation
from survey_helpers import (
    ALTITUDE,
    FOCAL_LENGTH,
    build_exif,
    format_dji_xmp,
    format_xmp,
    save_photo,
)

from mmfsuav.fileio.images import open_image
from mmfsuav.fileio.images.camera_metadata import (
    MissingPositionError,
    read_camera_pose,
    read_photo_gsd,
)
from mmfsuav.fileio.images.camera_pose import CameraMetadataError, CameraOverrides

XMP_HEADER = b'http://ns.adobe.com/xap/1.0/\0'
RDF_DOCUMENT = """<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/">
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description rdf:about="" xmlns:drone-dji="http://www.dji.com/drone-dji/1.0/"
 xmlns:Camera1="http://pix4d.com/camera/1.0/" xmlns:drone-skydio="https://www.skydio.com/">
{}</rdf:Description></rdf:RDF></x:xmpmeta><?xpacket end="w"?>\0"""
FOCAL_PLANE_TAGS = dict(FocalLengthIn35mmFilm=None, FocalLength=8, FocalPlaneResolutionUnit=4)


@pytest.fixture
def read_pose(tmp_path):
    def save_and_read(xmp=None, overrides=(), name='photo.jpg', **options):
        path = save_photo(tmp_path / name, xmp=xmp, **options)
        return read_camera_pose(path, CameraOverrides(**dict(overrides)))

    return save_and_read


def format_elements(prefix, **properties):
    return ''.join(f'<{prefix}:{k}>{v}</{prefix}:{k}>' for k, v in properties.items())


@pytest.mark.parametrize(
    'xmp',
    [
        format_dji_xmp('+40.00', yaw='+25.0', pitch='-70.0'),
        format_dji_xmp('4e1', yaw=25, pitch=-70).replace('"', "'"),
        format_dji_xmp(40, yaw=25, pitch=-70, SelfData='R&D'),
        format_dji_xmp(40, yaw=25, pitch=-70) + '<rdf:Description',
        f'<!-- drone-dji:RelativeAltitude="9" -->{format_dji_xmp(40, yaw=25, pitch=-70)}',
        format_xmp('Camera', AboveGroundAltitude='10485760/262144')
        + format_xmp('drone-parrot', CameraYawDegree=25, CameraPitchDegree=-70),
        RDF_DOCUMENT.format(
            format_elements(
                'drone-dji', RelativeAltitude=' 40 ', GimbalYawDegree=25, GimbalPitchDegree=-70
            )
        ),
        RDF_DOCUMENT.format(format_elements('Camera1', AboveGroundAltitude=40, Yaw=25, Pitch=20)),
        RDF_DOCUMENT.format(
            format_elements(
                'drone-skydio',
                RelativeAltitude=40,
                VehicleOrientationNED=format_xmp('drone-skydio', Yaw=1, Pitch=2, Roll=3),
                CameraOrientationNED=format_elements('drone-skydio', Yaw=25, Pitch=-70, Roll=0),
            )
        ),
    ],
)
def test_read_camera_pose_parses_each_xmp_convention(read_pose, xmp):
    pose = read_pose(xmp)
    actual = pose.altitude, pose.yaw, pose.pitch, pose.roll, pose.focal_length
    assert actual == pytest.approx((40, 25, -70, 0, FOCAL_LENGTH), abs=1e-6)


@pytest.mark.parametrize('seed', range(6))
def test_read_camera_pose_mounts_a_nadir_camera_on_pix4d_airframe_angles(read_pose, seed):
    yaw, pitch, roll = np.random.default_rng(seed).uniform([-180, -15, -15], [180, 15, 15])
    pitch, roll = (0, 0) if seed == 0 else (pitch, roll)
    make, roll_sign = ('senseFly', -1) if seed % 2 else ('Sentera', 1)
    xmp = format_xmp('Camera', AboveGroundAltitude=40, Yaw=yaw, Pitch=pitch, Roll=roll_sign * roll)
    # The columns are the nose, the right wing and the belly, in north, east and down.
    nose, wing, belly = Rotation.from_euler('ZYX', [yaw, pitch, roll], degrees=True).as_matrix().T
    expected = np.stack([wing, -nose, belly], axis=1)[[1, 0, 2]] * [[1], [1], [-1]]
    np.testing.assert_allclose(read_pose(xmp, Make=make).compute_rotation(), expected, atol=1e-6)


@pytest.mark.parametrize(
    ('xmp', 'tags', 'message'),
    [
        (format_dji_xmp(pitch=-50), {}, 'too oblique.*--pitch'),
        (format_xmp('Camera', AboveGroundAltitude=40, Yaw=0, Pitch=45, Roll=0), {}, 'too oblique'),
        (format_xmp('Camera', AboveGroundAltitude=40, Yaw=0, Pitch=0, Roll=45), {}, 'too oblique'),
        (
            format_xmp('drone-skydio', RelativeAltitude=40)
            + '<drone-skydio:CameraOrientationNED drone-skydio:Pitch="-30" drone-skydio:Yaw="0"/>',
            {},
            'too oblique',
        ),
        (format_dji_xmp(pitch=-56), dict(FocalLengthIn35mmFilm=8), 'horizon'),
        (format_dji_xmp(-3), {}, '--height'),
        (format_dji_xmp('1/0'), {}, '--height'),
        (format_dji_xmp('nan'), {}, '--height'),
        (None, dict(FocalLengthIn35mmFilm=0), 'no focal length.*--fov'),
        (None, dict(FocalLengthIn35mmFilm=None, FocalLength=19), 'no sensor size.*--fov'),
        (None, dict(FOCAL_PLANE_TAGS, FocalPlaneXResolution=400), 'resizing.*--fov'),
        (None, dict(ExifImageWidth=6000, ExifImageHeight=4000), 'cropped.*--fov'),
    ],
)
def test_read_camera_pose_names_the_reason_and_the_option(read_pose, xmp, tags, message):
    with pytest.raises(CameraMetadataError, match=message):
        read_pose(xmp, **tags)


def test_read_camera_pose_rejects_files_without_a_position(read_pose, tmp_path):
    with pytest.raises(MissingPositionError):
        read_pose(origin=(0, 0))
    Image.new('L', (8, 8)).save(tmp_path / 'plain.png')
    (tmp_path / 'text.jpg').write_text('no image')
    for name in ('plain.png', 'text.jpg', 'missing.jpg'):
        with pytest.raises(MissingPositionError):
            read_camera_pose(tmp_path / name)


def test_read_camera_pose_prefers_overrides_to_tags(read_pose):
    overrides = dict(height=55, pitch=-80, fov=90)
    pose = read_pose(format_dji_xmp(20, yaw=30, pitch=-10), overrides, FocalLengthIn35mmFilm=None)
    actual = pose.altitude, pose.yaw, pose.pitch, pose.focal_length
    assert actual == pytest.approx((55, 30, -80, 160))


def test_read_camera_pose_treats_all_zero_gimbal_angles_as_missing(read_pose):
    pose = read_pose(format_dji_xmp(yaw='+0.00', pitch='+0.00'))
    assert (pose.yaw, pose.pitch, pose.is_pitch_assumed) == (None, -90, True)
    assert read_pose(format_dji_xmp(yaw=0, pitch=0, FlightYawDegree=70)).yaw == 70


@pytest.mark.parametrize(
    ('properties', 'tags', 'expected'),
    [
        ({}, dict(DigitalZoomRatio=2), 2 * FOCAL_LENGTH),
        ({}, dict(DigitalZoomRatio=0), FOCAL_LENGTH),
        ({}, dict(ExifImageWidth=4000, ExifImageHeight=3000), FOCAL_LENGTH),
        ({}, dict(size=(320, 180)), FOCAL_LENGTH),
        ({}, dict(FOCAL_PLANE_TAGS, FocalPlaneXResolution=40), 320),
        (
            {},
            dict(
                FOCAL_PLANE_TAGS,
                FocalPlaneXResolution=400,
                ExifImageWidth=3200,
                ExifImageHeight=2400,
            ),
            320,
        ),
        # The equivalent focal length already includes the zoom.
        (
            dict(CalibratedFocalLength=230),
            dict(DigitalZoomRatio=2, FocalLengthIn35mmFilm=48),
            460,
        ),
        # A 4:3 crop of a 3:2 sensor, downscaled with and without an update of the EXIF size.
        *(
            (
                dict(CalibratedFocalLength=3600, CalibratedOpticalCenterX=2400),
                dict(ExifImageWidth=width, ExifImageHeight=width * 3 // 4),
                240,
            )
            for width in (4800, 320)
        ),
        # The calibration is that of another lens.
        (dict(CalibratedFocalLength=1000), {}, FOCAL_LENGTH),
    ],
)
def test_read_camera_pose_derives_the_focal_length(read_pose, properties, tags, expected):
    assert read_pose(format_dji_xmp(**properties), **tags).focal_length == pytest.approx(expected)


def test_read_camera_pose_reads_lens_distortion(read_pose):
    calibration = dict(DewarpData='2020-01-01;2300,2320,10,-20,-0.1,0.02,0.001,0.002,-0.03')
    full_size = dict(ExifImageWidth=3200, ExifImageHeight=2400)
    pose = read_pose(format_dji_xmp(DewarpFlag=0, **calibration), **full_size)
    assert (pose.focal_length, *pose.principal_point) == pytest.approx((231, 1, -2))
    assert pose.distortion == (-0.1, 0.02, 0.001, 0.002, -0.03)
    assert read_pose(format_dji_xmp(DewarpFlag=1, **calibration), **full_size).distortion == ()

    items = ''.join(f'<rdf:li>{value}</rdf:li>' for value in (-0.1, 0.02, -0.03, 0.001, 0.002))
    elements = format_elements(
        'Camera1',
        AboveGroundAltitude=40,
        PerspectiveFocalLength=6,
        PrincipalPoint='4.025,2.95',
        PerspectiveDistortion=f'<rdf:Seq>{items}</rdf:Seq>',
    )
    pix4d = read_pose(RDF_DOCUMENT.format(elements), **FOCAL_PLANE_TAGS, FocalPlaneXResolution=40)
    assert (pix4d.focal_length, *pix4d.principal_point) == pytest.approx((240, 1, -2))
    assert pix4d.distortion == pose.distortion


@pytest.mark.parametrize('is_camera_first', [True, False])
def test_read_camera_pose_merges_two_xmp_packets(tmp_path, is_camera_first):
    packets = [format_dji_xmp(40, pitch=-60), format_xmp('xmp', Rating=3)]
    first, second = packets if is_camera_first else packets[::-1]
    path = save_photo(tmp_path / 'photo.jpg', xmp=first)
    content = XMP_HEADER + second.encode()
    segment = b'\xff\xe1' + (len(content) + 2).to_bytes(2) + content
    path.write_bytes(path.read_bytes().replace(first.encode(), first.encode() + segment))
    pose = read_camera_pose(path)
    assert (pose.altitude, pose.yaw, pose.pitch) == (40, 0, -60)


@pytest.mark.parametrize('field_type', [TiffTags.ASCII, TiffTags.BYTE, TiffTags.UNDEFINED])
def test_read_photo_gsd_reads_xmp_of_any_tiff_field_type(tmp_path, field_type):
    exif, tags = build_exif(), TiffImagePlugin.ImageFileDirectory_v2()
    for directory in ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo:
        tags[directory] = exif.get_ifd(directory)
    tags.tagtype[ExifTags.Base.XMLPacket] = field_type
    tags[ExifTags.Base.XMLPacket], tags[ExifTags.Base.Orientation] = format_dji_xmp().encode(), 1
    Image.new('L', (640, 480)).save(tmp_path / 'photo.tif', tiffinfo=tags)
    with open_image(tmp_path / 'photo.tif') as raster:
        assert raster.resolution == pytest.approx(0.05)


@pytest.mark.parametrize(
    ('size', 'tagged_size', 'is_trusted'),
    [
        ((640, 480), None, True),
        ((320, 240), (320, 240), True),
        ((224, 224), None, False),
        ((224, 224), (224, 224), False),
        ((224, 168), None, False),
        ((640, 480), (4000, 3000), False),
        ((700, 480), None, False),
    ],
)
def test_read_photo_gsd_requires_the_size_that_the_camera_recorded(
    tmp_path, size, tagged_size, is_trusted
):
    width, height = tagged_size or (None, None)
    path = save_photo(tmp_path / 'a.jpg', size=size, ExifImageWidth=width, ExifImageHeight=height)
    expected = ALTITUDE * 43.27 / 24 / math.hypot(*size) if is_trusted else None
    assert read_photo_gsd(path) == pytest.approx(expected)


def test_read_camera_pose_applies_the_exif_orientation(read_pose):
    pose = read_pose(Orientation=6)
    assert (pose.size, pose.focal_length) == ((240, 320), pytest.approx(FOCAL_LENGTH))


def test_read_camera_pose_distinguishes_sensors(read_pose):
    poses = [
        read_pose(name='DJI_0001.jpg'),
        read_pose(name='DJI_0001_T.jpg'),
        read_pose(name='DJI_0001_MS_NIR.jpg'),
        read_pose(format_dji_xmp(ImageSource='InfraredCamera')),
        read_pose(format_dji_xmp() + format_xmp('Camera', BandName='Red')),
        read_pose(FocalLengthIn35mmFilm=40),
        read_pose(size=(160, 120)),
    ]
    assert len({pose.sensor for pose in poses}) == len(poses)
    assert read_pose(name='DJI_0002 (1).jpg').sensor == poses[0].sensor


@pytest.mark.parametrize('seed', range(30))
def test_read_camera_pose_survives_corrupt_xmp(read_pose, seed):
    rng = np.random.default_rng(seed)
    characters = list(RDF_DOCUMENT.format(format_dji_xmp(40, DewarpData='1;2,3')))
    for index in rng.integers(len(characters), size=4):
        characters[index] = rng.choice([*'<>&"/:;{', '', ']]>', '<!DOCTYPE'])
    pose = read_pose(''.join(characters), dict(height=30, pitch=-90))
    assert (pose.altitude, pose.focal_length) == pytest.approx((30, FOCAL_LENGTH))


def test_read_camera_pose_scales_the_focal_length_of_a_real_resized_photo(real_data):
    pose = read_camera_pose(real_data / 'flights/survey-brighton-beach/images/DJI_0031.jpg')
    # A sensor of 6.17 mm behind a lens of 3.61 mm, at 40.2 m.
    assert pose.gsd * pose.size[0] == pytest.approx(6.17 / 3.61 * 40.2, rel=0.03)
