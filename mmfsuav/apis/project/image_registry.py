"""Identify a project's image files by content, so that a rename or a replacement is noticed."""

import hashlib
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple

from cachetools import LRUCache, cached

from mmfsuav.apis.project.edit_log import Edit, EditLog, generate_key
from mmfsuav.apis.project.records import FileRecord, ImageKey, ImageRef
from mmfsuav.errors import InputError
from mmfsuav.fileio.images import Raster, read_image_size
from mmfsuav.fileio.images.video import is_video
from mmfsuav.fileio.paths import format_path
from mmfsuav.utils.files import get_file_signature

_SAMPLE_COUNT, _SAMPLE_BYTES = 64, 1 << 16
_ISSUE_MESSAGES = {
    'missing': '{name} is missing, so its annotations and plots are not used.',
    'changed': '{name} has changed since it was annotated, so its annotations and plots are not '
    'used.',
    'unverified': '{name} may have changed since it was annotated: it was modified or moved '
    'before the project recorded its content. Check its annotations.',
}

type IssueType = Literal['missing', 'changed', 'unverified']


class FileIssue(NamedTuple):
    """A file that annotations or plots refer to, and that is missing or not the same."""

    file_id: str
    path: Path
    issue_type: IssueType

    def __str__(self) -> str:
        return _ISSUE_MESSAGES[self.issue_type].format(name=self.path.name)


