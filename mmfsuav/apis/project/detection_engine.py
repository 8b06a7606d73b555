"""Run the detector on whatever part of a project is not current, and store the detections."""

import hashlib
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import shapely

from mmfsuav.apis.project.annotation_store import AnnotationStore, Support
from mmfsuav.apis.project.detection_store import (
    CountStatus,
    DetectionStore,
    ImageDetections,
    to_polygon,
)
from mmfsuav.apis.project.detector_cache import DetectorCache
from mmfsuav.apis.project.records import ImageRef
from mmfsuav.errors import InputError
from mmfsuav.fileio.images import ArrayRaster, Bands, Raster, Video, open_image
from mmfsuav.fileio.images.loader import wrap_video_frame
from mmfsuav.fileio.images.video import is_video
from mmfsuav.inference import TileCallback
from mmfsuav.structures import Boxes, Window
from mmfsuav.survey.resume_log import ResumeLog

_BLOCK_SIZE_IN_OBJECTS = 20
_MIN_BLOCK_SIZE, _MAX_BLOCK_SIZE = 768, 3072
_MAX_VIEWPORT_BLOCKS = 24


class DetectionCanceledError(Exception):
    """A callback stopped the detection. The finished tiles are kept."""


class _ProgressCallback(TileCallback):
    """Report the completed fraction of one image, and delegate storage to ``resume_log``."""

    def __init__(self, report: Callable[[float], object], resume_log: TileCallback) -> None:
        self._report, self._resume_log = report, resume_log
        self._done_count = self._total_count = 0

    def add_total(self, tile_count: int) -> None:
        self._total_count += tile_count

    def load_tile_result(self, tile_name: str) -> Boxes | None:
        if (boxes := self._resume_log.load_tile_result(tile_name)) is not None:
            self._done_count, self._total_count = self._done_count + 1, self._total_count + 1
        return boxes

    def save_tile_result(self, tile_name: str, boxes: Boxes) -> None:
        self._resume_log.save_tile_result(tile_name, boxes)
        self._done_count += 1
        if self._done_count < self._total_count:
            self._report(self._done_count / self._total_count)


