"""Builders and reference implementations that several test files share."""

import math
import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
import pytest
import shapely
import torch
import torch.nn.functional as F
from mmdet.structures import DetDataSample
from mmengine.config import Config
from mmengine.structures import InstanceData
from PIL import Image, ImageDraw
from scipy import ndimage

import mmfsuav
from mmfsuav import Detections
from mmfsuav.inference import TilePass, run_tiled_inference
from mmfsuav.models import FrozenDINOv2
from mmfsuav.stack.cpu_amp import cpu_has_bfloat16
from mmfsuav.stack.ogr import import_pyogrio
from mmfsuav.structures import Boxes, Grid

ROOT = Path(__file__).parents[1]
CONFIGS = ROOT / 'configs/siamese_fcos'
NWPU_WEIGHTS = (
    Path(mmfsuav.__file__).parent / 'weights/siamese-fcos_swish-densenet_nwpu.safetensors'
)


def load_config(name):
    return Config.fromfile(CONFIGS / f'siamese-fcos_swish-densenet_{name}.py')


def set_dataset_options(cfg, **settings):
    """Update the support dataset and the three data loaders' datasets with ``settings``."""
    loaders = cfg.train_dataloader, cfg.val_dataloader, cfg.test_dataloader
    for dataset in (cfg.model.supports, *(loader.dataset for loader in loaders)):
        dataset.update(settings)
    return cfg


def make_demo_config(scenes, episodes):
    cfg = set_dataset_options(load_config('demo'), data_root=str(scenes))
    cfg.train_dataloader.dataset.episodes_per_epoch = episodes
    return cfg


def make_scenes_config(scenes):
    """Return the config that the bundled Siamese FCOS weights fit, on synthetic scenes."""
    return set_dataset_options(
        load_config('coco-file'), **dict(load_config('demo').data, data_root=str(scenes))
    )


def make_instances(boxes, labels):
    return InstanceData(
        bboxes=torch.tensor(np.array(boxes, np.float32)).reshape(-1, 4),
        labels=torch.tensor(labels, dtype=torch.long),
    )


def make_data_sample(size, boxes=(), labels=(), ignored=(), **meta):
    result = DetDataSample(
        metainfo=dict(img_shape=size, ori_shape=size, scale_factor=(1, 1), **meta)
    )
    result.gt_instances = make_instances(boxes, labels)
    result.ignored_instances = make_instances(ignored, [0] * len(ignored))
    return result


