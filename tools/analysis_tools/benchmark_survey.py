"""Benchmark tiling against SAHI (pip install sahi) and on large GeoTIFFs, and NMS in crowds."""

import argparse
import os
import resource
import tempfile
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from mmfsuav.apis import Detector, FewShotDetector, evaluate
from mmfsuav.apis.model_loading import resolve_model
from mmfsuav.datasets.synthetic.survey import write_survey
from mmfsuav.fileio.annotations import SupportSet, read_labels, write_coco
from mmfsuav.fileio.annotations.support_set import extract_support_set
from mmfsuav.fileio.images import read_image
from mmfsuav.inference.tile_merging import merge_tiles
from mmfsuav.structures import AnnotatedImage, AnnotationSet, Box, Boxes, Grid, to_xyxy_array
from mmfsuav.structures.annotations import sample_evenly
from mmfsuav.structures.boxes import compute_overlaps
from mmfsuav.utils.memory import disable_malloc_trim

DATA_ROOT = Path(os.environ.get('MMFSUAV_DATA', 'data'))
CLASS_NAMES = {
    'dota': ('ship', 'small-vehicle', 'large-vehicle'),
    'visdrone': ('car', 'pedestrian'),
}
SHOT_COUNT = 10
# SAHI's post-processing types, each with its overlap metric.
SAHI_POSTPROCESSORS = ('GREEDYNMM', 'IOS'), ('NMS', 'IOU'), ('NMS', 'IOS')
NEIGHBOR_IOU_BINS = 0, 0.1, 0.3
MS_RPN = 'ms-rpn_slim_hit-uav'


def make_sahi_prediction(corners: Any, score: float, label: int, **options: Any) -> Any:
    from sahi.prediction import ObjectPrediction

    return ObjectPrediction(list(corners), int(label), str(label), score=float(score), **options)


def build_sahi_model(detector: Detector) -> Any:
    """Wrap ``detector`` for SAHI. Tile results are cached across SAHI's post-processors."""
    from sahi.models.base import DetectionModel

    class CachedModel(DetectionModel):
        def load_model(self) -> None:
            self.cache: dict[int, Any] = {}

        def perform_inference(self, image: np.ndarray) -> None:
            if (key := hash(image.tobytes())) not in self.cache:
                self.cache[key] = detector(image[..., ::-1])
            self.detections = self.cache[key]

        def _create_object_prediction_list_from_original_predictions(
            self, shift_amount_list: Any = None, full_shape_list: Any = None
        ) -> None:
            shift, shape = np.ravel(shift_amount_list).tolist(), np.ravel(full_shape_list).tolist()
            rows = zip(*(array.tolist() for array in self.detections.to_arrays()[:3]), strict=True)
            self._object_prediction_list_per_image = [
                [make_sahi_prediction(*row, shift_amount=shift, full_shape=shape) for row in rows]
            ]

    return CachedModel(device='cpu')


def sample_support_set(images: list[AnnotatedImage], class_names: tuple[str, ...]) -> SupportSet:
    """Sample ``SHOT_COUNT`` examples of each class from ``images``."""
    shots = []
    for name in class_names:
        instances = [
            image._replace(boxes=(box,)) for image in images for box in select_targets(image, name)
        ]
        shots += sample_evenly(instances, SHOT_COUNT)
    support_set = extract_support_set(AnnotationSet(class_names, shots), 'the examples')
    # Without fingerprints the examples are not copied to the result, and must be detected too.
    anonymous_images = [image._replace(fingerprint='') for image in support_set.images]
    return support_set._replace(images=anonymous_images)


def select_targets(image: AnnotatedImage, class_name: str) -> list[Box]:
    return [box for box in image.boxes if box.name == class_name and box.is_target]


