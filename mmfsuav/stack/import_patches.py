"""mmengine and mmcv find packages through ``pkgutil.find_loader`` and ``pkg_resources``.

Python and setuptools have removed both.
"""

import pkgutil
from importlib import import_module, metadata, util
from pathlib import Path

# Each of these mmengine modules binds functions of `package_utils` in its namespace.
_IMPORTING_MODULES = 'utils.package_utils', 'utils', 'config.config', 'hub.hub'


def package2module(package: str) -> str:
    """Return the import name of a distribution, such as mmcv for mmcv-lite."""
    if package.isidentifier() and util.find_spec(package):
        return package  # the lookup below reads the file list of every distribution
    name = metadata.distribution(package).name
    for module, distributions in metadata.packages_distributions().items():
        if name in distributions and module.isidentifier():
            return module
    raise ValueError(f'Distribution {package!r} has no top-level module')


def get_installed_path(package: str) -> str:
    spec = util.find_spec(package) or util.find_spec(package2module(package))
    if spec is None or spec.origin is None:
        raise metadata.PackageNotFoundError(package)
    return str(Path(spec.origin).parent)


def is_installed(package: str) -> bool:
    try:
        get_installed_path(package)
    except metadata.PackageNotFoundError:
        return False
    return True


def install() -> None:
    # Its callers only test the result for None.
    vars(pkgutil).setdefault('find_loader', util.find_spec)
    for module_name in _IMPORTING_MODULES:
        namespace = vars(import_module(f'mmengine.{module_name}'))
        for replacement in (package2module, get_installed_path, is_installed):
            if replacement.__name__ in namespace:
                namespace[replacement.__name__] = replacement
