"""The state of one browser tab, and the commands that it sends."""

import base64
import logging
import tempfile
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from mmfsuav.apis import Project
from mmfsuav.apis.project.count_audit import AuditQuery
from mmfsuav.apis.project.detection_store import ImageDetections
from mmfsuav.apis.project.edit_log import Edit
from mmfsuav.apis.project.records import AnnotationRecord, ImageKey, ImageRef, PlotRecord
from mmfsuav.app.inference_worker import InferenceWorker
from mmfsuav.app.review import ReviewItem, ReviewQueue
from mmfsuav.errors import InputError
from mmfsuav.structures import Window

type Command = dict[str, Any]


@dataclass
class View:
    """What the client displays. The client owns it, and sends it with each request."""

    image_index: int = 0
    class_id: str | None = None
    step: str = 'annotate'
    viewport: Window | None = None


class HistoryEntry(NamedTuple):
    """An edit, with the review item or audit cell that it answered."""

    edit: Edit
    gesture: str | None = None  # Consecutive edits of one gesture are undone together.
    review_item: ReviewItem | None = None
    query: AuditQuery | None = None


class ClientSession:
    """The undo history, review item and audit cell of one tab. It outlasts a page reload.

    Each command names its image, class and annotation by id, so its effect does not depend on
    what the client has displayed since.

    Attributes:
        focus: Where the client should navigate to, until the next reply delivers it.
        messages: Errors for the next reply.
    """

    def __init__(self, project: Project, worker: InferenceWorker) -> None:
        self.project, self.worker, self.lock = project, worker, threading.Lock()
        self.image_indices = {ref: index for index, ref in enumerate(project.pictures)}
        self.view, self.revision = View(), 0
        self.review = ReviewQueue(project)
        self.query: AuditQuery | None = None
        self.undo_stack: list[HistoryEntry] = []
        self.redo_stack: list[HistoryEntry] = []
        self.focus: dict[str, Any] | None = None
        self.messages: list[str] = []
        self._cell_detections: ImageDetections | None = None

    @property
    def image_ref(self) -> ImageRef:
        """The displayed image."""
        return self.project.pictures[self.view.image_index]

    @property
    def class_id(self) -> str | None:
        """The selected class, or the first one."""
        class_ids = self.project.marks.class_names
        return (
            self.view.class_id if self.view.class_id in class_ids else next(iter(class_ids), None)
        )

    def get_detection_source(self, image_ref: ImageRef) -> ImageDetections | None:
        """Return the detections as they were when the audit cell was drawn, for its image.

        A refit must not change the boxes in a cell while the user counts them.
        """
        return self._cell_detections if self.query and self.query.picture == image_ref else None

    def count_cell_objects(self, query: AuditQuery) -> int:
        """Return the number of displayed objects whose center is in the audit cell."""
        name = self.project.marks.class_names[query.class_id]
        source = self.get_detection_source(query.picture)
        boxes = self.project.get_counted_boxes(query.picture, source=source)
        return sum(box.name == name and query.window.contains_point(*box.center) for box in boxes)

    def execute_command(self, command: Command) -> None:
        """Apply a command, or add to ``messages`` why it was refused."""
        self.revision += 1
        try:
            if (edit := self._dispatch_edit(command)) is None:
                self._dispatch_action(command)
            else:
                self._record_edit(HistoryEntry(edit, command.get('gesture')))
        except (InputError, OSError) as error:
            self.messages.append(
                f'Not saved: {error}' if isinstance(error, OSError) else str(error)
            )
        except Exception as error:  # The client would otherwise retry the command forever.
            logging.getLogger('mmfsuav').exception('The command %r failed', command.get('type'))
            self.messages.append(f'The last action failed: {error!r}')

    def refresh_step(self) -> None:
        """Update the review item and the audit cell for the current step and project."""
        if self.query and not (
            self.view.step == 'count' and self.project.checks.is_pending(self.query)
        ):
            self.query = None
        previous_item = self.review.item
        if self.view.step != 'review':
            self.review.item = None
            return
        self.review.refresh_item()
        if self.review.item and self.review.item != previous_item:
            self._focus_review_item(self.review.item)

    def _dispatch_edit(self, command: Command) -> Edit | None:
        project, marks = self.project, self.project.marks
        match command:
            case {'type': 'put', 'id': key, 'image': index, 'classId': class_id, 'bbox': bbox}:
                name, is_rejected = self._get_class_name(class_id), command['rejected']
                item = self.review.item
                score = (
                    item.box.score if item and (item.id, item.class_id) == (key, class_id) else None
                )
                return marks.put(project.pictures[index], name, bbox, is_rejected, key, score)
            case {'type': 'remove', 'id': key}:
                return marks.remove(key)
            case {'type': 'add_class', 'classId': class_id, 'value': name}:
                return marks.add_class(name, class_id)
            case {'type': 'rename_class', 'classId': class_id, 'value': name}:
                return marks.rename_class(self._get_class_name(class_id), name)
            case {'type': 'remove_class', 'classId': class_id}:
                return marks.remove_class(self._get_class_name(class_id))
            case {'type': 'restore_class', 'id': key}:
                return marks.restore_class(key)
            case {'type': 'set_threshold', 'classId': class_id}:
                return marks.set_threshold(self._get_class_name(class_id), command.get('value'))
            case {'type': 'set_done', 'image': index, 'value': is_done}:
                return marks.set_done(project.pictures[index], is_done)
            case {'type': 'add_plot', 'image': index, 'points': points}:
                return project.plots.add(project.pictures[index], points)
            case {'type': 'rename_plot', 'id': key, 'value': title}:
                return project.plots.rename(key, title)
            case {'type': 'remove_plot', 'id': key}:
                return project.plots.remove(key)
            case {'type': 'import_plots', 'name': name, 'content': content}:
                return self._import_plots(name, base64.b64decode(content))
            case {'type': 'clear_audit', 'classId': class_id}:
                return project.checks.clear(self._get_class_name(class_id))
            case {'type': 'accept_file', 'id': file_id}:
                return project.files.accept_file(file_id)
            case {'type': 'discard_file', 'id': file_id}:
                return project.files.discard_file(file_id)
        return None

    def _dispatch_action(self, command: Command) -> None:
        item, query = self.review.item, self.query
        match command:
            case {'type': 'undo'} if self.undo_stack:
                self._revert_entry(self.undo_stack, self.redo_stack)
            case {'type': 'redo'} if self.redo_stack:
                self._revert_entry(self.redo_stack, self.undo_stack)
            # An answer names its question, so a repeated one cannot apply to the next.
            case {'type': 'answer', 'id': key, 'value': is_correct} if item and key == item.id:
                self._submit_review(item, is_correct)
            case {'type': 'skip', 'id': key} if item and key == item.id:
                self.review.finish_item(is_skipped=True)
            case {'type': 'back'} if self.review.previous:
                self.review.return_to(self.review.previous[-1])
                self._focus_review_item(self.review.item)
            case {'type': 'confirm_cell', 'index': index} if query and index == query.draw_index:
                self._submit_cell_count(query)
            case {'type': 'start_audit', 'classId': class_id}:
                self._show_next_cell(class_id)
            case {'type': 'stop_audit'}:
                self.query = None
            case {'type': 'search' | 'save' as action}:
                self.worker.request_search(should_save=action == 'save')
            case {'type': 'cancel_search'}:
                self.worker.cancel_search()
            case {'type': 'save_annotations'}:
                self.worker.save_project([])

    def _get_class_name(self, class_id: str) -> str:
        if (name := self.project.marks.class_names.get(class_id)) is None:
            raise InputError('The edit was not saved, because its class does not exist')
        return name

    def _import_plots(self, file_name: str, content: bytes) -> Edit:
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, Path(file_name).name)
            path.write_bytes(content)
            try:
                edit = self.project.plots.import_layer(path, self.project.pictures)
            except InputError as error:
                raise InputError(str(error).replace(str(path), path.name)) from error
        if not edit:
            self.messages.append(f'The plots in {path.name} are already loaded.')
        return edit

    def _record_edit(self, entry: HistoryEntry) -> None:
        if not entry.edit:
            return
        if self.review.item and self.review.item.id in entry.edit:
            entry = entry._replace(review_item=self.review.item)
        entry = entry._replace(query=entry.query or self.query)
        if entry.gesture and self.undo_stack and self.undo_stack[-1].gesture == entry.gesture:
            first = self.undo_stack.pop().edit
            latest = {k: (first.get(k, change)[0], change[1]) for k, change in entry.edit.items()}
            entry = entry._replace(edit=first | latest)
        self.undo_stack.append(entry)
        self.redo_stack.clear()

    def _revert_entry(self, source: list[HistoryEntry], target: list[HistoryEntry]) -> None:
        """Undo the last entry of ``source``, and navigate to what it changes."""
        entry = source[-1]
        target.append(entry._replace(edit=self.project.log.undo(entry.edit), gesture=None))
        source.pop()
        self.project.refresh_files()
        if entry.review_item:
            self.review.return_to(entry.review_item)
            self._focus_review_item(entry.review_item)
        elif entry.query and self.project.checks.is_pending(entry.query):
            self._show_cell(entry.query)
        elif entry.query and self.query:
            self._show_next_cell(entry.query.class_id)
        else:
            self._focus_edit(entry.edit)

    def _submit_review(self, item: ReviewItem, is_correct: bool) -> None:
        annotation = self.review.get_annotation(item)
        box = annotation.box if annotation else item.box
        name = box.name if annotation else self._get_class_name(item.class_id)
        score = None if annotation else item.box.score
        edit = self.project.marks.put(
            item.image_ref, name, box.corners, not is_correct, item.id, score
        )
        self._record_edit(HistoryEntry(edit))
        self.review.finish_item()

    def _submit_cell_count(self, query: AuditQuery) -> None:
        self._record_edit(
            HistoryEntry(self.project.checks.answer(query, self.count_cell_objects(query)))
        )
        self._show_next_cell(query.class_id)

    def _show_next_cell(self, class_id: str) -> None:
        self.query = None
        if query := self.project.checks.ask(
            self._get_class_name(class_id), self.project.searched()
        ):
            self._show_cell(query)

    def _show_cell(self, query: AuditQuery) -> None:
        if query != self.query:
            self.query = query
            self._cell_detections = self.project.engine.get_detections(query.picture)
        left, top, width, height = query.window
        self._set_focus(
            query.picture, (left, top, left + width, top + height), 'cell', 'count', query.class_id
        )

    def _focus_review_item(self, item: ReviewItem | None) -> None:
        if item:
            self._set_focus(item.image_ref, item.box.corners, 'object', 'review', item.class_id)

    def _focus_edit(self, edit: Edit) -> None:
        for key, (old, new) in edit.items():
            entry_type, entry = key.partition('/')[0], old or new
            if entry_type == 'annotation':
                bbox = AnnotationRecord.parse(entry).bbox
            elif entry_type == 'plot':
                bbox = PlotRecord.parse(entry).shape.bounds
            elif entry_type == 'done':
                bbox = None
            else:
                continue
            if image_ref := self.project.files.get_image_ref(ImageKey.parse(entry)):
                # Another step would navigate away again, to its review item or audit cell.
                step = 'annotate' if self.view.step == 'review' or self.query else self.view.step
                self._set_focus(image_ref, bbox, 'reveal', step, self.view.class_id)
                return

    def _set_focus(
        self,
        image_ref: ImageRef,
        bbox: tuple[float, ...] | None,
        mode: str,
        step: str,
        class_id: str | None,
    ) -> None:
        if (index := self.image_indices.get(image_ref)) is not None:
            self.view = View(index, class_id, step)
            self.focus = {
                'image': index,
                'bbox': bbox,
                'mode': mode,
                'step': step,
                'classId': class_id,
            }
