"""The results of finished tiles, kept on disk so that an interrupted job can resume."""

import glob
import json
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from mmfsuav.inference import TileCallback
from mmfsuav.structures import Boxes
from mmfsuav.utils.files import get_file_signature

_FORMAT_VERSION = 3


class ResumeLog(TileCallback, AbstractContextManager['ResumeLog']):
    """A log with one line of JSON for each tile. A truncated line is ignored.

    The caller must ensure that no other job uses ``path`` at the same time.

    Args:
        path: The log of rank 0. Each further rank has one beside it. All of them are read, so a
            job may resume with another number of processes.
        settings: All that determines the boxes, other than the image. A log with other settings
            is discarded.
        rank: The index of this process.
    """

    def __init__(self, path: Path, settings: str, rank: int = 0) -> None:
        self.path = path
        self._image_key = ''
        self._tiles: dict[str, dict[str, Boxes]] = {}
        header = json.dumps(dict(format_version=_FORMAT_VERSION, settings=settings)).encode()
        rank_path = path.with_name(f'{path.name}-{rank}') if rank else path
        valid_paths = [log for log in self._list_files() if self._load_file(log, header)]
        if rank_path not in valid_paths:
            # A new file, since a process left over from a killed job may still hold the old one.
            rank_path.unlink(missing_ok=True)
            rank_path.write_bytes(header)
        self._file = rank_path.open('ab', buffering=0)

    def __exit__(self, *exception_info: object) -> None:
        self._file.close()

    @property
    def is_resumed(self) -> bool:
        """Whether an earlier run left any results."""
        return bool(self._tiles)

    def has_results(self, path: Path) -> bool:
        """Return whether an earlier run left results for the image at ``path``."""
        return _build_image_key(path, None) in self._tiles

    def set_current_image(self, path: Path, frame: int | None) -> None:
        """Select the image or video frame that the following tiles belong to."""
        self._image_key = _build_image_key(path, frame)

    def load_tile_result(self, tile: str) -> Boxes | None:
        return self._tiles.get(self._image_key, {}).get(tile)

    def save_tile_result(self, tile: str, boxes: Boxes) -> None:
        columns = (column.tolist() for column in boxes.to_arrays())
        self._file.write(b'\n' + json.dumps([self._image_key, tile, *columns]).encode())

    def delete_files(self) -> None:
        """Delete the logs of all ranks."""
        self._file.close()  # Windows cannot delete an open file.
        for path in self._list_files():
            path.unlink(missing_ok=True)

    def _list_files(self) -> list[Path]:
        return list(self.path.parent.glob(f'{glob.escape(self.path.name)}*'))

    def _load_file(self, path: Path, header: bytes) -> bool:
        # Another rank may be replacing its stale log.
        with suppress(FileNotFoundError), path.open('rb') as file:
            if file.readline().rstrip(b'\n') != header:
                return False
            for line in file:
                with suppress(ValueError, TypeError):
                    image_key, tile, *columns = json.loads(line)
                    self._tiles.setdefault(image_key, {})[tile] = Boxes.from_arrays(*columns)
            return True
        return False


def _build_image_key(path: Path, frame: int | None) -> str:
    return f'{get_file_signature(path)}:{frame}'
