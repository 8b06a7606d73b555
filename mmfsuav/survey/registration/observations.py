"""The boxes of a photo sequence, projected onto the ground."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import shapely

from mmfsuav.structures import AnnotatedImage, Box, to_xyxy_array
from mmfsuav.structures.boxes import is_untruncated, to_polygons
from mmfsuav.survey.registration.geometry import to_complex
from mmfsuav.survey.registration.photo_registration import RegisteredPhoto
from mmfsuav.survey.registration.pose_estimation import sample_position_errors

# Two views of an object may differ by this fraction of its size, plus this fraction of the
# footprint's size for relief and parallax.
_BOX_TOLERANCE, _FOOTPRINT_TOLERANCE = 0.6, 0.01


class Observations(NamedTuple):
    """One entry for each box, in order of the photos."""

    boxes: list[Box]
    photo_indices: np.ndarray
    labels: np.ndarray  # class indices
    centers: np.ndarray  # complex, in meters
    sizes: np.ndarray  # in meters
    tolerances: np.ndarray  # the distance between two views of an object, if poses are exact
    errors: np.ndarray  # (N, K) complex samples of the error that the pose may cause
    is_untruncated: np.ndarray
    coverage: list[set[int]]  # the box's own photo, and those that show all of its ground

    @classmethod
    def from_photos(
        cls, images: Sequence[AnnotatedImage], photos: Sequence[RegisteredPhoto]
    ) -> Self:
        """Project the boxes of ``images``, whose georeferences are in ``photos``."""
        columns = []
        for index, (image, photo) in enumerate(zip(images, photos, strict=True)):
            bboxes = to_xyxy_array(image.boxes)
            rings = photo.georeference.to_meters(to_polygons(bboxes))
            centers, shapes = to_complex(rings.mean(axis=1)), shapely.polygons(rings)
            margin = _FOOTPRINT_TOLERANCE * photo.georeference.footprint.area**0.5
            errors = sample_position_errors(photo.perturbations, centers).astype(np.complex64)
            constants = np.full(len(rings), index), np.full(len(rings), margin)
            is_whole = is_untruncated(bboxes, (image.width, image.height))
            columns.append((*constants, centers, shapes, errors, is_whole))
        photo_indices, margins, centers, shapes, errors, is_whole = map(
            np.concatenate, zip(*columns, strict=True)
        )
        coverage = [{index} for index in photo_indices.tolist()]
        footprints = [photo.georeference.footprint for photo in photos]
        contained = shapely.STRtree(shapes).query(footprints, 'contains')
        for photo_index, index in contained.T.tolist():
            coverage[index].add(photo_index)
        boxes = [box for image in images for box in image.boxes]
        labels = np.unique([box.name for box in boxes], return_inverse=True)[1]
        sizes = shapely.area(shapes) ** 0.5
        tolerances = _BOX_TOLERANCE * sizes + margins
        return cls(
            boxes, photo_indices, labels, centers, sizes, tolerances, errors, is_whole, coverage
        )

    def select_complete(self, members: Sequence[int]) -> list[int]:
        """Return the untruncated boxes among ``members``, or all of them if there are none."""
        return [index for index in members if self.is_untruncated[index]] or list(members)

    def compute_detection_rate(self, members: Sequence[int]) -> float:
        """Return the fraction of the photos of an object's ground in which it was detected.

        Each box counts for one of the photos that cover its position, so the rate of a moving
        object that is always detected is about 1 too, and each part of its track has a fraction.
        """
        complete = self.select_complete(members)
        truncated = set(self.photo_indices[members].tolist()).difference(
            self.photo_indices[complete].tolist()
        )
        return sum(1 / len(self.coverage[index] - truncated) for index in complete)


def compute_relative_uncertainty(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the RMS distance between two (N, K) arrays of sampled position errors."""
    return np.sqrt((np.abs(first - second) ** 2).mean(axis=-1))
