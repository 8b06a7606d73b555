"""Evaluate the bundled models through `mmfsuav detect`, the few-shot ones on novel classes."""

import argparse
import json
import os
import shutil
import sys
from functools import partial
from pathlib import Path
from typing import NamedTuple

from mmfsuav.apis import evaluate, export
from mmfsuav.apis.model_loading import get_default_threshold, read_weights, resolve_model
from mmfsuav.cli.main import main as mmfsuav_command
from mmfsuav.datasets.shot_sampling import sample_shots
from mmfsuav.datasets.sources import NWPU_PROTOCOL, load_sources
from mmfsuav.errors import InputError
from mmfsuav.fileio.annotations import write_coco
from mmfsuav.structures import AnnotatedImage, AnnotationSet

MIN_SCORE = 0.02
NWPU, HIT_UAV = dict(format='nwpu'), dict(format='voc', root='hit-uav')
SPLIT_1 = 'plane', 'baseball-diamond', 'tennis-court'
PAPER = 'plane', 'storage-tank', 'small-vehicle'
THERMAL = 'Person', 'Car', 'Bicycle', 'OtherVehicle'


SIAMESE, MS_RPN = 'siamese-fcos_swish-densenet_nwpu', 'ms-rpn_slim_hit-uav'


class Experiment(NamedTuple):
    model: str
    source: dict[str, str]
    classes: tuple[str, ...] = ()  # by default, all
    shots: int = 10  # 0 for a detector of fixed classes
    seed: int | None = None  # None takes the published shots


EXPERIMENTS = {
    **{f'split1-{k}': Experiment('nwpu-split1', NWPU, SPLIT_1, shots=k) for k in (3, 5, 10)},
    'default-10': Experiment('default', NWPU, SPLIT_1),
    **{f'paper-draw{n}': Experiment('nwpu-paper', NWPU, PAPER, seed=n) for n in range(3)},
    'hit-uav': Experiment('nwpu-paper', HIT_UAV, THERMAL, seed=0),
    'siamese-fcos': Experiment(SIAMESE, NWPU),
    'ms-rpn': Experiment(MS_RPN, HIT_UAV, shots=0),
}


def write_labels(path: Path, classes: tuple[str, ...], images: list[AnnotatedImage]) -> None:
    names = dict.fromkeys([*classes, *(box.name for image in images for box in image.boxes)])
    write_coco(path, AnnotationSet(tuple(names), images))


def run_experiment(experiment: Experiment, runtime: str, data_root: Path, directory: Path) -> str:
    source = load_sources(data_root, [experiment.source])
    classes = experiment.classes or source.classes
    truth, result, config = (
        directory / name for name in ('truth.json', 'result.json', 'config.py')
    )
    write_labels(truth, classes, source.test)
    is_pretrained = experiment.model not in (SIAMESE, MS_RPN)
    files = (
        (experiment.model, None)
        if is_pretrained
        else (f'{experiment.model}.py', f'{experiment.model}.safetensors')
    )
    cfg, weights = resolve_model(*files)
    cfg.dump(config)
    if runtime != 'eager':
        shutil.rmtree(directory / runtime, ignore_errors=True)
        calibration_images = [image.path for image in source.train]
        export(
            config,
            weights,
            directory / runtime,
            int8=runtime == 'int8',
            calibration=calibration_images,
        )
        weights = directory / runtime

    options = {'model': config, 'weights': weights, 'out': result, 'score-thr': MIN_SCORE}
    if experiment.shots:
        options['examples'] = examples = directory / 'examples.json'
        write_labels(
            examples,
            classes,
            sample_shots(source, classes, classes, experiment.shots, experiment.seed),
        )
    flags = [f'--{name}={value}' for name, value in options.items()]
    mmfsuav_command(['detect', *(str(image.path) for image in source.test), *flags, '--overwrite'])
    mode = '11points' if experiment.source is NWPU else 'area'
    threshold = get_default_threshold(cfg, read_weights(weights)[1])
    evaluate_result = partial(evaluate, result, truth, mode=mode, score_thr=threshold)
    table = evaluate_result().table()
    if experiment.source is not NWPU:
        return table
    overlapping = json.loads(NWPU_PROTOCOL.read_bytes())['shared_ground']
    write_labels(truth, classes, [i for i in source.test if int(i.path.stem) not in overlapping])
    disjoint_map = 100 * evaluate_result().mean_ap
    return (
        f'{table}\nWithout the {len(overlapping)} that overlap training images: {disjoint_map:.1f}'
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--only', nargs='+', choices=EXPERIMENTS, default=list(EXPERIMENTS))
    parser.add_argument('--work-dir', type=Path, default=Path('work_dirs/bundled-models'))
    parser.add_argument('--runtime', choices=('eager', 'onnx', 'int8'), default='eager')
    args = parser.parse_args()
    data_root = Path(os.environ.get('MMFSUAV_DATA', 'data'))
    try:
        for name in args.only:
            table = run_experiment(EXPERIMENTS[name], args.runtime, data_root, args.work_dir / name)
            print(f'\n{name}\n{table}\n', flush=True)
    except InputError as error:
        sys.exit(f'error: {error}')


if __name__ == '__main__':
    main()
