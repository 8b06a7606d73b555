"""Estimating how the ground moves in a video's frames, and finding scene cuts."""

from enum import IntEnum
from itertools import pairwise
from typing import NamedTuple, Self

import cv2
import numpy as np

_WORKING_SIZE = 480  # maximum width or height in pixels, which the pixel constants refer to
_BACKGROUND_KERNEL_SIZE, _CONTRAST = (21, 21), 24
_MAX_CORNERS, _MIN_INLIERS = 150, 12
_RANSAC_THRESHOLD = 1.0
_MIN_INLIER_RATIO = 0.25
_MIN_INLIER_COVERAGE = 0.1  # area of the inliers' convex hull over the area of the frame
# A keyframe is replaced when fewer of its corners are in view, or fewer of those are inliers.
_KEYFRAME_VISIBLE_RATIO, _KEYFRAME_INLIER_RATIO = 0.75, 0.5
_MAX_ORB_FEATURES = 1000
_THUMBNAIL_SIZE = 48, 32
_CUT_MIN_DIFFERENCE, _CUT_MAX_CORRELATION = 4, 0.6  # between thumbnails; in gray levels
_MAX_TRANSITION_FRAMES = 3
_MAX_EXTRAPOLATION_SECONDS = 0.5


class MotionStatus(IntEnum):
    REGISTERED = 0
    FAILED = 1
    CUT = 2  # the first frame of a shot


class CameraPath(NamedTuple):
    """The camera motion at a sequence of frames."""

    times: np.ndarray  # (N,) seconds
    homographies: np.ndarray  # (N, 3, 3) from the previous frame's pixels to this frame's
    statuses: np.ndarray  # (N,) MotionStatus values

    @classmethod
    def from_static_camera(cls, times: np.ndarray) -> Self:
        return cls(times, np.tile(np.eye(3), (len(times), 1, 1)), np.zeros(len(times), int))

    def select_frames(self, indices: np.ndarray) -> CameraPath:
        """Return the path at the increasing ``indices``, composing the motion between them."""
        homographies, statuses = self.homographies[indices], self.statuses[indices]
        for position in np.flatnonzero(np.diff(indices) > 1) + 1:
            for index in range(indices[position] - 1, indices[position - 1], -1):
                homographies[position] = homographies[position] @ self.homographies[index]
                statuses[position] = max(statuses[position], self.statuses[index])
        return CameraPath(self.times[indices], homographies, statuses)

    def list_shots(self) -> list[slice]:
        starts = [0, *(np.flatnonzero(self.statuses[1:] == MotionStatus.CUT) + 1).tolist()]
        return [slice(*bounds) for bounds in pairwise([*starts, len(self.times)])]

    def slice_frames(self, frames: slice) -> CameraPath:
        return CameraPath(*(column[frames] for column in self))

    def warp_between(
        self, points: np.ndarray, source_frames: np.ndarray, target_frames: np.ndarray
    ) -> np.ndarray:
        """Map each of the (N, 2) ground ``points`` from its source frame to its target frame."""
        points, frames = points.copy(), source_frames.copy()
        active = np.flatnonzero(frames < target_frames)
        while len(active):
            frames[active] += 1
            points[active] = warp_points(points[active], self.homographies[frames[active]])
            active = active[frames[active] < target_frames[active]]
        active = np.flatnonzero(frames > target_frames)
        inverses = np.linalg.inv(self.homographies)
        while len(active):
            points[active] = warp_points(points[active], inverses[frames[active]])
            frames[active] -= 1
            active = active[frames[active] > target_frames[active]]
        return points


def warp_points(points: np.ndarray, homographies: np.ndarray) -> np.ndarray:
    """Apply one (3, 3) homography, or one for each point, to (N, 2) ``points``."""
    warped = (homographies[..., :2] @ points[..., None])[..., 0] + homographies[..., 2]
    return warped[..., :2] / warped[..., 2:]


