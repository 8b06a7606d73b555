"""Choose the default project directory."""

from collections.abc import Sequence
from pathlib import Path

from mmfsuav.apis.project.edit_log import LOG_FILE_NAME, read_log
from mmfsuav.apis.project.image_registry import FileIndex
from mmfsuav.apis.project.records import FileRecord
from mmfsuav.errors import InputError

_SUFFIX = '.mmfsuav'


def find_project_directory(first_input: Path, files: Sequence[Path]) -> tuple[Path, list[str]]:
    """Return ``NAME.mmfsuav`` beside ``first_input``, or the project from before a rename.

    Args:
        first_input: The first file or directory that the user named.
        files: All input files, whose content identifies an earlier project.

    Returns:
        The directory, and warnings about sibling projects whose input no longer exists.
    """
    directory, warnings = Path(f'{first_input}{_SUFFIX}'), []
    if _read_entries(directory)[1]:
        return directory, []
    for sibling in sorted(first_input.parent.glob(f'*{_SUFFIX}')):
        if sibling.with_suffix('').exists():
            continue
        version, entries = _read_entries(sibling)
        if version == 1 and entries:
            warnings.append(
                f'{sibling.name} belongs to {sibling.stem}, which no longer exists. If it was '
                f'renamed to {first_input.name}, pass --project {sibling.name} to keep its '
                'annotations.'
            )
        records = [FileRecord.parse(v) for key, v in entries.items() if key.startswith('image/')]
        if any(map(FileIndex(files).find_copies, records)):
            return sibling, []
    return directory, warnings


def _read_entries(directory: Path) -> tuple[int, dict]:
    try:
        return read_log(directory / LOG_FILE_NAME)
    except InputError, OSError:
        return 0, {}
