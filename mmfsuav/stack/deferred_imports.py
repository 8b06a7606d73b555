"""Deferred imports of the upstream dependencies that inference does not use.

mmengine, mmdet and torchvision import these at their top level, for sharded training,
``torch.compile``, plots and tracking metrics. That is about a third of the startup time.
"""

import builtins
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import SimpleNamespace
from typing import Any

_IMPORTERS = ('mmdet.', 'mmengine.', 'torchvision.')
_DEFERRED_MODULES = (
    'matplotlib',
    'scipy',
    'torch._dynamo',
    'torch.distributed.fsdp',
    'torch.distributed.optim',
)


class _DeferredName:
    """Proxy for a module, or an attribute of one, that imports it on the first call."""

    def __init__(self, module_name: str, path: tuple[str, ...] = ()) -> None:
        self._module_name, self._path = module_name, path

    def __getattr__(self, name: str) -> _DeferredName:
        if name.startswith('__'):
            raise AttributeError(name)
        return _DeferredName(self._module_name, (*self._path, name))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        target: Any = import_module(self._module_name)
        for name in self._path:
            target = getattr(target, name)
        return target(*args, **kwargs)

    def __mro_entries__(self, bases: tuple[Any, ...]) -> tuple[type, ...]:
        """Drop the proxy from a class's bases: mmengine subclasses FSDP and ZeRO."""
        return ()


@contextmanager
def defer_unused_imports() -> Iterator[None]:
    """Bind ``from module import name`` to a proxy, in upstream modules imported in this block.

    mmengine's FSDP and ZeRO wrappers are unusable afterward, so only a process that does not train
    may use this. ``sys.modules`` holds no proxy, and other importers get the real modules.
    """
    original_import = builtins.__import__

    def import_or_defer(
        name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        importer = (globals or {}).get('__name__') or ''
        is_top_level = level == 0 and locals is globals and importer.startswith(_IMPORTERS)
        if is_top_level and name.startswith(_DEFERRED_MODULES):
            if fromlist:
                return _DeferredName(name)
            if name == 'matplotlib.pyplot':  # `import a.b as c` reads the attribute b of a
                return SimpleNamespace(pyplot=_DeferredName(name))
        return original_import(name, globals, locals, fromlist, level)

    builtins.__import__ = import_or_defer
    try:
        yield
    finally:
        builtins.__import__ = original_import
