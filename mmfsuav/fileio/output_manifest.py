"""The overwrite policy: only an unmodified output of mmfsuav is replaced without ``overwrite``.

Each directory has a hidden, append-only manifest with one JSON array per written file:
``[version, name, checksum, is_visualization, owner]``. ``owner`` is null for a file that was
written on its own. For a file in an output directory it is ``[command, depth]``, where ``depth``
is the number of subdirectories between the output directory and the file. Version 1 has no
``owner``.
"""

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from mmfsuav.errors import InputError
from mmfsuav.utils.atomic import (
    attribute_write_errors,
    create_staging_directory,
    move_into_position,
    replace_atomically,
    verify_written,
)
from mmfsuav.utils.files import get_file_signature

MANIFEST = '.mmfsuav-outputs'
_FORMAT_VERSION = 2

type ChecksumFunction = Callable[[Path], str]
type _Owner = tuple[str, int]


class DirectoryLayout(NamedTuple):
    """What one command writes into its output directory.

    Attributes:
        command: The command's name, which is stored in the manifest and must not change.
        patterns: Globs, relative to the directory, each of which matches a file of every run. They
            identify the command's files in a version 1 manifest. Literal names are checked for
            collisions before any work starts.
        optional_patterns: Globs of files that only some runs write.
    """

    command: str
    patterns: tuple[str, ...] = ()
    optional_patterns: tuple[str, ...] = ()


class _Entry(NamedTuple):
    version: int
    is_visualization: bool
    owner: _Owner | None


def compute_checksum(path: Path) -> str:
    """Return the SHA-256 of the file at ``path``, in hexadecimal."""
    with path.open('rb') as file:
        return hashlib.file_digest(file, 'sha256').hexdigest()


def is_generated_output(path: Path, checksum_function: ChecksumFunction = compute_checksum) -> bool:
    """Return whether mmfsuav wrote ``path``, and the file is unmodified."""
    return _find_entry(path, checksum_function) is not None


def is_generated_visualization(path: Path) -> bool:
    """Return whether ``path`` is an unmodified visualization, which is never an input."""
    if not any(entry.is_visualization for entry in _get_entries(path).values()):
        return False
    entry = _find_entry(path)
    return entry is not None and entry.is_visualization


def is_version_1_output(path: Path) -> bool:
    """Return whether a version 1 manifest entry is the last for ``path``, modified or not."""
    entries = list(_get_entries(path).values())
    return bool(entries) and entries[-1].version == 1


