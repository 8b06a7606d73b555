"""Annotate a few objects in drone or aerial images, and detect all the others."""

import argparse
import importlib
import sys
from collections.abc import Sequence
from typing import Any

from mmfsuav.errors import InputError
from mmfsuav.utils.streams import escape_unencodable_output
from mmfsuav.version import __version__

_SIGINT_EXIT_STATUS = 130

# Each command is the module of that name in this package, which defines ``add_arguments(parser)``.
_COMMANDS = {
    'app': 'Annotate, correct and count in a browser.',
    'detect': 'Detect objects in images and videos.',
    'learn': 'Save examples for use without their images.',
    'teach': 'Distill a small, fast model from few-shot detections.',
    'evaluate': 'Evaluate a result against ground truth.',
    'export': 'Export a model to ONNX, for use as --weights.',
    'benchmark': 'Time models beside upstream ones.',
    'mmdet': "Run one of MMDetection's scripts with mmfsuav loaded.",
}
_DATA_COMMANDS = {
    'check': 'List counts, sizes and errors, and draw a contact sheet.',
    'convert': 'Write annotations or a result in another format.',
    'tile': 'Split large annotated images into tiles, with a COCO file.',
}


class _LazyParser(argparse.ArgumentParser):
    """A parser that imports ``module_name`` for its arguments only if its command is selected."""

    module_name: str | None = None

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        if self.module_name:
            importlib.import_module(self.module_name).add_arguments(self)
            self.module_name = None
        return super().parse_known_args(args, namespace)


def build_parser() -> argparse.ArgumentParser:
    """Build the parser of the ``mmfsuav`` command. Parsed arguments have a ``handler``."""
    parser = _LazyParser('mmfsuav', description=__doc__)
    parser.add_argument('--version', action='version', version=__version__)
    subparsers = _add_commands(parser, _COMMANDS, 'mmfsuav.cli.')
    data_parser = subparsers.add_parser('data', help='Check, convert or tile annotations.')
    _add_commands(data_parser, _DATA_COMMANDS, 'mmfsuav.cli.data_')
    return parser


def _add_commands(parser: _LazyParser, summaries: dict[str, str], module_prefix: str) -> Any:
    subparsers = parser.add_subparsers(required=True, metavar='COMMAND')
    for name, summary in summaries.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        subparser.module_name = module_prefix + name
        subparser.set_defaults(command=name)
    return subparsers


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command in ``arguments`` (default: those of the process)."""
    escape_unencodable_output()
    args = build_parser().parse_args(arguments)
    try:
        args.handler(args)
    except (InputError, OSError) as error:
        sys.exit(f'error: {error}')
    except KeyboardInterrupt:
        hint = ' Run the same command to resume.' if args.command == 'detect' else ''
        print(f'\nInterrupted.{hint}', file=sys.stderr)
        sys.exit(_SIGINT_EXIT_STATUS)
