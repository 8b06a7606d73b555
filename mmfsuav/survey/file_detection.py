"""Running a detector on each of a job's files."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Protocol

from tqdm import tqdm

from mmfsuav.errors import InputError
from mmfsuav.fileio.images import Bands, Raster, Video, open_image, read_image_size
from mmfsuav.fileio.images.camera_metadata import read_camera_pose
from mmfsuav.fileio.images.camera_pose import CameraMetadataError
from mmfsuav.fileio.images.loader import wrap_video_frame
from mmfsuav.fileio.images.video import Frame, is_video
from mmfsuav.inference import TileCallback
from mmfsuav.structures import AnnotatedImage, Box
from mmfsuav.survey.association_config import AssociationConfig
from mmfsuav.survey.duplicates import find_duplicates
from mmfsuav.survey.file_result import FileResult
from mmfsuav.survey.job_callback import JobCallback
from mmfsuav.survey.registration.keypoints import KEYPOINT_IMAGE_SIZE, Keypoints, find_tie_points
from mmfsuav.survey.tracking import detect_in_video
from mmfsuav.utils.prefetch import prefetch_items
from mmfsuav.visualization.annotated_media import MAX_VISUALIZATION_SIZE, save_annotated_image
from mmfsuav.visualization.boxes import draw_overview

# The tiles of a larger image are distributed over the processes. Other files are not split.
_LARGE_IMAGE_PIXELS = 5000**2


class DetectorProtocol(Protocol):
    """What a job needs of a detector.

    Its ``default_score_thr`` and ``examples`` are reported too, if it has those attributes.
    """

    bands: Bands
    class_names: tuple[str, ...]

    @property
    def score_thresholds(self) -> Mapping[str, float]: ...

    @property
    def sources(self) -> tuple[Path, ...]: ...

    @property
    def fingerprint(self) -> str: ...

    def predict_raster(self, raster: Raster, callback: TileCallback, /) -> Iterable[Box]: ...

    def predict_frame(self, raster: Raster, callback: TileCallback, /) -> Iterable[Box]: ...


class FileDetector:
    """Produces the ``FileResult`` of each input.

    Args:
        detector: The detector to run.
        association: The settings for linking, or None to collect nothing for it.
        frame_step: Every frame of a video with an index that is a multiple of this is processed.
        visualization_paths: Where to save an annotated copy, for the images that need one.
    """

    def __init__(
        self,
        detector: DetectorProtocol,
        association: AssociationConfig | None,
        frame_step: int,
        visualization_paths: Mapping[Path, Path],
    ) -> None:
        self.detector, self.association, self.frame_step = detector, association, frame_step
        self.visualization_paths = visualization_paths

    def detect_files(self, paths: Sequence[Path], callback: JobCallback) -> dict[Path, FileResult]:
        """Process ``paths`` together with the other processes of ``callback.group``."""
        group = callback.group
        large_paths = [path for path in paths if group.world_size > 1 and _is_large_image(path)]
        detect_paths = partial(self._detect_paths, needs_fingerprint=len(paths) > 1)
        files = dict(zip(large_paths, detect_paths(callback, large_paths), strict=True))
        other_paths = [path for path in paths if path not in files]
        if group.world_size > 1:
            callback = JobCallback(callback.log, callback.show_progress)
        other_files = group.distribute_jobs(other_paths, partial(detect_paths, callback))
        files.update(zip(other_paths, other_files, strict=True))
        files = {path: files[path] for path in paths}
        for path, original in find_duplicates(files, self.detector.bands).items():
            files[path] = files[path]._replace(duplicate_of=original, keypoints=None)
        return _match_keypoints(files)

    def _detect_paths(
        self, callback: JobCallback, paths: list[Path], needs_fingerprint: bool
    ) -> list[FileResult]:
        hide_progress = callback.hide_progress if len(paths) > 1 else True
        with prefetch_items(self._open_file(path, callback) for path in paths) as sources:
            items = tqdm(
                zip(paths, sources, strict=True),
                total=len(paths),
                unit='file',
                disable=hide_progress,
            )
            return [
                self._detect_file(path, source, callback, needs_fingerprint)
                for path, source in items
            ]

    def _open_file(self, path: Path, callback: JobCallback) -> Raster | Video | InputError:
        try:
            if is_video(path):
                return Video(path)
            raster = open_image(path, self.detector.bands)
            if not (callback.log and callback.log.has_results(path)):
                raster.decode_pixels()
        except InputError as error:
            return error
        return raster

    def _detect_file(
        self,
        path: Path,
        source: Raster | Video | InputError,
        callback: JobCallback,
        needs_fingerprint: bool,
    ) -> FileResult:
        if isinstance(source, InputError):
            return FileResult([], str(source))
        try:
            with source:
                if isinstance(source, Video):
                    return self._detect_video(source, callback)
                file = self._detect_image(path, source, callback)
                return file._replace(fingerprint=source.fingerprint) if needs_fingerprint else file
        except InputError as error:
            return FileResult([], str(error))

    def _detect_image(self, path: Path, raster: Raster, callback: JobCallback) -> FileResult:
        callback.set_current_image(path, None)
        boxes = tuple(self.detector.predict_raster(raster, callback))
        if path in self.visualization_paths and callback.group.is_main_process:
            image = draw_overview(raster, boxes, self.detector.class_names, MAX_VISUALIZATION_SIZE)
            save_annotated_image(self.visualization_paths[path], image)
        images = [AnnotatedImage(path, raster.width, raster.height, boxes)]
        if raster.georeference or not self.association:
            return FileResult(images, georeference=raster.georeference)
        try:
            pose = read_camera_pose(path, self.association.overrides)
        except CameraMetadataError as error:
            # The traceback would keep the decoded pixels alive.
            return FileResult(images, pose_error=error.with_traceback(None))
        keypoints = Keypoints.from_image(*raster.read_overview(KEYPOINT_IMAGE_SIZE))
        return FileResult(images, pose=pose, keypoints=keypoints)

    def _detect_video(self, video: Video, callback: JobCallback) -> FileResult:
        detector = self.detector
        predict = detector.predict_frame if self.association else detector.predict_raster

        def detect_frame(frame: Frame) -> Iterable[Box]:
            callback.set_current_image(video.path, frame.index)
            return predict(wrap_video_frame(video.path, frame.pixels, detector.bands), callback)

        frames, motion, failure = detect_in_video(
            video,
            detect_frame,
            frame_step=self.frame_step,
            track=self.association is not None,
            hide_progress=callback.hide_progress,
        )
        return FileResult(frames, failure, motion=motion)


def _match_keypoints(files: dict[Path, FileResult]) -> dict[Path, FileResult]:
    """Replace each photo's keypoints with its tie points."""
    keypoints = {path: file.keypoints for path, file in files.items() if file.keypoints}
    poses = {path: pose for path in keypoints if (pose := files[path].pose)}
    return files | {
        path: files[path]._replace(keypoints=None, tie_points=tie_points)
        for path, tie_points in find_tie_points(poses, keypoints).items()
    }


def _is_large_image(path: Path) -> bool:
    with suppress(InputError):  # The error is reported when the file is opened.
        return not is_video(path) and math.prod(read_image_size(path)) > _LARGE_IMAGE_PIXELS
    return False
