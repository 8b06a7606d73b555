"""Annotate, correct and count incrementally: everything that ``mmfsuav app`` does."""

import hashlib
import os
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from cachetools import LRUCache

from mmfsuav.apis.detector import PathLike, to_path_list
from mmfsuav.apis.project import saving
from mmfsuav.apis.project.annotation_store import AnnotationStore
from mmfsuav.apis.project.count_audit import CountAudit
from mmfsuav.apis.project.detection_engine import DetectionEngine
from mmfsuav.apis.project.detection_store import CountStatus, ImageDetections, to_polygon
from mmfsuav.apis.project.detector_cache import MIN_SCORE, DetectorCache
from mmfsuav.apis.project.directory import find_project_directory
from mmfsuav.apis.project.edit_log import FORMAT_VERSION, LOG_FILE_NAME, EditLog
from mmfsuav.apis.project.image_registry import ImageRegistry, compute_sampled_checksum
from mmfsuav.apis.project.migration import migrate_format_1
from mmfsuav.apis.project.plot_area import PlotArea, measure_plot
from mmfsuav.apis.project.plots import Plot, PlotCount, PlotStore
from mmfsuav.apis.project.records import PARSERS, ImageRef
from mmfsuav.apis.project.survey_geometry import SurveyGeometry
from mmfsuav.apis.project.threshold import fit_threshold
from mmfsuav.apis.project.tile_cache import RasterCache, get_image_size
from mmfsuav.errors import InputError, log_warning
from mmfsuav.fileio.annotations import SupportImage, SupportSet
from mmfsuav.fileio.images import Raster, Video
from mmfsuav.fileio.images.video import is_video
from mmfsuav.fileio.results.survey_result import SurveyResult
from mmfsuav.inference.annotation_override import apply_annotations
from mmfsuav.structures import AnnotatedImage, Box, Boxes, Window, normalize_class_name
from mmfsuav.survey.aggregation import aggregate_results
from mmfsuav.survey.association_config import AssociationConfig
from mmfsuav.survey.file_result import FileResult
from mmfsuav.survey.inputs import find_inputs


