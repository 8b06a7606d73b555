"""The ``mmfsuav benchmark`` command."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from mmfsuav.cli.arguments import (
    ANNOTATIONS_HELP,
    add_device_argument,
    add_reader_arguments,
    get_reader_options,
)
from mmfsuav.cli.lazy_import import import_apis
from mmfsuav.fileio.annotations import load_examples, read_labels

_DEFAULT_MODELS = 'ready', 'ready-unscaled', 'siamese-fcos', 'fcos', 'rtmdet-tiny'


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add('labels', type=Path, help=f'the images and examples to use: {ANNOTATIONS_HELP}')
    models_help = f'model names or directories from `teach`; by default {" ".join(_DEFAULT_MODELS)}'
    add('--models', nargs='+', default=_DEFAULT_MODELS, help=models_help)
    add('--examples', type=Path, help='detect these classes, also in images without objects')
    runtimes_help = 'float32, bfloat16, onnx or int8; by default float32, and bfloat16 if supported'
    add('--runtimes', nargs='+', default=[], help=runtimes_help)
    add('--size', type=int, nargs=2, metavar=('WIDTH', 'HEIGHT'), help='crop or pad images to this')
    add('--proposals', type=int, default=300, help='for two-stage models; by default %(default)s')
    add('--images', type=int, default=10, help='the number of images; by default %(default)s')
    add('--classes', type=int, default=3, help='the number of classes; by default %(default)s')
    add_device_argument(parser)
    add_reader_arguments(parser, bands=False)
    parser.set_defaults(handler=run_benchmark_command)


def run_benchmark_command(args: Namespace) -> None:
    labels = read_labels(args.labels, args.image_root, **get_reader_options(args))
    examples = args.examples and load_examples(args.examples)
    import_apis()
    from mmfsuav.apis.benchmark import run_benchmark

    options = {
        name: getattr(args, name) for name in ('size', 'images', 'classes', 'proposals', 'device')
    }
    result = run_benchmark(labels, args.models, args.runtimes, examples=examples, **options)
    print(f'Float32 matmul throughput: {result.matmul_throughput:.0f} GMAC/s')
    print(result.format_table(), result.format_speedups(), sep='\n')
