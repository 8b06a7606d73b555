"""The ``mmfsuav learn`` command."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from mmfsuav.cli.arguments import (
    ANNOTATIONS_HELP,
    add_complete_argument,
    add_overwrite_argument,
    add_reader_arguments,
    load_support_from_args,
)
from mmfsuav.cli.console import print_counts
from mmfsuav.fileio.annotations import save_examples
from mmfsuav.fileio.output_manifest import check_output


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of ``mmfsuav learn``."""
    parser.add_argument('--examples', type=Path, required=True, help=ANNOTATIONS_HELP)
    parser.add_argument('--out', type=Path, required=True, help='the file to write (.safetensors)')
    add_complete_argument(parser)
    add_reader_arguments(parser)
    add_overwrite_argument(parser)
    parser.set_defaults(handler=run_learn_command)


def run_learn_command(args: Namespace) -> None:
    """Save ``args.examples`` to ``args.out``, and print the counts."""
    check_output(args.out, ('.safetensors',), [args.examples], args.overwrite)
    support_set = load_support_from_args(args)
    save_examples(args.out, support_set, args.overwrite)
    print_counts(support_set.counts())
    print(f'Wrote {args.out}')
