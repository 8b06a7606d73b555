"""Writing annotations as YOLO, VOC or LabelMe datasets, with copies of their images."""

import json
import shutil
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from lxml import etree

from mmfsuav.errors import InputError, log_warning
from mmfsuav.fileio.images import open_image, write_png
from mmfsuav.fileio.output_manifest import DirectoryLayout
from mmfsuav.structures import AnnotatedImage, AnnotationSet, Box

# Images of any other format, and video frames, are converted to PNG.
_COPIED_SUFFIXES = ('.jpg', '.jpeg', '.png', '.bmp', '.webp', '.tif', '.tiff')


class DatasetWriter(NamedTuple):
    """A function that writes annotations into an empty directory, and the files that it writes."""

    write: Callable[[Path, AnnotationSet], None]
    layout: DirectoryLayout


def write_yolo(directory: Path, annotations: AnnotationSet) -> None:
    """Write ``images/``, ``labels/`` and ``data.yaml``. Ignored boxes are dropped."""
    class_ids = {name: class_id for class_id, name in enumerate(annotations.classes)}
    (directory / 'labels').mkdir()
    for image, image_path in _copy_images(annotations, directory / 'images'):
        lines = []
        for box in (box for box in image.boxes if not box.ignored):
            x, y = box.center
            width, height = box.x2 - box.x1, box.y2 - box.y1
            values = x / image.width, y / image.height, width / image.width, height / image.height
            lines.append(f'{class_ids[box.name]} {" ".join(f"{value:.8f}" for value in values)}\n')
        (directory / f'labels/{image_path.stem}.txt').write_text(''.join(lines))
    settings = dict(train='images', val='images', names=dict(enumerate(annotations.classes)))
    (directory / 'data.yaml').write_text(yaml.safe_dump(settings, allow_unicode=True), 'utf-8')
    boxes = [box for image in annotations.images for box in image.boxes]
    if ignored_count := sum(box.ignored for box in boxes):
        log_warning(f'YOLO has no ignore regions, so {ignored_count} are dropped')
    if any(box.track is not None for box in boxes):
        log_warning('YOLO has no track IDs, so they are dropped')


def write_voc(directory: Path, annotations: AnnotationSet) -> None:
    """Write ``JPEGImages/`` and ``Annotations/``. Ignored boxes are ``difficult``."""
    (directory / 'Annotations').mkdir()
    for image, image_path in _copy_images(annotations, directory / 'JPEGImages'):
        root = etree.Element('annotation')
        _add_text_elements(root, filename=image_path.name)
        size_element = etree.SubElement(root, 'size')
        _add_text_elements(size_element, width=image.width, height=image.height, depth=3)
        for box in image.boxes:
            element = etree.SubElement(root, 'object')
            _add_text_elements(element, name=box.name, difficult=int(box.ignored))
            _add_text_elements(element, **_get_track_field(box))
            x1, y1, x2, y2 = (f'{round(value, 2):.12g}' for value in box.corners)
            box_element = etree.SubElement(element, 'bndbox')
            _add_text_elements(box_element, xmin=x1, ymin=y1, xmax=x2, ymax=y2)
        content = etree.tostring(root, encoding='utf-8', pretty_print=True)
        (directory / f'Annotations/{image_path.stem}.xml').write_bytes(content)


def write_labelme(directory: Path, annotations: AnnotationSet) -> None:
    """Write each image with a JSON file beside it. Ignored boxes are ``difficult``."""
    for image, image_path in _copy_images(annotations, directory):
        shapes = [
            dict(
                label=box.name,
                points=[box.corners[:2], box.corners[2:]],
                shape_type='rectangle',
                group_id=box.track,
                flags={},
                difficult=box.ignored,
                **_get_track_field(box),
            )
            for box in image.boxes
        ]
        document = dict(
            version='5.0.0',
            flags=dict(complete=image.complete),
            shapes=shapes,
            imagePath=image_path.name,
            imageData=None,
            imageWidth=image.width,
            imageHeight=image.height,
        )
        image_path.with_suffix('.json').write_text(json.dumps(document, indent=2))


def _get_track_field(box: Box) -> dict[str, Any]:
    return {} if box.track is None else dict(track_id=box.track)


def _add_text_elements(parent: Any, **values: object) -> None:
    for tag, value in values.items():
        try:
            etree.SubElement(parent, tag).text = str(value)
        except ValueError as error:
            raise InputError(f'<{tag}> cannot be {value!r} in XML; rename it') from error


def _copy_images(
    annotations: AnnotationSet, directory: Path
) -> Iterator[tuple[AnnotatedImage, Path]]:
    """Copy each image under a unique stem, by which these formats pair it with its annotations."""
    directory.mkdir(exist_ok=True)
    stem_counts = Counter(image.path.stem.casefold() for image in annotations.images)
    for index, image in enumerate(annotations.images):
        stem, suffix = image.path.stem, image.path.suffix
        stem = f'{stem}__{index}' if stem_counts[stem.casefold()] > 1 else stem
        if suffix.lower() in _COPIED_SUFFIXES:
            shutil.copyfile(image.path, image_path := directory / f'{stem}{suffix}')
        else:
            with open_image(image.path, frame=image.frame) as raster:
                write_png(image_path := directory / f'{stem}.png', raster.read())
        yield image, image_path


DATASET_WRITERS = dict(
    yolo=DatasetWriter(
        write_yolo,
        DirectoryLayout('data convert --to yolo', ('data.yaml', 'images/*', 'labels/*.txt')),
    ),
    voc=DatasetWriter(
        write_voc, DirectoryLayout('data convert --to voc', ('Annotations/*.xml', 'JPEGImages/*'))
    ),
    # No pattern tells LabelMe's files from a result that is beside them.
    labelme=DatasetWriter(write_labelme, DirectoryLayout('data convert --to labelme')),
)