class Project(AbstractContextManager['Project']):
    """A thread-safe annotation project. Every edit is on disk before it takes effect.

    Args:
        inputs: Images, videos or directories of them, which are only read.
        directory: The project directory. By default ``NAME.mmfsuav`` beside the first input, or the
            project that belonged to that input before it was renamed.
        frame_step, height, pitch, fov: As for ``Detector.survey``.
        score_thr: As for ``Detector``. It applies to each class until ``marks.set_threshold``.
        options: Other keyword arguments of ``FewShotDetector``.

    Attributes:
        pictures: The images, and about one frame per second of each video.
        marks: The classes and annotations.
        plots: The plots.
        checks: The count audits.
        log: Undoes the edits of those three.
    """

    def __init__(
        self,
        inputs: PathLike | Iterable[PathLike],
        directory: PathLike | None = None,
        *,
        frame_step: int = 1,
        height: float | None = None,
        pitch: float | None = None,
        fov: float | None = None,
        score_thr: float | Mapping[str, float] | None = None,
        **options: Any,
    ) -> None:
        self.arguments = [Path(os.path.abspath(path)) for path in to_path_list(inputs)]
        self.inputs = find_inputs(self.arguments)
        self.options: dict[str, Any] = dict(
            options, frame_step=frame_step, height=height, pitch=pitch, fov=fov
        )
        self.frame_step, self.bands = frame_step, options.get('bands')
        self.association = AssociationConfig(height, pitch=pitch, fov=fov)
        self._geometry = SurveyGeometry(self.inputs, frame_step, self.association, self.bands)
        self._initial_thresholds = _parse_thresholds(score_thr)
        self.rasters = RasterCache()
        self.detectors = DetectorCache(self.rasters.open_image, **options)
        if directory is None:
            self.directory, self.directory_warnings = find_project_directory(
                self.arguments[0], self.inputs
            )
        else:
            self.directory, self.directory_warnings = (
                Path(os.path.abspath(to_path_list(directory)[0])),
                [],
            )

        self._visible: dict[ImageRef, tuple[tuple[Any, ...], Boxes]] = {}
        self._thresholds: tuple[object, dict[str, float]] = None, {}
        self._result: tuple[object, SurveyResult | None] = None, None
        self._population: tuple[object, str] = None, ''
        self._plot_areas, self._plot_lock = LRUCache[object, PlotArea](1 << 14), threading.Lock()
        with ExitStack() as cleanup:
            self.log = EditLog(self.directory / LOG_FILE_NAME)
            cleanup.callback(self.log.close)
            self.files = ImageRegistry(self.log, self.inputs, self.open_image)
            self.marks = AnnotationStore(self.log, self.files)
            self.plots = PlotStore(self.log, self.files, self.open_image)
            self.checks = CountAudit(self.log, self.files, self.marks, self._get_population)
            self.engine = DetectionEngine(
                self.directory,
                self.inputs,
                self.marks,
                self.detectors,
                open_cached=self.open_image,
                to_relative_path=self.files.to_relative_path,
                frame_step=frame_step,
                bands=self.bands,
            )
            cleanup.callback(self.engine.store.close)
            self._load_log()
            self.pictures = [ref for path in self.inputs for ref in self._list_image_refs(path)]
            self._cleanup = cleanup.pop_all()
        for warning in self.list_warnings():
            log_warning(warning)

    def __exit__(self, *exception_info: object) -> None:
        self._cleanup.close()

    @property
    def revision(self) -> tuple[int, int, int]:
        """Changes whenever an entry, a file or a detection does."""
        return self.log.revision, self.files.revision, self.engine.store.revision

    @property
    def is_searched(self) -> bool:
        """Whether every file has been searched with the current annotations."""
        return self.engine.get_status() is CountStatus.CURRENT

    def refresh_files(self) -> None:
        """Notice the files that have been modified, replaced or removed since the last call."""
        self.engine.refresh_file_versions()
        self.files.refresh()

    def list_warnings(self) -> list[str]:
        """Return a sentence for each annotated file that is missing or has changed."""
        return [*self.directory_warnings, *map(str, self.files.list_issues())]

    def open_image(self, image_ref: ImageRef) -> Raster:
        """Open an image or frame through the cache, for use in a ``with`` block."""
        return self.rasters.open_image(image_ref.path, self.bands, image_ref.frame)

    def get_display_name(self, image_ref: ImageRef) -> str:
        """Return the path below the input directory, and the frame index of a video."""
        path, frame = image_ref
        roots = (root for root in self.arguments if path != root and path.is_relative_to(root))
        root = next(roots, None)
        name = (
            str(path.relative_to(root.parent if len(self.arguments) > 1 else root))
            if root
            else path.name
        )
        return name if frame is None else f'{name}, frame {frame}'

    def get_thresholds(self) -> dict[str, float]:
        """Return the score threshold of each class.

        It is the first of: the value from ``marks.set_threshold``, the ``score_thr`` argument, and
        the model's default fitted to the review answers.
        """
        with self.log.lock:
            if self._thresholds[0] != (revision := self.revision[:2]):
                self._thresholds = (
                    revision,
                    {
                        name: max(self._compute_threshold(name), MIN_SCORE)
                        for name in self.marks.classes
                    },
                )
            return self._thresholds[1]

    def get_status(self, image_ref: ImageRef, shape: shapely.Geometry | None = None) -> CountStatus:
        """Return whether the detections of an image, or of its region ``shape``, are current."""
        detections = self.engine.get_detections(image_ref)
        if not self.marks.support.class_ids and not detections.failure:
            return CountStatus.PARTIAL
        if shape is None and detections.blocks:
            with suppress(InputError):
                shape = shapely.box(0, 0, *get_image_size(image_ref.path))
        return detections.get_status(self.engine.get_support_key(), shape)

    def detect_in_viewport(
        self,
        image_ref: ImageRef,
        viewport: Window | None = None,
        should_cancel: Callable[[], bool] = lambda: False,
    ) -> None:
        """Update the detections of one image, or of a large one around the center of ``viewport``.

        Raises:
            DetectionCanceledError: ``should_cancel()`` became true.
        """
        shape = to_polygon(viewport) if viewport else None
        self.engine.detect_in_region(image_ref, shape, should_cancel, is_viewport=True)

    def detect_in_plots(self, should_cancel: Callable[[], bool] = lambda: False) -> None:
        """Update the detections in every plot. It is canceled as ``detect_in_viewport`` is."""
        for plot in self.plots.list_plots():
            if self.get_status(plot.image_ref, plot.shape) is not CountStatus.CURRENT:
                self.engine.detect_in_region(plot.image_ref, plot.shape, should_cancel, False)

    def search_all(self, watch: Callable[[float], object] = lambda fraction: None) -> None:
        """Run the detector on every input that is not current.

        Args:
            watch: Receives the completed fraction in [0, 1], and may raise to cancel. The next
                call resumes from the finished tiles, also after a restart.
        """
        self.refresh_files()
        self.engine.detect_all(watch)

    def get_detections(
        self,
        image_ref: ImageRef,
        min_score: float | None = None,
        source: ImageDetections | None = None,
    ) -> list[Box]:
        """Return the detections that match no annotation, by descending score.

        Args:
            image_ref: The image or frame.
            min_score: The lowest score to return. By default, each class's threshold.
            source: An earlier value of ``engine.get_detections``, to use in place of the latest.
        """
        boxes, classes = self._get_visible_boxes(image_ref, min_score, source)
        return list(boxes.iter_boxes(classes))

    def get_counted_boxes(
        self,
        image_ref: ImageRef,
        min_score: float | None = None,
        source: ImageDetections | None = None,
    ) -> list[Box]:
        """Return the positive annotations, followed by ``get_detections``."""
        annotations = (a.box for a in self.marks.list_annotations(image_ref) if not a.rejected)
        boxes = [box._replace(score=1.0, marked=True) for box in annotations]
        return boxes + self.get_detections(image_ref, min_score, source)

    def count_objects(
        self, image_ref: ImageRef, source: ImageDetections | None = None
    ) -> Counter[str]:
        """Return the number of ``get_counted_boxes`` of each class."""
        boxes, classes = self._get_visible_boxes(image_ref, source=source)
        counts = Counter(
            a.box.name for a in self.marks.list_annotations(image_ref) if not a.rejected
        )
        counts.update(dict(zip(classes, np.bincount(boxes.labels).tolist(), strict=False)))
        return counts

    def iter_uncertain(self, max_distance: float = 1) -> Iterator[tuple[ImageRef, Box]]:
        """Yield the detections in ``pictures`` within ``max_distance`` of their threshold.

        The nearest to the threshold comes first.
        """
        image_refs, groups, distances = [], [], [np.zeros(0)]
        with self.log.lock:
            thresholds, classes = self.get_thresholds(), self.marks.support.annotation_set.classes
            class_thresholds = np.array([thresholds[name] for name in classes])
            for image_ref in self.pictures:
                if len(boxes := self._get_visible_boxes(image_ref, MIN_SCORE)[0]):
                    image_refs.append(image_ref)
                    groups.append(boxes)
                    distances.append(np.abs(boxes.scores - class_thresholds[boxes.labels]))
        starts, all_distances = np.cumsum([0, *map(len, groups)]), np.concatenate(distances)
        order = np.argsort(all_distances, kind='stable')
        for index in order[all_distances[order] <= max_distance]:
            group = int(np.searchsorted(starts, index, side='right')) - 1
            row = index - starts[group]
            yield image_refs[group], next(groups[group][row : row + 1].iter_boxes(classes))

    def doubtful(self, count: int = 1) -> list[tuple[ImageRef, Box]]:
        """Return the ``count`` unreviewed detections whose scores are nearest the threshold."""
        return [item for _, item in zip(range(count), self.iter_uncertain(), strict=False)]

    def result(self) -> SurveyResult | None:
        """Aggregate the latest detections with the current annotations and thresholds.

        Returns:
            None until every file has been searched once. While ``is_searched`` is false, the
            detections are those of earlier annotations.
        """
        if self.engine.get_status() is CountStatus.PARTIAL:
            return None
        if self._result[0] == (revision := self.revision):
            return self._result[1]
        files = self._geometry.get_file_results(self.engine.file_versions)
        with self.log.lock:
            revision, thresholds = self.revision, self.get_thresholds()
            classes = self.marks.support.annotation_set.classes
            for path, file_result in files.items():
                if failure := self.engine.get_detections(ImageRef(path)).failure:
                    files[path] = FileResult([], failure)
                else:
                    # The tracker also takes a frame's boxes below the threshold.
                    min_score = 0 if is_video(path) else None
                    images = [self._fill_image(image, min_score) for image in file_result.images]
                    files[path] = file_result._replace(images=images)
        thresholds = {name: thresholds[name] for name in classes}
        result = aggregate_results(
            classes, files, self.association, thresholds, self.detectors.default_threshold
        )
        self._result = revision, result
        return result

    def searched(self) -> list[AnnotatedImage]:
        """Return the images to sample a count audit from, with their low-score detections too."""
        if (result := self.result()) is None:
            raise InputError('Not every file has been searched; call search_all() first')
        if not can_audit(result):
            raise InputError(
                'A count in video or in overlapping photos cannot be checked, because its cells '
                'would show an object more than once'
            )
        return [self._fill_image(image, MIN_SCORE) for image in result.labels.images]

    def count_by_plot(self) -> list[PlotCount]:
        """Return each plot's counts from the latest detections, with its area and status."""
        plot_counts, centers = [], dict[ImageRef, tuple[np.ndarray, shapely.STRtree]]()
        for plot in self.plots.list_plots():
            status = self.get_status(plot.image_ref, plot.shape)
            if status is CountStatus.FAILED or (area := self._measure_plot(plot)) is None:
                plot_counts.append(PlotCount(plot, CountStatus.FAILED, None, None))
                continue
            if plot.image_ref not in centers:
                boxes = self.get_counted_boxes(plot.image_ref)
                points = np.reshape([box.corners for box in boxes], (-1, 2, 2)).mean(axis=1)
                names = np.array([box.name for box in boxes], object)
                centers[plot.image_ref] = names, shapely.STRtree(shapely.points(points))
            names, tree = centers[plot.image_ref]
            # The offset assigns a center on the border of two plots to exactly one of them.
            shape = shapely.transform(plot.shape, lambda points: points - (1e-6, 3e-6))
            counts = Counter(names[tree.query(shape, 'contains')])
            plot_counts.append(PlotCount(plot, status, counts, area))
        return plot_counts

    def save(self, formats: Sequence[str] | None = None, overwrite: bool = False) -> list[Path]:
        """Write the annotations, the results, the report and the plots' counts to ``directory``.

        Detections from earlier annotations are updated first.

        Args:
            formats: The suffixes of the result files. By default all that suit the inputs. If it
                is empty, only the annotations are written.
            overwrite: Also replace files that mmfsuav did not write, or that were modified since.

        Returns:
            The files written.
        """
        return saving.save_project(self, formats, overwrite)

    def _load_log(self) -> None:
        self.engine.refresh_file_versions()
        try:
            if self.log.format_version < FORMAT_VERSION:
                self.log.upgrade(
                    migrate_format_1(
                        self.log, self.files, self._get_population, self._iter_image_sizes
                    )
                )
            for entry_type, parse in PARSERS.items():
                for entry in self.log.get_entries(entry_type).values():
                    parse(entry)
        except (KeyError, TypeError, ValueError, shapely.errors.ShapelyError) as error:
            raise InputError(f'{self.log.path}: has a corrupt entry ({error!r})') from error
        self.files.refresh()

    def _iter_image_sizes(self) -> Iterator[tuple[int, int]]:
        for path in self.inputs:
            with suppress(InputError):
                yield get_image_size(path)

    def _get_population(self) -> str:
        """Return a digest of the inputs' content, which does not depend on their paths."""
        if self._population[0] is not (versions := self.engine.file_versions):
            checksums = []
            for path in self.inputs:
                with suppress(OSError):
                    checksums.append(compute_sampled_checksum(path))
            self._population = (
                versions,
                hashlib.sha256(ascii(sorted(checksums)).encode()).hexdigest(),
            )
        return self._population[1]

    def _list_image_refs(self, path: Path) -> list[ImageRef]:
        if not is_video(path):
            return [ImageRef(path)]
        frames = {
            a.image_ref.frame or 0
            for a in self.marks.list_annotations()
            if a.image_ref.path == path
        }
        # An unreadable video keeps its first frame, which reports the error when it is opened.
        with suppress(InputError), Video(path) as video:
            step = self.frame_step * max(round(video.frame_rate / self.frame_step), 1)
            frames.update(range(0, video.frame_count, step))
        return [ImageRef(path, frame) for frame in sorted({0, *frames})]

    def _compute_threshold(self, name: str) -> float:
        initial = self._initial_thresholds
        initial_threshold = initial.get(normalize_class_name(name), initial.get('*'))
        if (threshold := self.marks.thresholds.get(name, initial_threshold)) is not None:
            return threshold
        answers = [
            (annotation.review_score, not annotation.rejected)
            for annotation in self.marks.list_annotations()
            if annotation.box.name == name and annotation.review_score is not None
        ]
        return fit_threshold(answers, self.detectors.default_threshold)

    def _get_visible_boxes(
        self,
        image_ref: ImageRef,
        min_score: float | None = None,
        source: ImageDetections | None = None,
    ) -> tuple[Boxes, tuple[str, ...]]:
        """Return the detections that no annotation overrides, and the classes of their labels."""
        with self.log.lock:
            support, thresholds = self.marks.support, self.get_thresholds()
            annotations = self.marks.list_annotations(image_ref)
        classes = support.annotation_set.classes
        stored = (source or self.engine.get_detections(image_ref)).boxes
        key, boxes = self._visible.get(image_ref, ((None,), None))
        if boxes is None or key[0] is not stored or key[1:] != (support.class_ids, annotations):
            groups = [stored.get(class_id, np.zeros((0, 5))) for class_id in support.class_ids]
            rows = np.concatenate([np.zeros((0, 5)), *groups])
            labels = np.repeat(np.arange(len(groups)), np.array(list(map(len, groups)), int))
            boxes = Boxes.from_arrays(rows[:, :4], rows[:, 4], labels)
            if annotations and len(boxes):
                image = SupportImage(0, 0, '', tuple(a.to_support_box() for a in annotations), ())
                boxes = apply_annotations(boxes, image, SupportSet(classes, [image]))
                boxes = boxes[~boxes.marked]
            boxes = boxes[np.argsort(-boxes.scores, kind='stable')]
            self._visible[image_ref] = (stored, support.class_ids, annotations), boxes
        if min_score is None:
            min_scores = np.array([thresholds[name] for name in classes])[boxes.labels]
        return boxes[boxes.scores >= (min_scores if min_score is None else min_score)], classes

    def _fill_image(self, image: AnnotatedImage, min_score: float | None) -> AnnotatedImage:
        boxes = self.get_counted_boxes(ImageRef(image.path, image.frame), min_score)
        return image._replace(boxes=tuple(boxes))

    def _measure_plot(self, plot: Plot) -> PlotArea | None:
        key = plot.image_ref, self.engine.file_versions.get(plot.image_ref.path), plot.shape.wkb
        with self._plot_lock:
            if key not in self._plot_areas:
                with suppress(InputError), self.open_image(plot.image_ref) as raster:
                    self._plot_areas[key] = measure_plot(raster, plot.shape, self.association)
            return self._plot_areas.get(key)


def can_audit(result: SurveyResult) -> bool:
    """Return whether each object appears in one image only, so that cells can be summed."""
    has_frames = any(image.frame is not None for image in result.labels.images)
    return not has_frames and result.labels.counts() == result.counts()


def _parse_thresholds(score_thr: float | Mapping[str, float] | None) -> dict[str, float]:
    thresholds = score_thr if isinstance(score_thr, Mapping) else {'*': score_thr}
    for threshold in thresholds.values():
        if threshold is not None and not 0 <= threshold <= 1:
            raise InputError(f'score_thr must be between 0 and 1, got {threshold}')
    return {normalize_class_name(k): v for k, v in thresholds.items() if v is not None}
