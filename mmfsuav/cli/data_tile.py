"""The ``mmfsuav data tile`` command."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from mmfsuav.cli.arguments import (
    ANNOTATIONS_HELP,
    add_overwrite_argument,
    add_reader_arguments,
    get_reader_options,
)
from mmfsuav.cli.console import print_written
from mmfsuav.fileio.annotations import read_labels
from mmfsuav.fileio.output_manifest import check_output_directory
from mmfsuav.label_tools import tile_labels
from mmfsuav.label_tools.tile import LABEL_FILE, TILE_LAYOUT


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of ``mmfsuav data tile``."""
    parser.add_argument('labels', type=Path, help=ANNOTATIONS_HELP)
    add_reader_arguments(parser, bands=True, scores=True)
    add_overwrite_argument(parser)
    parser.add_argument('--out', type=Path, required=True, help='the directory to write')
    parser.add_argument('--tile-size', type=int, default=1024, help='by default %(default)s')
    parser.add_argument('--tile-overlap', type=int, help='by default a fifth of the size')
    parser.add_argument('--skip-empty', action='store_true', help='skip tiles without objects')
    parser.set_defaults(handler=run_data_tile_command)


def run_data_tile_command(args: Namespace) -> None:
    """Write the tiles of ``args.labels`` to ``args.out``, and print the counts."""
    check_output_directory(args.out, [args.labels], args.overwrite, TILE_LAYOUT)
    overlap = args.tile_size // 5 if args.tile_overlap is None else args.tile_overlap
    annotations = read_labels(args.labels, args.image_root, **get_reader_options(args))
    tiles = tile_labels(
        annotations, args.out, args.tile_size, overlap, args.skip_empty, args.bands, args.overwrite
    )
    print_written(args.out / LABEL_FILE, tiles)
