"""Annotations in one text file per image, with one object per row."""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Literal

from mmfsuav.errors import InputError
from mmfsuav.fileio.annotations.error_collection import parse_items, report_error
from mmfsuav.fileio.annotations.text_parser import Row, read_rows
from mmfsuav.fileio.images import IMAGE_SUFFIXES, find_images_by_stem, read_image_size
from mmfsuav.fileio.paths import (
    find_subdirectory,
    index_images_by_stem,
    list_files_by_suffix,
    normalize_directory_name,
    select_image,
)
from mmfsuav.structures import AnnotatedImage, Box

# Converts a row and its image's (width, height) to a box, or to None to skip the row.
type BoxParser = Callable[[Row, tuple[int, int]], Box | None]

_LABEL_DIRECTORIES = ('labels', 'label', 'labeltxt', 'annotations', 'groundtruth')
_IMAGE_DIRECTORIES = ('images', 'JPEGImages', 'positive image set', 'image', 'img')
_LIST_STEMS = ('classes', 'labels', 'names', 'notes', 'train', 'val', 'valid', 'test', 'trainval')
_DOCUMENT_PREFIXES = ('readme', 'licen')


class TextAnnotationReader:
    """Pairs each text file with the image that has its stem, and parses its rows.

    Args:
        path: One text file, or a directory of them.
        image_root: The images' directory. By default an image is beside its text file, or in
            ``images`` beside the text files' directory.
    """

    def __init__(self, path: Path, image_root: Path | None = None) -> None:
        self.path, self.image_root = path, image_root
        self.files = [path] if path.is_file() else list_label_files(path)
        self._get_image_index = cache(index_images_by_stem)
        self._get_image_directory = cache(self._find_image_directory)

    def iter_rows(self) -> Iterator[Row]:
        """Yield the rows of all readable files. ``read`` reports the unreadable ones."""
        for file in self.files:
            with suppress(InputError):
                yield from read_rows(file)

    def read(
        self, parse_box: BoxParser, if_unlabeled: Literal['skip', 'empty', 'error'] = 'skip'
    ) -> list[AnnotatedImage]:
        """Return the annotated images, sorted by stem.

        Args:
            parse_box: The format's row parser.
            if_unlabeled: Whether an image without a text file is skipped, has no objects, or is
                an error.
        """
        files_by_image: dict[Path, Path | None] = {}
        for image, file in parse_items(self.files, lambda file: (self._find_image(file), file)):
            if (first_file := files_by_image.setdefault(image, file)) != file:
                report_error(
                    InputError(f'{file}: annotates the same image as {first_file}; keep one')
                )
        for image in self._list_unlabeled(files_by_image) if if_unlabeled != 'skip' else ():
            if if_unlabeled == 'empty':
                files_by_image[image] = None
            else:
                hint = 'An image without objects needs an empty one'
                report_error(InputError(f'{image}: has no label file in {self.path}. {hint}'))

        def read_image_boxes(image: Path) -> AnnotatedImage:
            size, file = read_image_size(image), files_by_image[image]
            boxes = parse_items(read_rows(file) if file else (), lambda row: parse_box(row, size))
            return AnnotatedImage(image, *size, tuple(boxes))

        images = sorted(files_by_image, key=lambda image: (image.stem.lower(), image))
        return parse_items(images, read_image_boxes)

    def _find_image(self, file: Path) -> Path:
        if self.image_root is None and (adjacent_images := find_images_by_stem(file)):
            return select_image(file, adjacent_images)
        directory = self._get_image_directory(file.parent)
        candidates = self._get_image_index(directory).get(file.stem.lower())
        if not candidates:
            raise InputError(f'{file}: has no image in {directory}')
        return select_image(file, candidates)

    def _find_image_directory(self, directory: Path) -> Path:
        """Return the directory with the images of the text files in ``directory``."""
        resolved_directory = directory.resolve()
        ancestors = directory, directory.parent, resolved_directory, resolved_directory.parent
        for label_directory in filter(_is_label_directory, ancestors):
            parent = label_directory.parent
            image_directory = self.image_root or find_subdirectory(parent, *_IMAGE_DIRECTORIES)
            if image_directory:
                # `labels/train` corresponds to `images/train`.
                split_directory = image_directory / directory.name
                is_split = split_directory.is_dir() and not label_directory.samefile(directory)
                return split_directory if is_split else image_directory
        return self.image_root or directory

    def _list_unlabeled(self, labeled_images: Collection[Path]) -> list[Path]:
        if self.path.is_file():
            return []
        labeled_stems = {image.with_suffix('') for image in labeled_images}
        return sorted(
            {
                image
                for directory in {self._get_image_directory(file.parent) for file in self.files}
                for image in list_files_by_suffix(directory, IMAGE_SUFFIXES)
                if image.with_suffix('') not in labeled_stems
            }
        )


def list_label_files(directory: Path) -> list[Path]:
    """List the text files below ``directory``, except class lists, split lists and documents.

    If some are in a directory such as ``labels``, only those are listed.
    """
    files = [
        file
        for file in list_files_by_suffix(directory, ('.txt',))
        if not _is_list_or_document(file) or find_images_by_stem(file)
    ]
    return [
        file for file in files if any(map(_is_label_directory, file.relative_to(directory).parents))
    ] or files


def _is_list_or_document(file: Path) -> bool:
    return file.stem.lower() in _LIST_STEMS or file.stem.lower().startswith(_DOCUMENT_PREFIXES)


def _is_label_directory(directory: Path) -> bool:
    key = normalize_directory_name(directory.name)
    return key in _LABEL_DIRECTORIES or key.startswith('labeltxt')
