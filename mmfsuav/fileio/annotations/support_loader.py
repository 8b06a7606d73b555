"""Loading a support set from annotation files, saved examples or Python values."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from mmfsuav.errors import InputError
from mmfsuav.fileio.annotations.loader import read_labels
from mmfsuav.fileio.annotations.points import ObjectSize, expand_points_to_boxes, flag_as_point
from mmfsuav.fileio.annotations.support_serialization import read_saved_examples
from mmfsuav.fileio.annotations.support_set import SupportSet, extract_support_set
from mmfsuav.fileio.images import Bands, read_image_size
from mmfsuav.structures import AnnotatedImage, AnnotationSet, Box
from mmfsuav.structures.annotations import ClassNameIndex, validate_and_clip_box

type AnyPath = str | PathLike[str]
# Each image's annotations, as (class, x1, y1, x2, y2) or, for a point, (class, x, y).
type AnnotationsByImage = Mapping[Any, Iterable[Sequence[Any]]]
type SupportSource = AnyPath | AnnotationsByImage | AnnotationSet | SupportSet


def load_examples(
    source: SupportSource,
    image_root: AnyPath | None = None,
    bands: Bands = None,
    images: Sequence[Path] = (),
    *,
    complete: bool | Collection[AnyPath] = False,
    object_size: ObjectSize = None,
    class_field: str | None = None,
) -> SupportSet:
    """Return the support set that ``source`` describes.

    Args:
        source: The path of annotations or saved examples, a mapping from images to their
            annotations, an annotation set, or a support set.
        image_root, images, object_size, class_field: As for ``read_labels``.
        bands: The raster bands to read.
        complete: The images in which every object is annotated, or True for all.
    """
    root = Path(image_root).expanduser() if image_root else None
    location, source_files = 'the examples', list[Path]()
    if isinstance(source, str | PathLike):
        path = Path(source).expanduser()
        location, source_files = str(path), [path]
        if path.suffix.lower() == '.safetensors':
            source = read_saved_examples(path)
        else:
            source = read_labels(
                path, root, images, object_size=object_size, class_field=class_field, min_score=0
            )
    if isinstance(source, SupportSet):
        if complete:
            raise InputError(
                f'{location}: `complete` cannot be applied to saved examples; pass it when you '
                'save them'
            )
        return source
    if isinstance(source, Mapping):
        source = _parse_mapping(source, root or Path())
        source = expand_points_to_boxes(source, object_size, location)
    annotations = _flag_complete_images(source, complete, root or Path())
    support_set = extract_support_set(annotations, location, bands)
    return support_set._replace(sources=(*source_files, *support_set.sources))


def _parse_mapping(annotations_by_image: AnnotationsByImage, root: Path) -> AnnotationSet:
    class_names, images = ClassNameIndex(), []
    for image_name, rows in annotations_by_image.items():
        path = root / Path(image_name).expanduser()
        size = read_image_size(path)
        boxes = tuple(
            _parse_row(f'{path}: annotation {index}', row, size, class_names)
            for index, row in enumerate(rows)
        )
        images.append(AnnotatedImage(path, *size, boxes))
    return AnnotationSet(class_names.classes, images)


def _parse_row(
    location: str, row: Sequence[Any], image_size: tuple[int, int], class_names: ClassNameIndex
) -> Box:
    if isinstance(row, Box):
        name = class_names.get_canonical_name(row.name)
        box = validate_and_clip_box(location, name, row.corners, image_size, row.ignored)
        box = box._replace(score=row.score, marked=row.marked)
        return flag_as_point(box) if row.is_point else box
    try:
        name, *coordinates = row
        is_point = len(coordinates) == 2
        x1, y1, x2, y2 = map(float, coordinates * 2 if is_point else coordinates)
    except (TypeError, ValueError) as error:
        raise InputError(
            f'{location}: expected (class, x1, y1, x2, y2) or (class, x, y), got {row!r}'
        ) from error
    name = class_names.get_canonical_name(str(name))
    box = validate_and_clip_box(location, name, (x1, y1, x2, y2), image_size)
    return flag_as_point(box) if is_point else box


def _flag_complete_images(
    annotations: AnnotationSet, complete: bool | Collection[AnyPath], root: Path
) -> AnnotationSet:
    if isinstance(complete, bool):
        complete = [image.path.absolute() for image in annotations.images] if complete else []
    names = [complete] if isinstance(complete, str | PathLike) else complete
    complete_paths = {(root / Path(name).expanduser()).resolve() for name in names}
    # An image without any annotation may be complete too.
    empty_paths = complete_paths - {image.path.resolve() for image in annotations.images}
    empty_images = [AnnotatedImage(p, *read_image_size(p), ()) for p in sorted(empty_paths)]
    images = [
        image._replace(complete=image.complete or image.path.resolve() in complete_paths)
        for image in (*annotations.images, *empty_images)
    ]
    return annotations._replace(images=images)