def benchmark_density(args: argparse.Namespace, work_dir: Path) -> None:
    """Print the miss rate on DOTA, binned by each object's highest IoU with a neighbor."""
    images, class_names = read_labels(DATA_ROOT / 'dota').images, CLASS_NAMES['dota']
    cfg, weights = resolve_model(args.model, args.weights, is_few_shot=True)
    support_set = sample_support_set(images, class_names)
    for nms_type in ('nms', 'SoftNMS'):
        cfg.model.test_cfg.nms.type = nms_type
        detector = FewShotDetector(
            support_set, model=cfg, weights=weights, score_thr=args.score_thr
        )
        neighbor_ious, is_missed = [], []
        for image in images:
            detections = detector(image.path)
            for label, name in enumerate(class_names):
                targets = to_xyxy_array(select_targets(image, name))
                ious = compute_overlaps(targets[:, None], targets) * (1 - np.eye(len(targets)))
                neighbor_ious += ious.max(axis=1, initial=0).tolist()
                predicted = detections.boxes[detections.labels == label]
                best_ious = compute_overlaps(targets[:, None], predicted).max(axis=1, initial=0)
                is_missed += (best_ious < 0.5).tolist()
        bin_indices = np.digitize(neighbor_ious, NEIGHBOR_IOU_BINS[1:])
        for index, min_iou in enumerate(NEIGHBOR_IOU_BINS):
            misses = np.array(is_missed)[bin_indices == index]
            summary = f'{misses.mean():.1%} of {len(misses)} missed'
            print(f'{nms_type:8} neighbor IoU from {min_iou}: {summary}')


def predict_with_sahi(
    model: Any, path: Path, tile_size: int, postprocessor: tuple[str, str], names: tuple[str, ...]
) -> tuple[Box, ...]:
    from sahi.predict import get_sliced_prediction

    predictions = get_sliced_prediction(
        read_image(path)[..., ::-1],
        model,
        tile_size,
        tile_size,
        perform_standard_pred=False,
        postprocess_type=postprocessor[0],
        postprocess_match_metric=postprocessor[1],
        force_postprocess_type=True,
        verbose=0,
    ).object_prediction_list
    return tuple(
        Box(names[item.category.id], *item.bbox.to_xyxy())._replace(score=item.score.value)
        for item in predictions
    )


