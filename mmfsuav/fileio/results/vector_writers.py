"""Results as vector layers, with one feature for each object."""

import io
import json
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from mmfsuav.errors import InputError
from mmfsuav.fileio.annotations.result_metadata import (
    LAYER_METADATA_KEY,
    METADATA_KEY,
    build_result_metadata,
)
from mmfsuav.fileio.images.georeference import WGS84
from mmfsuav.fileio.images.photo_georeference import PhotoGeoreference
from mmfsuav.fileio.output_manifest import open_output_file
from mmfsuav.fileio.paths import get_relative_path
from mmfsuav.fileio.results.geopackage import DESCRIPTION, FOOTPRINTS, LAYER, write_layers
from mmfsuav.fileio.results.survey_result import AnyGeoreference, SurveyResult
from mmfsuav.fileio.results.vector_layer import VectorLayer
from mmfsuav.structures import AnnotatedImage, to_xyxy_array
from mmfsuav.structures.boxes import to_polygons

_GEOJSON_OPTIONS = dict(RFC7946='YES', COORDINATE_PRECISION='9')


def get_footprints_path(path: Path) -> Path:
    """Return the file for the photos' footprints, since GeoJSON holds only one layer."""
    return path.with_suffix('.footprints.geojson')


def write_geojson(path: Path, result: SurveyResult) -> list[Path]:
    """Write the objects in WGS 84. Return the path of the footprints, if there are any."""
    layer = _build_object_layer(path, result, _list_feature_images(result), WGS84)
    members = {METADATA_KEY: build_result_metadata(path, result.labels)}
    _write_geojson_layer(path, LAYER, layer, members)
    if not (footprints := _build_footprint_layer(path, result)):
        return []
    _write_geojson_layer(get_footprints_path(path), FOOTPRINTS, footprints, {})
    return [get_footprints_path(path)]


def write_geopackage(path: Path, result: SurveyResult) -> None:
    """Write one layer of objects for each CRS among the images, and the photos' footprints."""
    georeferences = list(result.georeferences.values())
    default_crs = georeferences[0].crs if georeferences else WGS84
    images_by_crs = defaultdict(list)
    for image in _list_feature_images(result):
        georeference = result.get_georeference(image)
        images_by_crs[georeference.crs if georeference else default_crs].append(image)
    options: dict[str, Any] = dict(driver='GPKG', layer_options=dict(DESCRIPTION=DESCRIPTION))
    metadata = {LAYER_METADATA_KEY: json.dumps(build_result_metadata(path, result.labels))}
    object_writers = [
        partial(
            _build_object_layer(path, result, images, crs).write, **options, layer_metadata=metadata
        )
        for crs, images in [(WGS84, []), *images_by_crs.items()]
    ]
    footprints = _build_footprint_layer(path, result)
    footprint_writer = partial(footprints.write, **options) if footprints else None
    write_layers(path, object_writers[1:], object_writers[0], footprint_writer)


def _write_geojson_layer(
    path: Path, name: str, layer: VectorLayer, members: dict[str, Any]
) -> None:
    """Write ``layer``, with the foreign ``members`` in its feature collection."""
    options = (
        dict(_GEOJSON_OPTIONS, FOREIGN_MEMBERS_COLLECTION=json.dumps(members))
        if members
        else _GEOJSON_OPTIONS
    )
    # Encoded in memory, because GDAL's driver ignores a short write on a full disk.
    layer.write(buffer := io.BytesIO(), name, driver='GeoJSON', layer_options=options)
    with open_output_file(path) as temporary_path:
        temporary_path.write_bytes(buffer.getvalue())


def _list_feature_images(result: SurveyResult) -> list[AnnotatedImage]:
    """Boxes in unlocated photos are features without a geometry, so that none is lost."""
    return [*result.objects.images, *result.unlocated]


def _build_object_layer(
    path: Path, result: SurveyResult, images: Sequence[AnnotatedImage], crs: str
) -> VectorLayer:
    shapes, sides = [np.zeros(0, object)], [np.zeros((0, 2))]
    has_photos = False
    for image in images:
        rings = to_polygons(to_xyxy_array(image.boxes))
        georeference = result.get_georeference(image)
        shapes.append(_project_rings(image.path, rings, georeference, crs))
        meters = np.full_like(rings, np.nan)
        if isinstance(georeference, PhotoGeoreference):
            meters, has_photos = georeference.to_meters(rings), True
        sides.append(np.sort(np.linalg.norm(np.diff(meters[:, :3], axis=1), axis=2)).round(2))
    paths = dict.fromkeys(image.path for image in result.labels.images)
    file_names = {image_path: get_relative_path(image_path, path) for image_path in paths}
    boxes = [box for image in images for box in image.boxes]
    box_files = [file_names[image.path] for image in images for _ in image.boxes]
    fields: dict[str, Any] = {
        'class': np.array([box.name for box in boxes], object),
        'score': np.array([box.score for box in boxes], float).round(4),
        'file': np.array(box_files, object),
        'marked': np.array([box.marked for box in boxes], bool),
    }
    if any(image.frame is not None for image in images):
        frames = [image.frame for image in images for _ in image.boxes]
        fields['frame'] = np.ma.masked_equal([-1 if f is None else f for f in frames], -1).astype(
            int
        )
    if has_photos or any(box.track for box in boxes):
        fields['track_id'] = np.array([box.track or 0 for box in boxes], int)
    if has_photos:
        track_files = defaultdict[int | None, dict[str, None]](dict)
        for image in result.labels.images:
            for box in image.boxes:
                track_files[box.track][file_names[image.path]] = None
        photos = [
            list(track_files[box.track]) if box.track else [file_name]
            for box, file_name in zip(boxes, box_files, strict=True)
        ]
        fields['width_m'], fields['length_m'] = np.concatenate(sides).T.copy()
        fields['photo_count'] = np.array([len(names) for names in photos], int)
        fields['photos'] = np.array(['; '.join(names) for names in photos], object)
    return VectorLayer(np.concatenate(shapes), fields, crs)


def _build_footprint_layer(path: Path, result: SurveyResult) -> VectorLayer | None:
    photos = {
        photo_path: georeference
        for photo_path, georeference in result.georeferences.items()
        if isinstance(georeference, PhotoGeoreference)
    }
    if not photos:
        return None
    fields = dict(
        file=np.array([get_relative_path(photo_path, path) for photo_path in photos], object),
        area_m2=np.array([photo.footprint.area for photo in photos.values()]).round(1),
    )
    shapes = [
        _project_rings(photo_path, photo.outline[None], photo, WGS84)
        for photo_path, photo in photos.items()
    ]
    return VectorLayer(np.concatenate(shapes), fields, WGS84)


def _project_rings(
    image_path: Path, rings: np.ndarray, georeference: AnyGeoreference | None, crs: str
) -> np.ndarray:
    """Convert (N, V, 2) pixels to polygons in ``crs``, or to None without a georeference."""
    if georeference is None:
        return np.full(len(rings), None)
    points = georeference.to_map(rings, crs)
    if not np.isfinite(points).all():
        raise InputError(f'{image_path}: its CRS cannot be converted to {crs}. Write a .gpkg file')
    if crs == WGS84:  # A polygon across the antimeridian must not go around the globe.
        points[..., 0] = np.unwrap(points[..., 0], period=360, axis=1)
    return shapely.polygons(points)
