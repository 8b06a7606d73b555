"""Train and evaluate the models of the papers' tables. Run the same command again to resume."""

import argparse
import json
import math
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import count
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from mmengine.config import Config, DictAction
from mmengine.runner import Runner

from mmfsuav.errors import InputError
from mmfsuav.utils.atomic import write_atomically
from mmfsuav.utils.memory import disable_malloc_trim
from mmfsuav.utils.resources import CONFIGS

format_siamese_name = 'siamese_fcos/siamese-fcos_{}_dan'.format
format_ms_rpn_name = 'ms_rpn/ms-rpn_{}'.format
format_baseline_name = 'baselines/faster-rcnn_{}'.format
ABLATION_BACKBONES = 'vgg16', 'relu-densenet', 'swish-densenet'
PAPER_TABLES = {
    'siamese-fcos': [format_siamese_name('swish-densenet')],
    'siamese-ablation': [
        *(format_siamese_name(f'{n}_no-optimisation') for n in ABLATION_BACKBONES),
        format_siamese_name('swish-densenet'),
    ],
    'siamese-resolution': [
        format_siamese_name(f'swish-densenet{n}') for n in ('', '_0p8x', '_0p6x', '_0p4x')
    ],
    'ms-rpn': [
        format_ms_rpn_name('r101_voc'),
        format_baseline_name('r101-c4_voc'),
        format_baseline_name('r101-fpn_voc'),
    ],
    'ms-rpn-ablation': [
        format_ms_rpn_name(f'r101{n}_voc')
        for n in ('_single-rpn', '_no-inception', '_no-deconv', '')
    ],
}
RELU_OPTIONS = {
    f'model.{part}.act_cfg': dict(type='ReLU') for part in ('backbone', 'neck', 'bbox_head')
}
NO_OPTIMIZATION_OPTIONS = {
    f'model.{part}.target_model.steps': 0 for part in ('bbox_head', 'test_cfg')
}
VGG_BACKBONE = dict(_delete_=True, type='SSDVGG', depth=16, out_feature_indices=(15, 22, 29))
SLIM_ANCHOR_SIZES = [(9, 17), (15, 15), (16, 25), (30, 19), (30, 34), (62, 36), (43, 65), (85, 85)]
# A row named `config+variant` is that config with these overrides.
VARIANTS: dict[str, dict[str, Any]] = {
    'seed-1': {'randomness.seed': 1},
    'no-optimisation': NO_OPTIMIZATION_OPTIONS,
    'relu': NO_OPTIMIZATION_OPTIONS | RELU_OPTIONS,
    'vgg16': NO_OPTIMIZATION_OPTIONS
    | RELU_OPTIONS
    | {'model.backbone': VGG_BACKBONE, 'model.neck.in_channels': [256, 512, 512]},
    'box-tower': {'model.bbox_head.box_tower': True},
    'regress-supported-only': {'model.bbox_head.regress_supported_only': True},
    'pool-before-embedding': {'model.bbox_head.pool_before_embedding': True},
    'no-inception': {
        'model.backbone.type': 'TappedResNet',
        'model.roi_head.shared_head.inception': False,
    },
    # The same anchors, all on res4w.
    'single-rpn': {
        'model.backbone.taps': ('res4w', 'res3d', 'res2c', 'res4w'),
        'model.rpn_head': dict(
            in_channels=[256], strides=[16], steps=[16], windows=[[*SLIM_ANCHOR_SIZES, (160, 160)]]
        ),
    },
    'no-deconv': {
        'model.backbone.taps': ('res4w', 'res3d', 'res4f', 'res5c'),
        'model.neck': None,
        'model.rpn_head.in_channels': [128, 256, 512],
        'model.roi_head.bbox_roi_extractor': dict(out_channels=256, featmap_strides=[16]),
        'model.roi_head.shared_head.in_channels': 256,
    },
}


def list_variant_names(config: str, *variants: str) -> list[str]:
    return [config, *(f'{config}+{variant}' for variant in variants)]


NWPU_CONFIG = 'siamese_fcos/siamese-fcos_swish-densenet_nwpu'
CPU_TABLES = {
    'ms-rpn-slim': [
        format_ms_rpn_name('slim_hit-uav'),
        *(format_baseline_name(f'slim-{n}_hit-uav') for n in ('c4', 'fpn', 'fpn-fitted')),
    ],
    'ms-rpn-slim-ablation': list_variant_names(
        format_ms_rpn_name('slim_hit-uav'), 'seed-1', 'no-inception', 'single-rpn', 'no-deconv'
    ),
    'siamese-nwpu-ablation': list_variant_names(
        NWPU_CONFIG, 'seed-1', 'no-optimisation', 'relu', 'vgg16'
    ),
    'siamese-nwpu-departures': list_variant_names(
        NWPU_CONFIG, 'box-tower', 'regress-supported-only', 'pool-before-embedding'
    ),
}
TABLES = PAPER_TABLES | CPU_TABLES
METRIC_COLUMNS = 'mAP50', 'base_mAP50', 'novel_mAP50', 'miss_rate', 'recall@100_IoU0.50'
METRICS_FILE = 'scores.json'


