"""Aggregation of the files' boxes into distinct objects.

Linking merges boxes, and every box that it leaves out of the total is reported with the reason.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from mmfsuav.fileio.images.camera_metadata import MissingPositionError
from mmfsuav.fileio.images.photo_georeference import PhotoGeoreference
from mmfsuav.fileio.results.survey_result import AnyGeoreference, SurveyResult
from mmfsuav.structures import AnnotatedImage, AnnotationSet, Box
from mmfsuav.structures.annotations import ResultInfo
from mmfsuav.structures.boxes import is_untruncated
from mmfsuav.survey.association_config import AssociationConfig
from mmfsuav.survey.file_result import FileResult
from mmfsuav.survey.photo_counting import count_photo_objects
from mmfsuav.survey.registration.raster_overlap import associate_across_rasters
from mmfsuav.survey.summary import Summary, format_count, format_names
from mmfsuav.survey.tracking import TrackingResult, track_videos

_NO_ORIENTATION = 'no yaw tag, and no match with another photo'


def aggregate_results(
    classes: tuple[str, ...],
    files: Mapping[Path, FileResult],
    association: AssociationConfig | None,
    score_thresholds: Mapping[str, float],
    default_score_threshold: float | None = None,
) -> SurveyResult:
    """Link the boxes that show one object, across frames, photos and rasters.

    Args:
        classes: The detector's classes.
        files: The result of each input. It is not modified.
        association: The settings for linking. With None, every box counts as an object.
        score_thresholds: Each class's threshold. Only video frames may have boxes below it.
        default_score_threshold: The model's own threshold, which is only recorded.

    Returns:
        The result, whose track ids are unique across all files.
    """
    aggregator = _Aggregator(classes, files)
    aggregator.handle_duplicates(exclude=association is not None)
    tracking = TrackingResult({}, {}, {}, [], {}, [])
    if association:
        tracking = aggregator.link_videos(association, score_thresholds)
        aggregator.link_photos(association)
        aggregator.link_rasters()
        aggregator.describe_links()
    images = [image for file_images in aggregator.images.values() for image in file_images]
    info = ResultInfo(dict(score_thresholds), default_score_threshold)
    return SurveyResult(
        labels=AnnotationSet(classes, images, result_info=info),
        objects=AnnotationSet(classes, aggregator.select_object_boxes(images), result_info=info),
        unlocated=aggregator.unlocated,
        score_thresholds=dict(score_thresholds),
        georeferences=aggregator.georeferences,
        frame_georeferences={
            key: PhotoGeoreference.from_pose(pose) for key, pose in tracking.poses.items()
        },
        group_counts=aggregator.summary.group_counts,
        crossings=tracking.crossing_counts,
        crossing_events=tracking.crossings,
        notes=aggregator.summary.notes,
        warnings=aggregator.summary.warnings,
        is_complete=aggregator.is_complete,
        failures=[file.failure for file in files.values() if file.failure],
        written=[],
    )


class _Aggregator:
    """The state of one aggregation. Each step assigns tracks in the files of one type."""

    def __init__(self, classes: Sequence[str], files: Mapping[Path, FileResult]) -> None:
        self.files = {path: file for path, file in files.items() if file.images}
        self.images = {path: file.images for path, file in self.files.items()}
        self.georeferences: dict[Path, AnyGeoreference] = {
            path: file.georeference for path, file in files.items() if file.georeference
        }
        self.summary = Summary(classes)
        self.track_scores: dict[int, float] = {}
        self.linked_paths = set[Path]()  # in which only boxes with a track count
        self.excluded_paths = set[Path]()  # in which no box counts
        self.unlocated: list[AnnotatedImage] = []
        self.is_complete = True

    def handle_duplicates(self, exclude: bool) -> None:
        originals = {path: file.duplicate_of for path, file in self.files.items()}
        duplicates = {path: original for path, original in originals.items() if original}
        if not duplicates:
            return
        names = format_names(
            f'{_get_distinct_name(path, original)} = {_get_distinct_name(original, path)}'
            for path, original in duplicates.items()
        )
        files = format_count(len(duplicates), 'duplicate file')
        if not exclude:
            self.summary.add_warning(f'{files} counted again, because of --no-link: {names}')
            return
        self.summary.notes.append(f'{files} not counted again: {names}')
        self.summary.add_excluded_boxes('boxes in duplicate files', self._list_boxes(duplicates))
        self.excluded_paths.update(duplicates)
        self.files = {path: file for path, file in self.files.items() if path not in duplicates}

    def link_videos(
        self, association: AssociationConfig, score_thresholds: Mapping[str, float]
    ) -> TrackingResult:
        videos = {
            path: (file.images, file.motion) for path, file in self.files.items() if file.motion
        }
        tracking = track_videos(
            videos, score_thresholds, association.regions, association.overrides
        )
        self.images.update(tracking.frames)
        self.track_scores.update(tracking.track_scores)
        self.linked_paths.update(videos)
        self.summary.notes += tracking.notes
        self._exclude_untracked(videos, 'in too few frames to be a track')
        return tracking

    def link_photos(self, association: AssociationConfig) -> None:
        is_altitude_fixed = association.overrides.height is not None
        count = count_photo_objects(self.files, is_altitude_fixed)
        if count.photos:
            self.georeferences.update({p: photo.georeference for p, photo in count.photos.items()})
            self.summary.describe_photos(count, is_altitude_fixed)
            objects = [
                ([m for view in views for m in view.members], max(view.score for view in views))
                for views in count.objects
            ]
            self._assign_tracks(count.photos, objects)
            self._exclude_untracked(
                count.photos, 'absent from most other photos of the same ground'
            )
        self._handle_unlocated_photos(count.photos)

    def link_rasters(self) -> None:
        rasters = {
            path: file.georeference for path, file in self.files.items() if file.georeference
        }
        if len(rasters) < 2:
            return
        images = [self.images[path][0] for path in rasters]
        groups = associate_across_rasters(images, list(rasters.values()))
        if not (shared_count := sum(len(group) > 1 for group in groups)):
            return
        objects = [
            (group, max(self.images[path][0].boxes[index].score or 0 for path, index in group))
            for group in groups
        ]
        self._assign_tracks(rasters, objects)
        self.summary.notes.append(
            f'{format_count(shared_count, "object")} in overlapping or adjacent rasters counted '
            'once. Use --no-link for rasters of different dates.'
        )

    def describe_links(self) -> None:
        if tracked_count := sum(b.track is not None for b in self._list_boxes(self.linked_paths)):
            self.summary.notes.append(
                f'Linking merged {format_count(tracked_count, "box")} into '
                f'{format_count(len(self.track_scores), "object")}.'
            )

    def select_object_boxes(self, images: Sequence[AnnotatedImage]) -> list[AnnotatedImage]:
        """Return ``images`` with only the best box of each object, which gets its score."""
        best: dict[int, tuple[tuple[float, ...], int, Box]] = {}
        for index, image in enumerate(images):
            for box in image.boxes if image.path in self.linked_paths else ():
                if box.track is not None:
                    quality = _compute_view_quality(box, image)
                    if box.track not in best or quality > best[box.track][0]:
                        best[box.track] = quality, index, box
        selected = defaultdict(list)
        for track, (_, index, box) in best.items():
            selected[index].append(box._replace(score=self.track_scores[track]))
        filtered_paths = self.linked_paths | self.excluded_paths
        return [
            image._replace(boxes=tuple(selected[index])) if image.path in filtered_paths else image
            for index, image in enumerate(images)
        ]

    def _handle_unlocated_photos(self, located_paths: Collection[Path]) -> None:
        """Report them apart from the total, or count their boxes if no photo was located."""
        reasons = {}
        for path, file in self.files.items():
            if file.pose and path not in located_paths:
                reasons[path] = _NO_ORIENTATION
            # Among images without tags, having no position is not worth a mention.
            elif file.pose_error and (
                located_paths or not isinstance(file.pose_error, MissingPositionError)
            ):
                reasons[path] = str(file.pose_error)
        box_counts = {path: len(self.images[path][0].boxes) for path in reasons}
        self.summary.describe_unlocated_photos(reasons, box_counts, are_counted=not located_paths)
        if located_paths:
            self.unlocated = [self.images[path][0] for path in reasons]
            self.excluded_paths.update(reasons)
            self.summary.add_excluded_boxes('boxes in unlocated photos', self._list_boxes(reasons))
        # The boxes of a single photo cannot count an object twice.
        self.is_complete = sum(map(bool, box_counts.values())) <= (0 if located_paths else 1)

    def _assign_tracks(
        self, paths: Iterable[Path], objects: Iterable[tuple[Sequence[tuple[Path, int]], float]]
    ) -> None:
        """Give a new track to each object, which is a list of (image, box index) and a score."""
        tracks = {}
        for members, score in objects:
            self.track_scores[len(self.track_scores) + 1] = score
            tracks.update(dict.fromkeys(members, len(self.track_scores)))
        for path in paths:
            (image,) = self.images[path]
            boxes = (b._replace(track=tracks.get((path, i))) for i, b in enumerate(image.boxes))
            self.images[path] = [image._replace(boxes=tuple(boxes))]
            self.linked_paths.add(path)

    def _exclude_untracked(self, paths: Iterable[Path], reason: str) -> None:
        if boxes := [box for box in self._list_boxes(paths) if box.track is None]:
            self.summary.add_excluded_boxes(f'boxes {reason}', boxes)
            self.summary.notes.append(
                f'{format_count(len(boxes), "box")} left out as {reason}. Such boxes have no '
                'track_id; --no-link counts every box.'
            )

    def _list_boxes(self, paths: Iterable[Path]) -> list[Box]:
        return [box for path in paths for image in self.images[path] for box in image.boxes]


def _get_distinct_name(path: Path, other: Path) -> str:
    """Return the name of ``path``, with its directory's if ``other`` has the same name."""
    return f'{path.parent.name}/{path.name}' if path.name == other.name else path.name


def _compute_view_quality(box: Box, image: AnnotatedImage) -> tuple[float, ...]:
    """Rank the boxes of an object. Near a photo's center, a tall object leans least."""
    is_whole = is_untruncated(np.array(box.corners), (image.width, image.height))
    x, y = (box.x1 + box.x2 - image.width) / 2, (box.y1 + box.y2 - image.height) / 2
    center_distance = abs(complex(x, y)) / image.width if image.frame is None else 0
    return box.marked, is_whole, (box.score or 0) - center_distance