def benchmark_accuracy(args: argparse.Namespace, work_dir: Path) -> None:
    """Print the mAP50 of one model under our tiling and SAHI's, at equal tile size and overlap."""
    options: Any = dict(model=args.model, weights=args.weights, score_thr=args.score_thr)
    tiling: Any = dict(tile_size=args.tile_size, tile_overlap=args.tile_size // 5)
    for dataset_name, class_names in CLASS_NAMES.items():
        images = read_labels(DATA_ROOT / dataset_name).images
        support_set = sample_support_set(images, class_names)
        detector = FewShotDetector(support_set, **options, **tiling)
        sahi_model = build_sahi_model(FewShotDetector(support_set, **options, tile_size=0))
        results = {'mmfsuav': [tuple(detector(image.path)) for image in images]}
        for postprocessor in SAHI_POSTPROCESSORS:
            results[f'SAHI {"/".join(postprocessor)}'] = [
                predict_with_sahi(
                    sahi_model, image.path, args.tile_size, postprocessor, class_names
                )
                for image in images
            ]
        for method, boxes_list in results.items():
            pairs = zip(images, boxes_list, strict=True)
            result_images = [image._replace(boxes=boxes) for image, boxes in pairs]
            write_coco(work_dir / 'result.json', AnnotationSet(class_names, result_images))
            mean_ap = evaluate(work_dir / 'result.json', DATA_ROOT / dataset_name).mean_ap
            print(f'{dataset_name:9} {method:19} mAP50 {100 * mean_ap:.1f}', flush=True)


def benchmark_grid(args: argparse.Namespace, work_dir: Path) -> None:
    """Print the default model's counts in a mosaic of synthetic scenes, for several tile sizes."""
    write_survey(work_dir, photos=6, seed=1)
    ground_truth = read_labels(work_dir / 'truth.json')
    scenes = [read_image(image.path) for image in ground_truth.images]
    mosaic = np.vstack([np.hstack(scenes[:3]), np.hstack(scenes[3:])])
    print('ground truth', ground_truth.counts())
    for tile_size in (0, 400, 512, 640, 800):
        detector = FewShotDetector(work_dir / 'examples.json', tile_size=tile_size)
        print(tile_size, detector(mosaic).counts())


def benchmark_merge(args: argparse.Namespace, work_dir: Path) -> None:
    """Print the time to merge about 100,000 boxes of adjacent objects from 1024 px tiles."""
    from sahi.predict import POSTPROCESS_NAME_TO_CLASS

    rng, grid = np.random.default_rng(0), Grid.from_tile_size(20_000, 20_000, 1024, 204)
    origins = np.stack(np.divmod(rng.permutation(500 * 500)[:61_000], 500), axis=1) * 40
    targets = np.hstack([origins, origins + rng.uniform(20, 40, origins.shape)])
    tile_results, sahi_predictions = [], []
    for window in grid.list_windows():
        bboxes = (targets - 2 * window[:2]).clip(0, 2 * window[2:])
        indices = np.flatnonzero((bboxes[:, 2:] - bboxes[:, :2] > 4).all(axis=1))
        bboxes = (bboxes[indices] + rng.uniform(-1, 1, (len(indices), 4))).clip(0, 2 * window[2:])
        boxes = Boxes.from_arrays(bboxes, rng.uniform(0.3, 1, len(indices)), indices % 3)
        tile_results.append(boxes)
        rows = zip((bboxes + 2 * window[:2]).tolist(), boxes.scores, boxes.labels, strict=True)
        sahi_predictions += [make_sahi_prediction(*row) for row in rows]

    methods: dict[str, Callable[[], Any]] = {'mmfsuav': partial(merge_tiles, grid, tile_results)}
    for type_name, metric in SAHI_POSTPROCESSORS:
        postprocess = POSTPROCESS_NAME_TO_CLASS[type_name](0.5, metric, class_agnostic=False)
        methods[f'SAHI {type_name}/{metric}'] = partial(postprocess, sahi_predictions)
    print(f'{len(sahi_predictions)} boxes of {len(targets)} objects')
    for name, merge in methods.items():
        seconds = min(timeit.repeat(merge, number=1, repeat=2))
        print(f'{name:19} {len(merge())} boxes, {seconds:.2f} s')


def benchmark_large(args: argparse.Namespace, work_dir: Path) -> None:
    """Print the time and memory of the slim MS-RPN on square mosaics of one HIT-UAV frame."""
    frame = read_image(min((DATA_ROOT / 'hit-uav/JPEGImages').iterdir()))
    detector = Detector(f'{MS_RPN}.py', f'{MS_RPN}.safetensors')
    test_step, step_seconds = detector.model.test_step, list[float]()

    def run_timed_step(batch: Any) -> Any:
        start_time = time.perf_counter()
        result = test_step(batch)
        step_seconds.append(time.perf_counter() - start_time)
        return result

    detector.model.test_step = run_timed_step
    detector(frame)
    initial_rss = psutil.Process().memory_info().rss
    for size in args.sides:
        path = write_mosaic(work_dir / f'{size}.tif', frame, size)
        step_seconds.clear()
        start_time = time.perf_counter()
        box_count = sum(detector.survey(path, work_dir / 'result.gpkg').counts().values())
        seconds = time.perf_counter() - start_time
        added_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - initial_rss
        print(
            f'{size} px: {seconds:.1f} s, {1e6 * seconds / size**2:.3f} s/megapixel, '
            f'{box_count} boxes, {seconds / sum(step_seconds) - 1:.1%} overhead over the network, '
            f'{added_bytes / 2**30:.2f} GB over the model'
        )


def write_mosaic(path: Path, frame: np.ndarray, size: int) -> Path:
    """Write a GeoTIFF of ``size`` x ``size`` pixels that repeats ``frame``."""
    import rasterio

    height, width = frame.shape[:2]
    strip = np.tile(frame.transpose(2, 0, 1), -(-size // width))[..., :size]
    georeference = dict(crs='EPSG:32633', transform=rasterio.Affine(0.1, 0, 5e5, 0, -0.1, 5e6))
    layout = dict(dtype='uint8', tiled=True, compress='deflate', zlevel=1)
    with rasterio.open(path, 'w', 'GTiff', size, size, 3, **georeference, **layout) as file:
        for top in range(0, size, height):
            row_count = min(height, size - top)
            file.write(strip[:, :row_count], window=((top, top + row_count), (0, size)))
    return path


BENCHMARKS = dict(
    accuracy=benchmark_accuracy,
    density=benchmark_density,
    grid=benchmark_grid,
    merge=benchmark_merge,
    large=benchmark_large,
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('benchmark', choices=BENCHMARKS)
    parser.add_argument('--model', default='siamese-fcos_swish-densenet_nwpu.py')
    parser.add_argument('--weights', default='siamese-fcos_swish-densenet_nwpu.safetensors')
    parser.add_argument('--score-thr', type=float, default=0.1)
    parser.add_argument('--tile-size', type=int, default=640)
    parser.add_argument('--sides', type=int, nargs='+', default=[5000, 10_000, 20_000])
    args = parser.parse_args()
    disable_malloc_trim()
    with tempfile.TemporaryDirectory() as work_dir:
        BENCHMARKS[args.benchmark](args, Path(work_dir))


if __name__ == '__main__':
    main()
