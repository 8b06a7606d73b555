"""Evaluate a few-shot model on the wide benchmark: many kinds of imagery, five examples a class."""

import argparse
import os
import sys
import time
from collections import Counter
from pathlib import Path
from statistics import geometric_mean, mean

import numpy as np
from mmengine.config import Config, DictAction
from mmengine.runner import Runner
from tqdm import tqdm

from mmfsuav.apis import Detector, FewShotDetector, evaluate, teach
from mmfsuav.apis.model_loading import resolve_model
from mmfsuav.errors import InputError
from mmfsuav.fileio.annotations import read_labels, write_coco
from mmfsuav.fileio.images import read_image, write_png
from mmfsuav.inference.resize import rescale_image
from mmfsuav.structures import AnnotationSet
from mmfsuav.utils.memory import disable_malloc_trim
from mmfsuav.utils.resources import CONFIGS

MIN_SCORE = 0.02  # AP needs the low-confidence detections too
BASELINE_OBJECT_SIZE = 48  # to which the fine-tuned baseline resizes the examples
SHIFT_PIXELS = 3
COLUMNS = 'AP50', 'AP25', 'count error, %', 'seconds'


def sample_examples(
    directory: Path, draw: int, count: int | None, queries: AnnotationSet
) -> AnnotationSet:
    """Return `count` examples a class: the draw's first, then boxes outside the query images."""
    examples = read_labels(directory / f'marks-{draw}.json')
    if count is None:
        return examples
    query_paths = {image.path for image in queries.images}
    images = [i for i in read_labels(directory / 'labels.json').images if i.path not in query_paths]
    unused = [(image.path, box) for image in images for box in image.boxes]
    pool = [(image.path, box) for image in examples.images for box in image.boxes]
    pool += [unused[index] for index in np.random.default_rng(draw).permutation(len(unused))]
    selected = []
    for name in examples.classes:
        pairs = [(p, box) for p, box in dict.fromkeys(pool) if box.name == name and box.is_target]
        selected += pairs[:count]
    images = [i._replace(boxes=tuple(box for p, box in selected if p == i.path)) for i in images]
    return AnnotationSet(examples.classes, [image for image in images if image.boxes])


def write_resized_images(labels: AnnotationSet, zoom: float, directory: Path) -> AnnotationSet:
    images = []
    for image in labels.images:
        pixels = rescale_image(read_image(image.path), zoom)[0]
        write_png(path := directory / f'{image.path.stem}.png', pixels)
        boxes = tuple(box.scale_by(zoom) for box in image.boxes)
        height, width = pixels.shape[:2]
        images.append(image._replace(path=path, width=width, height=height, boxes=boxes))
    return labels._replace(images=images)


def train_baseline(examples: AnnotationSet, minutes: float, work_dir: Path) -> Detector:
    """Fine-tune an upstream detector on the examples, at a scale that suits them."""
    write_coco(work_dir / 'marks.json', examples)
    sizes = [box.size for image in examples.images for box in image.boxes]
    scale = min(BASELINE_OBJECT_SIZE / geometric_mean(sizes), 3)
    cfg = Config.fromfile(CONFIGS / 'baselines/rtmdet_mobilenetv4-s_marks.py')
    cfg.update(work_dir=str(work_dir), log_level='ERROR')
    cfg.model.bbox_head.num_classes, cfg.train_cfg.minutes = len(examples.classes), minutes
    train, test = cfg.train_dataloader.dataset, cfg.test_dataloader.dataset
    train.update(data_root=str(work_dir), classes=list(examples.classes))
    train.pipeline[2].scale_range = [scale * zoom for zoom in train.pipeline[2].scale_range]
    test.pipeline[2].scale_factor = scale
    Runner.from_cfg(cfg).train()
    return Detector(cfg, work_dir / 'last.pth', score_thr=MIN_SCORE)


def measure_shift_sensitivity(detector: Detector, queries: AnnotationSet) -> float:
    """Return the summed change in each image's counts when it shifts, as a fraction of them."""

    def count_objects(pixels: np.ndarray) -> Counter[str]:
        detections = detector(pixels)
        return Counter(box.name for box in detections[detections.scores >= threshold])

    threshold, change, total = detector.default_score_thr, 0, 0
    for image in queries.images:
        pixels = read_image(image.path)
        padding = (SHIFT_PIXELS, 0), (SHIFT_PIXELS, 0), (0, 0)
        shifted = np.pad(pixels, padding, 'edge')[:-SHIFT_PIXELS, :-SHIFT_PIXELS]
        before, after = count_objects(pixels), count_objects(shifted)
        change, total = (
            change + ((before - after) + (after - before)).total(),
            total + before.total(),
        )
    return change / max(total, 1)


