"""The tile callback of a job, which combines its resume log, progress bar and process group."""

from collections.abc import Callable
from pathlib import Path

from tqdm import tqdm

from mmfsuav.inference import TileCallback
from mmfsuav.structures import Boxes, Window
from mmfsuav.survey.process_group import ProcessGroup
from mmfsuav.survey.resume_log import ResumeLog

_PROGRESS_DELAY_SECONDS = 2


class JobCallback(TileCallback):
    """Forwards each event of tiled inference to the object that handles it.

    Args:
        log: Stores finished tiles. Without it, nothing is stored.
        show_progress: Whether to show progress bars, if the output is a terminal.
        group: The processes among which each image's tiles are distributed.
    """

    def __init__(
        self,
        log: ResumeLog | None = None,
        show_progress: bool = False,
        group: ProcessGroup | None = None,
    ) -> None:
        self.log, self.show_progress, self.group = log, show_progress, group or ProcessGroup()
        self._progress_bar = tqdm(disable=True)

    @property
    def hide_progress(self) -> bool | None:
        """The value for tqdm's ``disable``. None hides a bar outside a terminal."""
        return None if self.show_progress else True

    def set_current_image(self, path: Path, frame: int | None) -> None:
        """Select the image or video frame that the following tiles belong to."""
        if self.log:
            self.log.set_current_image(path, frame)

    def add_total(self, tile_count: int) -> None:
        self._progress_bar = tqdm(
            total=tile_count,
            unit='tile',
            leave=False,
            delay=_PROGRESS_DELAY_SECONDS,
            disable=self.hide_progress,
        )

    def load_tile_result(self, tile: str) -> Boxes | None:
        return self.log.load_tile_result(tile) if self.log else None

    def save_tile_result(self, tile: str, boxes: Boxes) -> None:
        self._progress_bar.update()
        if self.log:
            self.log.save_tile_result(tile, boxes)

    def distribute_tiles(
        self, windows: list[Window], predict: Callable[[list[Window]], list[Boxes]]
    ) -> list[Boxes]:
        try:
            return self.group.distribute_jobs(windows, predict)
        finally:
            self._progress_bar.close()