class MotionImage(NamedTuple):
    """A frame in grayscale, at the working resolution."""

    pixels: np.ndarray  # band-pass filtered, since optical flow assumes a constant brightness
    thumbnail: np.ndarray  # unfiltered
    downscale: int

    @classmethod
    def from_frame(cls, pixels: np.ndarray) -> Self:
        downscale = -(-max(pixels.shape[:2]) // _WORKING_SIZE)
        # An integer factor over complete blocks is OpenCV's fast path.
        height, width = (length // downscale or 1 for length in pixels.shape[:2])
        gray = cv2.cvtColor(pixels[: height * downscale, : width * downscale], cv2.COLOR_BGR2GRAY)
        gray = cv2.resize(gray, (width, height), interpolation=cv2.INTER_AREA).astype(np.float32)
        detail = cv2.GaussianBlur(gray, (3, 3), 0) - cv2.blur(gray, _BACKGROUND_KERNEL_SIZE)
        detail *= _CONTRAST / max(float(detail.std()), 1)
        thumbnail = cv2.resize(gray, _THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA)
        return cls((detail + 128).clip(0, 255).astype(np.uint8), thumbnail, downscale)

    def to_frame_pixels(self, homography: np.ndarray) -> np.ndarray:
        scale = np.diag([self.downscale, self.downscale, 1.0])
        scale[:2, 2] = self.downscale / 2  # OpenCV's coordinates are of pixel centers
        return scale @ homography @ np.linalg.inv(scale)


class _Registration(NamedTuple):
    homography: np.ndarray  # with a determinant of 1
    is_keyframe_stale: bool


class _Keyframe:
    """An image with corners, to which other images are registered."""

    def __init__(self, pixels: np.ndarray) -> None:
        # Widely spaced, so that most corners lie on the ground and not on moving objects.
        corners = cv2.goodFeaturesToTrack(pixels, _MAX_CORNERS, 0.005, max(pixels.shape) / 24)
        self.pixels = pixels
        self.corners = np.zeros((0, 2), np.float32) if corners is None else corners.reshape(-1, 2)

    def register_by_flow(self, pixels: np.ndarray, initial: np.ndarray) -> _Registration | None:
        """Refine the ``initial`` homography from this image to ``pixels`` with optical flow."""
        size = np.array(pixels.shape[::-1])
        predicted = warp_points(self.corners, initial)
        corners = self.corners[((predicted > 0) & (predicted < size - 1)).all(axis=1)]
        if len(corners) < _MIN_INLIERS:
            return None
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        aligned = cv2.warpPerspective(
            pixels, initial, size.tolist(), flags=flags, borderMode=cv2.BORDER_REPLICATE
        )
        ends, is_found, _ = cv2.calcOpticalFlowPyrLK(
            self.pixels, aligned, corners, corners.copy(), winSize=(13, 13)
        )
        # The backward check rejects corners that stay in place only because nothing matches them.
        returns, is_returned, _ = cv2.calcOpticalFlowPyrLK(
            aligned, self.pixels, ends, ends.copy(), winSize=(13, 13)
        )
        is_valid = (is_found & is_returned).ravel().astype(bool)
        is_valid &= np.linalg.norm(returns - corners, axis=1) < _RANSAC_THRESHOLD
        homography, inliers = _fit_homography(corners[is_valid], ends[is_valid])
        if homography is None or len(inliers) < _MIN_INLIER_RATIO * len(corners):
            return None
        if cv2.contourArea(cv2.convexHull(inliers)) < _MIN_INLIER_COVERAGE * pixels.size:
            return None
        is_stale = len(corners) < _KEYFRAME_VISIBLE_RATIO * len(self.corners)
        is_stale |= len(inliers) < _KEYFRAME_INLIER_RATIO * len(corners)
        return _Registration(initial @ homography, is_stale)

    def register_by_features(self, pixels: np.ndarray) -> _Registration | None:
        """Match descriptors, for displacements that optical flow cannot follow."""
        if len(self.corners) < _MIN_INLIERS:
            return None
        orb = cv2.ORB.create(_MAX_ORB_FEATURES, edgeThreshold=15, fastThreshold=7)
        source, source_descriptors = orb.detectAndCompute(self.pixels, None)
        target, target_descriptors = orb.detectAndCompute(pixels, None)
        if not source or not target:
            return None
        matches = cv2.BFMatcher(cv2.NORM_HAMMING, True).match(
            source_descriptors, target_descriptors
        )
        points = np.float32([(source[m.queryIdx].pt, target[m.trainIdx].pt) for m in matches])
        initial, _ = _fit_homography(points[:, 0], points[:, 1], threshold=3)
        return None if initial is None else self.register_by_flow(pixels, initial)


def register_images(source: MotionImage, target: MotionImage) -> np.ndarray | None:
    """Return the homography between two frames in full-resolution pixels, or None."""
    keyframe = _Keyframe(source.pixels)
    registration = keyframe.register_by_flow(target.pixels, np.eye(3))
    registration = registration or keyframe.register_by_features(target.pixels)
    return None if registration is None else source.to_frame_pixels(registration.homography)


class CameraMotionEstimator:
    """Registers each frame to a keyframe, so that a hovering camera accumulates no drift."""

    def __init__(self) -> None:
        self.first_image: MotionImage | None = None
        self.last_image: MotionImage | None = None
        self._keyframe: _Keyframe
        self._pose = np.eye(3)  # from the keyframe to the last frame
        self._step = np.eye(3)  # from the frame before it to the last frame
        self._times: list[float] = []
        self._homographies: list[np.ndarray] = []
        self._statuses: list[MotionStatus] = []
        self._is_discontinuous: list[bool] = []
        self._last_registered = 0

    def add_frame(self, pixels: np.ndarray, time: float) -> None:
        """Estimate the motion from the previous frame to the BGR ``pixels`` at ``time`` seconds."""
        image, previous = MotionImage.from_frame(pixels), self.last_image
        self.first_image, self.last_image = self.first_image or image, image
        self._times.append(time)
        if previous is None:
            self._keyframe, step = _Keyframe(image.pixels), np.eye(3)
        else:
            step = self._estimate_step(previous.pixels, image.pixels)
        if step is not None:
            self._step, self._last_registered = step, len(self._statuses)
        elif time - self._times[self._last_registered] > _MAX_EXTRAPOLATION_SECONDS:
            self._step = np.eye(3)
        if step is None:
            self._pose = self._step @ self._pose
        self._homographies.append(image.to_frame_pixels(self._step))
        self._statuses.append(MotionStatus.FAILED if step is None else MotionStatus.REGISTERED)
        self._is_discontinuous.append(
            step is None and previous is not None and _is_other_scene(previous, image)
        )

    def get_path(self) -> CameraPath:
        """Return the motion so far. A failed frame repeats the last estimate for up to 0.5 s."""
        statuses = np.array(self._statuses, int)
        # Frames that all differ from each other show an unstable texture, such as waves.
        edges = np.flatnonzero(np.diff([0, *self._is_discontinuous, 0])).reshape(-1, 2)
        for start, stop in edges[edges[:, 1] - edges[:, 0] <= _MAX_TRANSITION_FRAMES]:
            statuses[start:stop] = MotionStatus.CUT
        homographies = np.reshape(self._homographies, (-1, 3, 3))
        return CameraPath(np.array(self._times), homographies, statuses)

    def _estimate_step(self, previous: np.ndarray, current: np.ndarray) -> np.ndarray | None:
        has_failed = self._statuses[-1] != MotionStatus.REGISTERED
        registration = self._keyframe.register_by_flow(current, self._step @ self._pose)
        if registration:
            # The scene is the keyframe's, so the failures since were a flash or an occlusion.
            for index in range(self._last_registered + 1, len(self._is_discontinuous)):
                self._is_discontinuous[index] = False
            pose, self._pose = self._pose, registration.homography
            if registration.is_keyframe_stale:
                self._keyframe, self._pose = _Keyframe(current), np.eye(3)
            return registration.homography @ np.linalg.inv(pose)
        keyframe = _Keyframe(previous)
        registration = keyframe.register_by_flow(current, np.eye(3) if has_failed else self._step)
        registration = registration or keyframe.register_by_features(current)
        if registration is None:
            return None
        self._keyframe, self._pose = _Keyframe(current), np.eye(3)
        return registration.homography


def _fit_homography(
    source: np.ndarray, target: np.ndarray, threshold: float = _RANSAC_THRESHOLD
) -> tuple[np.ndarray | None, np.ndarray]:
    """Return a plausible homography with a determinant of 1 and its inliers in ``source``."""
    if len(source) < _MIN_INLIERS:
        return None, source[:0]
    homography, mask = cv2.findHomography(source, target, cv2.RANSAC, threshold)
    if homography is None or mask.sum() < _MIN_INLIERS:
        return None, source[:0]
    if not 0.25 < (determinant := np.linalg.det(homography)) < 4:
        return None, source[:0]
    return homography / np.cbrt(determinant), source[mask.ravel() > 0]


def _is_other_scene(first: MotionImage, second: MotionImage) -> bool:
    a, b = first.thumbnail, second.thumbnail
    difference = np.median(np.abs(a - b))
    a, b = a - a.mean(), b - b.mean()
    # The added variance makes two featureless images similar, whatever their exposure.
    noise = _CUT_MIN_DIFFERENCE**2
    correlation = 2 * ((a * b).mean() + noise) / (a.var() + b.var() + 2 * noise)
    return bool(difference > _CUT_MIN_DIFFERENCE and correlation < _CUT_MAX_CORRELATION)
