"""Serve the one request through which a page sends its commands and receives what has changed."""

import threading
import time
from dataclasses import dataclass, field
from typing import Any

from cachetools import LRUCache

from mmfsuav.apis import Project
from mmfsuav.app.inference_worker import InferenceWorker
from mmfsuav.app.rendering import SessionRenderer
from mmfsuav.app.session import ClientSession, View
from mmfsuav.app.summary import BackgroundValue, compute_totals
from mmfsuav.structures import Window

_MAX_CLIENT_COUNT = 64
_FILE_CHECK_INTERVAL_SECONDS = 1


@dataclass
class _PageState:
    """What one page load has sent and received."""

    acknowledged: int = 0  # The sequence number of the last executed command.
    detection_key: object = None
    render_key: object = None
    scene_key: object = None
    scene_inputs: object = None  # Keeps the objects alive whose ``id`` is in ``scene_key``.
    fragments: dict[str, str] = field(default_factory=dict)


class SyncService:
    """Execute each page's commands exactly once and in order, and render its session."""

    def __init__(self, project: Project) -> None:
        self.project, self.worker = project, InferenceWorker(project)
        self._totals = BackgroundValue(project, compute_totals)
        self._plot_counts = BackgroundValue(project, Project.count_by_plot)
        self._sessions = LRUCache[str, ClientSession](_MAX_CLIENT_COUNT)
        self._pages = LRUCache[str, _PageState](_MAX_CLIENT_COUNT)
        self._lock, self._file_check_time = threading.Lock(), time.monotonic()

    def stop(self) -> None:
        """End the background threads."""
        for thread in (self.worker, self._totals, self._plot_counts):
            thread.stop()

    def handle_request(self, request: dict[str, Any]) -> dict[str, Any]:
        """Return the reply to the JSON body that ``connection.js`` posts."""
        with self._lock:
            if request['session'] not in self._sessions:
                self._sessions[request['session']] = ClientSession(self.project, self.worker)
            session = self._sessions[request['session']]
            page = self._pages.setdefault(request['page'], _PageState())
            if time.monotonic() - self._file_check_time > _FILE_CHECK_INTERVAL_SECONDS:
                self.project.refresh_files()
                self._file_check_time = time.monotonic()
        with session.lock:
            view = request['view']
            viewport = Window(*map(round, view['viewport'])) if view['viewport'] else None
            image_index = min(max(view['image'], 0), len(self.project.pictures) - 1)
            session.view = View(image_index, view['classId'], view['step'], viewport)
            for command in request['commands']:
                if command['sequence'] > page.acknowledged:
                    page.acknowledged = command['sequence']
                    session.execute_command(command)
            if request['needsFullState']:
                page.render_key, page.scene_key, page.fragments = None, None, {}

            reply: dict[str, Any] = {'acknowledged': page.acknowledged}
            # Read before the rendering, so that an idle reply never shows an unfinished state.
            is_idle = not self.worker.is_busy and self._are_summaries_current()
            with self.project.log.lock:
                if self._get_render_key(session) != page.render_key:
                    session.refresh_step()
                    is_idle &= not self._request_detection(request['page'], page, session)
                    page.render_key = self._get_render_key(session)
                    reply |= self._render_changes(page, session)
                else:
                    is_idle &= not self._request_detection(request['page'], page, session)
            reply |= {'isBusy': not is_idle, 'focus': session.focus, 'messages': session.messages}
            session.focus, session.messages = None, []
            return reply

    def _are_summaries_current(self) -> bool:
        return self._totals.get_latest()[1] and self._plot_counts.get_latest()[1]

    def _request_detection(self, page_id: str, page: _PageState, session: ClientSession) -> bool:
        """Wake the worker if the view or its inputs have changed, and return whether they have."""
        engine = self.project.engine
        inputs = (
            engine.get_support_key(),
            engine.file_versions,
            self.project.log.get_entries('plot'),
        )
        key = session.image_ref, session.view.viewport, inputs
        if key == page.detection_key:
            return False
        page.detection_key = key
        self.worker.request_detection(page_id, session.image_ref, session.view.viewport)
        return True

    def _get_render_key(self, session: ClientSession) -> tuple[object, ...]:
        worker, view = self.worker, session.view
        return (
            (self.project.revision, self._totals.revision, self._plot_counts.revision),
            (session.revision, view.image_index, view.class_id, view.step),
            (worker.is_busy, worker.progress, worker.is_canceling, worker.is_paused, worker.error),
            (
                worker.is_saving,
                worker.saved,
                worker.save_error,
                self.project.engine.is_model_loaded,
            ),
        )

    def _render_changes(self, page: _PageState, session: ClientSession) -> dict[str, Any]:
        renderer = SessionRenderer(session, self._totals, self._plot_counts)
        fragments = renderer.render_fragments()
        changes: dict[str, Any] = {
            'fragments': {k: html for k, html in fragments.items() if html != page.fragments.get(k)}
        }
        page.fragments = fragments
        stored = self.project.engine.get_detections(session.image_ref)
        track_ids = renderer.totals and renderer.totals.track_ids.get(session.image_ref)
        key = (
            (self.project.revision[:2], session.view.image_index, renderer.image_error),
            (id(stored.boxes), stored.file_version, track_ids or None),
            (session.review.item, session.query),
        )
        if key != page.scene_key:
            page.scene_key, page.scene_inputs = key, stored
            changes['scene'] = renderer.build_scene()
        return changes
