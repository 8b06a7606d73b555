"""CVAT's XML, version 1.1: one file for a whole task, "for images" or "for video"."""

import math
import re
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from pathlib import Path

from mmfsuav.errors import InputError
from mmfsuav.fileio.annotations.box_attributes import apply_attributes
from mmfsuav.fileio.annotations.error_collection import parse_items
from mmfsuav.fileio.annotations.json_fields import (
    is_true,
    load_image_record,
    parse_float,
    parse_frame_index,
    parse_optional_float,
    require_field,
    to_finite_float,
)
from mmfsuav.fileio.annotations.path_resolver import ImagePathResolver
from mmfsuav.fileio.annotations.points import build_box_from_points
from mmfsuav.fileio.annotations.xml_parser import XmlElement
from mmfsuav.fileio.images import Video, read_image_size
from mmfsuav.fileio.paths import find_subdirectory, index_images_by_stem
from mmfsuav.structures import AnnotatedImage, AnnotationSet, Box
from mmfsuav.structures.annotations import (
    ClassNameIndex,
    get_axis_aligned_box,
    validate_and_clip_box,
)

_SIZE_FIELDS = 'width', 'height'


def is_cvat(root: XmlElement) -> bool:
    """Return whether the root element of an XML file is CVAT's."""
    return root.tag == 'annotations'


def read_cvat(root: XmlElement, image_root: Path | None = None) -> AnnotationSet:
    """Convert a CVAT document to annotations. Each shape becomes its axis-aligned bounding box.

    Args:
        root: The document's root element.
        image_root: The directory of the images or the video. By default it is ``images`` beside
            the file, or else the file's directory.
    """
    directory = root.path.parent
    resolver = ImagePathResolver(image_root or find_subdirectory(directory, 'images') or directory)
    class_names = ClassNameIndex()
    for scope in ('task', 'job', 'project'):
        for label in root.find_all('meta', scope, 'labels', 'label'):
            if label.to_record().get('type') != 'tag':
                class_names.get_canonical_name(label.require_child('name').text)

    def parse_image(element: XmlElement) -> AnnotatedImage:
        location, attributes = element.location, element.attributes
        path = resolver(location, require_field(location, attributes, 'name'))
        image = load_image_record(location, attributes, path, _SIZE_FIELDS)
        shapes = parse_items(element.children, lambda s: _parse_shape(s, {}, image, class_names))
        return image._replace(boxes=tuple(box for boxes in shapes for box in boxes))

    images = parse_items(root.find_all('image'), parse_image)
    if root.find_all('track'):
        images += _parse_tracks(root, resolver, class_names)
    return AnnotationSet(class_names.classes, images)


def _parse_tracks(
    root: XmlElement, resolver: ImagePathResolver, class_names: ClassNameIndex
) -> list[AnnotatedImage]:
    """Return every frame of the task. CVAT exports the interpolated shapes of a track too."""
    if len(root.find_all('meta', 'project', 'tasks', 'task')) > 1:
        raise InputError(f'{root.path}: has the tracks of several tasks. Export each task alone')
    frames, load_frame = _find_frames(root, resolver)
    boxes_by_frame = defaultdict(list, {frame: list[Box]() for frame in frames})

    def add_shape(item: tuple[XmlElement, XmlElement]) -> None:
        track, shape = item
        if not is_true(shape.attributes, 'outside'):
            frame = parse_frame_index(shape.location, shape.attributes)
            defaults = dict(
                label=track.attributes.get('label'), track_id=track.attributes.get('id')
            )
            boxes = _parse_shape(shape, defaults, load_frame(frame), class_names)
            boxes_by_frame[frame] += boxes

    parse_items(((t, shape) for t in root.find_all('track') for shape in t.children), add_shape)
    return parse_items(
        sorted(boxes_by_frame),
        lambda frame: load_frame(frame)._replace(boxes=tuple(boxes_by_frame[frame])),
    )


