"""Loading and merging the entries of ``FewShotDAN``'s ``sources``."""

import inspect
import json
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mmfsuav.errors import InputError, format_unknown_class
from mmfsuav.fileio.annotations import VOCFiles, read_dota, read_labels, read_nwpu
from mmfsuav.structures import AnnotatedImage, normalize_class_name

# Number of shots -> class name -> the images whose first boxes of that class are its shots.
type PublishedShots = Mapping[int, Mapping[str, list[AnnotatedImage]]] | None
# Class name -> category id in a COCO file.
type CategoryIds = Mapping[str, int | str] | None

NWPU_PROTOCOL = Path(__file__).with_name('nwpu_protocol.json')
_NWPU_TO_DAN = {'airplane': 'plane', 'vehicle': 'small-vehicle'}
_CLASS_ALIASES = {'airplane': ('plane',), 'vehicle': ('small-vehicle', 'large-vehicle')}


class DatasetSplit(NamedTuple):
    """The training and test images of one source, or of several merged sources."""

    classes: tuple[str, ...]
    train: list[AnnotatedImage]
    test: list[AnnotatedImage]
    published_shots: PublishedShots = None
    train_category_ids: CategoryIds = None
    test_category_ids: CategoryIds = None


def load_sources(data_root: Path, source_cfgs: Sequence[Mapping[str, Any]]) -> DatasetSplit:
    """Read and merge sources.

    Args:
        data_root: The directory that the sources' paths are relative to.
        source_cfgs: For each source, its ``format`` and that format's arguments.

    Returns:
        All sources' images. Class names that normalize to the same key take the first spelling.
    """
    if not source_cfgs:
        raise InputError('sources must have at least one entry')
    splits = [_load_source(data_root, **source_cfg) for source_cfg in source_cfgs]
    name_by_key: dict[str, str] = {}
    canonical_names = {
        name: name_by_key.setdefault(normalize_class_name(name), name)
        for split in splits
        for name in split.classes
    }

    def select_category_ids(all_ids: Iterable[CategoryIds]) -> CategoryIds:
        # CocoMetric reads one file, so use the first source that has ids.
        ids = next(filter(None, all_ids), None)
        return ids and {canonical_names.get(name, name): value for name, value in ids.items()}

    return DatasetSplit(
        tuple(name_by_key.values()),
        _rename_classes((image for split in splits for image in split.train), canonical_names),
        _rename_classes((image for split in splits for image in split.test), canonical_names),
        splits[0].published_shots if len(splits) == 1 else None,
        select_category_ids(split.train_category_ids for split in splits),
        select_category_ids(split.test_category_ids for split in splits),
    )


def resolve_classes(
    parameter_name: str, names: str | Iterable[str], classes: Sequence[str]
) -> list[str]:
    """Resolve class names from a config, which may be aliases or be spelled differently.

    Args:
        parameter_name: The config key, for the error message.
        names: The names in the config.
        classes: The dataset's classes.

    Returns:
        The matching entries of ``classes``, in their order.
    """
    class_keys = {normalize_class_name(name) for name in classes}
    selected_keys = set()
    for name in map(str, [names] if isinstance(names, str) else names):
        key = normalize_class_name(name)
        matches = class_keys.intersection((key, *_CLASS_ALIASES.get(key, ())))
        if not matches:
            raise InputError(f'{parameter_name}: {format_unknown_class(name, classes)}')
        selected_keys |= matches
    return [name for name in classes if normalize_class_name(name) in selected_keys]


def _load_source(data_root: Path, /, **options: Any) -> DatasetSplit:
    format_name = str(options.pop('format', None)).lower()
    if format_name not in _LOADERS:
        raise InputError(
            f"a source's format must be one of {', '.join(_LOADERS)}, got {format_name!r}"
        )
    try:
        inspect.signature(_LOADERS[format_name]).bind(data_root, **options)
    except TypeError as error:
        raise InputError(f'invalid {format_name} source {options}: {error}') from error
    return _LOADERS[format_name](data_root, **options)


def _rename_classes(
    images: Iterable[AnnotatedImage], new_names: Mapping[str, str]
) -> list[AnnotatedImage]:
    return [
        image._replace(
            boxes=tuple(box._replace(name=new_names.get(box.name, box.name)) for box in image.boxes)
        )
        for image in images
    ]


def _load_nwpu(data_root: Path, root: str = 'nwpu') -> DatasetSplit:
    annotations = read_nwpu(data_root / root)
    protocol = json.loads(NWPU_PROTOCOL.read_bytes())
    images = {image.path.stem: image for image in _rename_classes(annotations.images, _NWPU_TO_DAN)}
    test_stems = {f'{number:03}' for number in protocol['test']}

    def get_images(numbers: list[int]) -> list[AnnotatedImage]:
        return [images[stem] for number in numbers if (stem := f'{number:03}') in images]

    published_shots = {
        int(shots): {
            _NWPU_TO_DAN.get(name, name): get_images(numbers)
            for name, numbers in numbers_by_class.items()
        }
        for shots, numbers_by_class in protocol['shots'].items()
    }
    return DatasetSplit(
        tuple(_NWPU_TO_DAN.get(name, name) for name in annotations.classes),
        [image for stem, image in images.items() if stem not in test_stems],
        get_images(protocol['test']),
        published_shots,
    )


def _load_dota(data_root: Path, root: str = 'dota') -> DatasetSplit:
    directory = data_root / root
    if (directory / 'train').is_dir():
        train, test = read_dota(directory / 'train'), read_dota(directory / 'val')
        return DatasetSplit(train.classes, train.images, test.images)

    def is_test_image(image: AnnotatedImage) -> bool:
        # The hash of the scene's name keeps the split stable when images are added, and keeps
        # crops of one scene together.
        return zlib.crc32(image.path.stem.split('__')[0].encode()) % 4 == 0

    annotations = read_dota(directory)
    train_images = [image for image in annotations.images if not is_test_image(image)]
    test_images = list(filter(is_test_image, annotations.images))
    return DatasetSplit(annotations.classes, train_images, test_images)


def _load_annotation_files(
    data_root: Path, train: str, test: str | None = None, image_root: str | None = None
) -> DatasetSplit:
    image_directory = None if image_root is None else data_root / image_root
    train_set = read_labels(data_root / train, image_directory)
    split = DatasetSplit(
        train_set.classes, train_set.images, [], train_category_ids=train_set.category_ids
    )
    if test is None:
        return split
    test_set = read_labels(data_root / test, image_directory)
    train_paths = {image.path.resolve() for image in train_set.images}
    if common_paths := train_paths.intersection(image.path.resolve() for image in test_set.images):
        raise InputError(
            f'{data_root / test}: {min(common_paths)} is also in {train}, which would leak '
            'training data into the test set. Omit `test` to hold out test images from one file'
        )
    return split._replace(
        classes=train_set.classes + test_set.classes,
        test=test_set.images,
        test_category_ids=test_set.category_ids,
    )


def _load_voc(data_root: Path, root: str, train: str = 'train', test: str = 'val') -> DatasetSplit:
    files = VOCFiles(data_root / root)
    train_stems = files.read_split(train)
    annotations = files.read(train_stems + files.read_split(test))
    images, train_count = annotations.images, len(train_stems)
    return DatasetSplit(annotations.classes, images[:train_count], images[train_count:])


_LOADERS: dict[str, Callable[..., DatasetSplit]] = {
    'dota': _load_dota,
    'nwpu': _load_nwpu,
    'coco': _load_annotation_files,
    'any': _load_annotation_files,
    'voc': _load_voc,
}
