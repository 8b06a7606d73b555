"""Pascal VOC: one XML file per image."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path, PureWindowsPath

from mmfsuav.errors import InputError, format_unknown_class
from mmfsuav.fileio.annotations.box_attributes import apply_attributes
from mmfsuav.fileio.annotations.error_collection import parse_items
from mmfsuav.fileio.annotations.json_fields import load_image_record, parse_optional_float
from mmfsuav.fileio.annotations.text_parser import is_number, read_lines
from mmfsuav.fileio.annotations.xml_parser import XmlElement, parse_xml
from mmfsuav.fileio.images import IMAGE_SUFFIXES, find_images_by_stem
from mmfsuav.fileio.paths import (
    find_subdirectory,
    index_files_by_stem,
    index_images_by_stem,
    select_image,
)
from mmfsuav.structures import DONT_CARE, AnnotatedImage, AnnotationSet, Box, normalize_class_name
from mmfsuav.structures.annotations import get_axis_aligned_box, validate_and_clip_box

_DONT_CARE_NAMES = ('dontcare', 'donotcare', 'ignore', 'ignored', 'ignoredregion', 'ignoredregions')
_BOOLEAN_VALUES = ('1', 'true', 'yes', '', '0', 'false', 'no', 'unspecified')
_SPLIT_HEADER = re.compile(r'(image|img|file|name|path|id|s|[\W_])+', re.IGNORECASE)


class VOCFiles:
    """The annotation files, images and split lists of a VOC dataset.

    Annotations are in ``Annotations`` and images in ``JPEGImages`` or ``images``, or both are
    anywhere below ``root``. Split lists are in ``ImageSets/Main``.

    Args:
        root: The dataset's directory, its ``Annotations`` directory, or one annotation file.
        image_root: The images' directory, if it is elsewhere.

    Attributes:
        labels: The annotation files by key, which is the lower-case stem.
        lists: The split lists by lower-case name.
    """

    def __init__(self, root: Path, image_root: Path | None = None) -> None:
        directory = root.parent if root.is_file() else root
        self.annotation_directory = find_subdirectory(directory, 'Annotations') or directory
        if root.is_file():
            self.labels = {root.stem.lower(): root}
        else:
            self.labels = index_files_by_stem(self.annotation_directory, ('.xml',))
        if not self.labels:
            raise InputError(f'{self.annotation_directory}: contains no .xml files')
        is_annotation_directory = directory.resolve().name.lower() == 'annotations'
        dataset_directory = directory / '..' if is_annotation_directory else directory
        self.image_root = image_root
        self.image_directory = (
            image_root or find_subdirectory(dataset_directory, 'JPEGImages', 'images') or directory
        )
        self.lists: dict[str, Path] = {}
        if sets_directory := find_subdirectory(directory, 'ImageSets'):
            split_directory = find_subdirectory(sets_directory, 'Main') or sets_directory
            self.lists = index_files_by_stem(split_directory, ('.txt',))

    @cached_property
    def images(self) -> dict[str, list[Path]]:
        """The images by lower-case stem."""
        return index_images_by_stem(self.image_directory)

    def read_split(self, split: str) -> list[str]:
        """Return the keys of the annotation files that the list ``split`` names."""
        if split.lower() not in self.lists:
            raise InputError(
                f'{self.annotation_directory.parent}: ImageSets/Main has no {split}.txt. '
                f'The splits there are: {", ".join(self.lists) or "none"}'
            )
        keys: list[str] = []
        for location, line in read_lines(self.lists[split.lower()]):
            key = next((key for key in _iter_candidate_keys(line) if key in self.labels), None)
            if key is None and not keys and _SPLIT_HEADER.fullmatch(line):
                continue
            if key is None:
                raise InputError(
                    f'{location}: {self.annotation_directory} has no annotation file for '
                    f'{line[:80]!r}'
                )
            keys.append(key)
        return list(dict.fromkeys(keys))

    def read(
        self,
        keys: Sequence[str],
        classes: Sequence[str] | None = None,
        background: Sequence[str] = (),
        one_based: bool = False,
    ) -> AnnotationSet:
        """Read some of the annotation files.

        Args:
            keys: The keys of the files.
            classes: The allowed class names; by default they are collected from the files.
            background: Names whose boxes are dropped.
            one_based: Whether to subtract 1 from ``xmin`` and ``ymin``.
        """
        class_resolver = _ClassResolver(classes, background)

        def read_file(key: str) -> AnnotatedImage:
            root = parse_xml(self.labels[key])
            if root.tag != 'annotation':
                raise InputError(
                    f'{root.location}: not a VOC file: its root is <{root.tag}>, not <annotation>'
                )
            size_element = root.find_child('size') or root
            image = load_image_record(
                size_element.location,
                size_element.to_record(),
                self._find_image(key, root.to_record().get('filename', '')),
                ('width', 'height'),
            )
            boxes = parse_items(
                root.find_all('object') + root.find_all('objects', 'object'),
                lambda element: _parse_object(element, class_resolver, image, one_based),
            )
            return image._replace(boxes=tuple(boxes))

        images = parse_items(keys, read_file)
        class_names = tuple(class_resolver.classes.values())
        return AnnotationSet(class_names, images, omits_empty_classes=classes is None)

    def _find_image(self, key: str, stated_name: str) -> Path:
        path = self.labels[key]
        if self.image_root is None and (adjacent_images := find_images_by_stem(path)):
            return select_image(path, adjacent_images, stated_name)
        # The file's own stem takes priority: <filename> goes stale when both files are renamed.
        for stem in (key, *_iter_candidate_keys(key), *_iter_candidate_keys(stated_name)):
            if stem in self.images:
                return select_image(path, self.images[stem], stated_name)
        raise InputError(f'{path}: has no image in {self.image_directory}')


def read_voc(
    root: Path, classes: Sequence[str] | None = None, image_root: Path | None = None
) -> AnnotationSet:
    """Read one annotation file, or all in a directory. See ``VOCFiles`` for the arguments."""
    files = VOCFiles(root, image_root)
    return files.read(list(files.labels), classes)


class _ClassResolver:
    """Maps a name to its spelling in ``classes``, or without them to its first spelling."""

    def __init__(self, classes: Sequence[str] | None, background: Sequence[str]) -> None:
        self.has_fixed_classes = classes is not None
        self.classes = {normalize_class_name(name): name for name in classes or ()}
        self.background = set(map(normalize_class_name, background))

    def resolve_name(self, element: XmlElement) -> str | None:
        """Return the class of a ``<name>`` element, or None for a background class."""
        key = normalize_class_name(element.text)
        if key in self.classes:
            return self.classes[key]
        if key in self.background:
            return None
        if re.sub(r'\W', '', key) in _DONT_CARE_NAMES:
            return DONT_CARE
        if self.has_fixed_classes:
            raise InputError(
                f'{element.location}: {format_unknown_class(element.text, self.classes.values())}. '
                'Correct it, or add it to `classes` or `background_classes`'
            )
        return self.classes.setdefault(key, unicodedata.normalize('NFC', element.text))


def _iter_candidate_keys(line: str) -> Iterator[str]:
    """Yield the keys that a split's line may mean: a stem or path, and optionally a class flag."""
    for text in (line, re.sub(r'[\s,;]+(-?1|0)?$', '', line)):
        path = PureWindowsPath(text.strip('"\'').lower())
        yield path.name
        if path.suffix in (*IMAGE_SUFFIXES, '.xml'):
            yield path.stem


