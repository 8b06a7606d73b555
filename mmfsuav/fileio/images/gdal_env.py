"""Opening rasters with GDAL restricted to local files. By default it follows URLs in a file."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import rasterio
from rasterio.errors import NotGeoreferencedWarning, RasterioError

from mmfsuav.errors import InputError
from mmfsuav.fileio.images.files import find_sidecar
from mmfsuav.fileio.images.georeference import Georeference
from mmfsuav.utils.files import read_bytes

# The formats of these drivers describe a web service, or a pipeline over other sources.
_REMOTE_DRIVERS = re.compile(
    'DAAS|DERIVED|EEDAI|ESRIC|GDALG|GTI|HTTP|JPIPKAK|KMLSUPEROVERLAY|MRF|NGW|OGCAPI|PLMOSAIC|'
    'PostGISRaster|STACIT|STACTA|VRT|WCS|WMS|WMTS'
)
_GDAL_OPTIONS = dict(
    # The default grows with the machine's memory. This holds one row of inference tiles of a
    # striped file that is 50,000 px wide.
    GDAL_CACHEMAX=480 << 20,
    CPL_VSIL_CURL_ALLOWED_FILENAME='none',
    GDAL_VRT_ENABLE_PYTHON='NO',
    GDAL_VRT_ENABLE_RAWRASTERBAND='NO',
)
_VRT_SOURCE_TAGS = 'sourcefilename', 'sourcedataset'
_MAX_XML_BYTES = 64 << 20
_MAX_VRT_DEPTH = 8
_MAX_PRJ_BYTES = 1 << 20


@contextmanager
def enter_gdal_env(path: Path) -> Iterator[Any]:
    """Apply the restricted GDAL options, and report GDAL's errors as ``InputError`` of ``path``."""
    try:
        with rasterio.Env(**_GDAL_OPTIONS) as environment:
            yield environment
    except (RasterioError, UnicodeError) as error:
        cause = error.__cause__ or error
        raise InputError(f'{path}: cannot be read as an image ({cause})') from error


def open_dataset(path: Path) -> Any:
    """Open ``path`` as a rasterio dataset, using only drivers that read local files."""
    with enter_gdal_env(path) as environment, warnings.catch_warnings():
        warnings.simplefilter('ignore', NotGeoreferencedWarning)
        drivers = [name for name in environment.drivers() if not _REMOTE_DRIVERS.fullmatch(name)]
        if is_vrt(path):
            list_vrt_sources(path)  # raises unless all sources are local
            drivers = ['VRT']
        return rasterio.io.DatasetReader(path.absolute(), driver=drivers)


def read_georeference(path: Path, dataset: Any) -> Georeference | None:
    """Read the CRS and the affine transform of an image.

    Args:
        path: The image file, next to which sidecars may lie.
        dataset: The result of :func:`open_dataset`.

    Returns:
        The georeference, or None if the CRS or the transform is missing.
    """
    crs, transform = dataset.crs, dataset.transform
    # GDAL reads an .aux.xml sidecar only if that suffix is in lower case.
    aux_path = find_sidecar(path, f'{path.suffix}.aux.xml')
    if aux_path and not aux_path.name.endswith('.aux.xml') and transform.is_identity:
        root = _parse_xml(aux_path)
        if coefficients := root.findtext('GeoTransform'):
            try:
                transform = rasterio.Affine.from_gdal(*map(float, coefficients.split(',')))
            except (TypeError, ValueError) as error:
                raise InputError(
                    f'{aux_path}: GeoTransform must be 6 numbers, got {coefficients!r}'
                ) from error
            if not crs and (wkt := root.findtext('SRS')):
                crs = _parse_wkt(aux_path, wkt.encode())
    # A world file has no CRS, and GDAL does not read the .prj file that accompanies it.
    if not crs and (prj_path := find_sidecar(path, '.prj')):
        crs = _parse_wkt(prj_path, read_bytes(prj_path, _MAX_PRJ_BYTES))
    if not crs or transform.is_identity:
        return None
    return Georeference(crs.to_wkt(), tuple(transform)[:6])


def _parse_wkt(path: Path, content: bytes) -> Any:
    try:
        return rasterio.CRS.from_wkt(content.decode('utf-8-sig'))
    except ValueError as error:
        raise InputError(f'{path}: not a coordinate reference system in WKT') from error


def _parse_xml(path: Path) -> ElementTree.Element:
    try:
        return ElementTree.fromstring(read_bytes(path, _MAX_XML_BYTES))
    except ElementTree.ParseError as error:
        raise InputError(f'{path}: invalid XML ({error})') from error


def is_vrt(path: Path) -> bool:
    """Return whether ``path`` has the suffix of a GDAL virtual raster."""
    return path.suffix.lower() == '.vrt'


def list_vrt_sources(path: Path) -> set[Path]:
    """Return the files that a VRT refers to, recursively.

    Raises:
        InputError: If a source is not a local raster, or the nesting is too deep.
    """
    sources, pending_vrts = set[Path](), {path}
    for _ in range(_MAX_VRT_DEPTH):
        direct_sources = {source for vrt in pending_vrts for source in _iter_direct_sources(vrt)}
        sources |= direct_sources
        if not (pending_vrts := set(filter(is_vrt, direct_sources))):
            return sources
    raise InputError(f'{path}: VRT files are nested deeper than the limit of {_MAX_VRT_DEPTH}')


def _iter_direct_sources(vrt_path: Path) -> Iterator[Path]:
    for element in _parse_xml(vrt_path).iter():
        # GDAL accepts a source as an element or as an attribute, in any letter case.
        fields = {key.lower(): value for key, value in element.items()}
        fields[element.tag.rpartition('}')[2].lower()] = element.text or ''
        for name in (fields[tag].strip() for tag in _VRT_SOURCE_TAGS if tag in fields):
            source = (vrt_path.parent if fields.get('relativetovrt') == '1' else Path()) / name
            if not source.is_file():
                raise InputError(f'{vrt_path}: source {name} is not a local file')
            with source.open('rb') as file:
                if file.read(64).lstrip()[:1] in (b'<', b'{') and not is_vrt(source):
                    raise InputError(f'{vrt_path}: source {name} is XML or JSON, not a raster')
            yield source.resolve()
