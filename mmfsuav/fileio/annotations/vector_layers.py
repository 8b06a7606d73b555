"""Projecting the features of vector layers to boxes in the images that they were drawn on."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import numpy as np

from mmfsuav.errors import InputError, import_optional_dependency
from mmfsuav.fileio.annotations.box_attributes import apply_attributes
from mmfsuav.fileio.annotations.class_fields import (
    FILE_FIELDS,
    drop_empty_fields,
    infer_class_field,
)
from mmfsuav.fileio.annotations.error_collection import parse_items
from mmfsuav.fileio.annotations.json_fields import format_identifier
from mmfsuav.fileio.annotations.path_resolver import ImagePathResolver
from mmfsuav.fileio.annotations.points import flag_as_point, split_geometry
from mmfsuav.fileio.annotations.result_metadata import (
    RESULT_FIELDS,
    apply_result_metadata,
    parse_result_metadata,
)
from mmfsuav.fileio.annotations.vector_files import Feature, Layer
from mmfsuav.fileio.images import open_image
from mmfsuav.fileio.images.loader import PHOTO_SUFFIXES, may_be_georeferenced
from mmfsuav.fileio.paths import list_files
from mmfsuav.structures import AnnotatedImage, AnnotationSet, Box
from mmfsuav.structures.annotations import ClassNameIndex, validate_and_clip_box
from mmfsuav.structures.boxes import compute_overlaps

_IMAGE_ROOT_HINT = 'Name the image that it was drawn on with --image-root'
_POINT_MARGIN = np.array([-1e-3, -1e-3, 1e-3, 1e-3])  # pixels; gives a point a non-zero area


class _MapObject(NamedTuple):
    """One polygon or point of a feature."""

    location: str
    class_name: str
    vertices: np.ndarray  # (N, 2) in `crs`
    crs: str
    fields: dict[str, Any]

    @property
    def file_name(self) -> str:
        return next((str(self.fields[name]) for name in FILE_FIELDS if name in self.fields), '')


class _Projection(NamedTuple):
    """All objects of a file, in the pixel coordinates of one image."""

    image: AnnotatedImage
    bboxes: np.ndarray  # (N, 4)
    visible_fractions: np.ndarray  # (N,) of each box's area that is inside the image


def project_layers_to_pixels(
    path: Path,
    layers: list[Layer],
    image_root: Path | None,
    images: Sequence[Path],
    class_field: str | None,
) -> AnnotationSet:
    """Assign each feature to the image that it names, or else that contains most of it.

    Args:
        path: The file that ``layers`` were read from.
        layers: Its layers.
        image_root: The image that they were drawn on, or a directory of candidates.
        images: The candidates if ``image_root`` is None; by default those beside ``path``.
        class_field: The field that contains the class; by default it is inferred.
    """
    import_optional_dependency('rasterio', 'geo', f'{path}: a vector layer')
    objects = [item for layer in layers for item in _parse_objects(path, layer, class_field)]
    annotations = AnnotationSet((), [], omits_empty_classes=True, omits_empty_images=True)
    if objects:
        classes, annotated_images = _assign_objects(path, objects, image_root, images)
        annotations = annotations._replace(classes=classes, images=annotated_images)
    stored_metadata = next(filter(None, (layer.result_metadata for layer in layers)), None)
    if not stored_metadata and not any(RESULT_FIELDS.issubset(item.fields) for item in objects):
        return annotations
    metadata = parse_result_metadata(path, stored_metadata) if stored_metadata else None
    if metadata and image_root is not None and image_root.is_file():
        # The result is applied to one given image, rather than to those that it names.
        metadata = metadata._replace(frames_by_file={})
    resolver = ImagePathResolver(image_root or path.parent)
    return apply_result_metadata(annotations, metadata, path, resolver)


def _parse_objects(path: Path, layer: Layer, class_field: str | None) -> list[_MapObject]:
    features = [
        feature._replace(fields=drop_empty_fields(feature.fields))
        for feature in layer.features
        if feature.geometry
    ]
    records = [feature.fields for feature in features]
    field_name = infer_class_field(f'{path}: {layer.name}', records, class_field)

    def parse_feature(feature: Feature) -> list[_MapObject]:
        location, geometry, fields = feature
        parts = split_geometry(location, geometry)
        if field_name and field_name not in fields:
            raise InputError(f'{location}: its {field_name!r} is empty, unlike other features')
        class_name = format_identifier(fields[field_name]) if field_name else layer.name
        return [_MapObject(location, class_name, part, layer.crs, fields) for part in parts]

    return [item for objects in parse_items(features, parse_feature) for item in objects]


def _assign_objects(
    path: Path, objects: list[_MapObject], image_root: Path | None, images: Sequence[Path]
) -> tuple[tuple[str, ...], list[AnnotatedImage]]:
    """Return the class names, and the images that have a box."""
    candidates = _list_candidate_images(path, image_root, images)

    @cache
    def find_named_image(file_name: str, has_score: bool) -> Path | None:
        return _find_named_image(path, file_name, has_score, image_root, candidates)

    named_images = [find_named_image(item.file_name, 'score' in item.fields) for item in objects]
    image_paths = list(dict.fromkeys(filter(None, named_images))) or candidates
    projections = list(filter(None, (_project_objects(p, objects) for p in image_paths)))
    if not projections:
        raise InputError(f'{path}: found no georeferenced image. {_IMAGE_ROOT_HINT}')
    is_unnamed = np.array([image is None for image in named_images])
    if is_unnamed.any():
        covering = [
            p.image.path for p in projections if p.visible_fractions[is_unnamed].min() > 0.99
        ]
        if len(covering) > 1:
            raise InputError(
                f'{path}: may be drawn on {covering[0]} or on {covering[1]}. {_IMAGE_ROOT_HINT}'
            )
    fractions = np.array([projection.visible_fractions for projection in projections])
    class_names = ClassNameIndex()
    boxes: list[list[Box]] = [[] for _ in projections]

    def assign_object(object_index: int) -> None:
        location, stated_name, vertices, crs, fields = objects[object_index]
        named_image, is_point = named_images[object_index], len(vertices) == 1
        image_indices = [
            index
            for index in np.flatnonzero(fractions[:, object_index]).tolist()
            if named_image in (None, projections[index].image.path)
        ]
        if not image_indices:
            names = named_image or ', '.join(p.image.path.name for p in projections[:5])
            raise InputError(
                f'{location}: lies outside {names}, if it is in {crs[:40]}. {_IMAGE_ROOT_HINT}'
            )
        best_index = max(image_indices, key=lambda index: fractions[index, object_index])
        class_name = class_names.get_canonical_name(stated_name)
        # Where images overlap, the object is an ignore region in all but the best one.
        for index in [best_index] if is_point else image_indices:
            image, bboxes, _ = projections[index]
            xyxy, image_size = bboxes[object_index].tolist(), (image.width, image.height)
            box = validate_and_clip_box(location, class_name, xyxy, image_size, index != best_index)
            box = apply_attributes(flag_as_point(box) if is_point else box, location, fields)
            boxes[index].append(box)

    parse_items(range(len(objects)), assign_object)
    return class_names.classes, [
        projection.image._replace(boxes=tuple(image_boxes))
        for projection, image_boxes in zip(projections, boxes, strict=True)
        if image_boxes
    ]


def _list_candidate_images(
    path: Path, image_root: Path | None, images: Sequence[Path]
) -> list[Path]:
    """Return the images at ``image_root``, or else among ``images``, or else beside ``path``."""
    if image_root is not None and image_root.is_file():
        return [image_root]
    if image_root is not None:
        return list(filter(may_be_georeferenced, list_files(image_root)))
    return [
        image
        for image in images
        if may_be_georeferenced(image) or image.suffix.lower() not in PHOTO_SUFFIXES
    ] or sorted(filter(may_be_georeferenced, path.parent.glob('[!.]*')))


def _find_named_image(
    path: Path, file_name: str, is_result: bool, image_root: Path | None, candidates: list[Path]
) -> Path | None:
    """Resolve a feature's ``file`` field, which release 0.1 wrote without its directories."""
    if not file_name or (image_root is not None and image_root.is_file()):
        return None
    stated_path = PureWindowsPath(file_name)
    image_path = (image_root or path.parent) / stated_path.as_posix()
    if image_path.is_file() and (is_result or may_be_georeferenced(image_path)):
        return image_path
    parts = tuple(part for part in stated_path.parts if part != '..')
    matches = [image for image in candidates if image.absolute().parts[-len(parts) :] == parts]
    if len(matches) > 1:
        raise InputError(
            f'{path}: {file_name} may be {matches[0]} or {matches[1]}. {_IMAGE_ROOT_HINT}'
        )
    # In a user's own layer the field may name something else, such as a field photo.
    if not matches and is_result:
        raise InputError(
            f'{path}: its features are from {file_name}, which is not at {image_path}. '
            f'{_IMAGE_ROOT_HINT}'
        )
    return matches[0] if matches else None


def _project_objects(image_path: Path, objects: list[_MapObject]) -> _Projection | None:
    """Return None if the image is unreadable or not georeferenced."""
    georeference = None
    # A survey reports an unreadable input when it reaches that file.
    with suppress(InputError), open_image(image_path) as raster:
        image = AnnotatedImage(image_path, raster.width, raster.height, ())
        georeference = raster.georeference
    if georeference is None:
        return None
    bboxes = np.zeros((len(objects), 4))
    for crs in {item.crs for item in objects}:
        indices = [index for index, item in enumerate(objects) if item.crs == crs]
        vertices = [objects[index].vertices for index in indices]
        pixels = georeference.to_pixels(np.concatenate(vertices), crs)
        offsets = np.cumsum([0, *map(len, vertices[:-1])])
        bboxes[indices, :2] = np.minimum.reduceat(pixels, offsets)
        bboxes[indices, 2:] = np.maximum.reduceat(pixels, offsets)
    bboxes = np.nan_to_num(bboxes, nan=-1, posinf=-1, neginf=-1)
    bounds = np.array([0, 0, image.width, image.height])
    return _Projection(image, bboxes, compute_overlaps(bboxes + _POINT_MARGIN, bounds, 'iof'))
