"""Options that several commands share, and the parsers of their values."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from mmfsuav.fileio.annotations import SupportSet, load_examples
from mmfsuav.utils.resources import PRETRAINED_MODELS

ANNOTATIONS_HELP = (
    'a COCO, LabelMe, VOC, CVAT, DOTA, NWPU, VisDrone, YOLO or CSV file or directory, '
    'or a vector layer'
)


def add_inference_arguments(parser: ArgumentParser) -> None:
    """Add ``--frame-step``, ``--height``, ``--pitch``, ``--fov`` and ``--device``."""
    add = parser.add_argument
    add('--frame-step', type=int, default=1, help='detect in every N-th frame of a video')
    add('--height', type=float, help="altitude above ground in meters; overrides the photos' tags")
    add('--pitch', type=float, help='camera pitch in degrees, where -90 is straight down')
    add('--fov', type=float, help="the camera's horizontal field of view in degrees")
    add_device_argument(parser)


def add_device_argument(parser: ArgumentParser) -> None:
    """Add ``--device``."""
    parser.add_argument('--device', help='cpu, cuda or mps; by default a GPU if there is one')


def add_model_arguments(parser: ArgumentParser) -> None:
    """Add ``--model`` and ``--weights``."""
    add = parser.add_argument
    model_help = f'{", ".join(PRETRAINED_MODELS)}, a config, or a directory from `teach`'
    add('--model', default='default', help=model_help)
    add('--weights', type=Path, help="a checkpoint or export that replaces the model's weights")


def add_reader_arguments(
    parser: ArgumentParser, *, bands: bool = True, scores: bool = False
) -> None:
    """Add the options of the annotation readers, which ``get_reader_options`` collects.

    Args:
        parser: The parser of a command.
        bands: Whether to add ``--bands``.
        scores: Whether to add ``--min-score``.
    """
    add = parser.add_argument
    root_help = "the root of the annotations' image paths, or the image of a vector layer"
    add('--image-root', type=Path, help=root_help)
    add('--class-field', help='the field of a vector layer or table that contains the class')
    add(
        '--object-size',
        type=make_per_class_parser(str),
        action='append',
        metavar='[CLASS=]SIZE',
        help='for points: in pixels or meters, as in 40 or tree=2.5m; may be repeated',
    )
    if scores:
        add('--min-score', type=float, help='drop annotations with a lower score; by default 0.5')
    if bands:
        add_bands_argument(parser)


def add_bands_argument(parser: ArgumentParser) -> None:
    """Add ``--bands``."""
    parser.add_argument(
        '--bands', type=parse_bands, help='one band, or red, green and blue, as in 3,2,1'
    )


def add_complete_argument(parser: ArgumentParser) -> None:
    """Add ``--complete``."""
    parser.add_argument(
        '--complete', action='store_true', help="every object in the examples' images is annotated"
    )


def add_overwrite_argument(parser: ArgumentParser) -> None:
    """Add ``--overwrite``."""
    parser.add_argument(
        '--overwrite', action='store_true', help='also replace files that mmfsuav did not write'
    )


def make_per_class_parser[Value](
    parse_value: Callable[[str], Value],
) -> Callable[[str], tuple[str, Value]]:
    """Return an argparse type that parses ``[CLASS=]VALUE``. The default class is ``'*'``."""

    def parse_setting(text: str) -> tuple[str, Value]:
        class_name, _, value = text.rpartition('=')
        try:
            return class_name or '*', parse_value(value)
        except ValueError as error:
            raise ArgumentTypeError(f'expected VALUE or CLASS=VALUE; {error}') from error

    return parse_setting


def parse_floats(text: str) -> tuple[float, ...]:
    """Parse numbers that are separated by commas, semicolons, spaces or parentheses."""
    try:
        return tuple(map(float, re.findall(r'[^\s,;()]+', text)))
    except ValueError as error:
        raise ArgumentTypeError(f'expected comma-separated numbers; got {text!r}') from error


def parse_bands(text: str) -> tuple[int, ...]:
    """Parse band numbers that are separated by commas or spaces."""
    try:
        return tuple(map(int, text.replace(',', ' ').split()))
    except ValueError as error:
        raise ArgumentTypeError(f'expected band numbers, as in 3,2,1; got {text!r}') from error


def get_reader_options(args: Namespace) -> dict[str, Any]:
    """Return the keyword arguments of ``read_labels`` that ``args`` specifies."""
    options = dict(class_field=args.class_field, object_size=dict(args.object_size or ()))
    min_score = getattr(args, 'min_score', None)
    return options if min_score is None else options | dict(min_score=min_score)


def load_support_from_args(args: Namespace, images: Sequence[Path] = ()) -> SupportSet:
    """Load ``args.examples``. A vector layer is matched against the job's ``images``."""
    options = dict(get_reader_options(args), complete=args.complete)
    return load_examples(args.examples, args.image_root, args.bands, images, **options)
