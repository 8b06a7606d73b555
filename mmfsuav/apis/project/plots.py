"""Named regions of an image, each with a count and a density."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import count, product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely

from mmfsuav.apis.project.detection_store import CountStatus
from mmfsuav.apis.project.edit_log import Edit, EditLog, generate_key
from mmfsuav.apis.project.image_registry import ImageRegistry
from mmfsuav.apis.project.plot_area import PlotArea
from mmfsuav.apis.project.records import ImageRef, PlotRecord
from mmfsuav.errors import InputError, log_warning
from mmfsuav.fileio.annotations.class_fields import drop_empty_fields
from mmfsuav.fileio.annotations.csv_format import escape_csv_formula, open_csv_writer
from mmfsuav.fileio.annotations.json_fields import read_json
from mmfsuav.fileio.annotations.vector_files import (
    BINARY_FORMATS,
    is_geojson,
    parse_geojson_layer,
    read_vector_layers,
)
from mmfsuav.fileio.images import Raster
from mmfsuav.fileio.images.loader import may_be_georeferenced
from mmfsuav.fileio.paths import get_relative_path

_TITLE_FIELDS = 'name', 'plot', 'plot-id', 'label', 'id'
_MAX_TITLE_LENGTH = 120


class Plot(NamedTuple):
    """A region of one image, in pixels."""

    id: str
    title: str
    image_ref: ImageRef
    shape: shapely.Geometry

    def get_rings(self) -> list[list[list[float]]]:
        """Return the points of each exterior and interior ring."""
        rings = shapely.get_rings(shapely.get_parts(self.shape))
        return [shapely.get_coordinates(ring).tolist() for ring in rings]


class PlotCount(NamedTuple):
    """The objects whose center is in a plot, by class name."""

    plot: Plot
    status: CountStatus
    counts: Counter[str] | None  # None if the image cannot be read.
    area: PlotArea | None

    def get_density(self, class_name: str) -> float | None:
        """Return the objects per area unit, or None unless the whole plot was searched."""
        if self.counts is None or self.status is CountStatus.PARTIAL:
            return None
        return self.counts[class_name] / self.area.value if self.area and self.area.value else None


class PlotStore:
    """The ``plot/`` entries of ``log``. Each change returns an ``Edit`` for ``EditLog.undo``."""

    def __init__(
        self, log: EditLog, registry: ImageRegistry, open_image: Callable[[ImageRef], Raster]
    ) -> None:
        self._log, self._registry, self._open_image = log, registry, open_image

    def list_plots(self) -> list[Plot]:
        """Return the plots of all images that are unchanged, in the order of their creation."""
        records = sorted(self._get_records().items(), key=lambda item: item[1].order)
        return [
            Plot(key, record.title, image_ref, record.shape)
            for key, record in records
            if (image_ref := self._registry.get_image_ref(record.image_key))
        ]

    def add(self, image_ref: ImageRef, points: Sequence[Sequence[float]], title: str = '') -> Edit:
        """Add the polygon with the vertices ``points``, in pixels, clipped to the image."""
        with self._log.lock:
            image_key, records = self._registry.register_image(image_ref), self._get_records()
            polygon = shapely.Polygon(points if len(points) > 2 else ())
            if (shape := _clip_shape(polygon, self._registry.get_image_size(image_key))) is None:
                raise InputError('A plot needs at least three corners around part of the image')
            if any(r.image_key == image_key and r.shape.equals(shape) for r in records.values()):
                return {}
            titles = {record.title for record in records.values()}
            title = title or next(t for n in count(1) if (t := f'Plot {n}') not in titles)
            record = PlotRecord(image_key, title, shape, _get_next_order(records))
            return self._log.apply({generate_key('plot'): record.serialize()})

    def import_layer(self, path: Path, image_refs: Sequence[ImageRef]) -> Edit:
        """Add each polygon of a GeoJSON or GeoPackage file to the images that it lies on.

        A polygon that is already a plot is skipped. One whose title came from a file of the same
        name before replaces that plot.
        """
        polygons = list(_read_polygons(path))
        projected: list[tuple[ImageRef, str, shapely.Geometry]] = []
        for image_ref in (ref for ref in image_refs if may_be_georeferenced(ref.path)):
            with suppress(InputError), self._open_image(image_ref) as raster:
                if georeference := raster.georeference:
                    for title, polygon, crs in polygons:
                        polygon = shapely.transform(
                            polygon, partial(georeference.to_pixels, crs=crs)
                        )
                        if shape := _clip_shape(polygon, (raster.width, raster.height)):
                            projected.append((image_ref, title, shape))
        if not projected:
            raise InputError(f'{path.name}: none of its polygons lies on a georeferenced image')
        titles = {title for _, title, _ in projected}
        if outside := {title for title, *_ in polygons} - titles:
            log_warning(f'{path.name}: these plots lie on no image: {", ".join(sorted(outside))}')

        with self._log.lock:
            records = self._get_records()
            keys = {(r.image_key, _round_shape(r.shape)): key for key, r in records.items()}
            changes = dict.fromkeys(
                key for key, r in records.items() if r.source == path.name and r.title in titles
            )
            for order, (image_ref, title, shape) in enumerate(projected, _get_next_order(records)):
                image_key = self._registry.register_image(image_ref)
                key = keys.setdefault((image_key, _round_shape(shape)), generate_key('plot'))
                record = records.get(key) or PlotRecord(image_key, title, shape, order, path.name)
                changes[key] = record.serialize()
            return self._log.apply(changes)

    def rename(self, id: str, title: str) -> Edit:
        """Set the title of a plot."""
        title = ' '.join(title.split())
        if not 0 < len(title) <= _MAX_TITLE_LENGTH:
            raise InputError(
                f'A plot title must have 1 to {_MAX_TITLE_LENGTH} characters, got {len(title)}'
            )
        with self._log.lock:
            record = self._get_records().get(id)
            return self._log.apply({id: record._replace(title=title).serialize()} if record else {})

    def remove(self, id: str) -> Edit:
        """Delete a plot, if it exists."""
        return self._log.apply({id: None} if id in self._log.get_entries('plot') else {})

    def _get_records(self) -> dict[str, PlotRecord]:
        return {k: PlotRecord.parse(entry) for k, entry in self._log.get_entries('plot').items()}


def write_plot_counts(path: Path, plot_counts: Sequence[PlotCount], classes: Sequence[str]) -> None:
    """Write one CSV row for each plot and class. An unknown figure is an empty field."""

    def format_number(value: float | None) -> str:
        return '' if value is None else f'{value:.6g}'

    with open_csv_writer(path) as writer:
        writer.writerow(['plot', 'file', 'class', 'count', 'area', 'unit', 'density'])
        for plot_count, name in product(plot_counts, classes):
            plot, _, counts, area = plot_count
            texts = plot.title, get_relative_path(plot.image_ref.path, path), name
            writer.writerow(
                [
                    *map(escape_csv_formula, texts),
                    '' if counts is None else counts[name],
                    *((format_number(area.value), area.unit) if area else ('', '')),
                    format_number(plot_count.get_density(name)),
                ]
            )


def _get_next_order(records: dict[str, PlotRecord]) -> int:
    return max((record.order for record in records.values()), default=0) + 1


def _round_shape(shape: shapely.Geometry) -> str:
    """Return text that is equal for shapes that differ only by reprojection error."""
    return shapely.to_wkt(shapely.normalize(shape), rounding_precision=1)


def _clip_shape(shape: shapely.Geometry, image_size: tuple[int, int]) -> shapely.Geometry | None:
    if not np.isfinite(shapely.get_coordinates(shape)).all():
        return None
    valid_shape = shapely.make_valid(shape, method='structure', keep_collapsed=False)
    clipped = valid_shape & shapely.box(0, 0, *image_size)
    return clipped if clipped.area >= 1 else None


def _read_polygons(path: Path) -> Iterator[tuple[str, shapely.Geometry, str]]:
    """Yield the title, outline and CRS of each polygon in a vector layer."""
    if path.suffix.lower() in BINARY_FORMATS:
        layers = read_vector_layers(path)
    elif is_geojson(document := read_json(path)):
        layers = [parse_geojson_layer(path, document)]
    else:
        raise InputError(f'{path.name}: is neither GeoJSON nor a GeoPackage')
    for layer in layers:
        for number, (_, shape, properties) in enumerate(layer.features, 1):
            fields = drop_empty_fields(properties)
            title = next((fields[key] for key in _TITLE_FIELDS if key in fields), f'Plot {number}')
            if shape and shape.area:
                yield str(title), shape, layer.crs
