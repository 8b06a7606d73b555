"""Counting the distinct objects in geotagged photos."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import shapely

from mmfsuav.survey.file_result import FileResult
from mmfsuav.survey.registration.cross_view_association import (
    GroundObject,
    associate_across_photos,
)
from mmfsuav.survey.registration.flights import PhotoSequence, group_photos
from mmfsuav.survey.registration.photo_registration import RegisteredPhoto, register_photos
from mmfsuav.survey.registration.sequence_merging import SequenceObjects, merge_sequences


class PhotoCount(NamedTuple):
    """The objects in a job's photos, and the evidence for them."""

    photos: dict[Path, RegisteredPhoto]  # those that could be located
    sequences: list[tuple[PhotoSequence, list[GroundObject]]]  # what each flight and sensor found
    objects: list[list[GroundObject]]  # each distinct object, as each sequence saw it
    area: float  # that the photos cover, in square meters


def count_photo_objects(files: Mapping[Path, FileResult], is_altitude_fixed: bool) -> PhotoCount:
    """Register the ``files`` that have a pose, and find the distinct objects in them.

    Args:
        files: The job's files. Those without a pose are ignored.
        is_altitude_fixed: Keep the altitude even if the GPS baselines contradict it.
    """
    poses = {path: file.pose for path, file in files.items() if file.pose}
    images = {path: files[path].images[0] for path in poses}
    tie_points = {path: files[path].tie_points or {} for path in poses}
    count = PhotoCount({}, [], [], 0)
    area = 0.0
    for sequences in group_photos(poses):
        photos = register_photos(sequences, poses, tie_points, images, is_altitude_fixed)
        site_objects = []
        for sequence in sequences:
            if not (paths := [path for path in sequence.paths if path in photos]):
                continue
            objects = associate_across_photos(
                [images[path] for path in paths], [photos[path] for path in paths]
            )
            coverage = shapely.union_all([photos[path].georeference.footprint for path in paths])
            site_objects.append(SequenceObjects(sequence.flight, objects, coverage))
            count.sequences.append((sequence._replace(paths=paths), objects))
        count.photos.update(photos)
        count.objects.extend(merge_sequences(site_objects))
        area += shapely.union_all([sequence.coverage for sequence in site_objects]).area
    return count._replace(area=area)
