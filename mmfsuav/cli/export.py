"""The ``mmfsuav export`` command."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from mmfsuav.cli.arguments import add_model_arguments, add_overwrite_argument
from mmfsuav.cli.lazy_import import import_apis


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add_model_arguments(parser)
    add('--out', type=Path, required=True, help='the output directory, for use as --weights')
    add_overwrite_argument(parser)
    add('--int8', action='store_true', help='quantize: faster, and slightly less accurate')
    calibration_help = 'typical images or directories, for --int8'
    add('--calibration', type=Path, nargs='+', default=[], help=calibration_help)
    parser.set_defaults(handler=run_export_command)


def run_export_command(args: Namespace) -> None:
    options = {name: getattr(args, name) for name in ('int8', 'calibration', 'overwrite')}
    import_apis(inference_only=True).export(args.model, args.weights, args.out, **options)
    print(f'Wrote {args.out}. Use it as: mmfsuav detect --model {args.model} --weights {args.out}')
