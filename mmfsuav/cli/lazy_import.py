"""Deferred import of PyTorch, so that a command can validate its arguments first."""

import gc
import sys
from contextlib import nullcontext
from importlib import import_module
from typing import Any

from mmfsuav.stack.deferred_imports import defer_unused_imports


def import_apis(*, inference_only: bool = False) -> Any:
    """Import and return ``mmfsuav.apis``, which takes several seconds.

    Args:
        inference_only: Defer the upstream imports that only training needs. The process must not
            train afterward.
    """
    if 'mmfsuav.apis' in sys.modules:
        return sys.modules['mmfsuav.apis']
    # The import creates about a million long-lived objects, which gc would traverse repeatedly.
    gc.disable()
    try:
        with defer_unused_imports() if inference_only else nullcontext():
            return import_module('mmfsuav.apis')
    finally:
        gc.freeze()
        gc.enable()
