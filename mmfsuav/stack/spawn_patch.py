"""A process started by ``spawn`` or ``forkserver`` inherits no imports, and so no patches.

It would fail to unpickle the first upstream mmdet class that it receives.
"""

import sys
from collections.abc import Callable
from importlib import import_module
from multiprocessing import spawn
from typing import Any

PLUGIN_MODULE = 'mmfsuav.apis'


class _CallOnUnpickle:
    """Calls ``function(argument)`` in the process that unpickles this object."""

    def __init__(self, function: Callable[[Any], object], argument: object) -> None:
        self.call = function, (argument,)

    def __reduce__(self) -> Any:
        return self.call


def install() -> None:
    original_get_preparation_data = spawn.get_preparation_data

    def get_preparation_data(name: str) -> dict[str, Any]:
        # A child reads this before it imports the main script.
        calls = (
            _CallOnUnpickle(spawn.prepare, dict(sys_path=sys.path)),
            _CallOnUnpickle(import_module, PLUGIN_MODULE),
        )
        return original_get_preparation_data(name) | dict(mmfsuav=calls)

    spawn.get_preparation_data = get_preparation_data
