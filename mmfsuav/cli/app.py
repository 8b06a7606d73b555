"""The ``mmfsuav app`` command."""

from argparse import ArgumentParser, Namespace
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from mmfsuav.cli.arguments import add_bands_argument, add_inference_arguments, add_model_arguments
from mmfsuav.cli.lazy_import import import_apis
from mmfsuav.errors import import_optional_dependency
from mmfsuav.survey.inputs import find_inputs
from mmfsuav.utils.memory import disable_malloc_trim

_PROJECT_OPTIONS = 'frame_step', 'height', 'pitch', 'fov', 'model', 'weights', 'device', 'bands'


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument('images', type=Path, nargs='+', metavar='IMAGE_VIDEO_OR_DIRECTORY')
    parser.add_argument(
        '--project', type=Path, help='the project directory (default: NAME.mmfsuav beside NAME)'
    )
    parser.add_argument('--port', type=int, help='the TCP port (default: 8642, or any free port)')
    parser.add_argument('--no-browser', action='store_true', help='only print the URL')
    add_model_arguments(parser)
    add_inference_arguments(parser)
    add_bands_argument(parser)
    parser.set_defaults(handler=run_app_command)


def run_app_command(args: Namespace) -> None:
    disable_malloc_trim()
    find_inputs(args.images)  # Reports a bad path before the slow import of PyTorch.
    for module_name in ('starlette', 'uvicorn'):
        import_optional_dependency(module_name, 'app', 'The web UI')
    options = {name: getattr(args, name) for name in _PROJECT_OPTIONS}
    with (
        import_apis(inference_only=True).Project(args.images, args.project, **options) as project,
        suppress(KeyboardInterrupt),
    ):
        print(f'The project is saved in {project.directory}')
        import_module('mmfsuav.app.server').run_server(project, args.port, not args.no_browser)