def run_segment(name: str, budget: dict[str, Any], args: argparse.Namespace) -> None:
    """Train the model ``name`` until the next pause or, if its training is complete, evaluate it.

    Args:
        name: A row of ``TABLES``.
        budget: ``minutes`` or ``max_iters``, for ``TimedTrainLoop``.
        args: The command's arguments.
    """
    work_directory = args.work_dir / Path(name).name
    config_name, _, variant = name.partition('+')
    cfg = Config.fromfile(CONFIGS / f'{config_name}.py')
    cfg.merge_from_dict(VARIANTS[variant] if variant else {})
    cfg.merge_from_dict(args.cfg_options)
    cfg.update(work_dir=str(work_directory), resume=True, load_from=None, param_scheduler=None)
    cfg.update(val_cfg=None, val_dataloader=None, val_evaluator=None)
    cfg.train_cfg = dict(type='TimedTrainLoop', pause_after=args.piece_minutes, **budget)
    cfg.default_hooks.checkpoint.update(by_epoch=False, interval=10**9)
    cfg.log_processor.by_epoch = False
    if args.amp:
        cfg.optim_wrapper.update(type='AmpOptimWrapper', loss_scale='dynamic')
    if args.test_images:
        cfg.test_dataloader.dataset.indices = args.test_images
    runner, summary_path = Runner.from_cfg(cfg), work_directory / 'trained.json'
    if summary_path.exists():
        metrics = {key.partition('/')[2]: float(value) for key, value in runner.test().items()}
        write_json(work_directory / METRICS_FILE, metrics | read_json(summary_path))
        return
    runner.train()
    if runner.train_loop.is_finished:
        write_json(summary_path, dict(steps=runner.iter))


def read_json(path: Path) -> dict[str, Any]:
    """Return the file's object, or an empty dict if the file does not exist."""
    return json.loads(path.read_bytes()) if path.exists() else {}


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_atomically(path, json.dumps(content).encode())


def format_table(table_name: str, work_directory: Path) -> str:
    """Format the metrics of one entry of ``TABLES`` as a Markdown section."""
    run_names = [Path(name).name for name in TABLES[table_name]]
    results = {name: read_json(work_directory / name / METRICS_FILE) for name in run_names}
    columns = [key for key in METRIC_COLUMNS if any(key in metrics for metrics in results.values())]
    rows = [['config', 'steps', *columns], ['---'] * (2 + len(columns))]
    for name, metrics in results.items():
        cells = (f'{100 * metrics[key]:.1f}' if key in metrics else '' for key in columns)
        rows.append([f'`{name}`', str(metrics.get('steps', 'not finished')), *cells])
    return f'## {table_name}\n\n' + ''.join(f'| {" | ".join(row)} |\n' for row in rows)


def reproduce_tables(args: argparse.Namespace) -> None:
    """Run the remaining segments, then write and print the tables."""
    names = list(dict.fromkeys(name for table in args.tables for name in TABLES[table]))
    if args.iters is None:
        budget = dict(minutes=args.minutes / math.ceil(len(names) / args.jobs))
        caption = f'Each model trained for {budget["minutes"]:.3g} minutes'
    else:
        budget = dict(max_iters=args.iters)
        caption = f'Each model trained for {args.iters} iterations'
    plan = dict(budget, amp=args.amp, test_images=args.test_images, jobs=args.jobs)
    plan.update(cfg_options=repr(args.cfg_options))
    if (saved_plan := read_json(args.work_dir / 'plan.json')) not in ({}, plan):
        raise InputError(
            f'{args.work_dir}: its runs used other settings, {saved_plan}. Repeat those, or choose '
            'another --work-dir'
        )
    write_json(args.work_dir / 'plan.json', plan)

    run_model = partial(run_segment, budget=budget, args=args)
    for _ in range(args.pieces) if args.pieces is not None else count():
        remaining = [
            name for name in names if not (args.work_dir / Path(name).name / METRICS_FILE).exists()
        ]
        if not remaining:
            break
        if args.jobs == 1:
            run_model(remaining[0])
        else:
            with ProcessPoolExecutor(args.jobs, get_context('spawn'), disable_malloc_trim) as pool:
                list(pool.map(run_model, remaining[: args.jobs]))
    caption += f', {args.jobs} in parallel' if args.jobs > 1 else ''
    caption += f', and was evaluated on {args.test_images} images.' if args.test_images else '.'
    tables = (format_table(table, args.work_dir) for table in args.tables)
    text = '\n'.join([f'{caption}\n', *tables])
    write_atomically(args.work_dir / 'tables.md', text.encode())
    print(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    budget = parser.add_mutually_exclusive_group(required=True)
    budget.add_argument('--iters', type=int, help='training iterations per model')
    budget.add_argument('--minutes', type=float, help='total training time, divided evenly')
    add_argument = parser.add_argument
    add_argument('--tables', nargs='+', choices=TABLES, default=list(PAPER_TABLES))
    add_argument('--piece-minutes', type=float, default=8, help='time between checkpoints')
    add_argument('--pieces', type=int, help='stop after this many training or evaluation segments')
    add_argument(
        '--jobs', type=int, default=1, choices=range(1, 33), metavar='N', help='parallel models'
    )
    add_argument('--test-images', type=int, help='evaluate on only this many images')
    add_argument('--amp', action='store_true', help='train in mixed precision')
    add_argument('--work-dir', type=Path, default=Path('work_dirs/reproduce'))
    add_argument('--cfg-options', nargs='+', action=DictAction, default={}, help='for every config')
    disable_malloc_trim()
    args = parser.parse_args()
    if (value := args.minutes if args.iters is None else args.iters) <= 0:
        parser.error(f'--iters or --minutes must be positive, got {value}')
    try:
        reproduce_tables(args)
    except InputError as error:
        sys.exit(f'error: {error}')


if __name__ == '__main__':
    main()