def check_output(
    path: Path,
    suffixes: tuple[str, ...],
    inputs: Iterable[Path],
    overwrite: bool,
    checksum_function: ChecksumFunction = compute_checksum,
) -> None:
    """Validate an output file before any work starts, and create its directory.

    Args:
        path: The file to write.
        suffixes: The allowed suffixes, in lower case.
        inputs: Files that must not be replaced.
        overwrite: Whether to allow replacing a file that mmfsuav did not write.
        checksum_function: The function that computed the file's checksum for the manifest.

    Raises:
        InputError: If ``path`` cannot be written or must not be replaced.
    """
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise InputError(f'{path}: must be a file whose name ends in {" or ".join(suffixes)}')
    if path.exists() and any(other.exists() and path.samefile(other) for other in inputs):
        raise InputError(f'{path}: is an input too. Choose another name for the output')
    if path.exists() and not overwrite and not is_generated_output(path, checksum_function):
        raise _make_overwrite_error(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(path.parent, os.W_OK):
        raise InputError(f'{path.parent}: no write permission. Choose another output directory')


def check_output_directory(
    directory: Path,
    inputs: Iterable[Path],
    overwrite: bool,
    layout: DirectoryLayout,
) -> None:
    """Validate an output directory before any work starts.

    Outputs of other mmfsuav commands may be in it, unless their names collide with ``layout``.

    Args:
        directory: The directory to write.
        inputs: Files that must not be in it.
        overwrite: Whether to allow files that mmfsuav did not write, and name collisions.
        layout: What the command writes.

    Raises:
        InputError: If ``directory`` must not be written.
    """
    if directory.is_file():
        raise InputError(f'{directory}: is a file, but the output must be a directory')
    if not directory.exists():
        return
    resolved_directory = directory.resolve()
    for path in inputs:
        if path.resolve().is_relative_to(resolved_directory):
            raise InputError(f'{directory}: contains the input {path}. Choose another directory')
    if overwrite:
        return
    owned_files = _find_owned_files(directory, layout)
    for name in _list_relative_files(directory):
        if name in owned_files:
            continue
        owners = {entry.owner for entry in _get_entries(directory / name).values()}
        is_foreign = not owners or _get_owner(layout, name) in owners
        if is_foreign or name.as_posix() in layout.patterns:
            raise _make_overwrite_error(directory / name, layout)


@contextmanager
def open_output_file(path: Path, is_visualization: bool = False) -> Iterator[Path]:
    """Yield a temporary path that atomically replaces ``path``, and record it in the manifest.

    Raises:
        OSError: If the disk is full. ``path`` is unchanged.
    """
    with replace_atomically(path) as temporary_path:
        yield temporary_path
        append_manifest_entry(path, compute_checksum(temporary_path), is_visualization)


@contextmanager
def open_output_directory(
    directory: Path,
    layout: DirectoryLayout,
    overwrite: bool,
) -> Iterator[Path]:
    """Yield a staging directory whose files are moved into ``directory`` if the block succeeds.

    They replace the unmodified files that the same command wrote into the same directory. No
    other file is deleted.

    Args:
        directory: The output directory.
        layout: What the command writes.
        overwrite: Whether a new file may replace any other file of its name.

    Raises:
        InputError: If a name collides and ``overwrite`` is False. ``directory`` is unchanged.
        OSError: If the disk is full. The files in ``directory`` are unchanged.
    """
    is_new = not directory.exists()
    try:
        # Inside `directory`, which may be a mount point or have a read-only parent.
        with (
            attribute_write_errors(directory),
            create_staging_directory(directory.resolve()) as staging_directory,
        ):
            yield staging_directory
            _commit_directory(staging_directory, directory, layout, overwrite)
    except BaseException:
        if is_new:
            with suppress(OSError):
                directory.rmdir()
        raise


def append_manifest_entry(
    path: Path, checksum: str, is_visualization: bool = False, owner: _Owner | None = None
) -> None:
    """Record that mmfsuav wrote ``path``. Appending lets concurrent runs share a directory."""
    line = json.dumps([_FORMAT_VERSION, path.name, checksum, is_visualization, owner])
    # The leading newline terminates a line that an earlier short write left incomplete.
    with (path.parent / MANIFEST).open('a') as file:
        file.write(f'\n{line}')


def _commit_directory(
    staging_directory: Path, directory: Path, layout: DirectoryLayout, overwrite: bool
) -> None:
    """Move the staged files. Every step that needs disk space precedes the first replacement."""
    names, owned_files = (
        _list_relative_files(staging_directory),
        _find_owned_files(directory, layout),
    )
    for name in names:
        if (path := directory / name).is_dir():
            raise InputError(f'{path}: is a directory, but the output has a file of that name')
        if overwrite or name in owned_files or not path.exists():
            continue
        # Without patterns, a command's own version 1 files are known only by their names.
        if layout.patterns or not (is_version_1_output(path) and is_generated_output(path)):
            raise _make_overwrite_error(path, layout)
    for name in names:
        verify_written(staging_directory / name)
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        checksum = compute_checksum(staging_directory / name)
        append_manifest_entry(directory / name, checksum, owner=_get_owner(layout, name))
    # Deleting first keeps a new file whose name differs from a stale one only in letter case.
    for name in owned_files.difference(names):
        (directory / name).unlink()
    for name in names:
        move_into_position(staging_directory / name, directory / name)


def _find_owned_files(directory: Path, layout: DirectoryLayout) -> set[Path]:
    """Return the relative paths of the unmodified files that the command wrote there."""
    owned_files, version_1_files = set(), set()
    all_patterns = layout.patterns + layout.optional_patterns
    for name in _list_relative_files(directory):
        entries, owner = _get_entries(directory / name).values(), _get_owner(layout, name)
        matches_layout = any(map(name.full_match, all_patterns))
        if not any(e.owner == owner or (e.version == 1 and matches_layout) for e in entries):
            continue  # Avoids computing the checksums of unrelated files.
        entry = _find_entry(directory / name)
        if entry and entry.owner == owner:
            owned_files.add(name)
        elif entry and entry.version == 1 and matches_layout and not entry.is_visualization:
            version_1_files.add(name)
    has_layout = all(
        any(name.full_match(pattern) for name in version_1_files) for pattern in layout.patterns
    )
    return owned_files | version_1_files if has_layout else owned_files


def _get_owner(layout: DirectoryLayout, relative_path: Path) -> _Owner:
    return layout.command, len(relative_path.parts) - 1


def _make_overwrite_error(path: Path, layout: DirectoryLayout | None = None) -> InputError:
    writer = f'`mmfsuav {layout.command}`' if layout else 'mmfsuav'
    return InputError(
        f'{path}: exists, and was not written by {writer} or has been changed since. '
        'Choose another name for the output, or pass --overwrite'
    )


def _list_relative_files(directory: Path) -> list[Path]:
    """List the files below ``directory``, except hidden ones and those in hidden directories."""
    files = []
    for parent, directory_names, file_names in directory.walk():
        directory_names[:] = [name for name in directory_names if not name.startswith('.')]
        relative_parent = parent.relative_to(directory)
        files += [relative_parent / name for name in file_names if not name.startswith('.')]
    return sorted(files)


def _find_entry(
    path: Path, checksum_function: ChecksumFunction = compute_checksum
) -> _Entry | None:
    """Return the entry that matches the current content of ``path``."""
    entries = _get_entries(path)
    return entries.get(checksum_function(path)) if entries and path.is_file() else None


def _get_entries(path: Path) -> dict[str, _Entry]:
    """Return the entries for the name of ``path`` by checksum, from oldest to newest."""
    manifest_path = path.parent / MANIFEST
    if not manifest_path.is_file():
        return {}
    return _read_manifest(manifest_path, get_file_signature(manifest_path)).get(path.name, {})


@lru_cache(maxsize=16)
def _read_manifest(path: Path, signature: str) -> dict[str, dict[str, _Entry]]:
    """Parse a manifest, skipping corrupt lines. ``signature`` invalidates the cache."""
    entries: dict[str, dict[str, _Entry]] = {}
    for line in path.read_bytes().splitlines():
        with suppress(ValueError, TypeError):
            version, name, checksum, is_visualization, *extra_fields = json.loads(line)
            owner = tuple(extra_fields[0]) if extra_fields and extra_fields[0] else None
            entries.setdefault(name, {}).pop(checksum, None)
            entries[name][checksum] = _Entry(version, is_visualization, owner)
    return entries
