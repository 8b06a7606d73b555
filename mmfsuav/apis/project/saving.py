"""Write a project's annotations, results and report, and the command that reproduces them."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from mmfsuav.apis.project.detection_store import CountStatus
from mmfsuav.apis.project.plots import PlotCount, write_plot_counts
from mmfsuav.errors import InputError
from mmfsuav.fileio.annotations.coco import build_coco_dict
from mmfsuav.fileio.images.video import is_video
from mmfsuav.fileio.output_manifest import check_output, is_generated_output, open_output_file
from mmfsuav.fileio.results.survey_result import SurveyResult
from mmfsuav.structures import AnnotationSet
from mmfsuav.survey.runner import SurveyRunner
from mmfsuav.survey.summary import format_count
from mmfsuav.visualization.report import PlotRow, ReportDetails, write_report

if TYPE_CHECKING:
    from mmfsuav.apis.project.project import Project

ANNOTATIONS_FILE_NAME = 'marks.json'
_DETECT_OPTIONS = (
    'model',
    'weights',
    'device',
    'bands',
    'tile_size',
    'tile_overlap',
    'frame_step',
    'height',
    'pitch',
    'fov',
)
_DEFAULT_OPTIONS = {'model': 'default', 'frame_step': 1}


def save_project(project: Project, formats: Sequence[str] | None, overwrite: bool) -> list[Path]:
    """Implement ``Project.save``."""
    project.refresh_files()
    annotations_path, report_path, plots_path = (
        project.directory / name for name in (ANNOTATIONS_FILE_NAME, 'report.html', 'plots.csv')
    )
    check_output(annotations_path, ('.json',), (), overwrite)
    if formats is not None and not formats:
        _write_annotations(annotations_path, project.marks.support.annotation_set)
        return [annotations_path]

    # Repeat if another thread edits the project meanwhile, so that all files agree.
    while True:
        if project.engine.get_status() is CountStatus.STALE:
            project.search_all()
        revision, annotation_set = project.revision, project.marks.support.annotation_set
        if (result := project.result()) is None:
            raise InputError('Not every file has been searched; search everything first')
        plot_counts = project.count_by_plot()
        details = _build_report_details(project, annotation_set, plot_counts)
        if project.is_searched and revision == project.revision:
            break
    if not result.labels.images:
        raise InputError(f'No file could be read: {result.failures[0]}')

    formats = _list_formats(project, result) if formats is None else formats
    runner = SurveyRunner(
        [path for path in project.inputs if path.exists()],
        [project.directory / f'result{suffix}' for suffix in formats],
        frame_step=project.frame_step,
        overwrite=overwrite,
        association=project.association,
    )
    check_output(report_path, ('.html',), (), overwrite)
    if plot_counts:
        check_output(plots_path, ('.csv',), (), overwrite)
    _write_annotations(annotations_path, annotation_set)
    # The writers append to these lists, and the project has cached the result.
    result = result._replace(
        notes=[*result.notes], warnings=[*result.warnings], written=[annotations_path]
    )
    runner.write_outputs(result, project.bands)
    write_report(report_path, result, project.bands, details)
    if plot_counts:
        write_plot_counts(plots_path, plot_counts, annotation_set.classes)
    elif is_generated_output(plots_path):
        plots_path.unlink()
    return [*result.written, report_path, *[plots_path] * bool(plot_counts)]


def build_detect_command(project: Project) -> list[str]:
    """Return the ``mmfsuav detect`` arguments that reproduce the saved result."""
    examples_path = project.directory / ANNOTATIONS_FILE_NAME
    arguments = ['mmfsuav', 'detect', *map(str, project.arguments), f'--examples={examples_path}']
    for name in _DETECT_OPTIONS:
        value = project.options.get(name)
        if value is None or value == _DEFAULT_OPTIONS.get(name):
            continue
        if name == 'bands':
            value = ','.join(map(str, value))
        elif name in ('model', 'weights'):
            value = getattr(value, 'filename', value)
            value = os.path.abspath(value) if value and Path(value).suffix else value
        arguments.append(f'--{name.replace("_", "-")}={value}')
    thresholds = project.get_thresholds()
    for name in project.marks.support.annotation_set.classes:
        arguments.append(f'--score-thr={name}={thresholds[name]}')
    return [*arguments, '--out=result.csv']


def _list_formats(project: Project, result: SurveyResult) -> list[str]:
    is_single_video = len(project.inputs) == 1 and is_video(project.inputs[0])
    has_positions = any(map(result.get_georeference, result.labels.images))
    return ['.csv', '.json', *['.gpkg', '.geojson'] * has_positions, *['.txt'] * is_single_video]


def _write_annotations(path: Path, annotation_set: AnnotationSet) -> None:
    with open_output_file(path) as temporary_path:
        temporary_path.write_text(json.dumps(build_coco_dict(path, annotation_set)))


def _build_report_details(
    project: Project, annotation_set: AnnotationSet, plot_counts: Sequence[PlotCount]
) -> ReportDetails:
    classes, counts = annotation_set.classes, annotation_set.counts()
    rejected_count = sum(len(image.boxes) for image in annotation_set.images) - sum(counts.values())
    examples = ', '.join(f'{counts[name]} of {name}' for name in classes)
    method = (
        f'The model {project.detectors.model_name} was fitted to annotated examples ({examples}) '
        f'and {format_count(rejected_count, "rejected box")}.'
    )
    estimates = {name: project.checks.estimate(name) for name in classes}
    plots = [
        PlotRow(
            plot.title,
            *plot.image_ref,
            plot.get_rings(),
            counts,
            area.value if area else None,
            area.unit if area else '',
        )
        for plot, _, counts, area in plot_counts
    ]
    return ReportDetails(
        {name: estimate for name, estimate in estimates.items() if estimate},
        plots,
        project.list_warnings(),
        [method],
    )
