"""pyogrio parses every path as a URL, which truncates it at `!` or `;`."""

import os
from types import ModuleType
from typing import Any

from mmfsuav.errors import import_optional_dependency


def import_pyogrio(purpose: str) -> ModuleType:
    """Import pyogrio with local paths preserved. ``purpose`` is for the error message."""
    pyogrio = import_optional_dependency('pyogrio', 'geo', purpose)
    original_vsi_path = pyogrio.core.vsi_path

    def vsi_path(path: Any) -> str:
        is_local = os.path.isabs(path) and os.path.isdir(os.path.dirname(path))
        return (
            str(path)
            if is_local and '.zip' not in os.path.basename(path)
            else original_vsi_path(path)
        )

    pyogrio.util.vsi_path = pyogrio.raw.vsi_path = vsi_path
    return pyogrio
