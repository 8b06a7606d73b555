"""Render a session as the HTML fragments of its panels, and as the scene of its viewer."""

import math
import shlex
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from mmfsuav.apis.project.count_estimator import MIN_CELL_COUNT
from mmfsuav.apis.project.detection_store import CountStatus
from mmfsuav.apis.project.plots import PlotCount
from mmfsuav.apis.project.records import ImageRef
from mmfsuav.apis.project.saving import build_detect_command
from mmfsuav.apis.project.tile_cache import get_image_size
from mmfsuav.app.review import MAX_REMAINING_COUNT
from mmfsuav.app.session import ClientSession
from mmfsuav.app.summary import BackgroundValue, Totals
from mmfsuav.errors import InputError
from mmfsuav.structures import to_xyxy_array
from mmfsuav.visualization.report import format_figure, get_css_colors
from mmfsuav.visualization.survey_map import SurveyMap

_FRAGMENT_NAMES = 'toolbar', 'hint', 'thumbnails', 'issues', 'classes', 'step'
_MAX_THUMBNAIL_COUNT, _MAX_PLOT_ROW_COUNT = 120, 200
_SUGGESTED_ANNOTATION_COUNT = 5

TEMPLATES = Environment(
    loader=ChoiceLoader([PackageLoader('mmfsuav.app'), PackageLoader('mmfsuav.visualization', '')]),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters.update(figure=format_figure, thousands='{:,.0f}'.format)


class ClassRow(NamedTuple):
    """One class in the class list."""

    id: str
    name: str
    color: str
    annotation_count: int  # Positive annotations in all images.
    image_count: int  # Objects in the displayed image.
    total: int | None
    threshold: float
    is_manual: bool


class SessionRenderer:
    """A view of ``session`` at one moment. The templates read its attributes and methods."""

    def __init__(
        self,
        session: ClientSession,
        totals: BackgroundValue[Totals | None],
        plot_counts: BackgroundValue[list[PlotCount]],
    ) -> None:
        self.session, self.project, self.worker = session, session.project, session.worker
        self.view, self.image_ref = session.view, session.image_ref
        self.search_status = self.project.engine.get_status()
        self.totals, is_total_current = totals.get_latest()
        if self.search_status is CountStatus.PARTIAL:
            self.totals = None
        self.total_status = self.search_status
        if self.search_status is CountStatus.CURRENT and not is_total_current:
            self.total_status = CountStatus.STALE
        self._plot_counts = plot_counts.get_latest()
        self.image_status = self.project.get_status(self.image_ref)
        self.image_size: tuple[int, int] | None = None
        self.image_error = self.project.engine.get_detections(self.image_ref).failure
        try:
            self.image_size = get_image_size(self.image_ref.path)
        except (InputError, OSError) as error:
            self.image_error, self.image_status = str(error), CountStatus.FAILED
        if self.image_error:
            path = self.image_ref.path
            self.image_error = self.image_error.replace(str(path), path.name)
        self.error = self.image_error or self.worker.error or totals.error or plot_counts.error
        self.classes = self._build_class_rows()
        self.selected = next((row for row in self.classes if row.id == session.class_id), None)

    def render_fragments(self) -> dict[str, str]:
        """Return the inner HTML of each panel, by element id."""
        macros = TEMPLATES.get_template('panels.html').module
        return {name: str(getattr(macros, f'render_{name}')(self)) for name in _FRAGMENT_NAMES}

    def build_scene(self) -> dict[str, Any]:
        """Return everything that the viewer draws on the displayed image."""
        project, session, image_ref = self.project, self.session, self.image_ref
        class_ids = {row.name: row.id for row in self.classes}
        labels = {row.name: label for label, row in enumerate(self.classes)}
        track_ids = self.totals.track_ids.get(image_ref, {}) if self.totals else {}
        source = session.get_detection_source(image_ref)
        stored = project.engine.get_detections(image_ref)
        item, query = session.review.item, session.query
        return {
            'image': self.view.image_index,
            'size': self.image_size,
            'version': self.get_file_version(image_ref),
            'error': self.image_error,
            'classes': [
                {
                    'id': row.id,
                    'name': row.name,
                    'color': row.color,
                    'size': self._get_typical_size(row),
                }
                for row in self.classes
            ],
            'annotations': [
                {
                    'id': annotation.id,
                    'classId': class_ids[annotation.box.name],
                    'bbox': annotation.box.corners,
                    'rejected': annotation.rejected,
                    'track': track_ids.get(annotation.box.corners),
                }
                for annotation in project.marks.list_annotations(image_ref)
            ],
            'detections': [
                [
                    *(round(value, 2) for value in box.corners),
                    labels[box.name],
                    round(box.score or 0, 2),
                    track_ids.get(box.corners),
                ]
                for box in project.get_detections(image_ref, source=source)
            ],
            'plots': [
                {'title': plot.title, 'rings': plot.get_rings()}
                for plot in project.plots.list_plots()
                if plot.image_ref == image_ref
            ],
            'searchedWindows': list(stored.blocks)
            if stored.support_key is None and project.marks.support.class_ids
            else [],
            'review': item
            and {
                'id': item.id,
                'image': session.image_indices[item.image_ref],
                'classId': item.class_id,
                'bbox': item.box.corners,
            },
            'cell': query
            and {
                'index': query.draw_index,
                'image': session.image_indices[query.picture],
                'window': query.window,
            },
        }

    def get_file_version(self, image_ref: ImageRef) -> str:
        """Return the query value that lets the browser cache the tiles of a file."""
        return self.project.engine.file_versions[image_ref.path]

    def get_hint(self) -> tuple[str, str]:
        """Return the message above the viewer, and its CSS class."""
        if self.error:
            return self.error, 'error'
        name = self.selected.name if self.selected else 'object'
        annotation_count = self.selected.annotation_count if self.selected else 0
        is_loading = self.worker.is_busy and not self.project.engine.is_model_loaded
        if is_loading and annotation_count and self.image_status is not CountStatus.CURRENT:
            return 'Loading the model. The first use downloads it, and takes longer.', 'busy'
        if self.session.query:
            return f'Correct the bright cell: click each missed {name}, and reject wrong boxes.', ''
        if not annotation_count:
            return f'Drag a box around one {name} that you want to count.', ''
        remaining_count = _SUGGESTED_ANNOTATION_COUNT - annotation_count
        if remaining_count > 0 and self.view.step == 'annotate':
            return (
                f'Annotate {remaining_count} more, as varied as you can. One click is enough.',
                '',
            )
        if self.view.step == 'count' and self.search_status is CountStatus.PARTIAL:
            return (
                'Search everything for a total, or draw plots to count in parts of the image.',
                '',
            )
        return {
            'annotate': 'Click missed objects, and reject wrong boxes. Then go to Review or Count.',
            'review': 'Answer each crop with Y or N. If only its box is poor, fix the box first.',
            'count': 'The counts follow your corrections. Draw plots for densities, or go to Save.',
            'save': 'Every edit is saved as you make it. Here you get the results as files.',
        }[self.view.step], ''

    def iter_thumbnails(self) -> Iterator[dict[str, Any]]:
        """Yield the images around the displayed one, with their counts."""
        pictures, done_images = self.project.pictures, self.project.marks.list_done_images()
        step = _MAX_THUMBNAIL_COUNT // 3
        start = max(self.view.image_index // step - 1, 0) * step
        for index, image_ref in enumerate(pictures[start : start + _MAX_THUMBNAIL_COUNT], start):
            stored = self.project.engine.get_detections(image_ref)
            count = self.project.count_objects(image_ref).total()
            yield {
                'index': index,
                'name': self.project.get_display_name(image_ref),
                'label': image_ref.path.name
                if image_ref.frame is None
                else f'Frame {image_ref.frame}',
                'version': self.get_file_version(image_ref),
                'count': count
                if count or (stored.boxes and self.project.marks.support.class_ids)
                else None,
                'status': self.project.get_status(image_ref)
                if image_ref.path.exists()
                else CountStatus.FAILED,
                'is_done': image_ref in done_images,
            }

    def build_review(self) -> dict[str, Any]:
        """Return the review panel's values."""
        queue, marks = self.session.review, self.project.marks
        annotation = queue.item and queue.get_annotation(queue.item)
        remaining_count = queue.count_remaining()
        values: dict[str, Any] = {
            'item': queue.item,
            'annotation': annotation,
            'can_go_back': bool(queue.previous),
            'answer_count': sum(a.review_score is not None for a in marks.list_annotations()),
            'skipped_count': len(queue.skipped),
            'remaining_count': remaining_count,
            'is_capped': remaining_count == MAX_REMAINING_COUNT,
        }
        if item := queue.item:
            bbox = ','.join(
                f'{v:.2f}' for v in (annotation.box if annotation else item.box).corners
            )
            index = self.session.image_indices[item.image_ref]
            values['crop_url'] = (
                f'crop/{index}?bbox={bbox}&v={self.get_file_version(item.image_ref)}'
            )
            values['class_name'] = marks.class_names[item.class_id]
            values['image_name'] = self.project.get_display_name(item.image_ref)
        return values

    def build_audit(self) -> dict[str, Any]:
        """Return the values of the selected class's count audit, or of the running one."""
        query, checks = self.session.query, self.project.checks
        class_id = query.class_id if query else self.session.class_id
        row = next(row for row in self.classes if row.id == class_id)
        cell_count = len(checks.list_checks(row.id))
        return {
            'row': row,
            'query': query,
            'estimate': checks.estimate(row.name),
            'is_outdated': checks.is_outdated(row.name),
            'cell_count': cell_count,
            'missing_cell_count': MIN_CELL_COUNT - cell_count,
            'object_count': query and self.session.count_cell_objects(query),
            'is_cell_displayed': query and query.picture == self.image_ref,
        }

    def list_plot_rows(self) -> list[PlotCount]:
        """Return the plots, those of the displayed image first, with their latest counts."""
        plot_counts, is_current = self._plot_counts
        latest = {plot_count.plot.id: plot_count for plot_count in plot_counts or ()}
        plots = sorted(self.project.plots.list_plots(), key=lambda p: p.image_ref != self.image_ref)
        rows = []
        for plot in plots[:_MAX_PLOT_ROW_COUNT]:
            row = latest.get(plot.id, PlotCount(plot, CountStatus.PARTIAL, None, None))
            if row.status is CountStatus.CURRENT and not is_current:
                row = row._replace(status=CountStatus.STALE)
            rows.append(row._replace(plot=plot))
        return rows

    def get_map(self) -> SurveyMap | None:
        """Return the map of the displayed image's site, or None."""
        maps = self.totals.maps if self.totals else []
        return next((m for m in maps if any(i.path == self.image_ref.path for i in m.images)), None)

    def get_map_colors(self, survey_map: SurveyMap) -> dict[str, str]:
        """Return the color of each class on a map, which may predate a rename."""
        colors = {row.name: row.color for row in self.classes}
        return {name: colors.get(name, 'gray') for name in survey_map.centers}

    def format_progress(self) -> str:
        """Return the completed percentage of the search, with the remaining time if known."""
        text = f'{math.floor(100 * (self.worker.progress or 0))}%'
        if (seconds := self.worker.time_estimator.remaining_seconds) is None:
            return text
        if seconds > 60:
            return f'{text}, about {math.ceil(seconds / 60)} min left'
        return f'{text}, about {5 * math.ceil(max(seconds, 1) / 5)} s left'

    def format_detect_command(self) -> str:
        """Return the shell command that reproduces the saved result."""
        return shlex.join(build_detect_command(self.project))

    def _build_class_rows(self) -> list[ClassRow]:
        marks, thresholds = self.project.marks, self.project.get_thresholds()
        colors, annotation_counts = (
            get_css_colors(marks.classes),
            marks.support.annotation_set.counts(),
        )
        source = self.session.get_detection_source(self.image_ref)
        image_counts = self.project.count_objects(self.image_ref, source)
        return [
            ClassRow(
                class_id,
                name,
                colors[name],
                annotation_counts.get(name, 0),
                image_counts[name],
                self.totals.counts.get(class_id)
                if self.totals and name in annotation_counts
                else None,
                thresholds[name],
                name in marks.thresholds,
            )
            for class_id, name in marks.class_names.items()
        ]

    def _get_typical_size(self, row: ClassRow) -> list[float] | None:
        """Return the median width and height of a class's annotations, for a click."""
        annotations = self.project.marks.list_annotations()
        bboxes = to_xyxy_array(
            a.box for a in annotations if a.box.name == row.name and not a.rejected
        )
        return np.median(bboxes[:, 2:] - bboxes[:, :2], axis=0).tolist() if len(bboxes) else None
