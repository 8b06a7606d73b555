"""Counts on rendered photos, from their tags to the result files."""

import json

import cv2
import numpy as np
import pytest
import shapely
from helpers import RedDetector
from PIL import Image
from scipy.spatial import KDTree
from survey_helpers import (
    ALTITUDE,
    FOCAL_LENGTH,
    format_dji_xmp,
    format_xmp,
    read_rows,
    render_view,
    run_survey,
    save_photo,
)

from mmfsuav.datasets.synthetic.disc_scene import DiscScene
from mmfsuav.datasets.synthetic.flight import ORIGIN, FlightPlan, write_flight
from mmfsuav.errors import InputError
from mmfsuav.fileio.images.georeference import wgs84_to_local
from mmfsuav.survey.association_config import AssociationConfig
from mmfsuav.survey.runner import SurveyRunner

SCENE_SIZE = 420, 360
# Meters from the scene's top left corner. Together the photos cover all of it.
POSITIONS = [(x, y) for x in (12, 30) for y in (-8, -18, -28)]
DISC_COUNT = 20


def build_scene(object_count=DISC_COUNT, **options):
    return DiscScene(SCENE_SIZE, object_count, **options)(0)


def write_views(directory, scene, name='{}.jpg', xmp=None, view_options=(), **tags):
    for index, position in enumerate(POSITIONS):
        pixels = render_view(scene, position, **dict(view_options))
        save_photo(directory / name.format(index), pixels, xmp, position=position, **tags)


def read_features(path):
    return json.loads(path.read_text())['features']


def measure_position_errors(features, centers):
    """Return the distance in meters from each feature to the nearest of the scene's `centers`."""
    centroids = [shapely.geometry.shape(f['geometry']).centroid.coords[0] for f in features]
    meters = wgs84_to_local(np.array(centroids), ORIGIN)
    distances, indices = KDTree((centers + 0.5) * [0.1, -0.1]).query(meters)
    assert len(set(indices)) == len(centers)
    return distances


@pytest.mark.parametrize('is_textured', [True, False])
def test_survey_gives_each_object_one_feature_with_its_position_and_size(tmp_path, is_textured):
    scene = DiscScene((560, 480), 40, radius=8, is_textured=is_textured)
    plan = FlightPlan((320, 240), overlap=0.6, gps_error=2**0.5, reverses_yaw=is_textured)
    paths, out = write_flight(tmp_path / 'flight', scene, plan), tmp_path / 'result.geojson'
    result = run_survey(paths, out)
    assert result.labels.counts()['disc'] > 3 * 40
    assert (result.counts(), result.is_complete) == ({'disc': 40}, True)
    method = 'ground texture' if is_textured else 'their detections'
    assert f'{len(paths)} by {method}' in ' '.join(result.notes)
    features = read_features(out)
    assert measure_position_errors(features, scene.get_centers()).max() < 1.2
    for fields in (feature['properties'] for feature in features):
        assert fields['length_m'] == pytest.approx(1.7, abs=0.25)
        assert len(fields['photos'].split('; ')) == fields['photo_count'] > 1
    footprints = read_features(tmp_path / 'result.footprints.geojson')
    areas = [footprint['properties']['area_m2'] for footprint in footprints]
    assert areas == pytest.approx([32 * 24] * len(paths), rel=0.1)


@pytest.mark.parametrize('case', ['distortion', 'pix4d', 'untagged tilt', 'zero gimbal'])
def test_survey_locates_objects_with_each_camera_model(tmp_path, case):
    scene = DiscScene(SCENE_SIZE, 60, radius=4)
    tilts = [7, -5, 3, -7, 2, -1] if case in ('pix4d', 'untagged tilt') else [0] * 6
    calibration = f'2020-01-01;{FOCAL_LENGTH},{FOCAL_LENGTH},0,0,-0.12,0,0,0,0'
    for index, (position, tilt) in enumerate(zip(POSITIONS, tilts, strict=True)):
        xmp = {
            'distortion': format_dji_xmp(DewarpFlag=0, DewarpData=calibration),
            'pix4d': format_xmp('Camera', AboveGroundAltitude=ALTITUDE, Yaw=0, Pitch=tilt, Roll=0),
            'untagged tilt': format_xmp('drone-dji', RelativeAltitude=ALTITUDE),
            'zero gimbal': format_dji_xmp(pitch=0),
        }[case]
        pixels = render_view(scene(0), position, tilt, k1=-0.12 * (case == 'distortion'))
        save_photo(tmp_path / f'{index}.jpg', pixels, xmp, position=position)
    result = run_survey(tmp_path, out := tmp_path / 'result.geojson')
    assert result.counts() == {'disc': 60}
    assert all(box.track for image in result.labels.images for box in image.boxes)
    assert measure_position_errors(read_features(out), scene.get_centers()).max() < 0.3


