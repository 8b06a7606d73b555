"""The ``mmfsuav teach`` command."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from mmfsuav.cli.arguments import (
    ANNOTATIONS_HELP,
    add_complete_argument,
    add_device_argument,
    add_model_arguments,
    add_overwrite_argument,
    add_reader_arguments,
    load_support_from_args,
    make_per_class_parser,
)
from mmfsuav.cli.lazy_import import import_apis
from mmfsuav.survey.inputs import find_inputs
from mmfsuav.utils.memory import disable_malloc_trim


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add('images', type=Path, nargs='+', metavar='IMAGE_VIDEO_OR_DIRECTORY')
    add('--examples', type=Path, required=True, help=f'{ANNOTATIONS_HELP}; or a file from `learn`')
    add('--out', type=Path, required=True, help='the output directory, for use as --model')
    budget = parser.add_mutually_exclusive_group()
    budget.add_argument('--steps', type=int, help='training iterations; by default 1500')
    budget.add_argument('--minutes', type=float, help='a time budget for labeling and training')
    add(
        '--score-thr',
        type=make_per_class_parser(float),
        action='append',
        metavar='[CLASS=]SCORE',
        help="the teacher's threshold, as for `detect`; may be repeated",
    )
    add_complete_argument(parser)
    add_model_arguments(parser)
    add_device_argument(parser)
    add_reader_arguments(parser)
    add_overwrite_argument(parser)
    parser.set_defaults(handler=run_teach_command)


def run_teach_command(args: Namespace) -> None:
    disable_malloc_trim()
    inputs = find_inputs(args.images)
    examples = load_support_from_args(args, inputs)
    names = 'steps', 'minutes', 'overwrite', 'model', 'weights', 'device', 'bands'
    options = {name: getattr(args, name) for name in names}
    options.update(score_thr=dict(args.score_thr or ()), status_callback=print)
    result = import_apis().teach(inputs, examples, args.out, **options)
    print(f'Trained on {result.train_tile_count} model-labelled tiles, example crops included.')
    if scores := result.agreement:
        print(
            f'Agreement with the teacher on {scores.images} held-out tiles:',
            scores.table(),
            sep='\n',
        )
    else:
        print('Agreement with the teacher is unknown: pass more images that contain objects.')
    print(f'Wrote {args.out}. Use it as: mmfsuav detect IMAGES --model {args.out} --out result.csv')
