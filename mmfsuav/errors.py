"""Errors and warnings about a user's files and settings."""

import difflib
import importlib
import logging
import sys
from collections.abc import Iterable
from types import ModuleType


class InputError(Exception):
    """A file, argument or setting from the user is invalid. The message names it and the cause."""


def log_warning(message: str) -> None:
    """Warn that some input is omitted, or is interpreted in a way that may be unexpected."""
    logging.getLogger('mmfsuav').warning('warning: %s', message)


def format_unknown_class(name: str, class_names: Iterable[str]) -> str:
    """Return a message that ``name`` is not in ``class_names``, with the closest match."""
    class_names = list(class_names)
    close_matches = difflib.get_close_matches(name.lower(), class_names, n=1)
    hint = f' Did you mean {close_matches[0]!r}?' if close_matches else ''
    return f'unknown class {name!r}.{hint} The classes are: {", ".join(class_names)}'


def import_optional_dependency(module: str, extra: str, purpose: str) -> ModuleType:
    """Import ``module``, or raise an ``InputError`` that says how to install it.

    Args:
        module: The module's qualified name.
        extra: The extra of mmfsuav that provides it.
        purpose: The feature that needs it, as the subject of the error message.
    """
    try:
        return importlib.import_module(module)
    except ImportError as error:
        name = module.partition('.')[0]
        instruction = f"In the project's directory, run: pip install '.[{extra}]'"
        if extra == 'onnx' and sys.version_info >= (3, 15):
            name = 'ONNX Runtime, which needs Python 3.14 for now'
            instruction = f'Use that, unless a build for your Python has appeared. {instruction}'
        raise InputError(f'{purpose} needs {name}. {instruction}') from error
