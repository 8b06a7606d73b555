"""Evaluate a few-shot config on random support sets, and print the mean and std of each AP."""

import argparse
import statistics
import sys
from pathlib import Path

from mmfsuav.errors import InputError  # isort: skip

from mmengine.config import Config, DictAction
from mmengine.runner import Runner


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('config')
    parser.add_argument('checkpoint')
    parser.add_argument('--draws', type=int, default=5, choices=range(2, 101), metavar='N')
    parser.add_argument('--work-dir', type=Path, default=Path('work_dirs/draws'))
    parser.add_argument('--cfg-options', nargs='+', action=DictAction, default={})
    args = parser.parse_args()
    all_metrics = []
    try:
        for seed in range(args.draws):
            cfg = Config.fromfile(args.config)
            cfg.merge_from_dict(args.cfg_options | {'model.supports.shot_seed': seed})
            cfg.update(load_from=args.checkpoint, work_dir=str(args.work_dir / str(seed)))
            all_metrics.append(Runner.from_cfg(cfg).test())
    except (InputError, FileNotFoundError) as error:
        sys.exit(f'error: {error}')
    for key in (key for key in all_metrics[0] if 'AP' in key):
        scores = [100 * float(metrics[key]) for metrics in all_metrics]
        formatted = ' '.join(f'{score:.1f}' for score in scores)
        print(
            f'{key}: {statistics.mean(scores):.1f} ± {statistics.stdev(scores):.1f} ({formatted})'
        )


if __name__ == '__main__':
    main()
