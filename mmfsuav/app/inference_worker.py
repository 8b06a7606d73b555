"""Run detection and saving on a background thread, so that no request waits for them."""

import logging
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from mmfsuav.apis import Project
from mmfsuav.apis.project.detection_engine import DetectionCanceledError
from mmfsuav.apis.project.detection_store import CountStatus
from mmfsuav.apis.project.records import ImageRef
from mmfsuav.errors import InputError
from mmfsuav.structures import Window

_MIN_TIMING_SECONDS = 3


class SaveResult(NamedTuple):
    """The files that a save wrote, and the log revision that they reflect."""

    paths: list[Path]
    log_revision: int


class RemainingTimeEstimator:
    """Extrapolate the remaining time from the progress so far. The estimate never increases."""

    def __init__(self, get_time: Callable[[], float] = time.monotonic) -> None:
        self.remaining_seconds: float | None = None
        self._get_time = get_time
        self._start: tuple[float, float] | None = None
        self._first_fraction: float | None = None

    def update(self, fraction: float) -> None:
        """Record that ``fraction`` of the work is complete."""
        # Timing starts at the first advance, after the model is fitted and cached work is skipped.
        if self._first_fraction is None:
            self._first_fraction = fraction
        elif self._start is None:
            self._start = (self._get_time(), fraction) if fraction > self._first_fraction else None
        else:
            elapsed = self._get_time() - self._start[0]
            if elapsed >= _MIN_TIMING_SECONDS and fraction > self._start[1]:
                estimate = elapsed * (1 - fraction) / (fraction - self._start[1])
                self.remaining_seconds = min(estimate, self.remaining_seconds or estimate)


class InferenceWorker:
    """Keep the detections current: first in the viewports, then in plots, then everywhere.

    A new request preempts the running job at its next tile, and replaces the pending request of
    the same client.

    Attributes:
        progress: The completed fraction of the search of all files, or None if none is pending.
        is_paused: Whether the user canceled that search, which stops automatic updates too.
    """

    def __init__(self, project: Project) -> None:
        self.project, self.error = project, ''
        self.progress: float | None = None
        self.is_busy = self.is_paused = self.is_canceling = self.is_saving = False
        self.saved: SaveResult | None = None
        self.save_error = ''
        self.time_estimator = RemainingTimeEstimator()
        self._viewports: dict[str, tuple[ImageRef, Window | None]] = {}
        self._is_search_requested = self._has_new_request = self._is_stopped = False
        self._condition = threading.Condition()
        self._thread = threading.Thread(target=self._run_loop, daemon=True)
        self._thread.start()

    def request_detection(
        self, client_id: str, image_ref: ImageRef, viewport: Window | None
    ) -> None:
        """Update the detections that a client displays."""
        with self._condition:
            self._viewports[client_id] = image_ref, viewport
            self._notify()

    def request_search(self, should_save: bool = False) -> None:
        """Search all files, and then save the project if ``should_save``."""
        with self._condition:
            self._is_search_requested, self.is_paused = True, False
            if should_save:
                self.is_saving, self.save_error = True, ''
            if self.progress is None:
                self.progress, self.time_estimator = 0.0, RemainingTimeEstimator()
            self._notify()

    def cancel_search(self) -> None:
        """Stop the search of all files at its next tile."""
        with self._condition:
            self._is_search_requested = self.is_saving = False
            self.is_paused, self.is_canceling = True, self.progress is not None
            self._notify()

    def save_project(self, formats: list[str] | None) -> None:
        """Save on the calling thread, and record the outcome in ``saved`` or ``save_error``."""
        try:
            log_revision = self.project.log.revision
            self.saved, self.save_error = SaveResult(self.project.save(formats), log_revision), ''
        except (InputError, OSError) as error:
            self.save_error = str(error)
            if '--overwrite' in self.save_error:
                self.save_error = f'{self.save_error.partition(". ")[0]}. Move it, and save again.'

    def stop(self, timeout_seconds: float = 5) -> None:
        """End the thread at its next tile."""
        with self._condition:
            self._is_stopped = True
            self._notify()
        self._thread.join(timeout_seconds)

    def _notify(self) -> None:
        self._has_new_request = self.is_busy = True
        self._condition.notify()

    def _run_loop(self) -> None:
        while True:
            with self._condition:
                self.is_busy = self._has_new_request
                self._condition.wait_for(lambda: self._has_new_request)
                self._has_new_request = False
                if self._is_stopped:
                    return
                if self.is_paused:
                    self.progress, self.is_canceling = None, False
            try:
                self._run_jobs()
                self.error = ''
            except DetectionCanceledError:
                continue
            except (InputError, OSError) as error:
                self.error = str(error)
            except Exception as error:  # The web UI stays usable, and shows the error.
                logging.getLogger('mmfsuav').exception('Detection failed')
                self.error = f'Detection failed: {error}'
            with self._condition:
                if not self._has_new_request:
                    self.progress, self._is_search_requested, self.is_saving = None, False, False

    def _run_jobs(self) -> None:
        project = self.project

        def should_cancel() -> bool:
            return self._has_new_request

        for client_id, request in list(self._viewports.items()):
            project.detect_in_viewport(*request, should_cancel)
            with self._condition:
                if self._viewports[client_id] is request:
                    del self._viewports[client_id]
        is_update_due = project.engine.get_status() is CountStatus.STALE and not self.is_paused
        if not is_update_due:
            project.detect_in_plots(should_cancel)
        if is_update_due or self._is_search_requested:
            if not self._is_search_requested:
                self.progress, self.time_estimator = 0.0, RemainingTimeEstimator()
            project.search_all(self._report_progress)
            self.progress = None
        if self.is_saving:
            self.save_project(None)
            self.is_saving = False

    def _report_progress(self, fraction: float) -> None:
        if self._has_new_request:
            raise DetectionCanceledError
        self.progress = fraction
        self.time_estimator.update(fraction)
