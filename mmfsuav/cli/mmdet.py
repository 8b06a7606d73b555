"""The ``mmfsuav mmdet`` command."""

from argparse import REMAINDER, ArgumentParser, Namespace

from mmfsuav.cli.lazy_import import import_apis


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument('script', help='train, test, browse_dataset, analyze_logs, ...')
    parser.add_argument('arguments', nargs=REMAINDER, help="the script's arguments")
    parser.set_defaults(handler=run_mmdet_command)


def run_mmdet_command(args: Namespace) -> None:
    import_apis()
    from mmfsuav.stack.mmdet_scripts import run_mmdet_script

    run_mmdet_script(args.script, args.arguments)
