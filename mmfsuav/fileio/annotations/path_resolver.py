"""Resolving the image names in an annotation file, which may be paths on another computer."""

import os
import re
import unicodedata
from functools import cached_property
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from mmfsuav.errors import InputError, log_warning
from mmfsuav.fileio.paths import list_files

_UPLOAD_PREFIX = re.compile(r'^[0-9a-f]{8}-')  # Label Studio adds it to uploaded files.


class ImagePathResolver:
    """Finds images below ``root``, by their stated path or else by their file name."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._paths_by_stated_name: dict[str, Path] = {}
        self._stated_names_by_match: dict[Path, str] = {}

    def __call__(self, location: str, stated_name: str) -> Path:
        """Return ``root / stated_name``, or else the file whose path has the longest common end.

        Raises:
            InputError: If there is no such file, or the match is ambiguous. The message starts
                with ``location``.
        """
        stated_name = stated_name.replace('\\', '/')
        if stated_name not in self._paths_by_stated_name:
            path = self.root / stated_name
            self._paths_by_stated_name[stated_name] = (
                path if os.path.isfile(path) else self._match_by_name(location, stated_name)
            )
        return self._paths_by_stated_name[stated_name]

    def _match_by_name(self, location: str, stated_name: str) -> Path:
        # A URL may end in `?d=directory/name`.
        parts = PurePosixPath(re.sub(r'\?\w+=', '/', unquote(stated_name))).parts or ('',)
        names = stated_name.rpartition('/')[2], parts[-1], _UPLOAD_PREFIX.sub('', parts[-1])
        matches = (self._files_by_name.get(_normalize_file_name(name)) for name in names)
        candidates = next(filter(None, matches), None)
        if not candidates:
            raise InputError(f'{location}: the image {self.root / stated_name} does not exist')
        lengths = {
            path: _count_common_trailing_parts(parts[:-1], path.absolute().parts[:-1])
            for path in candidates
        }
        max_length = max(lengths.values())
        best, *ties = (path for path in candidates if lengths[path] == max_length)
        if ties:
            raise InputError(
                f'{location}: {stated_name} may be {best} or {ties[0]}. Pass --image-root'
            )
        if not self._stated_names_by_match:
            log_warning(
                f'{location}: {stated_name} does not exist, so images are matched by file name, '
                f'such as {best}'
            )
        first_name = self._stated_names_by_match.setdefault(best, stated_name)
        if _normalize_file_name(first_name) != _normalize_file_name(stated_name):
            raise InputError(f'{location}: {best} may be {stated_name} or {first_name}')
        return best

    @cached_property
    def _files_by_name(self) -> dict[str, list[Path]]:
        files: dict[str, list[Path]] = {}
        for path in list_files(self.root):
            files.setdefault(_normalize_file_name(path.name), []).append(path)
        return files


def _normalize_file_name(name: str) -> str:
    """macOS stores file names in decomposed form, and other systems in composed form."""
    return unicodedata.normalize('NFC', name.strip()).casefold()


def _count_common_trailing_parts(first: tuple[str, ...], second: tuple[str, ...]) -> int:
    pairs = zip(reversed(first), reversed(second), strict=False)
    mismatches = (index for index, (left, right) in enumerate(pairs) if left != right)
    return next(mismatches, min(len(first), len(second)))
