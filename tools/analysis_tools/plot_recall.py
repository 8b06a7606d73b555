"""Plot the proposal recall of several runs against the IoU threshold."""

import argparse
import json
import sys
from pathlib import Path

from mmfsuav.errors import InputError
from mmfsuav.visualization.recall_curves import RecallCurve, parse_recall_curve, plot_recall


def read_latest_curve(work_dir: Path) -> RecallCurve:
    """Read the curve of the newest validation or test. Run directories are named by timestamp."""
    log_paths = [
        *work_dir.glob('[0-9]*/[0-9]*.json'),
        *work_dir.glob('[0-9]*/vis_data/scalars.json'),
    ]
    for log_path in sorted(log_paths, reverse=True):
        for line in reversed(log_path.read_text().splitlines()):
            if 'recall@' in line and (curve := parse_recall_curve(json.loads(line))):
                return curve
    raise InputError(
        f'{work_dir}: no log has proposal recall. Run tools/test.py with this --work-dir'
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('work_dirs', nargs='+', type=Path)
    parser.add_argument('--out', type=Path, default=Path('proposal_recall.png'))
    args = parser.parse_args()
    names = [directory.resolve().name for directory in args.work_dirs]
    if len(set(names)) < len(names):
        names = list(map(str, args.work_dirs))
    try:
        plot_recall(dict(zip(names, map(read_latest_curve, args.work_dirs), strict=True)), args.out)
    except (InputError, OSError) as error:
        sys.exit(f'error: {error}')


if __name__ == '__main__':
    main()
