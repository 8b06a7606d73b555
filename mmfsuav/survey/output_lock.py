"""Mutual exclusion of jobs that have the same output file."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from mmfsuav.errors import InputError


@contextmanager
def lock_output(path: Path) -> Iterator[None]:
    """Hold the lock on ``path``. The operating system releases it if the process is killed.

    Raises:
        InputError: If another job holds it.
    """
    lock_path = path.with_name(f'.{path.name}.lock')
    lock = FileLock(lock_path, blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(
            f'{path}: another mmfsuav run is writing this file. Wait for it to finish, or choose '
            'another --out'
        ) from None
    try:
        yield
    finally:
        # Deleted while it is held: filelock retries if the file that it has locked is unlinked.
        with suppress(OSError):
            lock_path.unlink()
        lock.release()