class DetectionEngine:
    """Detect in whole files, or in the blocks of a large image that the user needs first.

    Args:
        directory: The project directory, which holds the stored detections.
        inputs: The image and video files.
        annotations: The source of the detector's examples.
        detectors: Provides the fitted detector.
        open_cached: Opens an image that is likely to be needed again.
        frame_step: Detect in every ``frame_step``-th frame of a video.
        bands: The bands to read.
    """

    def __init__(
        self,
        directory: Path,
        inputs: Sequence[Path],
        annotations: AnnotationStore,
        detectors: DetectorCache,
        *,
        open_cached: Callable[[ImageRef], Raster],
        to_relative_path: Callable[[Path], str],
        frame_step: int,
        bands: Bands,
    ) -> None:
        self._directory, self._annotations, self._detectors = directory, annotations, detectors
        self._open_cached, self._frame_step, self._bands = open_cached, frame_step, bands
        self._relative_paths = {path: to_relative_path(path) for path in inputs}
        self._model_digest = hashlib.sha256(detectors.fingerprint.encode()).hexdigest()[:16]
        self._fitted_class_ids: set[str] = set()
        self._lock = threading.Lock()
        self.store = DetectionStore(directory / '.detections.sqlite')
        self.file_versions: dict[Path, str] = {}
        self.is_model_loaded = False

    def refresh_file_versions(self) -> None:
        """Invalidate the detections of the files that have been modified or removed."""
        versions = {}
        for path in self._relative_paths:
            try:
                status = path.stat()
                frame_step = self._frame_step if is_video(path) else 1
                versions[path] = f'{status.st_size}:{status.st_mtime_ns}:{frame_step}'
            except OSError:
                versions[path] = 'missing'
        if versions != self.file_versions:
            self.file_versions = versions
            self.store.revision += 1

    def get_support_key(self, support: Support | None = None) -> str:
        """Return the key of the model and ``support``, by default the current annotations."""
        return f'{self._model_digest}:{(support or self._annotations.support).digest[:32]}'

    def get_detections(self, image_ref: ImageRef) -> ImageDetections:
        """Return the stored detections of an image, which may be stale or empty."""
        if (relative_path := self._relative_paths.get(image_ref.path)) is None:
            return ImageDetections()
        return self.store.get(relative_path, image_ref.frame, self.file_versions[image_ref.path])

    def get_status(self) -> CountStatus:
        """Return the least current status of any readable file."""
        support, support_key = self._annotations.support, self.get_support_key()
        statuses = {
            self.get_detections(ImageRef(path)).get_status(support_key)
            for path in self._relative_paths
        }
        if not support.class_ids or CountStatus.PARTIAL in statuses:
            return CountStatus.PARTIAL
        return CountStatus.STALE if CountStatus.STALE in statuses else CountStatus.CURRENT

    def detect_in_region(
        self,
        image_ref: ImageRef,
        shape: shapely.Geometry | None,
        should_cancel: Callable[[], bool],
        is_viewport: bool,
    ) -> None:
        """Bring the detections in ``shape`` up to date, from its center outward.

        Args:
            image_ref: The image. A small one is searched whole.
            shape: The region in pixels, or None for the whole image.
            should_cancel: Polled between steps. If true, ``DetectionCanceledError`` is raised.
            is_viewport: Whether to limit the number of blocks, and to start a new class with a
                quick preview fit.
        """

        def raise_if_canceled(fraction: float = 0) -> None:
            if should_cancel():
                raise DetectionCanceledError

        with self._lock:
            support = self._annotations.support
            support_key, stored = self.get_support_key(support), self.get_detections(image_ref)
            if not support.class_ids or stored.support_key == support_key or stored.failure:
                return
            with self._record_failure(image_ref), self._open_cached(image_ref) as raster:
                windows = _select_windows(raster, shape, support, stored, is_viewport)
                windows = [w for w in windows if not w or stored.blocks.get(w) != support_key]
                callback = _ProgressCallback(raise_if_canceled, TileCallback())
                detect = partial(self._detect, image_ref, raster, support, callback)
                new_class_ids = set(support.class_ids) - self._fitted_class_ids - set(stored.boxes)
                if is_viewport and windows and new_class_ids:
                    detect(windows[0], is_preview=True)
                for window in windows:
                    raise_if_canceled()
                    self._encode_support(support, should_cancel)
                    detect(window)

    def detect_all(self, progress_callback: Callable[[float], object]) -> None:
        """Search every file that is not current. See ``Project.search_all``."""
        with self._lock:
            support = self._annotations.support
            if not support.class_ids:
                raise InputError('There is no annotation to search for; annotate an object first')
            support_key = self.get_support_key(support)
            # Current files come first, for the progress. New ones precede stale ones, for a total.
            ranks = {support_key: 0, None: 1}
            paths = sorted(
                self._relative_paths,
                key=lambda path: ranks.get(self.get_detections(ImageRef(path)).support_key, 2),
            )
            max_fraction = 0.0

            def report(index: int, fraction: float) -> None:
                nonlocal max_fraction
                max_fraction = max(max_fraction, (index + fraction) / len(paths))
                progress_callback(max_fraction)

            def poll(index: int) -> bool:
                report(index, 0)
                return False

            with ResumeLog(self._directory / '.searched', support_key) as resume_log:
                is_encoded = False
                for index, path in enumerate(paths):
                    if self.get_detections(ImageRef(path)).support_key == support_key:
                        continue
                    if not is_encoded:
                        if index:  # The skipped files are complete.
                            report(index, 0)
                        self._encode_support(support, partial(poll, index))
                        is_encoded = True
                    self._detect_in_file(path, support, resume_log, partial(report, index))
                    report(index, 1)
            resume_log.delete_files()

    def _encode_support(self, support: Support, should_cancel: Callable[[], bool]) -> None:
        if not self._detectors.encode_support(support.annotation_set, should_cancel):
            raise DetectionCanceledError
        self._fitted_class_ids = set(support.class_ids)

    def _detect_in_file(
        self, path: Path, support: Support, resume_log: ResumeLog, report: Callable[[float], object]
    ) -> None:
        support_key = self.get_support_key(support)
        if not is_video(path):
            with self._record_failure(ImageRef(path)), open_image(path, self._bands) as raster:
                resume_log.set_current_image(path, None)
                self._detect(ImageRef(path), raster, support, _ProgressCallback(report, resume_log))
            return
        has_frames = False
        with self._record_failure(ImageRef(path)), Video(path) as video:
            for frame in video.iter_frames(self._frame_step):
                image_ref, has_frames = ImageRef(path, frame.index), True
                if self.get_detections(image_ref).support_key != support_key:
                    raster = wrap_video_frame(path, frame.pixels, self._bands)
                    self._detect(image_ref, raster, support, TileCallback())
                    report(frame.index / max(video.frame_count, frame.index + 1))
        # The frames before a corrupt one still count, and the result names the error.
        if has_frames or not self.get_detections(ImageRef(path)).failure:
            detections = ImageDetections(self.file_versions[path], support_key=support_key)
            self._put(ImageRef(path), detections)

    @contextmanager
    def _record_failure(self, image_ref: ImageRef) -> Iterator[None]:
        """Store an error that names the file as its failure. An error of the model propagates."""
        try:
            yield
        except InputError as error:
            if image_ref.path.name not in str(error):
                raise
            file_version = self.file_versions.get(image_ref.path, '')
            self._put(image_ref, ImageDetections(file_version, failure=str(error)))

    def _detect(
        self,
        image_ref: ImageRef,
        raster: Raster,
        support: Support,
        callback: TileCallback,
        window: Window | None = None,
        is_preview: bool = False,
    ) -> None:
        stored = self.get_detections(image_ref)
        detector = self._detectors.get_detector(support.annotation_set, is_preview)
        self.is_model_loaded = True
        offset = 0, 0
        if window:
            context = _add_margin(window, raster)
            resolution, offset = raster.resolution, context[:2]
            raster = ArrayRaster(raster.read(context))
            raster.resolution = resolution
        predict = detector.predict_raster if image_ref.frame is None else detector.predict_frame
        detections = predict(raster, callback)
        # The current annotations are merged in when the detections are read.
        if image_ref in {(image.path, image.frame) for image in support.annotation_set.images}:
            detections = detections[~detections.marked]
        rows = np.c_[detections.corners + np.tile(offset, 2), detections.scores]
        boxes = {key: rows[detections.labels == i] for i, key in enumerate(support.class_ids)}
        support_key = 'preview' if is_preview else self.get_support_key(support)
        if window:
            self._put(image_ref, stored.replace_block(window, boxes, support_key))
        else:
            self._put(image_ref, ImageDetections(stored.file_version, boxes, support_key))

    def _put(self, image_ref: ImageRef, detections: ImageDetections) -> None:
        if (relative_path := self._relative_paths.get(image_ref.path)) is None:
            return
        if image_ref.frame is not None:
            video = self.get_detections(ImageRef(image_ref.path))
            if video.support_key and video.support_key != detections.support_key:
                self.store.put(relative_path, None, video._replace(support_key=''))
        self.store.put(relative_path, image_ref.frame, detections)