def evaluate_draw(directory: Path, draw: int, args: argparse.Namespace) -> list[float]:
    work_dir = args.work_dir / directory.name / str(draw)
    truth_path, result_path = work_dir / 'truth.json', work_dir / 'result.json'
    queries = read_labels(directory / f'truth-{draw}.json')
    examples = sample_examples(directory, draw, args.marks, queries)
    query_paths = {image.path for image in queries.images}
    if args.classes:
        images = [
            image._replace(boxes=tuple(box for box in image.boxes if box.name in args.classes))
            for image in examples.images
        ]
        examples = AnnotationSet(tuple(args.classes), images)
    if args.zoom != 1:
        queries = write_resized_images(queries, args.zoom, work_dir / 'images')
    write_coco(truth_path, queries)
    cfg, weights = resolve_model(args.model, args.weights)
    cfg.merge_from_dict(args.cfg_options)

    start = time.perf_counter()
    if args.fine_tune:
        detector = train_baseline(examples, args.fine_tune, work_dir)
    elif args.teach is not None:
        # The student learns from the other images, so that it has seen no query.
        all_images = read_labels(directory / 'labels.json').images
        paths = [image.path for image in all_images if image.path not in query_paths]
        minutes = args.teach or None
        teach(paths, examples, work_dir / 'taught', minutes=minutes, model=cfg, weights=weights)
        detector = Detector(work_dir / 'taught', score_thr=MIN_SCORE)
    else:
        detector = FewShotDetector(examples, model=cfg, weights=weights, score_thr=MIN_SCORE)
    write_coco(result_path, detector.survey([image.path for image in queries.images]).labels)
    seconds = time.perf_counter() - start

    strict, loose = (
        evaluate(result_path, truth_path, score_thr=detector.default_score_thr, iou_threshold=iou)
        for iou in (0.5, 0.25)
    )
    count_error = mean(score.count_error for score in strict.classes.values() if score.objects)
    row = [100 * strict.mean_ap, 100 * loose.mean_ap, 100 * count_error, seconds]
    return [*row, 100 * measure_shift_sensitivity(detector, queries)] if args.shift else row


def run_benchmark(args: argparse.Namespace) -> str:
    """Return a Markdown table of each set's mean over the draws, and of the mean over the sets."""
    root = Path(os.environ.get('MMFSUAV_DATA', 'data'), 'wide', args.split)
    if not root.is_dir():
        raise InputError(f'{root} is not a directory; set MMFSUAV_DATA to the root of the data')
    names = args.sets or sorted(path.name for path in root.iterdir() if path.is_dir())
    rows = {
        name: np.mean([evaluate_draw(root / name, draw, args) for draw in args.draws], axis=0)
        for name in tqdm(names, unit='set', leave=False, disable=None)
    }
    rows['mean'] = np.mean(list(rows.values()), axis=0)
    header = ['set', *COLUMNS, *['count change on shift, %'] * args.shift]
    lines = [header, ['---'] * len(header)]
    lines += [[name, *(f'{value:.1f}' for value in row)] for name, row in rows.items()]
    return '\n'.join(f'| {" | ".join(line)} |' for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add('--model', default='default', help='the name of a bundled model, or a config')
    add('--weights', type=Path)
    add('--split', choices=('dev', 'val'), default='dev')
    add('--sets', nargs='+', help='default: all sets of the split')
    add('--draws', type=int, nargs='+', default=[0, 1, 2])
    add('--marks', type=int, help='the number of examples a class, in place of five')
    add('--classes', nargs='+', help='give examples of only these classes')
    add('--zoom', type=float, default=1.0, help='resize the query images, but not the examples')
    add('--shift', action='store_true', help=f'also count after a shift of {SHIFT_PIXELS} px')
    add('--fine-tune', type=float, metavar='MINUTES', help='train an upstream detector instead')
    add('--teach', type=float, nargs='?', const=0, metavar='MINUTES', help='evaluate a student')
    add('--cfg-options', nargs='+', action=DictAction, default={})
    add('--work-dir', type=Path, default=Path('work_dirs/wide'))
    disable_malloc_trim()
    try:
        print(run_benchmark(parser.parse_args()))
    except InputError as error:
        sys.exit(f'error: {error}')


if __name__ == '__main__':
    main()
