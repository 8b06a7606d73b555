"""An append-only key-value store whose edits are durable before they take effect."""

import json
import os
import shutil
import threading
import uuid
from collections import defaultdict
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from mmfsuav.errors import InputError
from mmfsuav.utils.atomic import replace_atomically

LOG_FILE_NAME = 'project.jsonl'
FORMAT_VERSION = 2

type Entries = dict[str, Any]
# Maps each changed key to its old and new values. None means that the key is absent.
type Edit = dict[str, tuple[Any, Any]]


def generate_key(entry_type: str) -> str:
    """Return a unique key for an entry of ``entry_type``."""
    return f'{entry_type}/{uuid.uuid4().hex}'


def read_log(path: Path) -> tuple[int, Entries]:
    """Replay a log file. A line that a crash truncated was never acknowledged, and is skipped.

    Returns:
        The format version and the current entries.
    """
    lines = path.read_bytes().splitlines() if path.exists() else []
    if not lines:
        return FORMAT_VERSION, {}
    header, *edits = map(_parse_line, lines)
    version = header.get('mmfsuav_project')
    if not isinstance(version, int):
        raise InputError(f'{path}: has no "mmfsuav_project" header, so it is not a project log')
    if version > FORMAT_VERSION:
        raise InputError(f'{path}: format {version} is from a newer mmfsuav; upgrade to read it')
    entries: Entries = {}
    for changes in edits:
        _update_entries(entries, changes)
    return version, entries


class EditLog:
    """Store one JSON line per edit in ``path``, and lock it against other processes.

    A key has the form ``TYPE/ID``. ``entries`` is replaced and never mutated, so any thread may
    read it. Hold ``lock`` to make a read and the following ``apply`` atomic.
    """

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path, self.lock, self.revision = path, threading.RLock(), 0
        self._file_lock = FileLock(path.with_name(f'.{path.name}.lock'), thread_local=False)
        self._index: tuple[Entries | None, Mapping[str, Entries]] = None, {}
        try:
            self._file_lock.acquire(timeout=0)
        except Timeout as error:
            raise InputError(
                f'{path.parent}: is open in another mmfsuav process; close that one first'
            ) from error
        with ExitStack() as cleanup:
            cleanup.callback(self.close)
            self.format_version, self.entries = read_log(path)
            if not path.exists() or not path.stat().st_size:
                self._append(json.dumps({'mmfsuav_project': FORMAT_VERSION}))
            cleanup.pop_all()

    def close(self) -> None:
        """Release the file lock."""
        self._file_lock.release()

    def get_entries(self, entry_type: str) -> Entries:
        """Return the entries whose key starts with ``entry_type``. Do not mutate the result."""
        entries, (indexed_entries, index) = self.entries, self._index
        if indexed_entries is not entries:
            index = defaultdict(dict)
            for key, value in entries.items():
                index[key.partition('/')[0]][key] = value
            self._index = entries, index
        return index.get(entry_type, {})

    def apply(self, changes: Mapping[str, Any]) -> Edit:
        """Set each key to its value, or delete it if the value is None.

        Returns:
            The changes that had an effect, for ``undo``.

        Raises:
            OSError: The edit could not be written in full. Nothing has changed.
        """
        with self.lock:
            # The round trip gives the values that a restart would read.
            changes = json.loads(json.dumps(changes, allow_nan=False))
            changes = {k: value for k, value in changes.items() if value != self.entries.get(k)}
            edit = {key: (self.entries.get(key), value) for key, value in changes.items()}
            if changes:
                self._append(f'\n{json.dumps(changes)}')
                self.entries = _update_entries(dict(self.entries), changes)
                self.revision += 1
            return edit

    def undo(self, edit: Edit) -> Edit:
        """Revert ``edit``, and return the edit that redoes it.

        An entry that has changed again, or that another entry still refers to, stays as it is.
        """
        with self.lock:
            changes = {key: old for key, (old, new) in edit.items() if self.entries.get(key) == new}
            references = {
                value.get('class') for value in (self.entries | changes).values() if value
            }
            return self.apply({k: old for k, old in changes.items() if old or k not in references})

    def upgrade(self, entries: Entries) -> None:
        """Rewrite the log in the current format with ``entries``, and keep the old file."""
        backup_path = self.path.with_suffix(f'.v{self.format_version}.jsonl')
        with replace_atomically(backup_path) as temporary_path:
            shutil.copyfile(self.path, temporary_path)
        lines = [{'mmfsuav_project': FORMAT_VERSION}, *({k: v} for k, v in entries.items())]
        with replace_atomically(self.path) as temporary_path:
            temporary_path.write_text('\n'.join(map(json.dumps, lines)))
        self.format_version, self.entries = read_log(self.path)

    def _append(self, text: str) -> None:
        if not self._file_lock.is_locked:
            raise InputError(f'{self.path.parent}: the project is closed')
        with self.path.open('ab', buffering=0) as file:
            original_size, data = file.tell(), text.encode()
            try:
                while data:  # An unbuffered write may be short, as on a nearly full disk.
                    data = data[file.write(data) :]
                os.fsync(file.fileno())
            except OSError as error:
                with suppress(OSError):
                    file.truncate(original_size)
                raise OSError(error.errno, error.strerror, str(self.path)) from error


def _parse_line(line: bytes) -> Entries:
    try:
        value = json.loads(line)
    except ValueError, RecursionError:
        return {}
    return value if isinstance(value, dict) else {}


def _update_entries(entries: Entries, changes: Mapping[str, Any]) -> Entries:
    for key, value in changes.items():
        if value is None:
            entries.pop(key, None)
        else:
            entries[key] = value
    return entries