def write_image(path, size=(100, 80), **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(0).integers(0, 256, (size[1], size[0], 3), dtype=np.uint8)
    Image.fromarray(pixels).save(path, **options)


def sample_boxes(rng, count, extent, sides=(4, 40)):
    start = rng.uniform(0, extent, (count, 2))
    return np.hstack([start, start + rng.uniform(*sides, (count, 2))]).astype(np.float32)


def compute_reference_iou(a, b):
    intersection = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(
        min(a[3], b[3]) - max(a[1], b[1]), 0
    )
    union = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - intersection
    return intersection / union if union else 0


def compute_reference_soft_nms(
    boxes, scores, method='linear', iou_threshold=0.5, sigma=0.5, min_score=1e-3
):
    """Run Bodla et al.'s algorithm 1, and return (index, score) pairs."""
    boxes, remaining, selected = boxes.tolist(), dict(enumerate(scores.tolist())), []
    while remaining:
        best = max(remaining, key=remaining.get)
        selected.append((best, remaining.pop(best)))
        for other in list(remaining):
            overlap = compute_reference_iou(boxes[best], boxes[other])
            if method == 'gaussian':
                remaining[other] *= math.exp(-(overlap**2) / sigma)
            elif overlap >= iou_threshold:
                remaining[other] *= 1 - overlap if method == 'linear' else 0
            if remaining[other] < min_score:
                del remaining[other]
    return selected


def make_voc_xml(objects, size=(100, 80), filename='a.jpg'):
    """Return VOC XML, with one line for each (name, x1, y1, x2, y2[, difficult])."""
    rows = [
        f'<object><name>{name}</name><difficult>{difficult[0] if difficult else 0}</difficult>'
        f'<bndbox><xmin>{x1}</xmin><ymin>{y1}</ymin><xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox>'
        '</object>'
        for name, x1, y1, x2, y2, *difficult in objects
    ]
    size_element = f'<size><width>{size[0]}</width><height>{size[1]}</height></size>'
    return '\n'.join(
        [f'<annotation><filename>{filename}</filename>{size_element}', *rows, '</annotation>']
    )


def write_nests(root, count=24, image_size=128):
    """Write a VOC dataset of small rings, labeled nest, among unlabeled bars."""
    rng = np.random.default_rng(0)
    root.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        image, objects = (
            Image.fromarray(rng.integers(40, 110, (image_size, image_size), dtype=np.uint8)),
            [],
        )
        draw = ImageDraw.Draw(image)
        for index, cell in enumerate(rng.permutation((image_size // 32) ** 2)[:7].tolist()):
            size = int(rng.integers(8, 22))
            x, y = (
                32 * np.array(divmod(cell, image_size // 32)) + rng.integers(0, 32 - size, 2)
            ).tolist()
            if index < 4:
                draw.ellipse((x, y, x + size - 1, y + size - 1), outline=230, width=2)
                objects.append(('nest', x, y, x + size, y + size))
            else:
                draw.line((x, y, x + size, y + size), fill=230, width=3)
        image.save(root / f'{number:03}.png')
        (root / f'{number:03}.xml').write_text(make_voc_xml(objects, (image_size, image_size)))


def run_tool(script, *arguments, check=True, fresh=False):
    """Run a script of tools/ in a new process, which has PyTorch preloaded unless ``fresh``."""
    command = list(map(str, [ROOT / 'tools' / script, *arguments]))
    if fresh or script.endswith('.sh'):
        program = 'bash' if script.endswith('.sh') else sys.executable
        process = subprocess.run([program, *command], capture_output=True, text=True)
    else:
        context = multiprocessing.get_context('forkserver')
        context.set_forkserver_preload(['mmfsuav', 'mmdet.apis'])
        with tempfile.TemporaryDirectory() as directory:
            streams = [Path(directory, name) for name in ('out', 'err')]
            child = context.Process(target=_run_script, args=(command, dict(os.environ), streams))
            child.start()
            child.join()
            process = subprocess.CompletedProcess(
                command, child.exitcode, *(s.read_text() for s in streams)
            )
    assert not check or process.returncode == 0, process.stderr
    return process


def _run_script(command, environment, streams):
    for number, path in enumerate(streams, start=1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), number)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = command
    runpy.run_path(command[0], run_name='__main__')


def enable_mixed_precision():
    """Return the type of the optimizer wrapper that is faster on this CPU."""
    return 'AmpOptimWrapper' if cpu_has_bfloat16() else 'OptimWrapper'


UTM = 'EPSG:32633'
# 5 cm pixels, rotated, so that swapped axes or signs change the result.
TRANSFORM = 0.04, 0.03, 500_000.0, 0.03, -0.04, 5_000_000.0


def write_geotiff(path, planes, crs=UTM, transform=TRANSFORM, kinds=None, **options):
    """Write ``planes`` of shape (bands, H, W), and return ``path``."""
    rasterio = pytest.importorskip('rasterio')
    count, height, width = planes.shape
    shape = dict(count=count, height=height, width=width, dtype=planes.dtype)
    georeference = dict(crs=crs, transform=rasterio.Affine(*transform))
    with rasterio.open(
        path, 'w', **dict(driver='GTiff') | options, **shape, **georeference
    ) as file:
        if kinds:
            file.colorinterp = [rasterio.enums.ColorInterp[name] for name in kinds.split()]
        file.write(planes)
    return path


def paint_boxes(boxes, width, height):
    """Return an (H, W, 3) image in which box N is filled with the gray level 100 + N."""
    pixels = np.full((height, width, 3), 30, np.uint8)
    pixels[::2, ::2] = 40
    for index, (x1, y1, x2, y2) in enumerate(boxes):
        pixels[y1:y2, x1:x2] = 100 + index
    return pixels


class IntensityDetector:
    """A stub detector of the boxes in an image from ``paint_boxes``."""

    bands, sources = None, ()

    def __init__(self, name='car', tile=128, fail_after=None):
        self.class_names, self.fingerprint = (name,), str(tile)
        self.calls, self.fail_after = 0, fail_after
        self.tile, self.score_thresholds = tile, {name: 0.5}

    def find(self, pixels):
        if self.calls == self.fail_after:
            raise KeyboardInterrupt
        self.calls += 1
        regions = filter(None, ndimage.find_objects(pixels[..., 0])[99:])
        boxes = [(x.start, y.start, x.stop, y.stop) for y, x in regions]
        return Boxes.from_arrays(boxes, [0.9] * len(boxes), [0] * len(boxes))

    def predict_raster(self, raster, progress=None):
        tile_pass = TilePass(
            self.find, Grid.from_max_tile_size(raster.width, raster.height, self.tile, 32)
        )
        return Detections(
            *run_tiled_inference(raster, tile_pass, progress).to_arrays(), self.class_names
        )

    predict_frame = predict_raster


def make_box_polygon(box, crs=UTM):
    """Return the pixel ``box`` as a polygon in ``crs``."""
    rasterio, warp = pytest.importorskip('rasterio'), pytest.importorskip('rasterio.warp')
    xs, ys = rasterio.Affine(*TRANSFORM) @ shapely.get_coordinates(shapely.box(*box)).T
    return shapely.Polygon(np.transpose(warp.transform(UTM, crs, xs, ys)))


def write_layer(path, shapes, crs=UTM, layer=None, **fields):
    columns = [
        np.array(v, object if isinstance(v[0], str | None) else None) for v in fields.values()
    ]
    options = dict(crs=crs, layer=layer, geometry_type=shapes[0].geom_type)
    import_pyogrio('a test').raw.write(
        str(path), shapely.to_wkb(shapes), columns, list(fields), **options
    )
    return path


class RedDetector:
    """A stub detector of connected red regions."""

    bands, sources, class_names, fingerprint = None, (), ('disc',), 'red'
    score_thresholds = {'disc': 0.5}  # noqa: RUF012

    def predict_raster(self, raster, progress=None):
        pixels = raster.read().astype(int)
        regions = ndimage.find_objects(ndimage.label(pixels[..., 2] - pixels[..., 0] > 110)[0])
        boxes = [(x.start, y.start, x.stop, y.stop) for y, x in regions]
        detections = Boxes.from_arrays(boxes, [0.9] * len(boxes), [0] * len(boxes))
        return Detections(*detections.to_arrays(), self.class_names)

    predict_frame = predict_raster


def make_noise_image(rng, width, height):
    noise = cv2.resize(
        rng.integers(0, 255, (height // 6, width // 6), np.uint8), (width, height), interpolation=2
    )
    return cv2.cvtColor(noise, cv2.COLOR_GRAY2BGR)


class TinyBackboneNetwork:
    """A stand-in for DINOv2's network: seeded random features of each patch's colors and edges.

    It needs no download. The bundled heads load on it, and their boxes depend on the pixels and
    the examples, but are not accurate.
    """

    @classmethod
    def install(cls, monkeypatch):
        monkeypatch.setattr(FrozenDINOv2, 'encode', cls.encode)

    @staticmethod
    def encode(backbone, crops, *position_mixes):
        layer_count, channel_count = len(backbone.out_channels), backbone.out_channels[0]
        edges = (crops - F.avg_pool2d(crops, 3, 1, 1, count_include_pad=False)).abs()
        patches = F.avg_pool2d(torch.cat([crops, 2 * edges], dim=1), backbone.stride)
        context = F.avg_pool2d(patches, 3, 1, 1, count_include_pad=False)
        tokens = torch.cat([patches, context], dim=1).flatten(2).transpose(1, 2)
        weights = np.random.default_rng(0).normal(size=(13, layer_count * channel_count))
        weights = torch.from_numpy(weights).to(tokens)
        return (tokens @ weights[1:] + 3 * weights[0]).sin().unflatten(2, (layer_count, -1))


@contextmanager
def limit_file_size(max_bytes):
    """Make a write past ``max_bytes`` of any file fail with ``OSError``, as on a full disk."""
    resource = pytest.importorskip('resource')
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, original_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)
