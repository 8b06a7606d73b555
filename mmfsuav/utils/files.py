"""Size-limited file reading, and change detection."""

from pathlib import Path

from mmfsuav.errors import InputError


def read_bytes(path: Path, limit: int) -> bytes:
    """Return the content of ``path``, or raise ``InputError`` if it exceeds ``limit`` bytes."""
    try:
        if path.stat().st_size > limit:
            raise InputError(f'{path}: larger than the limit of {limit >> 20} MB')
        return path.read_bytes()
    except OSError as error:
        raise InputError(f'{path}: {error.strerror}') from error


def get_file_signature(path: Path) -> str:
    """Return a key of the file's path, size and modification time."""
    stat = path.stat()
    return f'{path.resolve()}:{stat.st_size}:{stat.st_mtime_ns}'
