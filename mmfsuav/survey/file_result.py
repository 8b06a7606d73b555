"""The result of one input file."""

from pathlib import Path
from typing import NamedTuple

from mmfsuav.fileio.images import Georeference
from mmfsuav.fileio.images.camera_pose import CameraMetadataError, CameraPose
from mmfsuav.structures import AnnotatedImage
from mmfsuav.survey.registration.keypoints import Keypoints, TiePoints
from mmfsuav.survey.tracking import CameraMotion


class FileResult(NamedTuple):
    """The detections in one file, and all else that aggregation needs to know about it.

    Only ``images`` depends on the detector.
    """

    images: list[AnnotatedImage]  # the image, or the video's frames
    failure: str | None = None  # why it could not be read, wholly or in part
    georeference: Georeference | None = None  # of a raster
    pose: CameraPose | None = None  # of a photo, according to its tags
    pose_error: CameraMetadataError | None = None  # why an image has neither
    keypoints: Keypoints | None = None  # of a photo, until they are matched
    tie_points: TiePoints | None = None  # of a photo, once they are
    motion: CameraMotion | None = None  # of a video that is to be tracked
    fingerprint: str | None = None  # of a sample of an image's pixels
    duplicate_of: Path | None = None  # an identical input
