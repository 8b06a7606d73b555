"""Check a device against the CPU, and time it. It needs no network and no data.

Each check's results, or its error, are written to one JSON file. The exit status is 1 if any
check failed.
"""

import argparse
import json
import math
import os
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from mmfsuav.apis import Detector, FewShotDetector  # isort: skip

import numpy as np
import timm
import torch
from mmengine.config import Config
from mmengine.runner import Runner
from safetensors.torch import save_file

from mmfsuav.apis.benchmark import run_benchmark
from mmfsuav.datasets.synthetic.scenes import write_scenes
from mmfsuav.errors import InputError
from mmfsuav.evaluation.average_precision import find_best_overlap
from mmfsuav.fileio.annotations import read_labels
from mmfsuav.fileio.images import read_image, write_png
from mmfsuav.utils.devices import check_ops_match_cpu
from mmfsuav.utils.hub import MODELS_DIRECTORY_VARIABLE, find_pretrained
from mmfsuav.utils.resources import CONFIGS

BACKBONE = 'timm/vit_small_patch14_reg4_dinov2.lvd142m'
DETECTORS = {
    'similarity-fcos': 'similarity_fcos/similarity-fcos_dinov2-s_default',
    'siamese-fcos': 'siamese_fcos/siamese-fcos_swish-densenet_nwpu',
    'ms-rpn': 'ms_rpn/ms-rpn_slim_hit-uav',
}
NOVEL_CLASSES = ['novel-1', 'novel-2']
TOP_BOX_COUNT = 20

type CheckResult = dict[str, Any]


