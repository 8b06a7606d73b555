"""Recompute a project's totals and plot counts in the background, as the project changes."""

import logging
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from mmfsuav.apis import Project
from mmfsuav.apis.project.project import can_audit
from mmfsuav.apis.project.records import BBox, ImageRef
from mmfsuav.fileio.results.survey_result import SurveyResult
from mmfsuav.visualization.survey_map import SurveyMap, build_maps

_POLL_SECONDS = 0.03
_IDLE_RATIO = 2  # After a computation, leave this multiple of its duration to the detector.


class Totals(NamedTuple):
    """What the web UI shows of a ``SurveyResult``."""

    result: SurveyResult
    counts: dict[str, int]  # By class id.
    track_ids: dict[ImageRef, dict[BBox, int]]  # By a box's coordinates.
    maps: list[SurveyMap]
    can_audit: bool


class BackgroundValue[Value]:
    """Call ``compute`` on a thread whenever ``project.revision`` changes."""

    def __init__(self, project: Project, compute: Callable[[Project], Value]) -> None:
        self._project, self._compute = project, compute
        self._state: tuple[object, Value | None] = None, None
        self._stop_event = threading.Event()
        self.error = ''
        self._thread = threading.Thread(target=self._run_loop, daemon=True)
        self._thread.start()

    @property
    def revision(self) -> object:
        """The project revision of the latest value."""
        return self._state[0]

    def get_latest(self) -> tuple[Value | None, bool]:
        """Return the latest value, and whether the project is unchanged since then."""
        revision, value = self._state
        return value, revision == self._project.revision

    def stop(self, timeout_seconds: float = 5) -> None:
        """End the thread after its current computation."""
        self._stop_event.set()
        self._thread.join(timeout_seconds)

    def _run_loop(self) -> None:
        delay = 0.0
        while not self._stop_event.wait(delay):
            start_time = time.thread_time()
            if (revision := self._project.revision) != self.revision:
                try:
                    self._state, self.error = (revision, self._compute(self._project)), ''
                except Exception as error:  # The web UI stays usable, and shows the error.
                    logging.getLogger('mmfsuav').exception('Counting failed')
                    self._state, self.error = (revision, None), f'Counting failed: {error}'
            delay = min(max(_IDLE_RATIO * (time.thread_time() - start_time), _POLL_SECONDS), 5)


def compute_totals(project: Project) -> Totals | None:
    """Aggregate the project, or return None if some file has never been searched."""
    if (result := project.result()) is None:
        return None
    counts, class_names = result.counts(), project.marks.class_names
    track_ids = {
        ImageRef(image.path, image.frame): {b.corners: b.track for b in image.boxes if b.track}
        for image in result.labels.images
    }
    counts = {class_id: counts[name] for class_id, name in class_names.items() if name in counts}
    return Totals(result, counts, track_ids, build_maps(result), can_audit(result))
