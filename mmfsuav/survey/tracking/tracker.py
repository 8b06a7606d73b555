"""Offline multi-object tracking: from each frame's boxes to one track per object."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from mmfsuav.structures import AnnotatedImage, Box
from mmfsuav.structures.boxes import to_xyxy_array
from mmfsuav.survey.tracking.camera_motion import CameraPath
from mmfsuav.survey.tracking.confirmation import confirm_tracks, merge_duplicate_tracks
from mmfsuav.survey.tracking.frame_association import associate_frames
from mmfsuav.survey.tracking.observations import (
    Observations,
    iter_tracks,
)
from mmfsuav.survey.tracking.stitching import stitch_tracklets

LOW_SCORE_RATIO = 0.4  # the fraction of its threshold from which a box may belong to a track


def track_objects(
    frames: Sequence[AnnotatedImage],
    path: CameraPath,
    thresholds: Mapping[str, float],
    first_id: int = 1,
    min_confidence: float = 0.7,
) -> list[AnnotatedImage]:
    """Assign the boxes of one recording to tracks. A scene cut ends all tracks.

    Args:
        frames: The processed frames, with boxes down to ``LOW_SCORE_RATIO`` of their threshold.
        path: The camera motion and the time at each of ``frames``.
        thresholds: Each class's score threshold.
        first_id: The id of the first track. The others follow in order of appearance.
        min_confidence: The mean score, as a fraction of the threshold, that a track must sustain.

    Returns:
        The frames, whose boxes have their track's id and majority class. A box without a track is
        kept only if it reaches its threshold.
    """
    tracked_frames: list[AnnotatedImage] = []
    for shot in path.list_shots() if frames else ():
        shot_boxes, track_count = _track_shot(
            frames[shot], path.slice_frames(shot), thresholds, first_id, min_confidence
        )
        for frame, boxes in zip(frames[shot], shot_boxes, strict=True):
            tracked_frames.append(frame._replace(boxes=tuple(boxes)))
        first_id += track_count
    return tracked_frames


def _track_shot(
    frames: Sequence[AnnotatedImage],
    path: CameraPath,
    thresholds: Mapping[str, float],
    first_id: int,
    min_confidence: float,
) -> tuple[list[list[Box]], int]:
    """Return each frame's boxes, and the number of tracks."""
    boxes, observations = _collect_observations(frames, thresholds)
    track_ids = associate_frames(observations, path)
    track_ids = merge_duplicate_tracks(observations, track_ids)
    track_ids = stitch_tracklets(observations, path, track_ids)
    track_ids = confirm_tracks(observations, path, track_ids, min_confidence)

    tracks = sorted(iter_tracks(track_ids), key=lambda indices: indices[0])
    for track_id, indices in enumerate(tracks, first_id):
        voters = indices[observations.marked[indices]]
        votes = Counter(boxes[index].name for index in (voters if len(voters) else indices))
        name = votes.most_common(1)[0][0]
        for index in indices.tolist():
            boxes[index] = boxes[index]._replace(name=name, track=track_id)
    boxes_by_frame: list[list[Box]] = [[] for _ in frames]
    for index in np.flatnonzero((track_ids >= 0) | (observations.confidences >= 1)).tolist():
        boxes_by_frame[observations.frames[index]].append(boxes[index])
    return boxes_by_frame, len(tracks)


def _collect_observations(
    frames: Sequence[AnnotatedImage], thresholds: Mapping[str, float]
) -> tuple[list[Box], Observations]:
    boxes, frame_indices, confidences = [], [], []
    for index, frame in enumerate(frames):
        for box in frame.boxes:
            confidence = max(box.score or 0, 1e-9) / max(thresholds[box.name], 1e-9)
            if box.marked or confidence >= LOW_SCORE_RATIO:
                boxes.append(box)
                frame_indices.append(index)
                confidences.append(np.inf if box.marked else confidence)
    labels = {name: label for label, name in enumerate(thresholds)}
    return boxes, Observations(
        to_xyxy_array(boxes),
        np.array(frame_indices, int),
        np.array(confidences, float),
        np.array([labels[box.name] for box in boxes], int),
        np.array([box.marked for box in boxes], bool),
        (frames[0].width, frames[0].height),
    )
