"""Finding the sidecar files of an image."""

from pathlib import Path


def find_sidecar(path: Path, suffix: str) -> Path | None:
    """Find the file that has the stem of ``path`` and another suffix.

    The directory is not listed, because that would cost quadratic time over its images.

    Args:
        path: The main file.
        suffix: The sidecar's suffix, such as ``.prj`` or ``.jpg.aux.xml``. It is tried as given, in
            lower case, in upper case and capitalized.

    Returns:
        The sidecar's path, or None if there is none.
    """
    spellings = dict.fromkeys((suffix, suffix.lower(), suffix.upper(), suffix.title()))
    candidates = (path.with_name(path.stem + spelling) for spelling in spellings)
    return next(filter(Path.is_file, candidates), None)
