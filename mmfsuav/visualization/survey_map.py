"""Lay out north-up maps of a survey's images and objects, for the macros in ``survey_map.html``."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

import cv2
import numpy as np
import pyproj
import shapely

from mmfsuav.errors import InputError
from mmfsuav.fileio.images import Bands, open_image
from mmfsuav.fileio.images.georeference import WGS84
from mmfsuav.fileio.results.survey_result import SurveyResult
from mmfsuav.structures import AnnotatedImage, to_xyxy_array
from mmfsuav.structures.annotations import sample_evenly
from mmfsuav.structures.boxes import is_untruncated, to_polygons

MAP_WIDTH = 1000  # In SVG units.
_MARGIN, _FOOTER_HEIGHT, _HEIGHT_RANGE = 30, 50, (300, 900)
_MAX_SITE_GAP_METERS = 2000
_MAX_FOOTPRINT_COUNT, _MAX_BASEMAP_IMAGE_COUNT = 1000, 60
_BASEMAP_SCALE = 2  # Pixels per SVG unit.
_MAX_DENSITY_COLUMNS, _MIN_OBJECTS_PER_CELL, _MIN_CELL_COVERAGE = 20, 4, 0.25
_GEOD = pyproj.Geod(ellps='WGS84')


class DensityGrid(NamedTuple):
    """Objects per hectare in square cells, each clipped to the surveyed area."""

    cell_meters: float
    cells: list[tuple[str, float]]  # An SVG path and its density.


class SurveyMap:
    """One site in a local equidistant projection, scaled to ``MAP_WIDTH`` SVG units.

    Args:
        result: Provides the georeferences and the class names.
        images: Those of ``result.objects.images`` that belong to the site.
    """

    def __init__(self, result: SurveyResult, images: Sequence[AnnotatedImage]) -> None:
        self.images, self._result = images, result
        self.longitude, self.latitude = _locate_outline(result, images[0])[0].tolist()
        self._projection = pyproj.Proj(proj='aeqd', lon_0=self.longitude, lat_0=self.latitude)
        self._sampled_images = sample_evenly(images, _MAX_FOOTPRINT_COUNT)
        outlines = np.array([self._to_meters(i, _get_outline(i)) for i in self._sampled_images])
        start, end = outlines.min(axis=(0, 1)), outlines.max(axis=(0, 1))
        available = np.array([MAP_WIDTH, _HEIGHT_RANGE[1]]) - 2 * _MARGIN
        self.scale = float((available / np.maximum(end - start, 1e-3)).min())  # Units per meter.
        map_height = max(self.scale * (end - start)[1] + 2 * _MARGIN, _HEIGHT_RANGE[0])
        self.width, self.height = MAP_WIDTH, round(map_height + _FOOTER_HEIGHT)
        self._offset = np.array([MAP_WIDTH, map_height]) / 2 - self.scale * (start + end) / 2
        self._outlines = self.scale * outlines + self._offset
        east, south = (start + end) / 2
        self.longitude, self.latitude = self._projection(east, -south, inverse=True)

        centers: dict[str, list[np.ndarray]] = {name: [] for name in result.objects.classes}
        lengths: dict[str, list[float]] = {name: [] for name in result.objects.classes}
        for image in (image for image in images if image.boxes):
            bboxes = to_xyxy_array(image.boxes)
            rings = self._to_meters(image, to_polygons(bboxes))
            sides = np.linalg.norm(np.diff(rings[:, :3], axis=1), axis=2).max(axis=1)
            is_measurable = is_untruncated(bboxes, (image.width, image.height))
            for index, box in enumerate(image.boxes):
                centers[box.name].append(self.scale * rings[index].mean(axis=0) + self._offset)
                lengths[box.name] += [float(sides[index])] * bool(is_measurable[index])
        self.centers = {name: np.reshape(points, (-1, 2)) for name, points in centers.items()}
        self.lengths = lengths  # The longer side of each untruncated box, in meters.

    def project_points(self, image: AnnotatedImage, pixels: np.ndarray) -> np.ndarray:
        """Convert (..., 2) pixels of ``image`` to SVG coordinates."""
        return self.scale * self._to_meters(image, pixels) + self._offset

    def list_footprints(self) -> list[tuple[AnnotatedImage, str]]:
        """Return each image with the SVG path of its outline."""
        paths = (format_path([outline]) for outline in self._outlines)
        return list(zip(self._sampled_images, paths, strict=True))

    def format_markers(self, class_name: str) -> str:
        """Return an SVG path with one zero-length segment for each object of a class."""
        return ''.join(f'M{x:.1f} {y:.1f}h0' for x, y in self.centers[class_name].tolist())

    def get_scale_bar(self) -> tuple[float, str]:
        """Return the length of a scale bar in SVG units, and its label."""
        meters = round_down_to_step(MAP_WIDTH / 4 / self.scale)
        return meters * self.scale, f'{meters / 1000:g} km' if meters >= 1000 else f'{meters:g} m'

    def compute_density(self, data_mask: np.ndarray | None = None) -> DensityGrid:
        """Count the objects of all classes on a grid with several objects in a typical cell.

        Args:
            data_mask: From ``render_basemap``. The area outside it has no density.
        """
        coverage = shapely.union_all(shapely.make_valid(shapely.polygons(self._outlines)))
        if data_mask is not None and len(self.images) <= _MAX_BASEMAP_IMAGE_COUNT:
            contours = cv2.findContours(data_mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
            regions = [shapely.Polygon(c[:, 0] / _BASEMAP_SCALE) for c in contours if len(c) > 2]
            if regions:
                coverage &= shapely.union_all(shapely.buffer(regions, 0.5)).simplify(0.5)
        points = np.concatenate([np.zeros((0, 2)), *self.centers.values()])
        x1, y1, x2, y2 = coverage.bounds
        min_size = max(
            max(x2 - x1, y2 - y1) / _MAX_DENSITY_COLUMNS,
            math.sqrt(coverage.area * _MIN_OBJECTS_PER_CELL / max(len(points), 64)),
        )
        cell_meters = round_down_to_step(1.5 * min_size / self.scale)
        size = cell_meters * self.scale
        xs, ys = np.arange(x1, x2 + size, size), np.arange(y1, y2 + size, size)
        cells = []
        for (i, j), object_count in np.ndenumerate(np.histogram2d(*points.T, [xs, ys])[0]):
            cell = shapely.box(xs[i], ys[j], xs[i + 1], ys[j + 1]) & coverage
            if cell.area:
                # One object in a sliver of a cell must not set the color scale.
                hectares = max(cell.area, _MIN_CELL_COVERAGE * size**2) / self.scale**2 / 1e4
                rings = map(shapely.get_coordinates, shapely.get_rings(shapely.get_parts(cell)))
                cells.append((format_path(rings), object_count / hectares))
        return DensityGrid(cell_meters, cells)

    def render_basemap(self, bands: Bands) -> tuple[np.ndarray, np.ndarray]:
        """Warp the images onto a white BGR canvas, and return it with the mask of their data."""
        canvas_size = _BASEMAP_SCALE * self.width, _BASEMAP_SCALE * self.height
        canvas = np.full((*canvas_size[::-1], 3), 255, np.uint8)
        data_mask = np.zeros(canvas.shape[:2], np.uint8)
        items = list(zip(self._sampled_images, _BASEMAP_SCALE * self._outlines, strict=True))
        for image, outline in sample_evenly(items, _MAX_BASEMAP_IMAGE_COUNT):
            with suppress(InputError), open_image(image.path, bands, image.frame) as raster:
                pixels, shrink = raster.read_overview(math.ceil(1.5 * np.ptp(outline, 0).max()) + 1)
                source = _get_outline(image) / shrink - 0.5
                homography = cv2.getPerspectiveTransform(np.float32(source), np.float32(outline))
                warped = cv2.warpPerspective(
                    pixels, homography, canvas_size, borderMode=cv2.BORDER_REPLICATE
                )
                # Solid black is no-data, and an isolated black pixel is not.
                mask = cv2.dilate(pixels.max(axis=2), np.ones((3, 3), np.uint8))
                mask = cv2.warpPerspective(mask, homography, canvas_size, flags=cv2.INTER_NEAREST)
                cv2.copyTo(warped, mask, canvas)
                data_mask |= mask
        return canvas, data_mask

    def _to_meters(self, image: AnnotatedImage, pixels: np.ndarray) -> np.ndarray:
        """Return (..., 2) meters east and south of the projection's origin."""
        degrees = _to_degrees(self._result, image, pixels)
        east, north = self._projection(*degrees.reshape(-1, 2).T.tolist())
        return np.c_[east, np.negative(north)].reshape(degrees.shape)


