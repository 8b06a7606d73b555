"""Output that several commands share."""

from collections.abc import Mapping
from pathlib import Path

from mmfsuav.structures import AnnotationSet


def print_counts(counts: Mapping[str, int]) -> None:
    """Print one line for each class in ``counts``."""
    for name, count in counts.items():
        print(f'{count:7}  {name}')


def print_written(path: Path, annotations: AnnotationSet) -> None:
    """Print the class counts of ``annotations``, and the ``path`` that they were written to."""
    print_counts(annotations.counts())
    print(f'Wrote {path} ({len(annotations.images)} images)')
