"""Matching the images of two annotation sets."""

from collections import defaultdict
from functools import cache
from pathlib import Path

from mmfsuav.fileio.output_manifest import compute_checksum
from mmfsuav.structures import AnnotatedImage


def pair_images(
    images: list[AnnotatedImage], candidates: list[AnnotatedImage]
) -> list[tuple[AnnotatedImage, AnnotatedImage]]:
    """Return each of ``images`` that has a match in ``candidates``, with that match.

    A match is the same frame of the same file, or else of a file with the same name and content.
    """
    resolve_path, get_checksum = cache(Path.resolve), cache(compute_checksum)
    by_path: dict[tuple[Path, int | None], AnnotatedImage] = {}
    by_name = defaultdict(list)
    for candidate in candidates:
        by_path.setdefault((resolve_path(candidate.path), candidate.frame), candidate)
        by_name[candidate.path.name, candidate.frame].append(candidate)

    @cache
    def index_by_checksum(name: str, frame: int | None) -> dict[str, AnnotatedImage]:
        return {get_checksum(image.path): image for image in reversed(by_name[name, frame])}

    pairs = []
    for image in images:
        match = by_path.get((resolve_path(image.path), image.frame))
        if match is None and (copies := index_by_checksum(image.path.name, image.frame)):
            match = copies.get(get_checksum(image.path))
        if match is not None:
            pairs.append((image, match))
    return pairs