def build_maps(result: SurveyResult) -> list[SurveyMap]:
    """Return one map for each group of nearby georeferenced images, the largest group first."""
    sites: list[tuple[np.ndarray, float, list[AnnotatedImage]]] = []
    for image in result.objects.images:
        if result.get_georeference(image):
            outline = _locate_outline(result, image)
            if not np.isfinite(outline).all():
                continue
            extent = _GEOD.inv(*outline[0], *outline[2])[2]
            for origin, site_extent, images in sites:
                max_distance = site_extent + extent + _MAX_SITE_GAP_METERS
                if _GEOD.inv(*origin, *outline[0])[2] < max_distance:
                    images.append(image)
                    break
            else:
                sites.append((outline[0], extent, [image]))
    return [SurveyMap(result, images) for *_, images in sorted(sites, key=lambda s: -len(s[2]))]


def format_path(rings: Iterable[np.ndarray]) -> str:
    """Return the SVG path of closed rings of (N, 2) points."""
    return ''.join(f'M{"L".join(f"{x:.1f} {y:.1f}" for x, y in ring.tolist())}Z' for ring in rings)


def round_down_to_step(value: float) -> float:
    """Return the largest number of the form 1, 2 or 5 times a power of ten that is <= ``value``."""
    magnitude = 10.0 ** math.floor(math.log10(value))
    return max(step for step in (1, 2, 5) if step == 1 or step * magnitude <= value) * magnitude


def _get_outline(image: AnnotatedImage) -> np.ndarray:
    return to_polygons(np.array([[0.0, 0.0, image.width, image.height]]))[0]


def _locate_outline(result: SurveyResult, image: AnnotatedImage) -> np.ndarray:
    return _to_degrees(result, image, _get_outline(image))


def _to_degrees(result: SurveyResult, image: AnnotatedImage, pixels: np.ndarray) -> np.ndarray:
    georeference = result.get_georeference(image)
    assert georeference is not None
    return georeference.to_map(pixels, WGS84)
