"""A stub few-shot detector and generated inputs, for the tests of Project and of the web UI."""

import json
from functools import cache

import cv2
import numpy as np
from helpers import write_geotiff
from video_helpers import encode_clip, generate_ground

from mmfsuav.apis import Detections, model_loading
from mmfsuav.datasets.synthetic.flight import write_photo
from mmfsuav.fileio.images.camera_pose import CameraPose
from mmfsuav.inference import TilePass, override_with_annotations, run_tiled_inference
from mmfsuav.structures import Boxes, Grid

OBJECT_SIZE = 20
RED, GREEN = 2, 1  # BGR channel indices.
DEFAULT_THRESHOLD = 0.5
NORTH_UP = 0.1, 0, 500_000, 0, -0.1, 5_000_000
# Four rows of five objects in a 400x300 image.
GRID_CENTERS = [(40 + 80 * column, 45 + 70 * row) for row in range(4) for column in range(5)]


class ColorDetector:
    """Replaces FewShotDetector. It detects blobs with the dominant channel of a class's example.

    A score is the blob's value in that channel over 255, plus 0.001 for each example of the class,
    so that a stale detection differs from a current one. `model='open'` adds 0.2.
    """

    bands, sources, model, fingerprint = None, (), None, 'color'
    default_score_thr, tile_count = DEFAULT_THRESHOLD, 0

    def __init__(self, examples, *, score_thr, model='default', **options):
        self._score_thr, self._score_offset = score_thr, 0.2 * (model == 'open')
        self.set_examples(examples)

    @classmethod
    def install(cls, monkeypatch):
        module = 'mmfsuav.apis.project.detector_cache'
        monkeypatch.setattr(cls, 'tile_count', 0)
        monkeypatch.setattr('mmfsuav.apis.FewShotDetector', cls)
        monkeypatch.setattr(f'{module}.FewShotDetector', cls)
        monkeypatch.setattr(f'{module}.resolve_model', _resolve_model)
        monkeypatch.setattr(f'{module}.read_weights', _read_weights)

    def set_examples(self, examples):
        self.examples, self.class_names = examples, examples.classes
        self.score_thresholds = {
            name: self._score_thr[name] if isinstance(self._score_thr, dict) else self._score_thr
            for name in self.class_names
        }
        self._channels = [self._find_channel(name) for name in self.class_names]

    def predict_raster(self, raster, callback=None, ratio=1):
        grid = Grid.from_max_tile_size(raster.width, raster.height, 512, 64)
        boxes = run_tiled_inference(raster, TilePass(self._detect_blobs, grid), callback)
        boxes = override_with_annotations(boxes, raster, self.examples)
        thresholds = ratio * np.array(list(self.score_thresholds.values()))
        boxes = boxes[boxes.marked | (boxes.scores >= thresholds[boxes.labels])]
        boxes = boxes[np.argsort(-boxes.scores, kind='stable')]
        return Detections(*boxes.to_arrays(), self.class_names)

    def predict_frame(self, raster, callback):
        return self.predict_raster(raster, callback, 0.4)

    def _find_channel(self, name):
        for image in self.examples.images:
            for left, top, pixels, indices in image.crops:
                for box in (image.boxes[index] for index in indices):
                    if box.name == name:
                        x, y = box.center
                        return int(pixels[int(y) - top, int(x) - left].argmax())
        raise AssertionError(f'{name} has no example')

    def _detect_blobs(self, pixels):
        type(self).tile_count += 1
        bboxes, scores, labels = [], [], []
        for label, (channel, count) in enumerate(
            zip(self._channels, self.examples.counts().values(), strict=True)
        ):
            planes = list(cv2.split(pixels))
            plane = planes.pop(channel)
            mask = (cv2.subtract(plane, cv2.max(*planes)) > 50).astype(np.uint8)
            for x, y, width, height, area in cv2.connectedComponentsWithStats(mask)[2][1:]:
                if area > 20:
                    value = plane[y + height // 2, x + width // 2] / 255
                    bboxes.append((x, y, x + width, y + height))
                    scores.append(min(value + 0.001 * count + self._score_offset, 0.99))
                    labels.append(label)
        return Boxes.from_arrays(bboxes, scores, labels)


@cache
def _resolve_model(*arguments, **options):
    return model_loading.resolve_model('default', None, **options)


def _read_weights(path):
    return {}, dict(score_thr=DEFAULT_THRESHOLD)


def get_bbox(center):
    x, y = center
    return x - OBJECT_SIZE / 2, y - OBJECT_SIZE / 2, x + OBJECT_SIZE / 2, y + OBJECT_SIZE / 2


def draw_objects(background, centers, scores=0.9, channel=RED):
    """Return a copy of `background` with a square at each center."""
    pixels = background.copy()
    for center, score in zip(centers, np.broadcast_to(scores, len(centers)), strict=True):
        x1, y1, x2, y2 = np.clip(get_bbox(center), 0, None).astype(int)
        pixels[y1:y2, x1:x2] = np.eye(3)[channel] * round(255 * score)
    return pixels


def write_scene(path, centers=GRID_CENTERS, scores=0.9, size=(400, 300), seed=0):
    """Write an image, which is a GeoTIFF of 10 cm pixels if `path` ends in .tif."""
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = draw_objects(generate_ground(*size, seed), centers, scores)
    if path.suffix == '.tif':
        return write_geotiff(path, pixels[..., ::-1].transpose(2, 0, 1), transform=NORTH_UP)
    cv2.imwrite(path, pixels)
    return path


def write_panning_video(path, scores=0.9):
    """Write 12 frames at 4 FPS, which pan 22 px and always show all of GRID_CENTERS."""
    scene = draw_objects(generate_ground(440, 300), GRID_CENTERS, scores)
    return encode_clip(path, [scene[:, 2 * index : 2 * index + 400] for index in range(12)], 4)


def write_photo_row(directory):
    """Write three overlapping photos, 8 m apart, that show 28 objects in all."""
    centers = [(40 + 80 * column, 45 + 70 * row) for row in range(4) for column in range(7)]
    scene = draw_objects(generate_ground(560, 300), centers)
    focal_length = 24 * 500 / 43.27
    directory.mkdir(parents=True, exist_ok=True)
    for index in range(3):
        pose = CameraPose(
            10 + 8 * index / 111_319, 0.001, 0.1 * focal_length, focal_length, (400, 300), 0
        )
        write_photo(directory / f'{index}.jpg', scene[:, 80 * index : 80 * index + 400], pose)
    return directory


def annotate(project, centers=GRID_CENTERS[:1], name='car', index=0):
    """Annotate the objects at `centers` of an image, and create the class if necessary."""
    if name not in project.marks.classes:
        project.marks.add_class(name)
    return [project.marks.put(project.pictures[index], name, get_bbox(c)) for c in centers]


def read_saved_counts(directory):
    """Count the boxes of each class in result.json, without mmfsuav's reader."""
    document = json.loads((directory / 'result.json').read_text())
    category_ids = [annotation['category_id'] for annotation in document['annotations']]
    return {c['name']: category_ids.count(c['id']) for c in document['categories']}


def annotate_and_search(project):
    annotate(project)
    project.search_all()
