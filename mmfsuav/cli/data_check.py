"""The ``mmfsuav data check`` command."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from mmfsuav.cli.arguments import (
    ANNOTATIONS_HELP,
    add_overwrite_argument,
    add_reader_arguments,
    get_reader_options,
)
from mmfsuav.errors import InputError
from mmfsuav.label_tools import check_labels


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of ``mmfsuav data check``."""
    parser.add_argument('labels', type=Path, help=ANNOTATIONS_HELP)
    add_reader_arguments(parser, bands=True, scores=True)
    add_overwrite_argument(parser)
    parser.add_argument(
        '--sheet',
        type=Path,
        default=Path('labels.boxes.jpg'),
        help='the contact sheet to write; by default %(default)s',
    )
    parser.set_defaults(handler=run_data_check_command)


def run_data_check_command(args: Namespace) -> None:
    """Print the counts, warnings and errors, and write the contact sheet."""
    report = check_labels(
        args.labels,
        args.image_root,
        args.sheet,
        args.bands,
        args.overwrite,
        **get_reader_options(args),
    )
    images = report.labels.images
    print(
        *(f'warning: {message}' for message in report.get_warnings()),
        report.format_table(),
        sep='\n',
    )
    empty_count = sum(not image.boxes for image in images)
    print(
        f'{len(images)} images, {empty_count} of them without objects. Contact sheet: {args.sheet}'
    )
    if report.errors:
        print(*report.errors, sep='\n', file=sys.stderr)
        raise InputError(f'{len(report.errors)} error(s)')
