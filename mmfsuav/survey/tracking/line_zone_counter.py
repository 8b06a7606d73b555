"""Counting the tracks that cross a line or enter a zone, both of which are fixed to the ground."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
import shapely

from mmfsuav.errors import InputError
from mmfsuav.structures import AnnotatedImage, Box
from mmfsuav.structures.boxes import to_xyxy_array
from mmfsuav.survey.tracking.camera_motion import CameraPath, warp_points
from mmfsuav.survey.tracking.observations import (
    complete_truncated_boxes,
    compute_centers,
    compute_exit_time,
    compute_extents,
    compute_sizes,
    estimate_outward_velocity,
)

_HYSTERESIS = 0.25  # object sizes by which a center must pass a line, so that jitter does not count
_START_SECONDS = 0.5  # in which the objects that are present from the start get their first box
_MAX_EXTRAPOLATION_SIZES = 2.5
_ZONE_DIRECTIONS = 'inside at the start', 'entering'


class Trajectory(NamedTuple):
    """A track's centers, in the pixels of its shot's first frame."""

    track_id: int
    class_name: str
    points: np.ndarray  # (N, 2)
    times: np.ndarray  # (N,) seconds
    margins: np.ndarray  # (N,) the hysteresis in pixels
    is_from_start: bool


class CountingRegion(NamedTuple):
    """A line of two points or a polygonal zone, in the pixels of a video's first frame."""

    points: np.ndarray  # (N, 2)

    @classmethod
    def from_coordinates(cls, values: Sequence[float], is_line: bool) -> Self:
        """Parse ``x1, y1, x2, y2, ...``. Two points of a zone span a rectangle."""
        points = np.ravel(values).astype(float)
        is_valid = len(points) == 4 if is_line else len(points) >= 4 and len(points) % 2 == 0
        if not is_valid or not np.isfinite(points).all():
            expected = 'line needs x1,y1,x2,y2' if is_line else 'zone needs x,y of each corner'
            raise InputError(f'a {expected}; got {_format_coordinates(points)}')
        if not is_line and len(points) == 4:
            points = points[[0, 1, 2, 1, 2, 3, 0, 3]]
        region = cls(points.reshape(-1, 2))
        if not region.geometry.is_valid:
            raise InputError(
                f'{region} is empty or intersects itself; give distinct points in order'
            )
        return region

    def __str__(self) -> str:
        return f'{"line" if self.is_line else "zone"} {_format_coordinates(self.points)}'

    @property
    def is_line(self) -> bool:
        return len(self.points) == 2

    @property
    def geometry(self) -> shapely.Geometry:
        return (shapely.LineString if self.is_line else shapely.Polygon)(self.points)

    @property
    def directions(self) -> tuple[str, str]:
        """The names of the two counts: for a line, against its normal and along it."""
        if not self.is_line:
            return _ZONE_DIRECTIONS
        x, y = self._normal
        if abs(x) > abs(y):
            return ('leftwards', 'rightwards') if x > 0 else ('rightwards', 'leftwards')
        return ('upwards', 'downwards') if y > 0 else ('downwards', 'upwards')

    def iter_crossings(self, trajectory: Trajectory) -> Iterator[tuple[float, str]]:
        """Yield the time and direction of each line crossing, or of the first entry into a zone."""
        if self.is_line:
            yield from self._iter_line_crossings(trajectory)
        elif (is_inside := shapely.contains_xy(self.geometry, *trajectory.points.T)).any():
            has_entered = not (trajectory.is_from_start and is_inside[0])
            yield float(trajectory.times[is_inside.argmax()]), self.directions[has_entered]

    @property
    def _normal(self) -> np.ndarray:
        x, y = self.points[1] - self.points[0]
        return np.array([-y, x]) / np.hypot(x, y)

    def _iter_line_crossings(self, trajectory: Trajectory) -> Iterator[tuple[float, str]]:
        points, times = trajectory.points, trajectory.times
        offsets = (points - self.points[0]) @ self._normal
        indices = np.flatnonzero(np.abs(offsets) > trajectory.margins)
        for change in np.flatnonzero(np.diff(offsets[indices] > 0)):
            before, after = indices[change : change + 2]
            if self.geometry.intersects(shapely.LineString(points[before : after + 1])):
                distances = offsets[before : after + 1] * np.sign(offsets[after])
                last = np.flatnonzero(distances < 0)[-1]
                time = np.interp(0, distances[last : last + 2], times[before + last :][:2])
                yield float(time), self.directions[int(offsets[after] > 0)]


def build_trajectories(frames: Sequence[AnnotatedImage], path: CameraPath) -> Iterator[Trajectory]:
    """Yield the trajectory of each track in the ``frames`` of one shot.

    A detector finds an object only once much of it is in the frame, so a track that begins or ends
    near the frame's edge is extrapolated across the edge.
    """
    to_first_frame = np.tile(np.eye(3), (len(frames), 1, 1))
    for index, inverse in enumerate(np.linalg.inv(path.homographies[1:]), 1):
        to_first_frame[index] = to_first_frame[index - 1] @ inverse
    tracks: dict[int, dict[int, Box]] = defaultdict(dict)
    for index, frame in enumerate(frames):
        for box in frame.boxes:
            if box.track is not None:
                tracks[box.track][index] = box
    image_size = frames[0].width, frames[0].height
    for track_id, boxes in tracks.items():
        indices = list(boxes)
        bboxes = complete_truncated_boxes(to_xyxy_array(boxes.values()), image_size)
        centers, times, homographies = (
            compute_centers(bboxes),
            path.times[indices],
            to_first_frame[indices],
        )
        depths = (homographies[:, 2, :2] * centers).sum(axis=1) + homographies[:, 2, 2]
        if not (is_in_front := depths > 0).any():  # of the first frame's camera
            continue
        bboxes, centers, times = bboxes[is_in_front], centers[is_in_front], times[is_in_front]
        points = warp_points(centers, homographies[is_in_front])
        zooms = np.sqrt(np.abs(np.linalg.det(homographies) / depths**3))[is_in_front]
        before, after = (
            _extrapolate_across_edge(
                bboxes[order], points[order], times[order], path.times[order][0], image_size
            )
            for order in (slice(None), slice(None, None, -1))
        )
        yield Trajectory(
            track_id,
            boxes[indices[0]].name,
            np.vstack([before[0], points, after[0]]),
            np.hstack([before[1], times, after[1]]),
            np.pad(_HYSTERESIS * zooms * compute_sizes(bboxes), 1, 'edge'),
            times[0] - path.times[0] < _START_SECONDS,
        )


def _extrapolate_across_edge(
    bboxes: np.ndarray,
    points: np.ndarray,
    times: np.ndarray,
    time_limit: float,
    image_size: tuple[int, int],
) -> tuple[np.ndarray, float]:
    """Return the point and time at which a track, continued past its first box, is out of view."""
    centers = compute_centers(bboxes)
    velocity = estimate_outward_velocity(centers, times)
    seconds = compute_exit_time(centers[0], velocity, -compute_extents(bboxes[0]) / 2, image_size)
    distance = seconds * np.linalg.norm(velocity) / compute_sizes(bboxes[0])
    # A track that is shorter than the extrapolation has too uncertain a velocity.
    if distance > _MAX_EXTRAPOLATION_SIZES or seconds > abs(times[-1] - times[0]):
        return points[0], times[0]
    interval = np.clip(time_limit - times[0], -seconds, seconds)
    return points[0] + abs(interval) * estimate_outward_velocity(points, times), times[0] + interval


def _format_coordinates(points: np.ndarray) -> str:
    return ','.join(f'{value:g}' for value in points.ravel())
