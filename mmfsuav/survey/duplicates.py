"""Detection of identical files among a job's inputs."""

import hashlib
from collections import defaultdict
from collections.abc import Hashable, Mapping
from pathlib import Path

from mmfsuav.errors import InputError
from mmfsuav.fileio.images import Bands, open_image
from mmfsuav.fileio.images.video import is_video
from mmfsuav.fileio.output_manifest import compute_checksum
from mmfsuav.structures import Window
from mmfsuav.survey.file_result import FileResult

_STRIP_PIXELS = 1 << 23


def find_duplicates(files: Mapping[Path, FileResult], bands: Bands) -> dict[Path, Path]:
    """Find the images that have the pixels and the position of another, and copies of videos.

    Returns:
        The original of each duplicate: the file with the shortest name, as a copy's is longer.
    """
    candidates: dict[Hashable, list[Path]] = defaultdict(list)
    for path, file in files.items():
        if is_video(path) and file.images:
            candidates[path.stat().st_size].append(path)
        elif file.fingerprint:
            pose = file.pose
            exposure = pose and (pose.longitude, pose.latitude, pose.time, pose.sensor)
            candidates[file.fingerprint, file.georeference, exposure].append(path)
    duplicates = {}
    for paths in (paths for paths in candidates.values() if len(paths) > 1):
        originals: dict[str, Path] = {}
        for path in sorted(paths, key=lambda path: len(path.name)):
            if (original := originals.setdefault(_hash_content(path, bands), path)) != path:
                duplicates[path] = original
    return duplicates


def _hash_content(path: Path, bands: Bands) -> str:
    """Hash all pixels, since the fingerprint of a large image is of a sample."""
    if is_video(path):
        return compute_checksum(path)
    digest = hashlib.sha256()
    try:
        with open_image(path, bands) as raster:
            row_count = max(_STRIP_PIXELS // raster.width, 1)
            for top in range(0, raster.height, row_count):
                window = Window(0, top, raster.width, min(row_count, raster.height - top))
                digest.update(raster.read(window).data)
    except InputError:  # It has changed since it was processed.
        return str(path)
    return digest.hexdigest()
