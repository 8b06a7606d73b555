"""Inputs and shortcuts for the tests of detection jobs."""

import csv
from pathlib import Path

import cv2
import numpy as np
from helpers import RedDetector, paint_boxes
from PIL import ExifTags, Image

from mmfsuav.datasets.synthetic.flight import ORIGIN, iter_exposures
from mmfsuav.fileio.images.georeference import local_to_wgs84, wgs84_to_local
from mmfsuav.fileio.images.photo_georeference import apply_homography
from mmfsuav.structures import AnnotatedImage, Box
from mmfsuav.survey.aggregation import aggregate_results
from mmfsuav.survey.association_config import AssociationConfig
from mmfsuav.survey.file_result import FileResult
from mmfsuav.survey.registration.keypoints import select_neighbor_pairs
from mmfsuav.survey.runner import SurveyRunner

BOXES = [(0, 0, 20, 10), (90, 90, 130, 125), (150, 30, 390, 60), (380, 280, 400, 300)]
PIXELS = paint_boxes(BOXES, 400, 300)
PHOTO_SIZE = 320, 240
FOCAL_LENGTH = 24 * 400 / 43.27  # 24 mm equivalent, on a diagonal of 400 px
ALTITUDE = FOCAL_LENGTH / 10  # at which a pixel is 0.1 m


def list_corners(image):
    return sorted(box.corners for box in image.boxes)


def read_rows(path):
    with path.open(encoding='utf-8-sig', newline='') as file:
        return list(csv.DictReader(file))


def run_survey(inputs, *out, **options):
    inputs = inputs if isinstance(inputs, list) else [inputs]
    return SurveyRunner(inputs, out, association=AssociationConfig(**options)).run(RedDetector())


def format_xmp(prefix, **properties):
    attributes = ' '.join(f'{prefix}:{name}="{value}"' for name, value in properties.items())
    return f'<rdf:Description {attributes}/>'


def format_dji_xmp(altitude=ALTITUDE, yaw=0, pitch=-90, **properties):
    angles = dict(GimbalYawDegree=yaw, GimbalPitchDegree=pitch, GimbalRollDegree='+0.00')
    return format_xmp('drone-dji', RelativeAltitude=altitude, **angles, **properties)


def build_exif(position=(0, 0), origin=ORIGIN, **tags):
    """Return EXIF for a camera `position` in meters. A tag whose value is None is omitted."""
    exif = Image.Exif()
    for name, value in (dict(FocalLengthIn35mmFilm=24) | tags).items():
        if value is not None:
            directory = exif if name in ('Make', 'Orientation') else exif.get_ifd(ExifTags.IFD.Exif)
            directory[ExifTags.Base[name]] = value
    gps = exif.get_ifd(ExifTags.IFD.GPSInfo)
    longitude, latitude = local_to_wgs84(np.array(position, float), origin).tolist()
    for tag, degrees, hemispheres in (2, latitude, 'NS'), (4, longitude, 'EW'):
        minutes, seconds = divmod(3600 * abs(degrees), 60)
        gps[tag - 1], gps[tag] = hemispheres[degrees < 0], (*divmod(minutes, 60), round(seconds, 5))
    return exif


def save_photo(path, pixels=None, xmp=None, size=PHOTO_SIZE, **exif_options):
    """Save BGR `pixels`, by default a gray image of `size`, by default with DJI's nadir tags."""
    path.parent.mkdir(parents=True, exist_ok=True)
    image = Image.new('L', size, 120) if pixels is None else Image.fromarray(pixels[..., ::-1])
    xmp = format_dji_xmp() if xmp is None else xmp
    image.save(path, quality=92, exif=build_exif(**exif_options), xmp=xmp.encode())
    return path


def render_view(scene, position, tilt=0, zoom=1, k1=0):
    """Render a north-up view from `ALTITUDE`, of a scene whose pixels are 0.1 m.

    `position` is in meters east and north of the scene's top left corner, `tilt` is in degrees
    toward the north, and `k1` is the coefficient of radial distortion.
    """
    axes = ((np.arange(side) + 0.5 - side / 2) / (zoom * FOCAL_LENGTH) for side in PHOTO_SIZE)
    distorted = np.stack(np.meshgrid(*axes))
    x, y = distorted
    for _ in range(30 if k1 else 0):
        x, y = distorted / (1 + k1 * (x**2 + y**2))
    sine, cosine = np.sin(np.radians(tilt)), np.cos(np.radians(tilt))
    depth = ALTITUDE / (cosine + y * sine)
    east, north = position[0] + depth * x, position[1] + depth * (sine - y * cosine)
    maps = np.float32(10 * east - 0.5), np.float32(-10 * north - 0.5)
    return cv2.remap(scene, *maps, cv2.INTER_LINEAR, borderValue=(120, 120, 120))


def simulate_flight(
    get_centers, scene_size, plan, is_textured=True, miss_rate=0, false_count=0, **pose_changes
):
    """Return the file results of a flight over discs of radius 6, without rendering any pixels.

    `get_centers(photo_index)` gives the discs' centers in the scene. Each photo has `false_count`
    false detections with low scores, and `pose_changes` replace fields of its tagged pose.
    """
    rng, size = np.random.default_rng(plan.seed), np.array(plan.photo_size)
    exposures, files = list(iter_exposures(scene_size, plan)), {}
    for index, (pose, to_scene) in enumerate(exposures):
        centers = apply_homography(np.linalg.inv(to_scene), get_centers(index))
        centers = rng.normal(centers, 0.3)[rng.random(len(centers)) >= miss_rate]
        scores = np.r_[rng.uniform(0.7, 0.9, len(centers)), rng.uniform(0.5, 0.6, false_count)]
        centers = np.r_[centers, rng.uniform(0, size, (false_count, 2))]
        bboxes = np.c_[centers - 6, centers + 6].clip(0, [*size, *size])
        boxes = (Box('disc', *b, score=s) for b, s in zip(bboxes.tolist(), scores, strict=True))
        boxes = tuple(box for box in boxes if min(box.x2 - box.x1, box.y2 - box.y1) > 1)
        image = AnnotatedImage(Path(f'{index}.jpg'), *plan.photo_size, boxes)
        files[image.path] = FileResult([image], pose=pose._replace(**pose_changes), tie_points={})
    paths = list(files)
    positions = wgs84_to_local(np.array([pose[:2] for pose, _ in exposures]), ORIGIN)
    for first, second in select_neighbor_pairs(positions, 4) if is_textured else ():
        homography = np.linalg.inv(exposures[second].to_scene) @ exposures[first].to_scene
        points = rng.uniform(0, size, (100, 2))
        points = np.stack([points, apply_homography(homography, points)])
        points = points[:, ((points[1] > 0) & (points[1] < size)).all(axis=1)][:, :12]
        if points.shape[1] == 12:
            files[paths[first]].tie_points[paths[second]] = rng.normal(points, 0.3)
    return files


def aggregate_discs(files, **options):
    return aggregate_results(('disc',), files, AssociationConfig(**options), {'disc': 0.5})
