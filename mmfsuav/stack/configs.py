"""Config inheritance from bundled configs: ``_base_ = 'mmfsuav::ms_rpn/ms-rpn_slim_nest.py'``.

Also escapes ``MMFSUAV_*`` environment variables in configs, so that they may contain any path.
"""

import os
import re
from pathlib import Path
from typing import Any

from mmengine.config import Config

from mmfsuav.errors import InputError
from mmfsuav.utils.resources import CONFIGS

_PREFIX = 'mmfsuav::'
_MMFSUAV_VARIABLE = re.compile(r'\{\{\s*\$(MMFSUAV_\w+)\s*:\S*?\s*\}\}')


def install() -> None:
    original_get_cfg_path, original_substitute = (
        Config._get_cfg_path,
        Config._substitute_env_variables,
    )

    def find_base(name: str, config_path: str) -> tuple[str, str | None]:
        if not name.startswith(_PREFIX):
            return original_get_cfg_path(name, config_path)
        path = CONFIGS / name.removeprefix(_PREFIX)
        if not path.is_file():
            raise InputError(f'{config_path}: _base_ {name!r} does not exist in {CONFIGS}')
        # mmengine's own lookup would resolve registered types in a scope named after the package.
        return str(path), None

    def substitute_variables(source: str, target: str) -> Any:
        """Escape backslashes and quotes, because mmengine inserts values into source verbatim."""
        text = _MMFSUAV_VARIABLE.sub(_escape_value, Path(source).read_text('utf-8'))
        Path(target).write_text(text, 'utf-8')
        return original_substitute(target, target)

    Config._get_cfg_path = staticmethod(find_base)
    Config._substitute_env_variables = staticmethod(substitute_variables)


def _escape_value(variable: re.Match[str]) -> str:
    if not (value := os.environ.get(variable[1])):
        return variable[0]
    return value.encode('unicode_escape').decode().replace("'", r'\x27').replace('"', r'\x22')