@cached(LRUCache(1 << 16), key=get_file_signature, lock=threading.Lock())
def compute_sampled_checksum(path: Path) -> str:
    """Hash the size of a file and up to 4 MB of it, in evenly spaced blocks."""
    byte_count = path.stat().st_size
    digest = hashlib.sha256(str(byte_count).encode())
    step = max((byte_count - _SAMPLE_BYTES) // (_SAMPLE_COUNT - 1), _SAMPLE_BYTES)
    with path.open('rb') as file:
        for offset in range(0, byte_count, step):
            file.seek(offset)
            digest.update(file.read(_SAMPLE_BYTES))
    return digest.hexdigest()


def has_same_bytes(path: Path, record: FileRecord) -> bool:
    """Return whether ``path`` is readable and has the size and checksum in ``record``."""
    with suppress(OSError):
        is_same_size = path.stat().st_size == record.byte_count
        return is_same_size and compute_sampled_checksum(path) == record.checksum
    return False


class FileIndex:
    """Files by their size and by their stem, so that looking up a record takes constant time."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self.claimed = set[Path]()  # Excluded from later results.
        self._paths: dict[int | str, list[Path]] = defaultdict(list)
        for path in paths:
            with suppress(OSError):
                self._paths[path.stat().st_size].append(path)
                self._paths[path.stem].append(path)

    def find_copies(self, record: FileRecord) -> list[Path]:
        """Return the files that have the bytes of ``record``."""
        return [path for path in self._find(record.byte_count) if has_same_bytes(path, record)]

    def find_by_stem(self, record: FileRecord) -> list[Path]:
        """Return the files that have the name of ``record``, in any directory and format."""
        return self._find(PurePosixPath(record.relative_path).stem)

    def _find(self, key: int | str) -> list[Path]:
        return [path for path in self._paths.get(key, ()) if path not in self.claimed]


class ImageRegistry:
    """Map between the ``image/`` entries of ``log`` and the files that now have their content.

    Args:
        log: The project's log.
        inputs: The files among which a renamed or moved image is looked for.
        open_image: Opens an image for its size and pixel fingerprint.
    """

    def __init__(
        self, log: EditLog, inputs: Sequence[Path], open_image: Callable[[ImageRef], Raster]
    ) -> None:
        self._log, self._inputs, self._open_image = log, inputs, open_image
        self.revision = 0  # Incremented when a file is linked or unlinked.
        self._paths: dict[str, Path] = {}
        self._file_ids: dict[Path, str] = {}
        self._pixel_mismatches = LRUCache[tuple[str, str], bool](1024)

    def refresh(self) -> None:
        """Compare every record with the file system, and follow the files that have moved."""
        with self._log.lock:
            records = self._get_records()
            located = {
                file_id: path
                for file_id, record in records.items()
                if has_same_bytes(path := self.resolve_path(record.relative_path), record)
            }
            inputs, changes = set(self._inputs), {}
            unresolved = [file_id for file_id in records if located.get(file_id) not in inputs]
            index = FileIndex(self._inputs if unresolved else ())
            index.claimed.update(located.values())
            for file_id in unresolved:
                if match := self._find_file(records[file_id], index, file_id in located):
                    located[file_id], record = match
                    index.claimed.add(located[file_id])
                    changes[file_id] = record.serialize()
            self._log.apply(changes)
            if located != self._paths:
                self._paths, self._file_ids = located, {p: key for key, p in located.items()}
                self.revision += 1

    def list_issues(self) -> list[FileIssue]:
        """Return the missing, changed and unverified files that have annotations or plots."""
        referenced = {
            ImageKey.parse(entry).file_id
            for entry_type in ('annotation', 'plot')
            for entry in self._log.get_entries(entry_type).values()
        }
        issues = []
        for file_id, record in self._get_records().items():
            if file_id in referenced and not (file_id in self._paths and record.is_verified):
                path = self.resolve_path(record.relative_path)
                unlinked: IssueType = 'changed' if path.exists() else 'missing'
                issue_type: IssueType = 'unverified' if file_id in self._paths else unlinked
                issues.append(FileIssue(file_id, path, issue_type))
        return issues

    def accept_file(self, file_id: str) -> Edit:
        """Use the annotations of a changed or unverified file on its current content."""
        with self._log.lock:
            old_record = FileRecord.parse(self._log.entries[file_id])
            path = self.resolve_path(old_record.relative_path)
            record = self.describe_file(path)
            if old_record.checksum and record.image_size != old_record.image_size:
                raise InputError(
                    f'{path.name}: its size is now {record.image_size}, but the annotations are '
                    f'for {old_record.image_size}. Restore the file, or discard them'
                )
            # Annotations that were drawn on the new content move to the same record.
            changes = {file_id: record.serialize()}
            if (other_id := self._file_ids.get(path, file_id)) != file_id:
                for key, entry in self._get_referring_entries(other_id).items():
                    changes[key] = entry | ImageKey(file_id, entry['frame']).serialize()
                edit = self._log.apply({**changes, other_id: None})
            else:
                edit = self._log.apply(changes)
            self.refresh()
            return edit

    def discard_file(self, file_id: str) -> Edit:
        """Delete the annotations, plots and checks of a file."""
        return self._log.apply(dict.fromkeys(self._get_referring_entries(file_id)))

    def register_image(self, image_ref: ImageRef) -> ImageKey:
        """Return the key of ``image_ref``, and record its file's content if that is new."""
        path = Path(os.path.abspath(image_ref.path))
        with self._log.lock:
            entry = self._log.entries.get(self._file_ids.get(path, ''))
            if not (entry and has_same_bytes(path, FileRecord.parse(entry))):
                self.refresh()
            if path not in self._file_ids:
                file_id = generate_key('image')
                self._log.apply({file_id: self.describe_file(path).serialize()})
                self._paths, self._file_ids = (
                    self._paths | {file_id: path},
                    self._file_ids | {path: file_id},
                )
                self.revision += 1
            return ImageKey(self._file_ids[path], image_ref.frame)

    def get_image_ref(self, image_key: ImageKey) -> ImageRef | None:
        """Return the current location of an image, or None if it is missing or has changed."""
        path = self._paths.get(image_key.file_id)
        return ImageRef(path, image_key.frame) if path else None

    def get_image_size(self, image_key: ImageKey) -> tuple[int, int]:
        """Return the recorded width and height."""
        return FileRecord.parse(self._log.entries[image_key.file_id]).image_size

    def resolve_path(self, relative_path: str) -> Path:
        """Return the absolute form of a path that is relative to the project directory."""
        return Path(os.path.normpath(self._log.path.parent / relative_path))

    def describe_file(self, path: Path) -> FileRecord:
        """Read the content of ``path`` into a new record."""
        if is_video(path):
            fingerprint, image_size = None, read_image_size(path)
        else:
            with self._open_image(ImageRef(path)) as raster:
                fingerprint, image_size = raster.fingerprint, (raster.width, raster.height)
        checksum, byte_count = compute_sampled_checksum(path), path.stat().st_size
        return FileRecord(
            self.to_relative_path(path), checksum, byte_count, fingerprint, image_size
        )

    def _find_file(
        self, record: FileRecord, index: FileIndex, is_located: bool
    ) -> tuple[Path, FileRecord] | None:
        """Return the file with the content of ``record``, and the updated record."""
        if record.checksum is None:
            return self._find_file_by_name(record, index.find_by_stem(record))
        if copies := index.find_copies(record):
            path = max(copies, key=lambda path: _count_shared_parts(path, record.relative_path))
            return path, record._replace(relative_path=self.to_relative_path(path))
        if is_located or not record.fingerprint:
            return None
        recorded_path = self.resolve_path(record.relative_path)
        for path in [recorded_path] * (recorded_path not in index.claimed) + index.find_by_stem(
            record
        ):
            with suppress(InputError, OSError):
                cache_key = get_file_signature(path), record.fingerprint
                if cache_key not in self._pixel_mismatches:
                    if (new_record := self.describe_file(path)).fingerprint == record.fingerprint:
                        return path, new_record._replace(is_verified=record.is_verified)
                    self._pixel_mismatches[cache_key] = True
        return None

    def _find_file_by_name(
        self, record: FileRecord, candidates: Iterable[Path]
    ) -> tuple[Path, FileRecord] | None:
        """Format 1 recorded no content, so only the end of the path can identify the file."""
        paths = [self.resolve_path(record.relative_path)]
        if not paths[0].exists():
            lengths = {path: _count_shared_parts(path, record.relative_path) for path in candidates}
            max_length = max([1, *lengths.values()])
            paths = [path for path, length in lengths.items() if length == max_length]
        if len(paths) == 1:
            with suppress(InputError, OSError):
                return paths[0], self.describe_file(paths[0])._replace(is_verified=False)
        return None

    def _get_records(self) -> dict[str, FileRecord]:
        entries = self._log.get_entries('image')
        return {file_id: FileRecord.parse(entry) for file_id, entry in entries.items()}

    def _get_referring_entries(self, file_id: str) -> dict[str, dict]:
        return {
            key: entry
            for entry_type in ('annotation', 'plot', 'check', 'done')
            for key, entry in self._log.get_entries(entry_type).items()
            if ImageKey.parse(entry).file_id == file_id
        }

    def to_relative_path(self, path: Path) -> str:
        """Return ``path`` as it is stored: relative to the project directory, if possible."""
        return format_path(path, self._log.path.parent)


def _count_shared_parts(path: Path, relative_path: str) -> int:
    """Return the number of trailing components that the two paths have in common."""
    pairs = zip(path.parts[::-1], PurePosixPath(relative_path).parts[::-1], strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
