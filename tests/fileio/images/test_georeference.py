import cv2
import numpy as np
import pyproj
import pytest
from scipy.spatial.transform import Rotation

from mmfsuav.errors import InputError
from mmfsuav.fileio.images.camera_pose import CameraPose
from mmfsuav.fileio.images.georeference import Georeference, local_to_wgs84, wgs84_to_local
from mmfsuav.fileio.images.photo_georeference import PhotoGeoreference


@pytest.mark.parametrize('seed', range(5))
def test_photo_georeference_inverts_opencv_projection(seed):
    rng = np.random.default_rng(seed)
    angles = rng.uniform([-180, -110, -20], [180, -60, 20])
    distortion = (-0.2, 0.08, 0.001, -0.002, -0.01) if seed else ()
    pose = CameraPose(0, 0, 40, 500, (400, 300), *angles)
    pose = pose._replace(principal_point=(3, -5), distortion=distortion)
    # An aircraft's axes are forward, right and down, which are north, east and down at rest.
    rotation = Rotation.from_euler('ZYX', angles, degrees=True)
    rays = np.c_[rng.uniform(-0.3, 0.3, (20, 2)), np.ones(20)]
    north, east, down = rotation.apply(rays[:, [2, 0, 1]]).T
    matrix = np.array([[500, 0, 203], [0, 500, 145], [0, 0, 1.0]])
    pixels = cv2.projectPoints(rays, np.zeros(3), np.zeros(3), matrix, np.array(distortion))[0]
    meters = PhotoGeoreference.from_pose(pose).to_meters(pixels[:, 0])
    np.testing.assert_allclose(meters, 40 * np.c_[east / down, north / down], atol=1e-4)


@pytest.mark.parametrize('origin', [(10, 50), (179.9999, -17), (-60, 89)])
def test_local_coordinates_match_an_azimuthal_equidistant_projection(origin):
    meters = np.random.default_rng(0).uniform(-3000, 3000, (4, 5, 2))
    projection = pyproj.Proj(proj='aeqd', lon_0=origin[0], lat_0=origin[1], ellps='WGS84')
    expected = np.stack(projection(meters[..., 0], meters[..., 1], inverse=True), axis=-1)
    np.testing.assert_allclose(local_to_wgs84(meters, origin), expected, atol=1e-9, rtol=0)
    np.testing.assert_allclose(wgs84_to_local(expected, origin), meters, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ('crs', 'transform', 'expected'),
    [
        ('EPSG:32633', (0.1, 0, 5e5, 0, -0.2, 5e6), (0.1 / 0.9996, 0.2 / 0.9996)),
        ('EPSG:4326', (1e-6, 0, 179.9999995, 0, -1e-6, 0), (0.111319, 0.110574)),
    ],
)
def test_compute_gsd_measures_on_the_ellipsoid(crs, transform, expected):
    assert Georeference(crs, transform).compute_gsd(0, 0) == pytest.approx(expected, rel=1e-4)


def test_compute_gsd_rejects_a_local_crs():
    georeference = Georeference('LOCAL_CS["site",UNIT["metre",1]]', (1, 0, 0, 0, -1, 0))
    with pytest.raises(InputError, match='--object-size'):
        georeference.compute_gsd(0, 0)
