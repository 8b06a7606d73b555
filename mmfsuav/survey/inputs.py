"""Expansion of a job's arguments to image and video files."""

import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from mmfsuav.errors import InputError, log_warning
from mmfsuav.fileio.images import IMAGE_SUFFIXES, VIDEO_SUFFIXES
from mmfsuav.fileio.paths import list_files

# Annotations, results and sidecar files, which are skipped without a warning.
_SIDECAR_SUFFIX = re.compile(
    r'\.((geo)?json|gpkg(-wal|-shm)?|shp|shx|dbf|prj|cpg|qix|qgz|qmd|csv|tsv|txt|xml|ya?ml|names|md|'
    r'html|safetensors|py|db|ini|srt|lrf|mrk|xmp|ovr|msk|wld|(tf|jg|pg|j2|bp)w)'
)


def find_inputs(arguments: Iterable[Path]) -> list[Path]:
    """List the images and videos that ``arguments`` name or contain.

    Returns:
        Each file once, even if links give it several paths. The sources of a VRT are omitted.
    """
    paths_by_target: dict[Path, Path] = {}
    for argument in arguments:
        for path in _expand_argument(argument):
            paths_by_target.setdefault(path.resolve(), path)
    if not paths_by_target:
        raise InputError('no input was given; pass an image, a video or a directory')
    for vrt_path in [path for path in paths_by_target.values() if path.suffix.lower() == '.vrt']:
        if sources := _list_sources(vrt_path) & paths_by_target.keys():
            log_warning(f'{len(sources)} images are part of {vrt_path}, and are read only there')
            for source in sources:
                del paths_by_target[source]
    return list(paths_by_target.values())


def _expand_argument(argument: Path) -> list[Path]:
    if not argument.exists():
        raise InputError(f'{argument}: no such file or directory')
    if not argument.is_dir():
        return [argument]
    paths, skipped_paths = [], []
    for path in list_files(argument):
        if path.suffix.lower() in (*IMAGE_SUFFIXES, *VIDEO_SUFFIXES):
            paths.append(path)
        elif not _SIDECAR_SUFFIX.fullmatch(path.suffix.lower()):
            skipped_paths.append(path)
    if skipped_paths:
        suffix_counts = Counter(path.suffix.lower() or 'without a suffix' for path in skipped_paths)
        summary = ', '.join(f'{count} {suffix}' for suffix, count in suffix_counts.most_common())
        log_warning(
            f'{argument}: files of unsupported types are skipped ({summary}), such as '
            f'{skipped_paths[0]}'
        )
    if not paths:
        raise InputError(f'{argument}: contains no videos or images ({", ".join(IMAGE_SUFFIXES)})')
    return paths


def _list_sources(vrt_path: Path) -> set[Path]:
    with suppress(InputError, ImportError):  # The error is reported when the file is opened.
        from mmfsuav.fileio.images.gdal_env import list_vrt_sources

        return list_vrt_sources(vrt_path)
    return set()
