"""The package follows the layout table in docs/development.md, and tests/ mirrors it."""

import ast
import re

import pytest
from helpers import ROOT

PACKAGE = ROOT / 'mmfsuav'
SOURCE_PATHS = [path for path in sorted(PACKAGE.glob('*/**/*.py')) if '.mim' not in path.parts]
TABLE_ROWS = [
    re.findall(r'`([\w/]+)/`', line.split('|')[1])
    for line in (ROOT / 'docs/development.md').read_text('utf-8').splitlines()
    if re.match(r'\| `[\w/]+/`', line)
]
ROW_INDICES = {layer: index for index, row in enumerate(TABLE_ROWS) for layer in row}


def find_layer(parts):
    """Return the entry of the table that contains the module path ``parts``, or None."""
    candidates = '/'.join(parts[:2]), parts[0]
    return next((layer for layer in candidates if layer in ROW_INDICES), None)


def iter_imported_names(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f'{node.module}.{alias.name}' for alias in node.names)


def test_table_covers_every_module():
    top_level_modules = {path.stem for path in PACKAGE.glob('*.py')}
    assert top_level_modules == {'__init__', 'errors', 'formats', 'version'}
    unlisted = [path for path in SOURCE_PATHS if not find_layer(path.relative_to(PACKAGE).parts)]
    assert unlisted == [PACKAGE / 'models/__init__.py']
    assert all((PACKAGE / layer / '__init__.py').is_file() for layer in ROW_INDICES)


@pytest.mark.parametrize('layer', ROW_INDICES)
def test_imports_point_down_the_table(layer):
    violations = []
    for path in (PACKAGE / layer).rglob('*.py'):
        for name in iter_imported_names(path):
            package, *parts = name.split('.')
            if package != 'mmfsuav' or not parts or parts[0] in ('errors', 'version'):
                continue
            # `mmfsuav.models` imports every model, so it has the rank of the highest.
            target = find_layer(parts) or ('models/similarity' if parts[0] == 'models' else None)
            if target != layer and ROW_INDICES.get(target, -1) <= ROW_INDICES[layer]:
                violations.append(f'{path.relative_to(ROOT)}: {name}')
    assert violations == []


def test_only_stack_patches_or_uses_private_names():
    for path in (path for path in SOURCE_PATHS if path.parent.name != 'stack'):
        names = iter_imported_names(path)
        assert not [name for name in names if re.search(r'\._[a-zA-Z]|unittest', name)], path
        assert not re.search(r'sys\.argv|torch\.ops\.|torch\._', path.read_text('utf-8')), path


def test_test_directories_mirror_source_directories():
    tests = ROOT / 'tests'
    directories = {path.parent.relative_to(tests) for path in tests.rglob('test_*.py')}
    assert [d for d in directories if not ((PACKAGE / d).is_dir() or (ROOT / d).is_dir())] == []


def test_tools_are_sorted_as_in_mmdet():
    assert {path.stem for path in ROOT.glob('tools/*.py')} == {'train', 'test'}
    subdirectories = {path.parent.name for path in ROOT.glob('tools/*/*.py')}
    assert subdirectories == {'analysis_tools', 'misc', 'model_converters'}
