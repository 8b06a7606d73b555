"""Convert the entries of ``project.jsonl`` from format 1, which identified images by path alone."""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress

from shapely import from_wkt

from mmfsuav.apis.project.count_estimator import compute_cell_edges
from mmfsuav.apis.project.edit_log import EditLog, Entries, generate_key
from mmfsuav.apis.project.image_registry import ImageRegistry
from mmfsuav.apis.project.records import (
    AnnotationRecord,
    CheckRecord,
    ClassRecord,
    Entry,
    FileRecord,
    ImageKey,
    PlotRecord,
)
from mmfsuav.errors import InputError
from mmfsuav.structures import Window


def migrate_format_1(
    log: EditLog,
    registry: ImageRegistry,
    get_population: Callable[[], str],
    list_image_sizes: Callable[[], Iterable[tuple[int, int]]],
) -> Entries:
    """Return the entries of ``log``, which has format 1, in format 2.

    Args:
        log: The log to read. It is not changed.
        registry: Describes the content of the image files.
        get_population: Returns the digest of the project's current images.
        list_image_sizes: Returns their sizes, to test whether a count audit sampled them all.
    """
    entries: Entries = {}
    file_ids: dict[str, str] = {}
    class_ids: dict[str, str] = {}
    last_edit_time = log.path.stat().st_mtime_ns

    def add_class(record: ClassRecord) -> str:
        if record.name not in class_ids:
            class_ids[record.name] = generate_key('class')
            entries[class_ids[record.name]] = record.serialize()
        return class_ids[record.name]

    def get_class_id(entry: Entry) -> str:
        return add_class(ClassRecord(entry['name'], len(log.entries) + len(class_ids)))

    def get_image_key(entry: Entry) -> ImageKey:
        if entry['file'] not in file_ids:
            record, path = FileRecord(entry['file']), registry.resolve_path(entry['file'])
            with suppress(InputError, OSError):
                is_verified = path.stat().st_mtime_ns <= last_edit_time
                record = registry.describe_file(path)._replace(is_verified=is_verified)
            file_ids[entry['file']] = generate_key('image')
            entries[file_ids[entry['file']]] = record.serialize()
        return ImageKey(file_ids[entry['file']], entry['frame'])

    for entry in log.get_entries('class').values():
        add_class(ClassRecord(entry['name'], entry['order'], entry.get('threshold')))
    for order, entry in enumerate(log.get_entries('mark').values()):
        entries[generate_key('annotation')] = AnnotationRecord(
            get_image_key(entry), get_class_id(entry), entry['corners'], entry['rejected'], order
        ).serialize()
    for order, (key, entry) in enumerate(log.get_entries('plot').items()):
        shape = from_wkt(entry['shape'])
        entries[key] = PlotRecord(get_image_key(entry), entry['title'], shape, order).serialize()

    checks = log.get_entries('check')
    image_sizes, population = (list(list_image_sizes()), get_population()) if checks else ([], '')
    for key, entry in checks.items():
        cell_count = sum(
            math.prod(len(compute_cell_edges(length, entry['side'])) - 1 for length in size)
            for size in image_sizes
        )
        entries[key] = CheckRecord(
            get_image_key(entry),
            get_class_id(entry),
            population=population if cell_count == entry['cells'] else 'unknown',
            draw_index=entry['number'],
            cell_size=entry['side'],
            window=Window(*entry['window']),
            probability=entry['chance'],
            candidate_count=entry['cells'] - entry['number'],
            cluster_margin=0,
            object_count=entry['count'],
        ).serialize()
    return entries