def _select_windows(
    raster: Raster,
    shape: shapely.Geometry | None,
    support: Support,
    stored: ImageDetections,
    is_viewport: bool,
) -> Iterable[Window | None]:
    """Return the blocks that ``shape`` touches, nearest to its center first, or [None] for all.

    The blocks lie on a fixed grid, so that panning and refitting reuse the cached features.
    """
    sizes = [box.size for image in support.annotation_set.images for box in image.boxes]
    ratio = _BLOCK_SIZE_IN_OBJECTS * float(np.median(sizes)) / _MIN_BLOCK_SIZE
    size = min(_MIN_BLOCK_SIZE * 2 ** max(round(math.log2(ratio)), 0), _MAX_BLOCK_SIZE)
    # After a search of the whole image, it is the features of its tiles that are cached.
    max_block_count = 2 if stored.support_key is None else _MAX_VIEWPORT_BLOCKS
    if raster.width * raster.height <= max_block_count * size**2:
        return [None]
    image_area = shapely.box(0, 0, raster.width, raster.height)
    shape = image_area if shape is None else shape & image_area
    if shape.is_empty:
        return []
    x1, y1, x2, y2 = shape.bounds
    blocks = [
        Window(left, top, min(size, raster.width - left), min(size, raster.height - top))
        for top in range(int(y1) // size * size, math.ceil(y2), size)
        for left in range(int(x1) // size * size, math.ceil(x2), size)
    ]
    polygons = np.array(list(map(to_polygon, blocks)))
    order = np.argsort(shapely.distance(shapely.centroid(polygons), shape.centroid), kind='stable')
    order = order[shapely.intersects(polygons, shape)[order]]
    return [blocks[index] for index in order[: _MAX_VIEWPORT_BLOCKS if is_viewport else None]]


def _add_margin(window: Window, raster: Raster) -> Window:
    """Expand a block so that the objects centered in it are not truncated."""
    margin = max(window.width, window.height, _MIN_BLOCK_SIZE) // 12
    left, top = max(window.left - margin, 0), max(window.top - margin, 0)
    right = min(window.left + window.width + margin, raster.width)
    bottom = min(window.top + window.height + margin, raster.height)
    return Window(left, top, right - left, bottom - top)
