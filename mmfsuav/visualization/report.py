"""Write a survey's report as one self-contained, printable HTML file."""

import base64
import io
import math
import os
from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyproj
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from mmfsuav.fileio.images import Bands, open_image
from mmfsuav.fileio.output_manifest import open_output_file
from mmfsuav.fileio.results.survey_result import SurveyResult
from mmfsuav.structures import AnnotatedImage, count_boxes
from mmfsuav.structures.annotations import sample_evenly
from mmfsuav.version import __version__
from mmfsuav.visualization.boxes import draw_overview, generate_palette
from mmfsuav.visualization.crop_sampling import sample_crops
from mmfsuav.visualization.survey_map import SurveyMap, build_maps, format_path, round_down_to_step

MAX_OVERVIEW_COUNT, MAX_MAP_COUNT, MAX_CROP_COUNT = 12, 4, 30
_CROP_SIZE = 128
_MIN_HISTOGRAM_COUNT, _HISTOGRAM_BIN_COUNT = 5, 12
_DENSITY_COLORS = '#ffefc2', '#fdc777', '#f58f46', '#d9502c', '#8f1d21'


class Estimate(Protocol):
    """An estimated total, the bounds of its 95% interval, and the number of counted cells."""

    @property
    def total(self) -> float: ...
    @property
    def low(self) -> float: ...
    @property
    def high(self) -> float: ...
    @property
    def cells(self) -> int: ...


class PlotRow(NamedTuple):
    """A plot's outline in pixels, its counts by class, and its area. None means unknown."""

    title: str
    path: Path
    frame: int | None
    rings: list[list[list[float]]]
    counts: Mapping[str, int] | None
    area: float | None
    unit: str


class ReportDetails(NamedTuple):
    """What a project knows beyond its ``SurveyResult``."""

    estimates: Mapping[str, Estimate] = {}
    plots: Sequence[PlotRow] = ()
    warnings: Sequence[str] = ()
    notes: Sequence[str] = ()


def write_report(
    path: Path, result: SurveyResult, bands: Bands = None, details: ReportDetails | None = None
) -> None:
    """Write the report.

    Args:
        path: The HTML file.
        result: The survey, with at least one image.
        bands: The bands to display.
        details: Count estimates, plots, and further warnings and notes.
    """
    details = details or ReportDetails()
    classes, images = result.labels.classes, result.labels.images
    # Paths are shown only below the common directory, so that a shared report reveals no more.
    root = _find_common_directory([image.path for image in images])
    names = [_format_image_name(image, root) for image in images]
    maps = build_maps(result)
    mapped_paths = {image.path for m in maps[:MAX_MAP_COUNT] for image in m.images}
    unmapped = [
        i for i, im in enumerate(images) if im.path not in mapped_paths or im.frame is not None
    ]
    selected = sample_evenly(
        [i for i in unmapped if images[i].boxes] or unmapped, MAX_OVERVIEW_COUNT
    )
    crops = sample_crops(
        result.objects, MAX_CROP_COUNT, lambda b: -(b.score or 0), _CROP_SIZE, bands
    )
    files = {image.path for image in images}

    def strip_root(sentences: Sequence[str]) -> list[str]:
        return [text.replace(root + os.sep, '') if len(root) > 1 else text for text in sentences]

    environment = Environment(
        loader=PackageLoader('mmfsuav.visualization', ''),
        autoescape=True,
        undefined=StrictUndefined,
    )
    environment.filters['figure'] = format_figure
    html = environment.get_template('report.html').render(
        result=result,
        classes=classes,
        colors=get_css_colors(classes),
        counts=result.counts(),
        estimates=details.estimates,
        site_name=images[0].path.name if len(files) == 1 else Path(root).name,
        date=date.today(),
        version=__version__,
        coordinate_systems=_list_coordinate_systems(result),
        frame_count=sum(image.frame is not None for image in images),
        image_count=sum(image.frame is None for image in images),
        maps=[_build_map_context(m, details.plots, bands) for m in maps[:MAX_MAP_COUNT]],
        site_count=len(maps),
        plots=details.plots,
        histograms=_build_histograms(maps, classes),
        overviews=[
            _build_overview(images[i], names[i], classes, details.plots, bands, len(selected))
            for i in selected
        ],
        crops={
            name: [(names[index], box, _to_data_url(crop)) for index, box, crop in class_crops]
            for name, class_crops in crops.items()
        },
        image_counts=[
            (name, count_boxes(classes, image.boxes))
            for name, image in zip(names, images, strict=True)
            if image.frame is None
        ],
        warnings=strip_root([*details.warnings, *result.failures, *result.warnings]),
        notes=strip_root([*details.notes, *(n for n in result.notes if n not in result.warnings)]),
    )
    with open_output_file(path) as temporary_path:
        temporary_path.write_bytes(html.encode(errors='replace'))


