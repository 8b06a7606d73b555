"""Every count that the web UI shows or saves is right, whatever the server's latency."""

import csv
import json
import shlex
from itertools import product

import numpy as np
import pytest
import rasterio
import shapely
from helpers import write_geotiff
from playwright.sync_api import expect
from project_helpers import (
    GRID_CENTERS,
    NORTH_UP,
    annotate,
    annotate_and_search,
    draw_objects,
    get_bbox,
    read_saved_counts,
    write_panning_video,
    write_photo_row,
    write_scene,
)
from video_helpers import generate_ground

from mmfsuav.cli.main import main

pytestmark = [pytest.mark.slow, pytest.mark.parametrize('reply_delay_ms', [0, 500])]
EDGE_CENTER = 390, 150


@pytest.fixture
def photos(tmp_path):
    for seed in range(2):
        write_scene(tmp_path / f'photos/{seed}.png', [*GRID_CENTERS, EDGE_CENTER], seed=seed)
    return tmp_path / 'photos'


def test_repeated_edits_of_one_object_give_one_annotation(start_app, photos):
    app = start_app(photos, annotate_and_search)
    app.click_point(GRID_CENTERS[1])
    app.press_keys(*['ArrowRight'] * 5, 'Escape')
    app.click_point(EDGE_CENTER)
    app.drag((390, 150, 396, 153))
    app.drag((390, 153, 396, 156))
    app.press_keys('Escape')
    app.click_point(GRID_CENTERS[2], click_count=2)
    app.press_keys('Escape')
    app.click_point((80, 150), click_count=2)  # An object that was missed.
    app.drag((26, 31, 54, 59))  # Over the first annotation.
    expected = [(115, 35, 135, 55), (380, 146, 400, 166), (190, 35, 210, 55), (70, 140, 90, 160)]
    bboxes = [bbox for _, _, bbox, _ in app.list_annotations()]
    np.testing.assert_allclose(bboxes, [*expected, (26, 31, 54, 59)], atol=1)
    expect(app.page.locator('.counts')).to_have_text('22 here 43 in all')


def test_total_follows_review_answers(start_app, tmp_path):
    for seed in range(2):
        write_scene(tmp_path / f'photos/{seed}.png', scores=np.linspace(0.62, 0.25, 20), seed=seed)
    app = start_app(tmp_path / 'photos', annotate_and_search)
    app.expect_text('.total-count', '14 in all')
    app.select_step('Review')
    for _ in range(15):
        app.wait_until_armed()
        # The first three rows are true objects, and they score from 0.35.
        app.press_keys('y' if app.page.evaluate('app.store.scene.review.bbox[1]') < 200 else 'n')
    app.expect_text('#review-progress', '15 answered')
    app.wait_until_idle()
    total = sum(map(int, app.page.locator('.thumbnail .badge').all_inner_texts()))
    assert total == pytest.approx(30, abs=2)
    expect(app.page.locator('.total-count')).to_have_text(f'{total} in all')
    app.save_results()
    assert read_saved_counts(app.project.directory) == {'car': total}


def test_plots_outside_the_viewport_are_searched_and_outlast_a_restart(start_app, tmp_path):
    centers = list(product(range(50, 1200, 100), repeat=2))
    app = start_app(write_scene(tmp_path / 'o.tif', centers, size=(1200, 1200)))
    app.select_step('Count')
    for left, top in (100, 900), (900, 100), (900, 900):
        app.draw_plot((left, top, left + 200, top + 200))
    app.page.evaluate('app.viewer.fitRegion([0, 0, 300, 300], 1)')
    app.wait_until_idle()
    app.drag(get_bbox(centers[0]))
    for should_restart in (False, True):
        if should_restart:
            app.restart_server()
            app.select_step('Count')
        app.wait_until_idle()
        expect(app.page.locator('.plot-count b')).to_have_text(['4'] * 3)
        expect(app.page.locator('.plot-row .status')).to_have_count(0)


def test_plot_shows_its_true_area_or_no_figure(start_app, tmp_path):
    (tmp_path / 'in').mkdir()
    pixels = draw_objects(generate_ground(400, 400), GRID_CENTERS)
    pixels[:, 240:] = 0
    planes = pixels[..., ::-1].transpose(2, 0, 1)
    write_geotiff(tmp_path / 'in/a.tif', planes, transform=NORTH_UP, nodata=0)
    # A raster whose first block is corrupt.
    options = dict(tiled=True, blockxsize=16, blockysize=64, compress='deflate')
    planes = generate_ground(4000, 64).transpose(2, 0, 1)
    with rasterio.open(path := write_geotiff(tmp_path / 'in/b.tif', planes, **options)) as dataset:
        offset = int(dataset.get_tag_item('BLOCK_OFFSET_0_0', 'TIFF', bidx=1))
    content = bytearray(path.read_bytes())
    content[offset : offset + 100] = bytes(100)
    path.write_bytes(content)

    def prepare(project):
        annotate(project)
        for image_ref in project.pictures:
            project.plots.add(image_ref, shapely.box(0, 0, 400, 400).exterior.coords)

    app = start_app(tmp_path / 'in', prepare)
    app.select_step('Count')
    expect(app.page.locator('.plot-count')).to_have_text(
        ['12 in 0.0961 ha, 125 per ha', 'No count: the image cannot be read.']
    )
    app.save_results()
    with (app.project.directory / 'plots.csv').open(encoding='utf-8-sig') as file:
        assert [row['count'] for row in csv.DictReader(file)] == ['12', '']


