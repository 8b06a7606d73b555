"""Grouping photos by site, flight and sensor."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy

from mmfsuav.fileio.images.camera_pose import CameraPose
from mmfsuav.fileio.images.georeference import reproject
from mmfsuav.survey.registration.geometry import group_indices, label_components

_SITE_GAP_METERS, _SITE_GAP_SECONDS = 2000, 6 * 3600
_FLIGHT_GAP_SECONDS = 5 * 60
_WGS84_3D, _GEOCENTRIC = 'EPSG:4979', 'EPSG:4978'


class PhotoSequence(NamedTuple):
    """The photos of one sensor on one flight, in order of capture."""

    flight: int  # from 1, over all sites
    sensor: str
    paths: list[Path]


def group_photos(poses: Mapping[Path, CameraPose]) -> list[list[PhotoSequence]]:
    """Split photos into sites, and each site into sequences.

    Photos belong to one site if no gap between them exceeds about 2 km or 6 hours. A site is
    registered as a whole. A gap of over 5 minutes starts a new flight.

    Args:
        poses: Each photo's pose. Their order is kept for photos with equal or unknown times.

    Returns:
        The sequences of each site, in order of time.
    """
    paths = sorted(poses, key=lambda path: poses[path].time or 0)
    sites: list[list[PhotoSequence]] = []
    flight_number = 0
    for site_indices in _cluster_sites([poses[path] for path in paths]):
        times = np.array([poses[paths[index]].time or 0 for index in site_indices])
        starts = np.flatnonzero(np.diff(times) > _FLIGHT_GAP_SECONDS) + 1
        sites.append([])
        for indices in np.split(site_indices, starts):
            flight_number += 1
            sensors = _split_sensors({paths[index]: poses[paths[index]] for index in indices})
            sites[-1] += [PhotoSequence(flight_number, *item) for item in sensors.items()]
    return sites


def _cluster_sites(poses: Sequence[CameraPose]) -> list[np.ndarray]:
    if not poses:
        return []
    degrees = np.array([(pose.longitude, pose.latitude, 0) for pose in poses])
    positions = reproject(degrees, _WGS84_3D, _GEOCENTRIC) / _SITE_GAP_METERS
    times = np.array([pose.time or 0 for pose in poses]) / _SITE_GAP_SECONDS
    # Cells are paired instead of photos, since all photos of a flight are within the gap.
    cells, cell_indices = np.unique(
        np.floor(2 * np.c_[positions, times]), axis=0, return_inverse=True
    )
    pairs = scipy.spatial.KDTree(cells).query_pairs(2, output_type='ndarray')
    sites = group_indices(label_components(len(cells), pairs)[cell_indices])
    return sorted(sites, key=lambda indices: indices[0])


def _split_sensors(poses: Mapping[Path, CameraPose]) -> dict[str, list[Path]]:
    paths_by_tags = defaultdict(list)
    for path, pose in poses.items():
        paths_by_tags[pose.sensor].append(path)
    sensors = defaultdict(list)
    for sensor, paths in paths_by_tags.items():
        # Bands that no tag or suffix tells apart show as several files for each exposure.
        exposures = [(*poses[path][:2], poses[path].time) for path in paths]
        has_bands = 1 < len(set(exposures)) <= len(paths) / 2
        file_counts = Counter[tuple[float | None, ...]]()
        for path, exposure in zip(paths, exposures, strict=True):
            file_counts[exposure] += 1
            sensors[f'{sensor} #{file_counts[exposure]}' if has_bands else sensor].append(path)
    return sensors
