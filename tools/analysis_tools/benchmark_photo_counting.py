"""Measure how well objects are counted once across overlapping photos.

generated: synthetic flights over red discs, with an exact detector, so every error is linking's.
scene: a synthetic flight over a labeled image, with the few-shot detector.
beach: six real photos.
"""

import argparse
import os
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from scipy import ndimage

from mmfsuav.apis import FewShotDetector
from mmfsuav.datasets.synthetic.disc_scene import DiscScene
from mmfsuav.datasets.synthetic.flight import FlightPlan, write_flight
from mmfsuav.errors import InputError
from mmfsuav.fileio.annotations import read_labels
from mmfsuav.fileio.images import Bands, Raster, read_image
from mmfsuav.fileio.results.survey_result import SurveyResult
from mmfsuav.inference import TileCallback
from mmfsuav.structures import Box
from mmfsuav.structures.annotations import sample_evenly
from mmfsuav.survey.association_config import AssociationConfig
from mmfsuav.survey.runner import SurveyRunner

SCENE_SIZE = 1000, 800
SCENARIOS: dict[str, dict[str, Any]] = {
    'textured': dict(),
    'featureless': dict(is_textured=False),
    'textured, a third moving': dict(moving_fraction=1 / 3),
    'featureless, a third moving': dict(is_textured=False, moving_fraction=1 / 3),
}
EXAMPLE_COUNT = 8
BEACH_EXAMPLES = {
    'DJI_0031.jpg': [('car', 988, 163, 1098, 240), ('car', 962, 230, 1066, 302)],
    'DJI_0032.jpg': [('sapling', 546, 358, 612, 426), ('sapling', 312, 556, 386, 626)],
    'DJI_0033.jpg': [('car', 1196, 78, 1310, 144), ('sapling', 256, 250, 322, 318)],
}


class DiscDetector:
    """Detects connected red regions, missing each with the probability ``miss_rate``."""

    bands: Bands = None
    sources, fingerprint = (), 'discs'
    class_names: tuple[str, ...] = ('disc',)
    score_thresholds: ClassVar = {'disc': 0.5}

    def __init__(self, miss_rate: float, seed: int) -> None:
        self.miss_rate, self.rng = miss_rate, np.random.default_rng(seed)

    def predict_raster(self, raster: Raster, callback: TileCallback) -> list[Box]:
        pixels = raster.read().astype(int)
        regions = ndimage.find_objects(ndimage.label(pixels[..., 2] - pixels[..., 0] > 110)[0])
        boxes = [Box('disc', x.start, y.start, x.stop, y.stop, score=0.9) for y, x in regions]
        return [box for box in boxes if self.rng.random() >= self.miss_rate]

    predict_frame = predict_raster


def benchmark_generated_flights(args: argparse.Namespace) -> Iterator[str]:
    """Yield the count errors of each scenario over ``args.seeds`` flights."""
    for name, options in SCENARIOS.items():
        errors, seconds = [], 0.0
        for seed in range(args.first_seed, args.first_seed + args.seeds):
            scene = DiscScene(SCENE_SIZE, args.objects, speed=args.speed, seed=seed, **options)
            with tempfile.TemporaryDirectory() as directory:
                plan = FlightPlan(overlap=args.overlap, seed=seed)
                paths = write_flight(Path(directory), scene, plan)
                start_time = time.process_time()
                runner = SurveyRunner(paths, association=AssociationConfig())
                result = runner.run(DiscDetector(args.miss_rate, seed))
                seconds += (time.process_time() - start_time) / len(paths)
            errors.append(100 * (result.counts()['disc'] / args.objects - 1))
        yield (
            f'{name}: mean absolute error {np.abs(errors).mean():.1f}%, from {min(errors):+.1f}% '
            f'to {max(errors):+.1f}%; {len(paths)} photos, {seconds / args.seeds:.3f} s each'
        )


def benchmark_labeled_scene(args: argparse.Namespace) -> Iterator[str]:
    """Yield the count in one labeled image, and in photos cut from it."""
    images = read_labels(args.labels).images
    scene = max(images, key=lambda image: (args.image in image.path.name, len(image.boxes)))
    name = Counter(box.name for box in scene.boxes).most_common(1)[0][0]
    boxes = [box for box in scene.boxes if box.name == name and not box.ignored]
    detector = FewShotDetector({scene.path: sample_evenly(boxes, EXAMPLE_COUNT)})
    yield f'{scene.path.name}: {len(boxes)} {name} labeled, {len(detector(scene.path))} detected'
    width = min(scene.width, scene.height) // 2
    plan = FlightPlan((width, 3 * width // 4), overlap=args.overlap, reverses_yaw=True)
    paths = write_flight(args.work_dir / 'photos', read_image(scene.path), plan)
    yield from describe_result(detector.survey(paths, args.work_dir / 'scene.json'))


def benchmark_beach(args: argparse.Namespace) -> Iterator[str]:
    """Yield the counts in the real photos, and write annotated copies of them."""
    directory = args.data_root / 'flights/survey-brighton-beach/images'
    detector = FewShotDetector(BEACH_EXAMPLES, image_root=directory)
    out, show_dir = args.work_dir / 'beach.json', args.work_dir / 'beach'
    yield from describe_result(detector.survey(directory, out, show_dir=show_dir))


def describe_result(result: SurveyResult) -> Iterator[str]:
    yield f'{result.counts()} objects from {result.labels.counts()} boxes'
    yield from result.notes


def main() -> None:
    benchmarks = dict(
        generated=benchmark_generated_flights, scene=benchmark_labeled_scene, beach=benchmark_beach
    )
    data_root = Path(os.environ.get('MMFSUAV_DATA', 'data'))
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add('benchmark', choices=benchmarks)
    add('--seeds', type=int, default=10, help='flights for each scenario')
    add('--first-seed', type=int, default=100)
    add('--objects', type=int, default=90)
    add('--overlap', type=float, default=0.7)
    add('--speed', type=float, default=1, help='of moving objects, in diameters for each photo')
    add('--miss-rate', type=float, default=0, help='the fraction of boxes that the detector misses')
    add('--data-root', type=Path, default=data_root)
    add('--labels', type=Path, default=data_root / 'dota', help='the annotations of the scene')
    add('--image', default='', help="a part of the scene's name; by default the fullest image")
    add('--work-dir', type=Path, default=Path('work_dirs/photo_counting'))
    args = parser.parse_args()
    try:
        for line in benchmarks[args.benchmark](args):
            print(line, flush=True)
    except InputError as error:
        sys.exit(f'error: {error}')


if __name__ == '__main__':
    main()
