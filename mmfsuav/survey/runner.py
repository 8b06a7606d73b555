"""A whole detection job: from images and videos to result files, visualizations and a report."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path

from mmfsuav.errors import InputError
from mmfsuav.fileio.images import Bands, open_image
from mmfsuav.fileio.images.camera_metadata import MissingPositionError, read_camera_pose
from mmfsuav.fileio.images.camera_pose import CameraMetadataError
from mmfsuav.fileio.images.video import is_video
from mmfsuav.fileio.images.video_telemetry import has_telemetry
from mmfsuav.fileio.output_manifest import check_output
from mmfsuav.fileio.results.crossings_writer import get_crossings_path, write_crossings
from mmfsuav.fileio.results.mot_writer import MOT_SUFFIX
from mmfsuav.fileio.results.survey_result import SurveyResult
from mmfsuav.fileio.results.writers import MAP_SUFFIXES, check_result_path, write_result
from mmfsuav.survey.aggregation import aggregate_results
from mmfsuav.survey.association_config import AssociationConfig
from mmfsuav.survey.file_detection import DetectorProtocol, FileDetector
from mmfsuav.survey.file_result import FileResult
from mmfsuav.survey.inputs import find_inputs
from mmfsuav.survey.job_callback import JobCallback
from mmfsuav.survey.output_lock import lock_output
from mmfsuav.survey.process_group import ProcessGroup
from mmfsuav.survey.resume_log import ResumeLog
from mmfsuav.survey.summary import format_count, format_names
from mmfsuav.visualization.annotated_media import get_visualization_paths, save_annotated_video
from mmfsuav.visualization.report import write_report


class SurveyRunner:
    """A job. The constructor checks its files, so that errors show before a model is loaded.

    Args:
        inputs: Images, videos, and directories of them.
        out: The result files. Each one's suffix selects its format.
        report: The HTML report.
        show_dir: The directory for annotated copies of the inputs.
        frame_step: Every frame of a video with an index that is a multiple of this is processed.
        overwrite: Whether to replace files that mmfsuav did not write.
        sources: Further files that must not be replaced, such as the examples.
        association: The settings for linking. With None, every box counts as an object.
    """

    def __init__(
        self,
        inputs: Sequence[Path],
        out: Sequence[Path] = (),
        report: Path | None = None,
        show_dir: Path | None = None,
        frame_step: int = 1,
        overwrite: bool = False,
        sources: Sequence[Path] = (),
        association: AssociationConfig | None = None,
    ) -> None:
        if frame_step < 1:
            raise InputError(f'--frame-step must be at least 1; got {frame_step}')
        self.inputs = find_inputs(inputs)
        self.out, self.report, self.frame_step = list(out), report, frame_step
        self.overwrite, self.association = overwrite, association
        videos = list(filter(is_video, self.inputs))
        self._check_settings(videos)
        has_regions = association is not None and bool(association.regions)
        self.crossings_path = get_crossings_path(out[0]) if out and has_regions else None
        self.visualization_paths: dict[Path, Path] = {}
        if show_dir:
            show_dir.mkdir(parents=True, exist_ok=True)
            self.visualization_paths = get_visualization_paths(self.inputs, show_dir)
        elif out and videos:
            self.visualization_paths = get_visualization_paths(videos, out[0].parent)
        self.check_outputs([*self.inputs, *sources])
        for path in self.visualization_paths.values():
            check_output(path, (path.suffix,), (), overwrite)
        if any(path.suffix.lower() in MAP_SUFFIXES for path in out):
            self._check_map_positions()

    def run(
        self,
        detector: DetectorProtocol,
        show_progress: bool = False,
        group: ProcessGroup | None = None,
    ) -> SurveyResult:
        """Detect, aggregate, and write the outputs. An interrupted job resumes.

        Args:
            detector: The detector to run.
            show_progress: Whether to print progress, and the files that could not be read.
            group: The processes that share the job. All get the result, and rank 0 writes it.
        """
        group = group or ProcessGroup()
        self.check_outputs(detector.sources)
        with ExitStack() as stack:
            log = self._open_resume_log(stack, detector, group)
            if show_progress and log and log.is_resumed:
                print('Continuing an interrupted run', file=sys.stderr)
            files = self.detect_files(detector, JobCallback(log, show_progress, group))
            result = aggregate_results(
                detector.class_names,
                files,
                self.association,
                detector.score_thresholds,
                getattr(detector, 'default_score_thr', None),
            )
            result.notes[:0] = _describe_reviewed_images(detector)
            if not group.is_main_process:
                return result
            for failure in result.failures if show_progress else ():
                print(f'error: {failure}', file=sys.stderr)
            if result.labels.images:
                self.write_outputs(result, detector.bands)
            # After a partial failure, the log spares a rerun the files that succeeded.
            if log and not (result.failures and result.labels.images):
                log.delete_files()
        return result

    def detect_files(
        self, detector: DetectorProtocol, callback: JobCallback | None = None
    ) -> dict[Path, FileResult]:
        """Return the result of each input, for ``aggregate_results``."""
        file_detector = FileDetector(
            detector, self.association, self.frame_step, self.visualization_paths
        )
        return file_detector.detect_files(self.inputs, callback or JobCallback())

    def check_outputs(self, inputs: Sequence[Path]) -> None:
        """Raise ``InputError`` if an output would replace one of ``inputs`` or a foreign file."""
        for path in self.out:
            check_result_path(path, inputs, self.overwrite)
        if self.report:
            check_output(self.report, ('.html',), inputs, self.overwrite)
        if self.crossings_path:
            check_output(self.crossings_path, ('.csv',), inputs, self.overwrite)
        visualizations = {path.resolve() for path in self.visualization_paths.values()}
        if conflicts := visualizations.intersection(path.resolve() for path in inputs):
            raise InputError(f'{min(conflicts)}: is an input too. Choose another --show-dir')

    def write_outputs(self, result: SurveyResult, bands: Bands) -> None:
        """Write all outputs but the annotated images, and add them to ``result.written``."""
        self.check_outputs(())  # A file may have been edited during detection.
        if any(path.suffix.lower() in MAP_SUFFIXES for path in self.out):
            _warn_of_missing_geometries(result)
        for path in self.out:
            result.written.extend(write_result(path, result))
        if self.crossings_path:
            write_crossings(self.crossings_path, result.crossing_events)
            result.written.append(self.crossings_path)
        if self.report:
            write_report(self.report, result, bands)
            result.written.append(self.report)
        for path, frames in groupby(result.labels.images, key=lambda image: image.path):
            if is_video(path) and (video_path := self.visualization_paths.get(path)):
                save_annotated_video(video_path, [*frames], result.labels.classes, self.frame_step)
                result.written.append(video_path)

    def _open_resume_log(
        self, stack: ExitStack, detector: DetectorProtocol, group: ProcessGroup
    ) -> ResumeLog | None:
        """Lock the outputs and open the log beside the first, until ``stack`` is closed."""
        if not self.out:
            return None

        def lock_outputs(jobs: list[list[Path]]) -> list[None]:
            for path in {path.absolute() for paths in jobs for path in paths}:
                stack.enter_context(lock_output(path))
            return [None] * len(jobs)

        # A single job, so rank 0 takes the locks, and the others wait for its success or error.
        group.distribute_jobs([self.out], lock_outputs)
        log_path = self.out[0].with_name(f'.{self.out[0].name}.unfinished')
        settings = f'{detector.fingerprint} {self.association is not None}'
        return stack.enter_context(ResumeLog(log_path, settings, group.rank))

    def _check_settings(self, videos: Sequence[Path]) -> None:
        mot_path = next((path for path in self.out if path.suffix.lower() == MOT_SUFFIX), None)
        if mot_path and not (self.association and len(videos) == len(self.inputs) == 1):
            raise InputError(
                f'MOT output {mot_path} requires exactly one input video and tracking; got '
                f'{len(videos)} videos, {len(self.inputs) - len(videos)} images, '
                f'link={self.association is not None}'
            )
        if self.association and self.association.regions and not videos:
            raise InputError('--line and --zone require a video; the inputs are all images')

    def _check_map_positions(self) -> None:
        """Raise ``InputError`` if no input has a map position."""
        reasons = {}
        for path in self.inputs:
            if (reason := self._explain_missing_position(path)) is None:
                return
            reasons[path] = reason
        raise InputError(
            f'{self.inputs[0]}: has no map position, which GeoJSON and GeoPackage need '
            f'({reasons[self.inputs[0]]}). Write .json or .csv instead'
        )

    def _explain_missing_position(self, path: Path) -> str | None:
        if is_video(path):
            is_located = self.association and has_telemetry(path)
            return None if is_located else 'a video needs tracking, and a DJI .SRT file beside it'
        try:
            with open_image(path) as raster:
                if raster.georeference:
                    return None
            if self.association:
                read_camera_pose(path, self.association.overrides)
                return None
        except MissingPositionError:
            pass
        except CameraMetadataError as error:
            return str(error)
        except InputError:
            return None  # The error is reported when the file is opened.
        return 'a photo needs GPS tags and linking, and a world file needs a .prj file beside it'


def _warn_of_missing_geometries(result: SurveyResult) -> None:
    images = (image for image in result.objects.images if image.boxes)
    if paths := dict.fromkeys(i.path for i in images if not result.get_georeference(i)):
        text = (
            f'The objects in {format_count(len(paths), "file")} have no map position, so their '
            f'features have no geometry: {format_names(path.name for path in paths)}'
        )
        result.notes.append(text)
        result.warnings.append(text)


def _describe_reviewed_images(detector: DetectorProtocol) -> list[str]:
    """Return a note if a few-shot detector's examples are an earlier result."""
    support_set = getattr(detector, 'examples', None)
    if not (count := sum(image.reviewed for image in support_set.images) if support_set else 0):
        return []
    return [
        f'The examples are an earlier result, with {format_count(count, "image")} treated as '
        'reviewed: the boxes there are kept, and a class gains boxes there only after you draw a '
        'new one.'
    ]
