"""Tracking all the videos of a survey."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np

from mmfsuav.fileio.images.camera_pose import CameraOverrides, CameraPose
from mmfsuav.fileio.results.crossings_writer import Crossing
from mmfsuav.structures import AnnotatedImage
from mmfsuav.survey.tracking.camera_motion import MotionStatus
from mmfsuav.survey.tracking.frame_poses import locate_frames
from mmfsuav.survey.tracking.line_zone_counter import CountingRegion, build_trajectories
from mmfsuav.survey.tracking.recordings import DetectedVideos, Recording, group_recordings
from mmfsuav.survey.tracking.tracker import track_objects
from mmfsuav.survey.tracking.video_detection import CameraMotion

_MAX_LISTED_FRAMES = 5


class TrackingResult(NamedTuple):
    frames: dict[Path, list[AnnotatedImage]]  # with track ids from 1 across all videos
    track_scores: dict[int, float]  # the mean score of each track's detections
    crossing_counts: dict[str, Counter[str]]  # per class, for each 'region, direction'
    crossings: list[Crossing]  # in order of time within each recording
    poses: dict[tuple[Path, int], CameraPose]  # by video and frame index, from the telemetry
    notes: list[str]


def track_videos(
    videos: DetectedVideos,
    thresholds: Mapping[str, float],
    regions: Sequence[CountingRegion] = (),
    overrides: CameraOverrides | None = None,
) -> TrackingResult:
    """Track the objects in videos, count their crossings, and locate the frames.

    Args:
        videos: The frames and the motion that ``detect_in_video`` returned for each file.
        thresholds: Each class's score threshold.
        regions: The lines and zones to count at.
        overrides: Camera parameters that replace those in the telemetry.
    """
    frames: dict[Path, list[AnnotatedImage]] = {path: [] for path in videos}
    scores: dict[int, list[float]] = defaultdict(list)
    crossings, notes, recordings = [], [], group_recordings(videos)
    for recording in recordings:
        tracked = track_objects(recording.frames, recording.path, thresholds, len(scores) + 1)
        for frame in tracked:
            frames[frame.path].append(frame)
            for box in frame.boxes:
                if box.track is not None:
                    scores[box.track].append(box.score or 0)
        if regions:
            timed = _iter_crossings(recording._replace(frames=tracked), regions)
            crossings += [crossing for _, crossing in sorted(timed, key=lambda item: item[0])]
        if len(recording.start_times) > 1:
            names = ', '.join(path.name for path in recording.start_times)
            notes.append(f'Tracked as one recording, as each file continues the last: {names}')
    if len(recordings) > 1:
        notes.append(
            f'{len(recordings)} recordings were tracked separately, so an object that appears in '
            'several of them counts once in each.'
        )

    poses: dict[tuple[Path, int], CameraPose] = {}
    for path, (_, motion) in videos.items():
        notes += (f'{path.name}: {note}' for note in _describe_motion(motion, bool(regions)))
        located = locate_frames(frames[path], motion, overrides or CameraOverrides())
        poses |= {(path, index): pose for index, pose in located.poses.items()}
        notes += (f'{path.name}: {note}' for note in located.notes)
    counts = {
        f'{region}, {direction}': Counter[str]()
        for region in (regions if videos else ())
        for direction in region.directions
    }
    for crossing in crossings:
        counts[f'{crossing.region}, {crossing.direction}'][crossing.class_name] += 1
    track_scores = {track_id: fmean(values) for track_id, values in scores.items()}
    return TrackingResult(frames, track_scores, counts, crossings, poses, notes)


def _iter_crossings(
    recording: Recording, regions: Sequence[CountingRegion]
) -> Iterator[tuple[float, Crossing]]:
    """Yield each crossing with its time in the recording."""
    file_paths, start_times = zip(*recording.start_times.items(), strict=True)
    distinct_regions = {str(region): region for region in regions}
    for shot in recording.path.list_shots():
        path = recording.path.slice_frames(shot)
        for trajectory in build_trajectories(recording.frames[shot], path):
            track = trajectory.track_id, trajectory.class_name
            for name, region in distinct_regions.items():
                for time, direction in region.iter_crossings(trajectory):
                    index = np.searchsorted(start_times[1:], time, 'right')
                    file_time = time - start_times[index]
                    yield time, Crossing(file_paths[index], file_time, *track, name, direction)


def _describe_motion(motion: CameraMotion, has_regions: bool) -> Iterator[str]:
    statuses, indices = motion.path.statuses, np.array(motion.frame_indices)
    if len(cuts := indices[statuses == MotionStatus.CUT]):
        regions = ", and lines and zones refer to each shot's first frame" if has_regions else ''
        yield f'scene cut at frame {_format_indices(cuts)}. A cut ends all tracks{regions}.'
    if len(failures := indices[statuses == MotionStatus.FAILED]):
        regions = ', and lines and zones may leave their ground position' if has_regions else ''
        yield (
            f'camera motion estimation failed in {len(failures)} of {len(indices) - 1} frames '
            f'({_format_indices(failures)}), which have too little texture or are blurred. If the '
            f'camera moved there, objects may count twice{regions}.'
        )


def _format_indices(indices: np.ndarray) -> str:
    ellipsis = ['...'] * (len(indices) > _MAX_LISTED_FRAMES)
    return ', '.join([*map(str, indices[:_MAX_LISTED_FRAMES]), *ellipsis])
