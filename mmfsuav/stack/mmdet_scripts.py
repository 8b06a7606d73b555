"""Run the standard scripts that are bundled with mmdet."""

import multiprocessing
import runpy
import sys
from collections.abc import Sequence
from pathlib import Path

import mmdet

from mmfsuav.errors import InputError
from mmfsuav.stack.spawn_patch import PLUGIN_MODULE
from mmfsuav.utils.memory import disable_malloc_trim
from mmfsuav.utils.streams import escape_unencodable_output


def run_mmdet_script(name: str, arguments: Sequence[str] | None = None) -> None:
    """Run a script from mmdet's ``tools`` as ``__main__``.

    Args:
        name: The script's file name, with or without its suffix.
        arguments: Its command-line arguments. By default, those of this process.
    """
    if arguments is not None:
        sys.argv[1:] = arguments
    paths = sorted((Path(mmdet.__file__).parent / '.mim/tools').rglob('*.py'), reverse=True)
    scripts = {path.stem: path for path in paths}
    disable_malloc_trim()
    escape_unencodable_output()
    # By default the fork server imports the script, which needs the patches.
    multiprocessing.set_forkserver_preload([PLUGIN_MODULE])
    try:
        if Path(name).stem not in scripts:
            raise InputError(
                f'Unknown mmdet script {name!r}; choose from {", ".join(sorted(scripts))}'
            )
        runpy.run_path(str(scripts[Path(name).stem]), run_name='__main__')
    except InputError as error:
        sys.exit(f'error: {error}')