@pytest.mark.parametrize(
    ('tagged_factor', 'height_factor', 'expected_factor', 'expected_note'),
    [
        (0.5, None, 1, 'so the photos were rescaled'),
        (0.5, 1, 1, ''),
        (1, 3, 3, 'of --height, which was used'),
    ],
)
def test_survey_ranks_height_over_baselines_over_the_tagged_altitude(
    tmp_path, tagged_factor, height_factor, expected_factor, expected_note
):
    write_views(tmp_path, build_scene(radius=10), xmp=format_dji_xmp(tagged_factor * ALTITUDE))
    height = height_factor and height_factor * ALTITUDE
    result = run_survey(tmp_path, out := tmp_path / 'result.geojson', height=height)
    widths = [feature['properties']['width_m'] for feature in read_features(out)]
    assert widths == pytest.approx([2.05 * expected_factor] * DISC_COUNT, rel=0.1)
    notes = [note for note in result.notes if 'baselines' in note]
    assert [expected_note in note for note in notes] == [True] * bool(expected_note)


@pytest.mark.parametrize('wide_count', [0, 8, DISC_COUNT])
def test_survey_counts_paired_sensors_separately_and_shared_objects_once(tmp_path, wide_count):
    thermal = DiscScene(SCENE_SIZE, DISC_COUNT, seed=1)
    wide = build_scene(0)
    for center in thermal.get_centers()[:wide_count].round().astype(int).tolist():
        cv2.circle(wide, center, 6, (0, 0, 255), -1)
    write_views(tmp_path, thermal(0), 'DJI_{}_T.jpg')
    write_views(tmp_path, wide, 'DJI_{}_W.jpg', None, dict(zoom=0.75), FocalLengthIn35mmFilm=18)
    result = run_survey(tmp_path)
    assert result.counts() == {'disc': DISC_COUNT}
    assert [counts['disc'] for counts in result.group_counts.values()] == [DISC_COUNT, wide_count]
    assert result.notes[0].startswith('1 flight and 2 sensors: 12 located photos')


@pytest.mark.parametrize('name', ['DJI_{{}}_MS_{band}.jpg', '{band}/{{}}.jpg'])
def test_survey_keeps_objects_that_only_one_band_shows(tmp_path, name):
    write_views(tmp_path, build_scene(is_textured=False), name.format(band='D'))
    for level, band in enumerate(('G', 'NIR', 'R')):
        write_views(tmp_path, build_scene(0, is_textured=False) + level, name.format(band=band))
    result = run_survey(tmp_path)
    assert result.counts() == {'disc': DISC_COUNT}
    assert [counts['disc'] for counts in result.group_counts.values()] == [DISC_COUNT, 0, 0, 0]


@pytest.mark.parametrize(('seeds', 'expected'), [((1, 2, 3), 24), ((1, 1, 1), 8)])
def test_survey_adds_up_flights_unless_they_show_the_same_objects(tmp_path, seeds, expected):
    for time, seed in zip(('08:00', '08:20', '13:00'), seeds, strict=True):
        scene = DiscScene(SCENE_SIZE, 8, seed=seed)
        scene.ground = build_scene(0)
        write_views(
            tmp_path / time[:2] / time[3:], scene(0), DateTimeOriginal=f'2026:05:01 {time}:00'
        )
    result = run_survey(tmp_path)
    assert result.counts() == {'disc': expected}
    assert list(result.group_counts.values()) == [{'disc': 8}] * 3
    assert list(result.group_counts)[1].startswith('flight 2 at 2026-05-01 08:20')


def test_survey_follows_objects_that_move_by_their_size(tmp_path):
    for index in range(5):
        scene, position = build_scene(0), (18 + 1.5 * index, -18)
        for x, direction in (130, 1), (210, -1), (290, 1):
            cv2.circle(scene, (x, 180 + direction * 30 * (index - 2)), 15, (0, 0, 255), -1)
        save_photo(tmp_path / f'{index}.jpg', render_view(scene, position), position=position)
    result = run_survey(tmp_path)
    assert result.counts() == {'disc': 3}
    tracks = [[box.track for box in sorted(image.boxes)] for image in result.labels.images]
    assert tracks == [tracks[0]] * 5
    assert result.warnings[0].startswith('3 objects moved between photos')


