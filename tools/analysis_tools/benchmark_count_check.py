"""Measure the count audit's error and interval coverage, with ground truth as the user.

By default the scenes are synthetic, and their simulated detector misses whole clusters.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mmfsuav.apis.project.count_estimator import (
    CellCount,
    CellSampler,
    compute_cell_size,
    estimate_total,
)
from mmfsuav.fileio.annotations import read_labels
from mmfsuav.structures import AnnotatedImage, Box


class Scenario(NamedTuple):
    """A square image with 20 px objects, in Gaussian clusters and scattered uniformly."""

    image_size: int
    cluster_count: int
    missed_cluster_count: int
    cluster_size: int
    cluster_sigma: float
    scattered_count: int


class Trial(NamedTuple):
    """Images with detections, and the (N, 2) true centers of one class in each."""

    images: list[AnnotatedImage]
    centers: list[np.ndarray]
    class_name: str


SCENARIOS = {
    '3 of 10 clusters missed, 2,000 px': Scenario(2000, 10, 3, 40, 40, 0),
    '3 of 10 clusters missed, 4,000 px': Scenario(4000, 10, 3, 40, 50, 0),
    '4 of 20 tight clusters missed': Scenario(4000, 20, 4, 25, 25, 50),
    '3 of 6 clusters missed': Scenario(3000, 6, 3, 60, 60, 0),
    '3 of 6 clusters missed, among scattered objects': Scenario(2000, 6, 3, 50, 30, 300),
    'all 3 clusters missed, among scattered objects': Scenario(2000, 3, 3, 60, 30, 400),
    'no cluster missed': Scenario(4000, 10, 0, 40, 50, 0),
    'scattered objects only': Scenario(2000, 0, 0, 0, 0, 600),
}


def generate_trial(scenario: Scenario, rng: np.random.Generator) -> Trial:
    """Simulate 90% recall outside the missed clusters, and some low-score false positives."""
    size = scenario.image_size
    offsets = rng.normal(
        0, scenario.cluster_sigma, (scenario.cluster_count, scenario.cluster_size, 2)
    )
    clustered = (rng.uniform(0, size, (scenario.cluster_count, 1, 2)) + offsets).reshape(-1, 2)
    centers = np.r_[clustered, rng.uniform(0, size, (scenario.scattered_count, 2))].clip(
        0, size - 1
    )
    detected = centers[scenario.missed_cluster_count * scenario.cluster_size :]
    detected = detected[rng.random(len(detected)) < 0.9]
    false_positives = rng.uniform(0, size, (len(centers) // 3, 2))
    boxes = tuple(
        Box('object', x - 10, y - 10, x + 10, y + 10, score=rng.uniform(*score_range))
        for points, score_range in ((detected, (0.5, 0.95)), (false_positives, (0.05, 0.3)))
        for x, y in points.tolist()
    )
    return Trial([AnnotatedImage(Path('scene'), size, size, boxes)], [centers], 'object')


def load_trials(work_directory: Path) -> Iterator[tuple[str, Trial]]:
    """Yield a trial for each SET/DRAW/result.json and class, with the truth.json beside it."""
    for path in sorted(work_directory.glob('*/*/result.json')):
        result, truth = read_labels(path, min_score=0), read_labels(path.with_name('truth.json'))
        for name in result.classes:
            centers = [
                np.reshape(
                    [b.center for b in image.boxes if b.name == name and not b.ignored], (-1, 2)
                )
                for image in truth.images
            ]
            if any(map(len, centers)):
                yield path.parts[-3], Trial(result.images, centers, name)


def run_audit(trial: Trial, cell_count: int, rng: np.random.Generator) -> tuple[float, ...]:
    """Return the relative error, whether the interval covers the truth, and its relative width."""
    cell_size = compute_cell_size(trial.images, trial.class_name)
    sampler, counted = CellSampler(trial.images, trial.class_name, cell_size), list[CellCount]()
    while len(counted) < cell_count and (cell := sampler.sample_cell(counted, rng)):
        offsets = trial.centers[cell.image_index] - cell.window[:2]
        counted.append(
            CellCount(cell, int(((offsets >= 0) & (offsets < cell.window[2:])).all(1).sum()))
        )
    if (estimate := estimate_total(counted)) is None:
        raise SystemExit(f'--cells {cell_count} is too few for an estimate')
    total = sum(map(len, trial.centers))
    width = (estimate.high - estimate.low) / total
    return abs(estimate.total / total - 1), estimate.low <= total <= estimate.high, width


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--work-dir', type=Path, help='use the results of wide_benchmark.py')
    parser.add_argument('--cells', type=int, default=20, help='the cells counted in each audit')
    parser.add_argument('--trials', type=int, default=200, help='the audits of each scene')
    parser.add_argument('--seed', type=int, default=1000)
    args = parser.parse_args()
    rng = np.random.default_rng(args.seed)
    outcomes: dict[str, list[tuple[float, ...]]] = defaultdict(list)
    if args.work_dir:
        for name, trial in load_trials(args.work_dir):
            outcomes[name] += [run_audit(trial, args.cells, rng) for _ in range(args.trials)]
    else:
        for name, scenario in SCENARIOS.items():
            trials = (generate_trial(scenario, rng) for _ in range(args.trials))
            outcomes[name] = [run_audit(trial, args.cells, rng) for trial in trials]
    if not outcomes:
        parser.error(f'--work-dir {args.work_dir} has no SET/DRAW/result.json')
    print('| scene | median error, % | coverage, % | median interval width, % |\n|---|---|---|---|')
    for name, rows in outcomes.items():
        errors, is_covered, widths = 100 * np.array(rows).T
        figures = np.median(errors), is_covered.mean(), np.median(widths)
        print('| {} | {:.0f} | {:.1f} | {:.0f} |'.format(name, *figures))


if __name__ == '__main__':
    main()