def test_shown_command_reproduces_the_result_of_a_video(start_app, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = write_panning_video(tmp_path / 'clip.mp4', scores=[0.9] * 10 + [0.38] * 10)

    def prepare(project):
        annotate(project)
        project.marks.add_class('unused')
        project.marks.set_threshold('unused', 0.3)

    app = start_app(path, prepare, model='open', frame_step=3)
    app.save_results()
    app.expect_text('.total-count >> nth=0', '20 in all')
    app.save_screenshot('save')
    again_path = app.project.directory / 'again.json'
    main([*shlex.split(app.page.locator('#command').inner_text())[1:], f'--out={again_path}'])
    saved = json.loads(again_path.with_name('result.json').read_text())
    assert len(saved['annotations']) == 4 * 20
    assert saved == json.loads(again_path.read_text())


def test_save_writes_every_format_for_a_geotiff_beside_a_jpeg(start_app, tmp_path):
    write_scene(tmp_path / 'in/a.tif')
    write_scene(tmp_path / 'in/b.jpg', seed=1)
    app = start_app(tmp_path / 'in', annotate)
    app.save_results()
    names = {path.name for path in app.project.directory.iterdir()}
    assert {f'result.{suffix}' for suffix in ('csv', 'json', 'gpkg', 'geojson')} < names
    assert read_saved_counts(app.project.directory) == {'car': 40}


def test_cell_is_confirmed_once_and_only_on_its_own_image(start_app, photos):
    app = start_app(photos, annotate_and_search)
    app.select_step('Count')
    app.click_button('Check the count')
    app.wait_until_armed()
    app.page.get_by_role('button', name='Confirm').dblclick(delay=60)
    app.expect_text('#audit', 'Cell 2')
    app.wait_until_armed()
    app.save_screenshot('cell')
    cell = app.page.evaluate('app.store.cell')
    app.press_keys('PageUp' if cell['image'] else 'PageDown', 'Enter')
    app.click_button('Return to the cell')
    app.wait_until_idle()
    assert app.page.evaluate('app.store.view.image') == cell['image']
    assert len(app.project.log.get_entries('check')) == 1

    left, top, width, height = cell['window']
    gaps = product(range(80, 400, 80), range(10, 300, 70))
    app.click_point(
        next((x, y) for x, y in gaps if 2 < x - left < width - 2 and 2 < y - top < height - 2)
    )
    app.press_keys('Enter')
    app.expect_text('#audit', 'Cell 3')
    check = app.project.checks.list_checks(app.project.marks.get_class('car')[0])[1]
    inside = [c for c in (*GRID_CENTERS, EDGE_CENTER) if check.window.contains_point(*c)]
    assert (list(check.window), check.object_count) == (cell['window'], len(inside) + 1)
    app.save_results()
    assert read_saved_counts(app.project.directory) == {'car': 43}


def test_edit_keeps_its_image_and_class(start_app, tmp_path):
    for seed in range(2):
        scores = [0.9] * 19 + [0.52 + 0.4 * seed]
        write_scene(tmp_path / f'photos/{seed}.png', scores=scores, seed=seed)

    def prepare(project):
        annotate_and_search(project)
        project.marks.add_class('truck')

    app = start_app(tmp_path / 'photos', prepare)
    app.click_point(GRID_CENTERS[1])
    app.press_keys('ArrowDown', 'PageDown', '2')
    assert app.list_annotations()[1:] == [(0, 'car', (110, 36, 130, 56), False)]
    app.select_step('Review')
    app.wait_until_armed()
    app.page.locator('.class-row .swatch').nth(1).click()
    app.click_button('Fix box')
    app.wait_until('app.store.reviewBox')
    app.drag((352, 247, 372, 267))
    app.press_keys('y')
    _, _, (index, name, bbox, rejected) = app.list_annotations()
    assert (index, name, rejected) == (0, 'car', False)
    assert bbox == pytest.approx((352, 247, 372, 267), abs=0.5)


def test_flight_counts_each_object_once_and_shows_a_map(start_app, tmp_path):
    app = start_app(write_photo_row(tmp_path / 'flight'))
    app.drag(get_bbox(GRID_CENTERS[6]))
    app.select_step('Count')
    app.click_button('Search everything')
    expect(app.page.locator('#answer .total')).to_have_text('28')
    expect(app.page.locator('#map .footprint')).to_have_count(3)
    expect(app.page.locator('#map .scale-bar')).to_have_text('10 m')
    app.save_screenshot('flight')
    app.click_point(GRID_CENTERS[5])  # Only this photo shows it.
    app.press_keys('n')
    expect(app.page.locator('.total-count')).to_have_text('27 in all')
    app.restart_server()
    expect(app.page.locator('.total-count')).to_have_text('27 in all')
