"""Detect small and novel objects in drone and aerial images, with MMDetection.

Importing the package patches the upstream libraries and registers every component in
``mmdet.registry``.
"""

import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING

from mmfsuav.version import __version__

if TYPE_CHECKING:
    from mmfsuav.apis import Detections, Detector, FewShotDetector

__all__ = ['Detections', 'Detector', 'FewShotDetector', '__version__']


def __getattr__(name: str) -> object:
    if name in __all__:
        return getattr(import_module('mmfsuav.apis'), name)
    raise AttributeError(f'module {__name__!r} has no attribute {name!r}')


# Registration takes seconds, so the `mmfsuav` command defers it until a subcommand needs a model,
# or until a name above is accessed.
if not sys.argv or os.path.basename(sys.argv[0]) not in ('mmfsuav', 'mmfsuav.exe'):
    import_module('mmfsuav.apis')
