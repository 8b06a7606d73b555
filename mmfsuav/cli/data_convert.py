"""The ``mmfsuav data convert`` command."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from mmfsuav.cli.arguments import (
    ANNOTATIONS_HELP,
    add_overwrite_argument,
    add_reader_arguments,
    get_reader_options,
)
from mmfsuav.cli.console import print_written
from mmfsuav.fileio.annotations import read_labels
from mmfsuav.label_tools import convert_labels
from mmfsuav.label_tools.convert import OUTPUT_FORMATS


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of ``mmfsuav data convert``."""
    parser.add_argument('labels', type=Path, help=ANNOTATIONS_HELP)
    add_reader_arguments(parser, bands=False, scores=True)
    add_overwrite_argument(parser)
    parser.add_argument(
        '--to',
        choices=OUTPUT_FORMATS,
        default='coco',
        help="coco-results is for pycocotools' loadRes",
    )
    parser.add_argument(
        '--out', type=Path, required=True, help='a .json file for COCO, or else a directory'
    )
    parser.add_argument(
        '--ids', type=Path, help='for coco-results: the COCO file whose IDs are used'
    )
    parser.set_defaults(handler=run_data_convert_command)


def run_data_convert_command(args: Namespace) -> None:
    """Convert ``args.labels`` to ``args.out``, and print the counts."""
    # AP depends on the low-score detections too.
    defaults: dict[str, Any] = dict(min_score=0) if args.to == 'coco-results' else {}
    annotations = read_labels(args.labels, args.image_root, **defaults | get_reader_options(args))
    convert_labels(
        annotations, args.out, args.to, ids=args.ids, inputs=[args.labels], overwrite=args.overwrite
    )
    print_written(args.out, annotations)
