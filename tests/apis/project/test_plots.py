import csv

import numpy as np
import pytest
import shapely
from helpers import make_box_polygon, paint_boxes, write_geotiff, write_layer
from project_helpers import NORTH_UP, annotate, write_scene
from video_helpers import generate_ground

from mmfsuav.apis import Project
from mmfsuav.apis.project.records import AnnotationRecord, PlotRecord
from mmfsuav.datasets.synthetic.flight import write_photo
from mmfsuav.fileio.images.camera_pose import CameraPose


def add_rectangle(project, bbox, index=0):
    return project.plots.add(project.pictures[index], shapely.box(*bbox).exterior.coords)


def test_import_layer_gives_counts_and_densities_once(tmp_path):
    path = write_geotiff(tmp_path / 'o.tif', paint_boxes([], 400, 300).transpose(2, 0, 1))
    shapes = [make_box_polygon(b, 'EPSG:4326') for b in ((0, 0, 200, 100), (300, 200, 500, 300))]
    layer = write_layer(tmp_path / 'plots.gpkg', shapes, 'EPSG:4326', name=['=west', 'east'])
    with Project(path) as project:
        annotate(project, [(20, 20), (60, 20), (260, 20)])
        project.plots.import_layer(layer, project.pictures)
        assert project.plots.import_layer(layer, project.pictures) == {}
        project.search_all()
        with project.save()[-1].open(encoding='utf-8-sig') as file:
            rows = list(csv.DictReader(file))
    assert [(row['plot'], row['count']) for row in rows] == [("'=west", '2'), ('east', '0')]
    # The pixels are 5 cm, and half of the second plot is outside the image.
    assert [float(row['area']) for row in rows] == pytest.approx([50e-4, 25e-4], rel=0.005)
    assert float(rows[0]['density']) == pytest.approx(400, rel=0.005)


def test_import_layer_replaces_the_plots_of_an_edited_file(tmp_path):
    path = write_geotiff(tmp_path / 'o.tif', paint_boxes([], 400, 300).transpose(2, 0, 1))
    with Project(path) as project:
        for width in (100, 200):
            (tmp_path / 'plots.gpkg').unlink(missing_ok=True)
            layer = write_layer(
                tmp_path / 'plots.gpkg', [make_box_polygon((0, 0, width, 50))], name=['A']
            )
            project.plots.import_layer(layer, project.pictures)
        assert [plot.shape.area for plot in project.plots.list_plots()] == pytest.approx([10_000])


@pytest.mark.parametrize('encoding', ['alpha', 'black', 'white'])
def test_plot_area_excludes_no_data(tmp_path, encoding):
    pixels = np.dstack([generate_ground(400, 400), np.full((400, 400), 255, np.uint8)])
    if encoding == 'alpha':
        pixels[:, 200:, 3], kinds = 0, 'red green blue alpha'
    else:
        pixels, kinds = pixels[..., :3], None
        pixels[:, 200:] = 255 * (encoding == 'white')
    path = write_geotiff(
        tmp_path / 'o.tif', pixels.transpose(2, 0, 1), transform=NORTH_UP, kinds=kinds
    )
    with Project(path) as project:
        add_rectangle(project, (0, 0, 400, 400))
        assert project.count_by_plot()[0].area == (pytest.approx(0.08, rel=0.005), 'ha')


def test_plot_area_on_a_tilted_photo_matches_the_pinhole_trapezoid(tmp_path):
    focal_length, altitude, tilt = 24 * 800 / 43.27, 40, np.radians(30)
    pose = CameraPose(10, 50, altitude, focal_length, (640, 480), yaw=0, pitch=-60)
    write_photo(tmp_path / 'a.jpg', generate_ground(640, 480), pose)
    offsets = np.array([0, np.arctan(240 / focal_length)])  # Of the center row and the top row.
    widths = 640 / focal_length * altitude * np.cos(offsets) / np.cos(tilt + offsets)
    expected = widths.mean() * np.ptp(altitude * np.tan(tilt + offsets)) / 1e4
    with Project(tmp_path / 'a.jpg') as project:
        add_rectangle(project, (0, 0, 640, 240))
        assert project.count_by_plot()[0].area == (pytest.approx(expected, rel=0.005), 'ha')


def test_plot_has_no_density_until_it_is_searched(photos):
    with Project(photos) as project:
        annotate(project)
        for bbox in (0, 0, 200, 300), (200, 0, 400, 300):  # Four centers lie on their border.
            add_rectangle(project, bbox, index=1)
        assert [count.get_density('car') for count in project.count_by_plot()] == [None, None]
        project.detect_in_plots()
        assert [count.counts['car'] for count in project.count_by_plot()] == [8, 12]
        assert project.count_by_plot()[0].get_density('car') == pytest.approx(8 / 0.06)


def test_plot_on_a_replaced_image_has_no_count(photos):
    with Project(photos) as project:
        annotate(project)
        project.search_all()
        add_rectangle(project, (0, 0, 100, 100), index=0)
        write_scene(photos / 'a.png', seed=3)
        project.refresh_files()
        assert project.count_by_plot() == []
        assert 'a.png has changed' in project.list_warnings()[0]


def test_save_deletes_a_stale_plots_file(photos):
    with Project(photos) as project:
        annotate(project)
        edit = add_rectangle(project, (0, 0, 100, 100))
        project.search_all()
        assert (project.directory / 'plots.csv') in project.save()
        project.log.undo(edit)
        project.save()
        assert not (project.directory / 'plots.csv').exists()


def test_count_by_plot_parses_each_entry_a_constant_number_of_times(tmp_path, monkeypatch):
    for index in range(20):
        write_scene(tmp_path / f'photos/{index:02}.png', size=(120, 90), seed=index)
    with Project(tmp_path / 'photos') as project:
        for index in range(20):
            annotate(project, [(40, 45), (90, 45)], index=index)
            add_rectangle(project, (0, 0, 60, 90), index)
        parsed = []
        for record_type in AnnotationRecord, PlotRecord:
            monkeypatch.setattr(
                record_type,
                'parse',
                lambda e, parse=record_type.parse: parsed.append(e) or parse(e),
            )
        assert [count.counts['car'] for count in project.count_by_plot()] == [1] * 20
        assert len(parsed) <= 60