def test_survey_reports_unlocated_photos_apart_from_the_total(tmp_path):
    pyogrio = pytest.importorskip('pyogrio')
    write_views(tmp_path, build_scene())
    pixels = DiscScene((320, 240), 1, seed=5)(0)
    save_photo(tmp_path / 'tilted.jpg', pixels, format_dji_xmp(pitch=-30))
    save_photo(tmp_path / 'unmatched.jpg', pixels[::-1], format_dji_xmp(pitch=0), position=(90, 0))
    cv2.imwrite(tmp_path / 'untagged.jpg', pixels[:, ::-1])
    result = run_survey(tmp_path, out := tmp_path / 'result.gpkg')
    assert (result.counts(), result.is_complete) == ({'disc': DISC_COUNT}, False)
    assert result.group_counts == {'not in the total: boxes in unlocated photos': {'disc': 3}}
    for reason, name in ('oblique', 'tilted'), ('no yaw', 'unmatched'), ('no GPS', 'untagged'):
        assert any(reason in text and f'{name}.jpg' in text for text in result.warnings)
    assert sum(shape is None for shape in pyogrio.raw.read(out, 'detections')[2]) == 3
    assert len(pyogrio.raw.read(out, 'photo_footprints')[2]) == len(POSITIONS)


def test_survey_counts_boxes_if_no_photo_is_located(tmp_path):
    write_views(tmp_path, build_scene(), xmp='', FocalLengthIn35mmFilm=None)
    result = run_survey(tmp_path)
    assert (result.counts(), result.is_complete) == (result.labels.counts(), False)
    assert '--height' in result.warnings[0]
    with pytest.raises(InputError, match='--fov'):
        run_survey(tmp_path, tmp_path / 'result.gpkg', height=ALTITUDE)
    fov = np.degrees(2 * np.arctan(160 / FOCAL_LENGTH))
    assert run_survey(tmp_path, height=ALTITUDE, fov=fov).counts() == {'disc': DISC_COUNT}


def test_survey_ignores_a_pattern_that_is_fixed_to_the_sensor(tmp_path):
    pattern = DiscScene((320, 240), 0).ground // 4
    scene = build_scene(is_textured=False)
    for index, position in enumerate((x, -18) for x in range(12, 31, 3)):
        pixels = cv2.add(render_view(scene, position), pattern)
        save_photo(tmp_path / f'{index}.jpg', pixels, position=position)
    result = run_survey(tmp_path)
    assert 'Registered 0 by ground texture, 7 by their detections' in result.notes[1]
    assert all(box.track for image in result.labels.images for box in image.boxes)


def test_survey_wraps_longitudes_at_the_antimeridian(tmp_path):
    pixels = np.full((240, 320, 3), 120, np.uint8)
    pixels[115:125, 15:25] = pixels[115:125, 295:305] = 0, 0, 255
    save_photo(tmp_path / 'photo.jpg', pixels, origin=(179.99995, 0))
    run_survey(tmp_path, tmp_path / 'result.csv', tmp_path / 'result.geojson')
    longitudes = [float(row['longitude']) for row in read_rows(tmp_path / 'result.csv')]
    offset = 14 / 111_319.5
    assert longitudes == pytest.approx([179.99995 - offset, -180.00005 + offset], abs=1e-6)
    (footprint,) = read_features(tmp_path / 'result.footprints.geojson')
    shape = shapely.geometry.shape(footprint['geometry'])
    assert shape.area == pytest.approx(32 / 111_319.5 * 24 / 110_574, rel=0.01)
    assert np.abs(shapely.get_coordinates(shape)[:, 0]).max() <= 180


def test_annotated_copies_have_no_gps_tags(tmp_path):
    path = save_photo(tmp_path / 'photo.jpg')
    SurveyRunner([path], show_dir=tmp_path, association=AssociationConfig()).run(RedDetector())
    with Image.open(tmp_path / 'photo.jpg.boxes.jpg') as image:
        assert (dict(image.getexif()), 'xmp' in image.info) == ({}, False)


def test_survey_registers_real_photos_by_their_texture(real_data):
    result = run_survey(real_data / 'flights/survey-brighton-beach/images')
    assert 'Registered 6 by ground texture' in result.notes[1]
    assert not any('baselines' in note for note in result.notes)
