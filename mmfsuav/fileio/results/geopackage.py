"""Replacing mmfsuav's layers in a GeoPackage, which may have other layers and be open elsewhere."""

import hashlib
import re
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import chain, count
from pathlib import Path

from mmfsuav.errors import InputError
from mmfsuav.fileio.annotations.vector_files import check_format
from mmfsuav.fileio.output_manifest import append_manifest_entry
from mmfsuav.stack.ogr import import_pyogrio
from mmfsuav.utils.atomic import (
    attribute_write_errors,
    create_staging_directory,
    replace_atomically,
)

LAYER, FOOTPRINTS = 'detections', 'photo_footprints'
# Identifies the layers of this and every earlier release, so it must not change.
DESCRIPTION = 'Found by mmfsuav'
_LOCK_TIMEOUT_SECONDS = 10

# Writes one layer with the given name into a file, and replaces any layer of that name.
type WriteLayer = Callable[[Path, str], None]


class _StorageError(OSError):
    """A failed read or write, which ``write_layers`` reports under the destination's name."""


def compute_layer_checksum(path: Path) -> str:
    """Return a SHA-256 of the rows of mmfsuav's layers, including edits in a write-ahead log."""
    digest = hashlib.sha256()
    with _connect(path) as database:
        for name in _list_generated_layers(database):
            for row in database.execute(f'SELECT * FROM "{name}"'):
                digest.update(ascii(row).encode())
            digest.update(name.encode())
    return digest.hexdigest()


def write_layers(
    path: Path,
    layers: Sequence[WriteLayer],
    write_empty_layer: WriteLayer,
    footprints: WriteLayer | None = None,
) -> None:
    """Replace mmfsuav's layers in the GeoPackage at ``path``, and keep everything else.

    Args:
        path: The GeoPackage, which is created if it does not exist.
        layers: The writers of ``detections``, ``detections_2`` and so on. They and
            ``write_empty_layer`` must store the result's metadata in their layer.
        write_empty_layer: Overwrites each layer of an earlier run that is no longer needed.
        footprints: The writer of ``photo_footprints``.

    Raises:
        OSError: If the file cannot be written, as on a full disk. It is then unchanged.
    """
    writers = [(LAYER, write_layer) for write_layer in layers]
    writers += [(FOOTPRINTS, footprints)] if footprints else []
    with attribute_write_errors(path), _translate_write_errors(path):
        if path.exists():
            _update_layers(path, writers, write_empty_layer)
            return
        with replace_atomically(path) as temporary_path:
            _run_writers(temporary_path, _assign_layer_names(writers, [], []))
            append_manifest_entry(path, compute_layer_checksum(temporary_path))


def _update_layers(
    path: Path, writers: Sequence[tuple[str, WriteLayer]], write_empty_layer: WriteLayer
) -> None:
    """Write the layers into a copy of ``path``, and copy that back in one transaction."""
    with create_staging_directory(path.parent) as staging_directory, _connect(path) as original:
        copy_path = staging_directory / 'copy.gpkg'
        with closing(sqlite3.connect(copy_path)) as copy:
            original.backup(copy)
        table_names = [
            name for (name,) in original.execute('SELECT lower(name) FROM sqlite_master')
        ]
        generated_names = _list_generated_layers(original)
        writers_by_name = _assign_layer_names(writers, generated_names, table_names)
        _run_writers(copy_path, dict.fromkeys(generated_names, write_empty_layer) | writers_by_name)
        append_manifest_entry(path, compute_layer_checksum(copy_path))
        # Renaming the copy would pair it with the original's write-ahead log.
        with _connect(copy_path) as copy:
            copy.backup(original, progress=_abort_if_locked)


def _assign_layer_names(
    writers: Sequence[tuple[str, WriteLayer]], generated_names: list[str], table_names: list[str]
) -> dict[str, WriteLayer]:
    """Give each writer the first name with its prefix that is not a table of the user's."""
    foreign_names = set(table_names) - {LAYER, *generated_names}
    writers_by_name: dict[str, WriteLayer] = {}
    for prefix, write_layer in writers:
        names = chain([prefix], (f'{prefix}_{number}' for number in count(2)))
        name = next(n for n in names if n not in writers_by_name and n not in foreign_names)
        writers_by_name[name] = write_layer
    return writers_by_name


def _run_writers(path: Path, writers_by_name: dict[str, WriteLayer]) -> None:
    for name, write_layer in writers_by_name.items():
        write_layer(path, name)
        _verify_layer(path, name)


def _verify_layer(path: Path, name: str) -> None:
    """GDAL writes a layer's spatial index and metadata on closing, and ignores errors there."""
    with _connect(path) as database:
        tables = {table for (table,) in database.execute('SELECT name FROM sqlite_master')}
        is_complete = f'rtree_{name}_geom' in tables
        if is_complete and name.startswith(LAYER):
            query = 'SELECT 1 FROM gpkg_metadata_reference WHERE table_name = ?'
            has_table = 'gpkg_metadata_reference' in tables
            is_complete = has_table and bool(database.execute(query, (name,)).fetchall())
    if not is_complete:
        raise _StorageError(f'the layer {name} lacks its spatial index or metadata')


def _list_generated_layers(database: sqlite3.Connection) -> list[str]:
    query = (
        'SELECT table_name FROM gpkg_contents WHERE table_name = ? OR description = ? ORDER BY 1'
    )
    names = (name for (name,) in database.execute(query, (LAYER, DESCRIPTION)))
    # A copy that the user made under another name has the same description.
    return [name for name in names if re.fullmatch(rf'({LAYER}|{FOOTPRINTS})(_\d\d?)?', name)]


def _abort_if_locked(status: int, *page_counts: int) -> None:
    if status in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
        raise sqlite3.OperationalError('another program is writing to it')


@contextmanager
def _connect(path: Path) -> Iterator[sqlite3.Connection]:
    check_format(path)
    try:
        with closing(sqlite3.connect(path, timeout=_LOCK_TIMEOUT_SECONDS)) as database:
            yield database
    except sqlite3.Error as error:
        primary_code = getattr(error, 'sqlite_errorcode', 0) & 0xFF
        if primary_code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
            raise _StorageError(f'{path.name}: {error}') from error
        raise InputError(f'{path}: cannot be used as a GeoPackage ({error})') from error


@contextmanager
def _translate_write_errors(path: Path) -> Iterator[None]:
    """GDAL reports a full disk by its effects, such as a layer that could not be deleted."""
    errors = import_pyogrio(f'{path}: a GeoPackage').errors
    try:
        yield
    except (errors.DataSourceError, errors.DataLayerError, _StorageError) as error:
        detail = ' '.join(str(error).split())[:160]
        raise OSError(f'{path}: could not be written; the disk may be full ({detail})') from error
