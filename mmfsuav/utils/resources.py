"""Paths of the bundled configs and weights."""

from pathlib import Path

PRETRAINED_MODELS = ('default', 'fast', 'open', 'large', 'nwpu-split1', 'nwpu-paper')
PACKAGE = Path(__file__).parents[1]
WEIGHTS = PACKAGE / 'weights'
# A checkout has them beside the package, and a wheel where `mim` looks.
CONFIGS = PACKAGE.parent / 'configs'
if not (CONFIGS / 'siamese_fcos').is_dir() or not (PACKAGE.parent / 'setup.py').is_file():
    CONFIGS = PACKAGE / '.mim/configs'


def resolve_bundled_path(path: Path, directory: Path) -> Path:
    """Return the file in ``directory`` that ``path`` names, with or without its suffix.

    ``path`` is returned unchanged if it exists, has a parent directory or matches no file.
    """
    if path.exists() or len(path.parts) > 1:
        return path
    return next(
        (file for file in directory.rglob('*.*') if path.name in (file.name, file.stem)), path
    )
