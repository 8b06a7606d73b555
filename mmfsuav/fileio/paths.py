"""Listing files, and referring to them from other files."""

import re
from collections.abc import Sequence
from pathlib import Path, PurePath, PureWindowsPath

from mmfsuav.errors import InputError, log_warning
from mmfsuav.fileio.images import IMAGE_SUFFIXES, read_image_size
from mmfsuav.fileio.output_manifest import is_generated_visualization

ANNOTATED_IMAGE_SUFFIX, ANNOTATED_VIDEO_SUFFIX, PLOT_SUFFIX = '.boxes.jpg', '.boxes.mp4', '.pr.png'
# GDAL stores an image's metadata in `.aux.xml`.
_SKIPPED_SUFFIXES = ('.aux.xml', ANNOTATED_IMAGE_SUFFIX, ANNOTATED_VIDEO_SUFFIX, PLOT_SUFFIX)


def get_relative_path(path: Path, output: Path) -> str:
    """Return the name by which the file ``output`` refers to ``path``.

    It is relative to the directory of ``output``, or absolute if the two are on different drives.
    """
    # Both directories are resolved, because '..' leads out of a symbolic link's target.
    return format_path(path.parent.resolve() / path.name, output.parent.resolve())


def format_path(path: PurePath, start_directory: PurePath) -> str:
    """Return ``path`` with forward slashes, relative to ``start_directory`` where possible.

    Both must be absolute. Windows has no relative path from one drive or network share to another.
    """
    try:
        return path.with_segments(path.parser.relpath(path, start_directory)).as_posix()
    except ValueError:
        return path.as_posix()


def normalize_directory_name(name: str) -> str:
    """Return ``name`` in lower case, without spaces, underscores or hyphens."""
    return re.sub(r'[\s_-]', '', name.lower())


def find_subdirectory(root: Path, *names: str) -> Path | None:
    """Return the first of ``names`` that is a directory in ``root``, in any spelling."""
    if not root.is_dir():
        raise InputError(f"{root}: no such directory. Set MMFSUAV_DATA to the datasets' directory")
    directories = {
        normalize_directory_name(path.name): path for path in root.iterdir() if path.is_dir()
    }
    keys = map(normalize_directory_name, names)
    return next((directories[key] for key in keys if key in directories), None)


def require_subdirectory(root: Path, *names: str) -> Path:
    """Return ``find_subdirectory(root, *names)``, or raise ``InputError`` if there is none."""
    directory = find_subdirectory(root, *names)
    if directory is None:
        raise InputError(f'{root / names[0]}: no such directory')
    return directory


def list_files(directory: Path) -> list[Path]:
    """List the files below ``directory`` in sorted order, following symbolic links.

    Hidden files, hidden directories and mmfsuav's visualizations are skipped.
    """

    def warn_unreadable(error: OSError) -> None:
        log_warning(f'{error.filename}: {error.strerror}, so it is skipped')

    files, visited = [], {directory.resolve()}
    for parent, directory_names, file_names in directory.walk(
        on_error=warn_unreadable, follow_symlinks=True
    ):
        children = [parent / name for name in directory_names if not name.startswith('.')]
        directory_names.clear()
        # A directory that a link also points to is entered by its real name.
        for child in sorted(children, key=lambda path: (path.is_symlink(), path)):
            if child.resolve() not in visited:
                visited.add(child.resolve())
                directory_names.append(child.name)
        files += [
            parent / name
            for name in file_names
            if not name.startswith('.') and not name.lower().endswith(_SKIPPED_SUFFIXES)
        ]
    return sorted(path for path in files if not is_generated_visualization(path))


def list_files_by_suffix(directory: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """Return the items of ``list_files(directory)`` that have one of the lower-case suffixes."""
    return [path for path in list_files(directory) if path.suffix.lower() in suffixes]


def index_files_by_stem(directory: Path, suffixes: tuple[str, ...]) -> dict[str, Path]:
    """Map lower-case stems to the files below ``directory``. A repeated stem is an error."""
    files: dict[str, Path] = {}
    for path in list_files_by_suffix(directory, suffixes):
        first_path = files.setdefault(path.stem.lower(), path)
        if first_path != path:
            raise InputError(f'{path}: has the same name as {first_path}; keep one of them')
    return files


def index_images_by_stem(directory: Path) -> dict[str, list[Path]]:
    """Map lower-case stems to the images below ``directory``."""
    images: dict[str, list[Path]] = {}
    for path in list_files_by_suffix(directory, IMAGE_SUFFIXES):
        images.setdefault(path.stem.lower(), []).append(path)
    return images


def select_image(annotation_path: Path, candidates: Sequence[Path], stated_name: str = '') -> Path:
    """Choose among the images that have the stem of an annotation file.

    Args:
        annotation_path: The annotation file, for messages.
        candidates: The images, at least one.
        stated_name: The image name in the annotation file, which takes priority.

    Raises:
        InputError: If the remaining candidates differ in directory or size.
    """
    file_name = PureWindowsPath(stated_name).name.lower()
    first, *others = [path for path in candidates if path.name.lower() == file_name] or candidates
    for other in others:
        if other.parent != first.parent or read_image_size(other) != read_image_size(first):
            raise InputError(f'{annotation_path}: may annotate {first} or {other}; keep one')
        log_warning(f'{annotation_path}: is matched with {first.name}, not with {other.name}')
    return first
