import re

import numpy as np
import pytest
import shapely
from helpers import write_geotiff
from lxml import html
from project_helpers import (
    GRID_CENTERS,
    NORTH_UP,
    ColorDetector,
    annotate,
    draw_objects,
    write_photo_row,
    write_scene,
)
from video_helpers import generate_ground

from mmfsuav.apis import Project
from mmfsuav.apis.project.saving import build_detect_command
from mmfsuav.cli.main import main
from mmfsuav.visualization.report import format_figure
from mmfsuav.visualization.survey_map import build_maps

MARKUP = '<img src=x> {{ 6 * 7 }}'


@pytest.fixture(autouse=True)
def _install_color_detector(monkeypatch):
    ColorDetector.install(monkeypatch)


def find_texts(document, xpath):
    return [' '.join(element.text_content().split()) for element in document.xpath(xpath)]


def test_report_has_its_sections_in_order_and_escapes_names(tmp_path):
    write_scene(tmp_path / 'site/ortho.tif')
    (tmp_path / 'site/corrupt.jpg').write_text('not an image')
    with Project(tmp_path / 'site') as project:
        annotate(project, name=MARKUP, index=1)
        project.plots.add(project.pictures[1], shapely.box(0, 0, 160, 300).exterior.coords, MARKUP)
        project.search_all()
        while query := project.checks.ask(MARKUP, project.searched()):
            project.checks.answer(query, 21 * (query.draw_index == 0))
        project.save()
    text = (project.directory / 'report.html').read_text('utf-8')
    document = html.fromstring(text)
    sections = ['Counts', 'Map', 'Plots', 'Sizes', 'Samples', 'Warnings', 'Method']
    assert find_texts(document, '//h2') == sections
    assert find_texts(document, '//dd')[1:] == ['1 image', 'WGS 84 / UTM zone 33N (EPSG:32633)']
    assert find_texts(document, '//*[@class="card"]/*')[:2] == [MARKUP, '21']
    assert find_texts(document, '//*[@id="plots"]//td') == [MARKUP, '0.048 ha', '8', '167 / ha']
    assert 'The median is 2 m' in find_texts(document, '//*[@class="histogram"]/figcaption')[0]
    assert find_texts(document, '//*[@class="warnings"]/li')[0].startswith('corrupt.jpg')
    assert all(url.startswith(('data:', '#')) for url in document.xpath('//@src | //@href'))
    assert str(tmp_path) not in text


def test_detect_writes_the_same_report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Project(write_photo_row(tmp_path / 'flight')) as project:
        annotate(project)
        project.search_all()
        project.save()
        main([*build_detect_command(project)[1:], '--report=again.html'])
    saved, again = (
        path.read_text('utf-8').partition('<h2>Method')[0].partition('<h2>Counts')[2]
        for path in (project.directory / 'report.html', tmp_path / 'again.html')
    )
    assert '<p class="total">28</p>' in saved
    assert saved == again


def test_map_is_north_up_and_to_scale_and_its_density_integrates_to_the_count(tmp_path):
    pixels = draw_objects(generate_ground(600, 300), GRID_CENTERS)
    pixels[:, 400:] = 0
    planes = pixels[..., ::-1].transpose(2, 0, 1)
    with Project(write_geotiff(tmp_path / 'ortho.tif', planes, transform=NORTH_UP)) as project:
        annotate(project)
        project.search_all()
        (survey_map,) = build_maps(project.result())
    length, label = survey_map.get_scale_bar()
    meters_per_unit = float(label.removesuffix(' m')) / length
    centers = meters_per_unit * survey_map.centers['car']
    # The first object is at the top left, and the grid spans 320 x 210 pixels of 10 cm.
    np.testing.assert_allclose(centers.max(axis=0) - centers[0], (32, 21), rtol=0.002)
    object_count = total_hectares = 0
    for path, density in survey_map.compute_density(survey_map.render_basemap(None)[1]).cells:
        points = np.array(re.findall(r'[\d.]+', path), float).reshape(-1, 2)
        hectares = shapely.Polygon(meters_per_unit * points).area / 1e4
        object_count, total_hectares = object_count + density * hectares, total_hectares + hectares
    assert total_hectares == pytest.approx(0.12, rel=0.01)  # Without the no-data.
    assert object_count == pytest.approx(20, rel=0.01)


@pytest.mark.parametrize(
    ('value', 'expected'),
    [(0, '0'), (0.04812, '0.0481'), (2.0, '2'), (100, '100'), (12345.6, '12,346')],
)
def test_format_figure_keeps_three_significant_digits(value, expected):
    assert format_figure(value) == expected
