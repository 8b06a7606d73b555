"""Atomic file replacement: after a crash or a full disk, the file is the old or the new one."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_NO_SPACE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def create_staging_directory(parent: Path) -> Iterator[Path]:
    """Yield a hidden temporary directory in ``parent``, and delete it on exit.

    It has default permissions. ``tempfile`` creates owner-only directories, and on Windows a file
    keeps that access control list after it is moved out.
    """
    staging_directory = parent / f'.{secrets.token_hex(6)}'
    staging_directory.mkdir(parents=True)
    try:
        yield staging_directory
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces ``path`` if the block succeeds.

    The temporary path has the suffix of ``path``. An existing file's permissions are preserved.

    Raises:
        OSError: If the disk is full, even if the block ignored a short write. ``path`` is
            unchanged.
    """
    with attribute_write_errors(path), create_staging_directory(path.parent) as staging_directory:
        temporary_path = staging_directory / f'partial{path.suffix}'
        yield temporary_path
        verify_written(temporary_path)
        move_into_position(temporary_path, path)


def write_atomically(path: Path, content: bytes) -> None:
    """Replace the file at ``path`` with ``content``, or raise ``OSError`` and leave it as is."""
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def verify_written(path: Path) -> None:
    """Flush ``path`` to disk, and raise ``OSError`` if a full disk may have truncated it.

    Pillow, OpenCV and some GDAL drivers ignore a short write. A file that was truncated in that
    way cannot grow, so this appends one byte and removes it again.
    """
    with path.open('r+b', buffering=0) as file:
        size = file.seek(0, os.SEEK_END)
        file.write(b'\0')
        file.truncate(size)
        os.fsync(file.fileno())


def move_into_position(temporary_path: Path, path: Path) -> None:
    """Rename ``temporary_path`` to ``path``, with the permissions of any file that it replaces."""
    with suppress(OSError):  # `path` is new, or the file system has no permissions.
        shutil.copymode(path, temporary_path)
    os.replace(temporary_path, path)


@contextmanager
def attribute_write_errors(path: Path) -> Iterator[None]:
    """Make a full-disk error in the block name ``path``, rather than a temporary file or none."""
    try:
        yield
    except OSError as error:
        if error.errno not in _NO_SPACE_ERRORS:
            raise
        raise OSError(error.errno, error.strerror, str(path)) from error
