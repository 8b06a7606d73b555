"""Reading the layers of GeoJSON files, GeoPackages and shapefiles."""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

import shapely

from mmfsuav.errors import InputError
from mmfsuav.fileio.annotations.error_collection import parse_items
from mmfsuav.fileio.annotations.json_fields import iter_entries
from mmfsuav.fileio.annotations.result_metadata import LAYER_METADATA_KEY, METADATA_KEY
from mmfsuav.fileio.images.georeference import WGS84
from mmfsuav.stack.ogr import import_pyogrio

# The name and signature of each format. GDAL selects its driver by content, and other drivers may
# open further files and URLs, so the signature is checked first.
BINARY_FORMATS = {
    '.gpkg': ('GeoPackage', b'SQLite format 3\0'),
    '.shp': ('shapefile', b"\0\0'\n"),
}
_GEOMETRY_TYPES = (
    'Point',
    'MultiPoint',
    'LineString',
    'MultiLineString',
    'Polygon',
    'MultiPolygon',
    'GeometryCollection',
)
_GEOMETRY_ERRORS = (
    shapely.errors.ShapelyError,
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
    RecursionError,
)


class Feature(NamedTuple):
    """One feature of a layer. ``geometry`` is a Shapely geometry or None."""

    location: str
    geometry: Any
    fields: dict[str, Any]


class Layer(NamedTuple):
    """A vector layer. ``result_metadata`` is the unparsed metadata of a result, or None."""

    name: str
    crs: str
    features: list[Feature]
    result_metadata: Any = None


def is_geojson(document: Any) -> bool:
    """Return whether a parsed JSON document is a GeoJSON object of any type."""
    geojson_types = 'FeatureCollection', 'Feature', *_GEOMETRY_TYPES
    return isinstance(document, dict) and document.get('type') in geojson_types


def parse_geojson_layer(path: Path, document: Any) -> Layer:
    """Convert a GeoJSON document, whose root is a collection, a feature or a geometry."""

    def parse_feature(entry: tuple[str, dict[str, Any]]) -> Feature:
        location, feature = entry
        try:
            geometry = feature.get('geometry') and shapely.geometry.shape(feature['geometry'])
            return Feature(location, geometry, dict(feature.get('properties') or {}))
        except _GEOMETRY_ERRORS as error:
            raise InputError(f'{location}: not a valid feature ({error})') from error

    if is_geojson(document) and document['type'] != 'FeatureCollection':
        feature = document if document['type'] == 'Feature' else dict(geometry=document)
        features = parse_items([(str(path), feature)], parse_feature)
    else:
        features = parse_items(iter_entries(path, document, 'features', 'GeoJSON'), parse_feature)
    return Layer(
        path.stem, _parse_geojson_crs(path, document), features, document.get(METADATA_KEY)
    )


def read_vector_layers(path: Path) -> list[Layer]:
    """Read every layer of a GeoPackage or shapefile that has geometry."""
    check_format(path)
    pyogrio = import_pyogrio(f'{path}: a vector layer')
    try:
        return [
            _read_layer(pyogrio, path, name)
            for name, geometry_type in pyogrio.list_layers(path.absolute())
            if geometry_type
        ]
    except (
        pyogrio.errors.DataSourceError,
        pyogrio.errors.DataLayerError,
        shapely.errors.ShapelyError,
        ValueError,
    ) as error:
        raise InputError(f'{path}: is corrupt or incomplete ({error})') from error


def check_format(path: Path) -> None:
    """Raise ``InputError`` unless the content of ``path`` has the format that its suffix names."""
    format_name, signature = BINARY_FORMATS[path.suffix.lower()]
    with path.open('rb') as file:
        if file.read(len(signature)) != signature:
            raise InputError(f'{path}: not a {format_name}')
    has_attributes = any(path.with_suffix(suffix).exists() for suffix in ('.dbf', '.DBF'))
    if format_name == 'shapefile' and not has_attributes:
        raise InputError(f'{path}: its .dbf file, which contains the classes, is missing')


def _read_layer(pyogrio: Any, path: Path, name: str) -> Layer:
    info, feature_ids, wkb, columns = pyogrio.raw.read(path.absolute(), name, return_fids=True)
    if not info['crs']:
        hint = ', which belongs in a .prj file' if path.suffix.lower() == '.shp' else ''
        raise InputError(f'{path}: the layer {name} has no coordinate reference system{hint}')
    rows = zip(feature_ids, shapely.from_wkb(wkb), *columns, strict=True)
    features = [
        Feature(
            f'{path}: {name}, feature {feature_id}',
            geometry,
            dict(zip(info['fields'], values, strict=True)),
        )
        for feature_id, geometry, *values in rows
    ]
    layer_metadata = pyogrio.read_info(path.absolute(), name)['layer_metadata'] or {}
    result_metadata = json.loads(layer_metadata.get(LAYER_METADATA_KEY, 'null'))
    return Layer(name, info['crs'], features, result_metadata)


def _parse_geojson_crs(path: Path, document: dict[str, Any]) -> str:
    """RFC 7946 allows only WGS 84, but QGIS names other systems with the older ``crs`` member."""
    stated_crs = str(document.get('crs') or 'CRS84')
    if 'CRS84' in stated_crs.upper():
        return WGS84
    if match := re.search(r'(EPSG|ESRI)[:/][\d.]*?[:/]?(\d+)\s*\'', stated_crs, re.IGNORECASE):
        return f'{match[1].upper()}:{match[2]}'
    raise InputError(f'{path}: `crs` has no EPSG code. Save the layer as a GeoPackage')
