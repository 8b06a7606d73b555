"""The table of line crossings and zone entries."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from mmfsuav.fileio.annotations.csv_format import escape_csv_formula, open_csv_writer
from mmfsuav.fileio.paths import get_relative_path


class Crossing(NamedTuple):
    """A track's crossing of a line, or its entry into a zone."""

    path: Path  # of the video
    time: float  # seconds in that file
    track_id: int
    class_name: str
    region: str
    direction: str


def get_crossings_path(result_path: Path) -> Path:
    return result_path.with_suffix('.crossings.csv')


def write_crossings(path: Path, crossings: Iterable[Crossing]) -> None:
    """Write one CSV row for each of ``crossings``, with video paths relative to ``path``."""
    with open_csv_writer(path) as writer:
        writer.writerow(['file', 'time', 'track_id', 'class', 'region', 'direction'])
        for video_path, time, track_id, class_name, region, direction in crossings:
            file_name = escape_csv_formula(get_relative_path(video_path, path))
            class_name = escape_csv_formula(class_name)
            writer.writerow([file_name, f'{time:.3f}', track_id, class_name, region, direction])
