"""The ``mmfsuav detect`` command."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmfsuav.cli.arguments import (
    ANNOTATIONS_HELP,
    add_complete_argument,
    add_inference_arguments,
    add_model_arguments,
    add_overwrite_argument,
    add_reader_arguments,
    load_support_from_args,
    make_per_class_parser,
    parse_floats,
)
from mmfsuav.cli.console import print_counts
from mmfsuav.cli.lazy_import import import_apis
from mmfsuav.errors import InputError
from mmfsuav.fileio.annotations import SupportSet
from mmfsuav.fileio.results.survey_result import SurveyResult
from mmfsuav.survey.association_config import AssociationConfig
from mmfsuav.survey.file_detection import DetectorProtocol
from mmfsuav.survey.process_group import init_process_group
from mmfsuav.survey.runner import SurveyRunner
from mmfsuav.utils.memory import disable_malloc_trim
from mmfsuav.utils.resources import PRETRAINED_MODELS

INCOMPLETE_EXIT_STATUS = 3  # 1 is for errors, and argparse uses 2
_DETECTOR_OPTIONS = 'model', 'weights', 'tile_size', 'tile_overlap', 'bands'


def add_arguments(parser: ArgumentParser) -> None:
    """Add the command's arguments and its handler to ``parser``."""
    add = parser.add_argument
    add('images', type=Path, nargs='+', metavar='IMAGE_VIDEO_OR_DIRECTORY')
    add('--examples', type=Path, help=f'{ANNOTATIONS_HELP}; or a file from `learn`')
    formats = '.json (COCO), .csv, .geojson, .gpkg or .txt (MOT); may be repeated'
    add('--out', type=Path, required=True, action='append', help=f'the result: {formats}')
    add('--report', type=Path, help='an HTML report with counts, overviews and crops')
    add('--show-dir', type=Path, help='a directory for annotated copies of the inputs')
    add(
        '--score-thr',
        type=make_per_class_parser(float),
        action='append',
        metavar='[CLASS=]SCORE',
        help='the minimum score, from 0 to 1, as in 0.4 or car=0.6; may be repeated',
    )
    add_complete_argument(parser)
    add_model_arguments(parser)
    add('--tile-size', type=int, help="in the image's pixels, or 0 for none; default: the model's")
    add('--tile-overlap', type=int, help="in the image's pixels")
    add_inference_arguments(parser)
    add('--no-link', action='store_true', help='count an object in each image that shows it')
    region: Any = dict(type=parse_floats, action='append', default=[])
    units = "in the pixels of a video's first frame; may be repeated"
    add('--line', **region, metavar='X1,Y1,X2,Y2', help=f'count the crossings; {units}')
    add('--zone', **region, metavar='X,Y,X,Y,...', help=f'count the entries; {units}')
    add_reader_arguments(parser)
    add_overwrite_argument(parser)
    parser.set_defaults(handler=run_detect_command)


def run_detect_command(args: Namespace) -> None:
    """Run the job, print its summary, and exit with a status that tells if it is complete."""
    disable_malloc_trim()
    association = AssociationConfig.from_options(
        not args.no_link, args.height, args.line, args.zone, pitch=args.pitch, fov=args.fov
    )
    runner = SurveyRunner(
        args.images,
        args.out,
        args.report,
        args.show_dir,
        args.frame_step,
        args.overwrite,
        sources=[args.examples] if args.examples else [],
        association=association,
    )
    support_set = _load_support_set(args, runner)
    # A function's repr contains its address, which differs between processes.
    options = {name: value for name, value in vars(args).items() if not callable(value)}
    with init_process_group(repr(options)) as group:
        detector = _build_detector(args, support_set, group.device)
        result = runner.run(detector, group.is_main_process, group)
    if not group.is_main_process:
        return
    if result.written:
        _print_summary(result)
    if result.failures:
        raise InputError(f'{len(result.failures)} of {len(runner.inputs)} files could not be read')
    if not result.is_complete:
        print('warning: the total is unreliable, as some photos were not located', file=sys.stderr)
        sys.exit(INCOMPLETE_EXIT_STATUS)


def _load_support_set(args: Namespace, runner: SurveyRunner) -> SupportSet | None:
    if args.examples is not None:
        support_set = load_support_from_args(args, runner.inputs)
        runner.check_outputs(support_set.sources)
        return support_set
    if not Path(args.model).is_dir() and (args.model in PRETRAINED_MODELS or not args.weights):
        raise InputError(
            'give --examples, a directory from `teach` as --model, or a trained detector as '
            f'--model and --weights (got model={args.model!r}, weights={args.weights})'
        )
    return None


def _build_detector(
    args: Namespace, support_set: SupportSet | None, device: str | None
) -> DetectorProtocol:
    options = {name: getattr(args, name) for name in _DETECTOR_OPTIONS}
    options.update(score_thr=dict(args.score_thr or ()), device=args.device or device)
    apis = import_apis(inference_only=True)
    return apis.FewShotDetector(support_set, **options) if support_set else apis.Detector(**options)


def _print_summary(result: SurveyResult) -> None:
    print_counts(result.counts())
    subtotals: Mapping[str, Mapping[str, int]] = {**result.group_counts, **result.crossings}
    for title, counts in subtotals.items():
        print(f'{title}:')
        print_counts({name: counts[name] for name in result.labels.classes})
    for note in result.notes:
        print(note)
    print(f'Wrote {", ".join(map(str, result.written))} ({len(result.labels.images)} images)')
