"""The ``mmfsuav evaluate`` command."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from mmfsuav.cli.arguments import (
    ANNOTATIONS_HELP,
    add_overwrite_argument,
    add_reader_arguments,
    get_reader_options,
)
from mmfsuav.cli.lazy_import import import_apis
from mmfsuav.fileio.output_manifest import check_output
from mmfsuav.fileio.paths import PLOT_SUFFIX


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of ``mmfsuav evaluate``."""
    parser.add_argument('result', type=Path, help='a file from `detect`')
    parser.add_argument('truth', type=Path, help=ANNOTATIONS_HELP)
    parser.add_argument(
        '--mode', choices=('area', '11points'), default='area', help='how AP is averaged'
    )
    parser.add_argument(
        '--score-thr',
        type=float,
        help="the minimum score for all columns but AP; by default the result's own",
    )
    parser.add_argument(
        '--plot', type=Path, help='the plot to write (.png); by default RESULT.pr.png'
    )
    add_reader_arguments(parser, bands=False, scores=True)
    add_overwrite_argument(parser)
    parser.set_defaults(handler=run_evaluate_command)


def run_evaluate_command(args: Namespace) -> None:
    """Print the metrics of ``args.result``, and plot its precision-recall curves."""
    plot_path = args.plot or args.result.with_suffix(PLOT_SUFFIX)
    check_output(plot_path, ('.png',), (), args.overwrite)
    options = {name: getattr(args, name) for name in ('image_root', 'mode', 'score_thr')}
    scores = import_apis(inference_only=True).evaluate(
        args.result, args.truth, **options, **get_reader_options(args)
    )
    scores.plot(plot_path, args.overwrite)
    thresholds = scores.format_thresholds()
    summary = f'Images evaluated: {scores.images}. Counted from a score of {thresholds}.'
    print(*scores.notes, scores.table(), f'{summary} Plot: {plot_path}', sep='\n')
