"""Copies the configs and scripts into the package, where `mim` looks. See also pyproject.toml."""

import shutil
from contextlib import suppress
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py


class BuildWithConfigs(build_py):
    def run(self) -> None:
        super().run()
        mim_directory = Path('.' if self.editable_mode else self.build_lib) / 'mmfsuav/.mim'
        shutil.rmtree(mim_directory, ignore_errors=True)
        mim_directory.mkdir(parents=True)
        for source in map(Path, ('configs', 'tools', 'model-index.yml')):
            if self.editable_mode:
                with suppress(OSError):  # Windows may allow no links, and only `mim` needs these
                    (mim_directory / source).symlink_to('../..' / source)
            elif source.is_dir():
                shutil.copytree(
                    source, mim_directory / source, ignore=shutil.ignore_patterns('__pycache__')
                )
            else:
                shutil.copy(source, mim_directory)


setup(cmdclass={'build_py': BuildWithConfigs})