def get_css_colors(classes: Sequence[str]) -> dict[str, str]:
    """Return the CSS color of each class, the same as in drawn images."""
    palette = generate_palette(len(classes))
    return {name: '#' + bytes(color).hex() for name, color in zip(classes, palette, strict=True)}


def format_figure(value: float) -> str:
    """Format a non-negative number with three significant digits, or as a whole number."""
    decimals = max(2 - math.floor(math.log10(value)), 0) if value > 0 else 0
    text = f'{value:,.{decimals}f}'
    return text.rstrip('0').rstrip('.') if decimals else text


def _find_common_directory(paths: Sequence[Path]) -> str:
    try:
        return os.path.commonpath({os.path.abspath(path.parent) for path in paths})
    except ValueError:  # The paths are on different Windows drives.
        return ''


def _format_image_name(image: AnnotatedImage, root: str) -> str:
    name = os.path.relpath(image.path, root) if root else image.path.name
    return name if image.frame is None else f'{name} at {image.time or 0:.1f} s'


def _list_coordinate_systems(result: SurveyResult) -> list[str]:
    georeferences = filter(None, map(result.get_georeference, result.labels.images))
    systems = map(pyproj.CRS, dict.fromkeys(georeference.crs for georeference in georeferences))
    return [
        f'{crs.name} ({":".join(authority)})' if (authority := crs.to_authority()) else crs.name
        for crs in systems
    ]


def _build_map_context(
    survey_map: SurveyMap, plots: Sequence[PlotRow], bands: Bands
) -> dict[str, Any]:
    images = {(image.path, image.frame): image for image in survey_map.images}
    outlines = [
        _build_outline(plot, [survey_map.project_points(image, np.array(r)) for r in plot.rings])
        for plot in plots
        if (image := images.get((plot.path, plot.frame)))
    ]
    basemap, data_mask = survey_map.render_basemap(bands)
    grid = survey_map.compute_density(data_mask)
    max_density = max((density for _, density in grid.cells), default=0)
    step = round_down_to_step(2.5 * max_density / len(_DENSITY_COLORS)) if max_density else 0
    return {
        'map': survey_map,
        'basemap': _to_data_url(Image.fromarray(basemap[..., ::-1])),
        'plots': outlines,
        'cell_meters': grid.cell_meters,
        'cells': [
            (
                path,
                _DENSITY_COLORS[min(math.ceil(density / step), len(_DENSITY_COLORS)) - 1]
                if density
                else '#f2f4f6',
            )
            for path, density in grid.cells
        ],
        'legend': [
            (color, index * step, (index + 1) * step)
            for index, color in enumerate(_DENSITY_COLORS)
            if index * step < max_density
        ],
    }


def _build_outline(plot: PlotRow, rings: Sequence[np.ndarray]) -> tuple[str, str, list[float]]:
    """Return a plot's title, its SVG path and the position of its label."""
    return plot.title, format_path(rings), rings[0][:-1].mean(axis=0).round(1).tolist()


def _build_overview(
    image: AnnotatedImage,
    name: str,
    classes: Sequence[str],
    plots: Sequence[PlotRow],
    bands: Bands,
    overview_count: int,
) -> dict[str, Any]:
    with open_image(image.path, bands, image.frame) as raster:
        overview = draw_overview(raster, image.boxes, classes, 2000 if overview_count < 2 else 1000)
    scale = 1000 / image.width
    outlines = [
        _build_outline(plot, [scale * np.array(ring) for ring in plot.rings])
        for plot in plots
        if (plot.path, plot.frame) == (image.path, image.frame)
    ]
    height = round(scale * image.height)
    return {'name': name, 'url': _to_data_url(overview), 'height': height, 'plots': outlines}


def _build_histograms(maps: Sequence[SurveyMap], classes: Sequence[str]) -> dict[str, Any]:
    histograms = {}
    for name in classes:
        lengths = np.array([length for m in maps for length in m.lengths[name]])
        if len(lengths) >= _MIN_HISTOGRAM_COUNT:
            median = float(np.median(lengths))
            step = round_down_to_step(2 * max(np.ptp(lengths), median / 2) / _HISTOGRAM_BIN_COUNT)
            bins = np.floor(lengths / step + 1e-6).astype(int)
            first_bin = max(int(bins.min()) - 1, 0)
            bin_counts = [*np.bincount(bins - first_bin).tolist(), 0]
            edges = [(first_bin + index) * step for index in range(len(bin_counts) + 1)]
            histograms[name] = {'counts': bin_counts, 'edges': edges, 'median': median}
    return histograms


def _to_data_url(image: Image.Image) -> str:
    buffer = io.BytesIO()
    image.save(buffer, 'JPEG', quality=85, subsampling=0)
    return f'data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}'