def _find_frames(
    root: XmlElement, resolver: ImagePathResolver
) -> tuple[list[int], Callable[[int], AnnotatedImage]]:
    """Return the task's frame indices, and a function that returns a frame without boxes.

    The frames are the exported images ``frame_000000`` and so on, or else the source video's.
    """
    scopes = [('meta',), ('meta', 'task'), ('meta', 'job'), ('meta', 'project', 'tasks', 'task')]
    meta_elements = [element for tags in scopes for element in root.find_all(*tags)]
    meta = {name: text for element in meta_elements for name, text in element.to_record().items()}
    size_elements = [size for e in meta_elements for size in e.find_all('original_size')]
    stated_size = size_elements[0].to_record() if size_elements else {}
    location, read_size = str(root.path), cache(read_image_size)
    frame_images = {
        int(match[1]): paths[0]
        for stem, paths in index_images_by_stem(resolver.root).items()
        if (match := re.fullmatch(r'frame_(\d{6,9})', stem))
    }

    def load_frame_image(frame: int) -> AnnotatedImage:
        path = frame_images.get(frame, resolver.root / f'frame_{frame:06}.png')
        return load_image_record(location, stated_size, path, _SIZE_FIELDS, read_size)

    if frame_images:
        return list(frame_images), load_frame_image
    if not meta.get('source'):
        raise InputError(
            f'{root.path}: names no <source> video, and {resolver.root} has no frame images. '
            'Export the task with its images, or pass --image-root'
        )
    video_path = resolver(location, meta['source'])
    video_frame = load_image_record(location, stated_size, video_path, _SIZE_FIELDS)
    with Video(video_path) as video:
        last_frame = video.frame_count - 1
    start = int(parse_optional_float(location, meta, 'start_frame') or 0)
    stop = parse_optional_float(location, meta, 'stop_frame')
    step = int(to_finite_float(meta.get('frame_filter', '').removeprefix('step=')) or 1)
    end = int(last_frame if stop is None else min(stop, last_frame))
    frames = list(range(max(start, 0), end + 1, max(step, 1)))
    return frames, lambda frame: video_frame._replace(frame=frame)


def _parse_shape(
    shape: XmlElement,
    defaults: dict[str, str | None],
    image: AnnotatedImage,
    class_names: ClassNameIndex,
) -> list[Box]:
    """Return the boxes of one shape. ``defaults`` are the attributes of its track."""
    if shape.tag in ('tag', 'attribute'):
        return []  # It describes the whole image or track.
    location, image_size = shape.location, (image.width, image.height)
    custom_attributes = {e.attributes.get('name', ''): e.text for e in shape.find_all('attribute')}
    record = {**custom_attributes, **defaults, **shape.attributes}
    class_name = class_names.get_canonical_name(require_field(location, record, 'label'))

    def parse_floats(*names: str) -> list[float]:
        return [parse_float(location, record, name) for name in names]

    if shape.tag in ('polygon', 'points'):
        points = _parse_points(location, require_field(location, record, 'points'))
        objects = [[*points, points[0]]] if shape.tag == 'polygon' else [[p] for p in points]
        boxes = [build_box_from_points(location, class_name, item, image_size) for item in objects]
        return [apply_attributes(box, location, record) for box in boxes]
    rotation = parse_optional_float(location, record, 'rotation') or 0
    if shape.tag == 'box':
        xyxy = get_axis_aligned_box(parse_floats('xtl', 'ytl', 'xbr', 'ybr'), rotation)
    elif shape.tag == 'mask':
        left, top, width, height = parse_floats('left', 'top', 'width', 'height')
        xyxy = left, top, left + width, top + height
    elif shape.tag == 'ellipse':
        x, y, x_radius, y_radius = parse_floats('cx', 'cy', 'rx', 'ry')
        cos, sin = math.cos(math.radians(rotation)), math.sin(math.radians(rotation))
        x_extent = math.hypot(x_radius * cos, y_radius * sin)
        y_extent = math.hypot(x_radius * sin, y_radius * cos)
        xyxy = x - x_extent, y - y_extent, x + x_extent, y + y_extent
    else:
        raise InputError(
            f'{location}: a <{shape.tag}> is not supported. Draw a box, polygon, ellipse, mask or '
            'point'
        )
    box = validate_and_clip_box(location, class_name, xyxy, image_size)
    return [apply_attributes(box, location, record)]


def _parse_points(location: str, text: str) -> list[tuple[float, float]]:
    try:
        pairs = (pair.split(',') for pair in text.removesuffix(';').split(';'))
        return [(float(x), float(y)) for x, y in pairs]
    except ValueError as error:
        raise InputError(f'{location}: points is {text[:60]!r}, not "x,y;x,y;..."') from error