def _parse_coordinate(element: XmlElement) -> float:
    if not is_number(element.text):
        raise InputError(
            f'{element.location}: <{element.tag}> is {element.text[:40]!r}, not a number'
        )
    return float(element.text)


def _parse_object(
    element: XmlElement, class_resolver: _ClassResolver, image: AnnotatedImage, one_based: bool
) -> Box | None:
    if not element.children:
        return None
    class_name = class_resolver.resolve_name(element.require_child('name'))
    if class_name is None:
        return None
    box_element, difficult = element.require_child('bndbox'), element.find_child('difficult')
    x1, y1, x2, y2 = (
        _parse_coordinate(box_element.require_child(tag))
        for tag in ('xmin', 'ymin', 'xmax', 'ymax')
    )
    if difficult and difficult.text.lower() not in _BOOLEAN_VALUES:
        raise InputError(
            f'{difficult.location}: <difficult> is {difficult.text[:40]!r}, not 0 or 1'
        )
    # CVAT stores a box's rotation and track ID in <attributes>.
    attribute_records = (item.to_record() for item in element.find_all('attributes', 'attribute'))
    attributes = {record.get('name', ''): record.get('value') for record in attribute_records}
    rotation = parse_optional_float(element.location, attributes, 'rotation') or 0
    xyxy = get_axis_aligned_box((x1 - one_based, y1 - one_based, x2, y2), rotation)
    box = validate_and_clip_box(box_element.location, class_name, xyxy, (image.width, image.height))
    record = {'track_id': attributes.get('track_id'), **element.to_record()}
    return apply_attributes(box, element.location, record)