class DeviceChecks:
    def __init__(self, directory: Path, device: str, small: bool) -> None:
        self.directory, self.device, self.small = directory, device, small
        write_scenes(directory, base=2, train=12, test=4, size=160)
        labels = read_labels(directory / 'train.json')
        support_image = labels.images[0]
        self.support_boxes = {
            support_image.path: support_image.boxes[:1] if small else support_image.boxes
        }
        self.scene = read_image(directory / 'test-000.png')

    def check_backbone(self) -> CheckResult:
        """Fall back to random weights, which have the same FLOPs, if none can be loaded."""
        try:
            find_pretrained(BACKBONE)
        except InputError:
            os.environ[MODELS_DIRECTORY_VARIABLE] = str(self.directory)
            (self.directory / BACKBONE).mkdir(parents=True)
            network = timm.create_model(Path(BACKBONE).stem)
            save_file(network.state_dict(), self.directory / BACKBONE / 'model.safetensors')
            return dict(weights='random')
        return dict(weights='pretrained')

    def check_ops(self) -> CheckResult:
        return dict(passed=check_ops_match_cpu(self.device))

    def check_training(self, name: str, amp: bool) -> CheckResult:
        cfg, steps = self._load_config(name), 2 if self.small else 40
        loader = cfg.train_dataloader
        source = dict(format='coco', train='train.json', test='test.json')
        loader.dataset.update(
            data_root=str(self.directory), sources=[source], novel_classes=NOVEL_CLASSES
        )
        if name == 'ms-rpn':
            settings = dict(labels='train.json', classes=['base-1', 'base-2', *NOVEL_CLASSES])
            base_settings = {key: loader.dataset[key] for key in ('data_root', 'pipeline')}
            loader.dataset = dict(base_settings, type='LabelledImages', **settings)
        elif name == 'siamese-fcos':
            loader.dataset.update(shots=1, episodes_per_epoch=steps * loader.batch_size)
        else:
            cache = dict(groups=1 if self.small else 8, directory=str(self.directory / 'features'))
            loader.dataset.cache.update(cache)
        loader.update(num_workers=0, **dict(batch_size=1) if self.small else {})
        for split in ('val', 'test'):
            cfg.update({f'{split}_{key}': None for key in ('cfg', 'dataloader', 'evaluator')})
        cfg.train_cfg = dict(type='IterBasedTrainLoop', max_iters=steps)
        cfg.update(load_from=Path(DETECTORS[name]).name, param_scheduler=None, log_level='ERROR')
        cfg.update(work_dir=str(self.directory / 'run'), experiment_name=f'{name}-{amp}')
        cfg.log_processor.by_epoch, cfg.default_hooks.checkpoint = False, None
        cfg.optim_wrapper.optimizer.lr = 1e-3
        if amp:
            cfg.optim_wrapper.update(type='AmpOptimWrapper', loss_scale='dynamic')
        runner = Runner.from_cfg(cfg)
        runner.train()
        losses = runner.message_hub.get_scalar('train/loss').data[0].tolist()
        times = runner.message_hub.get_scalar('train/time').data[0]
        return dict(
            passed=all(map(math.isfinite, losses)),
            first_loss=losses[0],
            last_loss=losses[-1],
            seconds_per_step=float(np.median(times)),
        )

    def check_prediction(self, name: str) -> CheckResult:
        """Check that the device's detections include the CPU's top-scoring ones."""
        expected, actual = (
            self._build_detector(name, device)(self.scene) for device in ('cpu', self.device)
        )
        top_boxes = expected[:TOP_BOX_COUNT]
        overlaps, match_indices = find_best_overlap(top_boxes.corners, actual.corners, 'iou')
        if not len(top_boxes) or not len(actual):
            return dict(passed=len(top_boxes) == len(actual), boxes=0)
        matched_fraction = float(np.mean(overlaps > 0.8))
        score_error = float(np.median(np.abs(actual.scores[match_indices] - top_boxes.scores)))
        return dict(
            passed=matched_fraction >= 0.8 and score_error < 0.03,
            boxes=len(top_boxes),
            matched_fraction=matched_fraction,
            score_error=score_error,
        )

    def check_survey(self) -> CheckResult:
        repeat_count = 2 if self.small else 25
        write_png(
            self.directory / 'mosaic.png',
            mosaic := np.tile(self.scene, (repeat_count, repeat_count, 1)),
        )
        detector = self._build_detector('similarity-fcos', self.device)
        detector.model.get_class_models()
        start = time.perf_counter()
        result = detector.survey(self.directory / 'mosaic.png', self.directory / 'result.csv')
        rate = mosaic[..., 0].size / 1e6 / (time.perf_counter() - start)
        return dict(passed=not result.failures, megapixels_per_second=rate, counts=result.counts())

    def check_benchmark(self) -> CheckResult:
        models = [
            'siamese-fcos',
            'rtmdet-tiny',
            *['ready', 'ready-unscaled', 'fcos'] * (not self.small),
        ]
        labels, size = read_labels(self.directory / 'test.json'), None if self.small else (640, 640)
        result = run_benchmark(labels, models, size=size, images=4, classes=1, device=self.device)
        return {
            f'{timing.model}, {timing.runtime}, ms': 1000 * timing.mean_seconds
            for timing in result.timings
        }

    def _load_config(self, name: str) -> Config:
        return Config.fromfile(CONFIGS / f'{DETECTORS[name]}.py')

    def _build_detector(self, name: str, device: str) -> Detector:
        detector_class: Any = (
            Detector if name == 'ms-rpn' else partial(FewShotDetector, self.support_boxes)
        )
        cfg = self._load_config(name)
        if self.small and name == 'similarity-fcos':
            cfg.model.views = 1
        return detector_class(
            model=cfg, weights=Path(DETECTORS[name]).name, device=device, score_thr=0.05
        )

    def list_checks(self) -> dict[str, Callable[[], CheckResult]]:
        checks: dict[str, Callable[[], CheckResult]] = dict(
            backbone=self.check_backbone, ops=self.check_ops
        )
        for name in DETECTORS:
            checks[f'train {name}'] = partial(self.check_training, name, False)
            checks[f'train {name} with AMP'] = partial(self.check_training, name, True)
            checks[f'predict {name}'] = partial(self.check_prediction, name)
        return checks | dict(survey=self.check_survey, benchmark=self.check_benchmark)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--device', default='cuda', help='cuda, or cpu for a small run')
    parser.add_argument('--out', type=Path, default=Path('work_dirs/gpu-check.json'))
    args = parser.parse_args()
    warnings.filterwarnings('ignore', '.*instance named of visualizer')  # from a second runner
    # mmengine trains on a GPU whenever it sees one.
    if (args.device == 'cpu') == torch.cuda.is_available():
        hint = 'set CUDA_VISIBLE_DEVICES to nothing' if args.device == 'cpu' else 'found no GPU'
        sys.exit(f'error: cannot check {args.device}: {hint}')
    name = 'cpu' if args.device == 'cpu' else torch.cuda.get_device_name(args.device)
    report: dict[str, Any] = dict(setup=dict(device=name, torch=str(torch.__version__)))
    args.out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as directory:
        for title, check in (
            DeviceChecks(Path(directory), args.device, args.device == 'cpu').list_checks().items()
        ):
            start = time.perf_counter()
            try:
                result = check()
            except Exception:
                result = dict(passed=False, error=traceback.format_exc())
            report[title] = result | dict(seconds=round(time.perf_counter() - start, 1))
            print(f'{title}: {report[title]}', flush=True)
            args.out.write_text(json.dumps(report, indent=2))
    if failed := [title for title, result in report.items() if not result.get('passed', True)]:
        sys.exit(f'failed: {", ".join(failed)}. See {args.out}')
    print(f'All passed. Results: {args.out}')


if __name__ == '__main__':
    main()
