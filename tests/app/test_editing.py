"""The web UI loses no work, and has no dead end."""

import json
import re
import threading

import numpy as np
import pytest
import shapely
from playwright.sync_api import expect
from project_helpers import (
    GRID_CENTERS,
    ColorDetector,
    annotate,
    annotate_and_search,
    get_bbox,
    write_scene,
)

pytestmark = pytest.mark.slow
MARKUP_NAME = '<b>{{ 6 * 7 }}</b>'


@pytest.fixture
def photos(tmp_path):
    for seed in range(3):
        write_scene(tmp_path / f'photos/{seed}.png', scores=np.linspace(0.9, 0.4, 20), seed=seed)
    return tmp_path / 'photos'


def get_view(app):
    return app.page.evaluate('[app.store.view.image, app.store.view.step]')


def test_class_lifecycle_keeps_annotations_and_detections(start_app, photos):
    app = start_app(photos)
    app.save_screenshot('start')
    app.page.get_by_label('New class').press_sequentially('sheep')  # Without Enter.
    app.drag(get_bbox(GRID_CENTERS[0]))
    assert [name for _, name, _, _ in app.list_annotations()] == ['sheep']
    assert len(app.list_boxes('detection')) == 15
    app.page.get_by_label('Class name').fill(MARKUP_NAME)
    app.press_keys('Enter')
    app.expect_text('#objects', MARKUP_NAME)
    assert len(app.list_boxes('detection')) == 15

    app.click_button('Delete this class')
    app.expect_text('dialog', f'“{MARKUP_NAME}” and its 1 annotation?')
    app.save_screenshot('confirmation')
    app.page.locator('dialog').get_by_role('button', name='Cancel').click()
    assert len(app.list_annotations()) == 1
    app.click_button('Delete this class')
    app.page.locator('dialog').get_by_role('button', name='Delete').click()
    assert app.list_annotations() == []
    app.page.reload()
    app.click_button('Restore')
    assert len(app.list_annotations()) == 1
    app.press_keys(*['Control+z'] * 4)
    assert app.list_annotations() == []
    assert app.page.evaluate('app.store.boxes') == []
    assert app.project.marks.classes == ('sheep',)


def test_undo_navigates_to_the_image_crop_or_cell(start_app, photos):
    app = start_app(photos, annotate_and_search)
    app.click_point(GRID_CENTERS[1])
    app.press_keys('ArrowLeft', 'ArrowLeft', 'PageDown', 'Control+z')
    assert len(app.list_annotations()) == 1
    assert get_view(app) == [0, 'annotate']

    app.select_step('Review')
    app.wait_until_armed()
    item = app.page.evaluate('app.store.scene.review')
    app.press_keys('n')
    app.wait_until_idle()
    app.select_step('Count')
    app.press_keys('Control+z')
    assert len(app.list_annotations()) == 1
    assert get_view(app) == [item['image'], 'review']
    assert app.page.evaluate('app.store.scene.review') == item

    app.select_step('Count')
    app.click_button('Check the count')
    app.wait_until_armed()
    cell = app.page.evaluate('app.store.cell')
    app.press_keys('Enter')
    app.expect_text('#audit', 'Cell 2')
    app.press_keys('Control+z')
    app.expect_text('#audit', 'Cell 1')
    assert app.page.evaluate('app.store.cell') == cell
    for number in range(2, 7):
        app.wait_until_armed()
        app.press_keys('Enter')
        app.expect_text('#audit', f'Cell {number}')
    app.click_button('Stop checking')
    app.expect_text('#audit-buttons', 'Forget these checks')
    app.expect_text('#interval', '95% interval')
    app.save_screenshot('estimate')


def test_review_keys_work_after_the_slider_and_the_image_list(start_app, photos):
    app = start_app(photos, annotate_and_search)
    app.select_step('Review')
    app.wait_until_armed()
    app.save_screenshot('review')
    item = app.page.evaluate('app.store.scene.review')
    app.press_keys('s')
    app.expect_text('#review-progress', '1 skipped')
    app.click_button('Back')
    app.wait_until(f'app.store.scene.review.id === "{item["id"]}"')
    app.page.locator('[type=range]').click(position={'x': 40, 'y': 8})
    app.page.locator('#image-list').focus()
    app.page.locator('#image-list').select_option(index=2)
    app.wait_until_idle()
    threshold = app.project.get_thresholds()['car']
    app.click_point(GRID_CENTERS[3])  # A selected box does not take the key.
    app.wait_until_armed()
    app.press_keys('n')
    assert app.list_annotations()[1:] == [(item['image'], 'car', tuple(item['bbox']), True)]
    assert app.project.get_thresholds()['car'] == threshold != 0.5


def test_edit_is_kept_or_refused_while_the_server_is_down(start_app, photos):
    app = start_app(photos, annotate_and_search)
    held_routes = []
    app.page.route('**/sync', lambda route: held_routes.append(route))
    with app.page.expect_request('**/sync'):
        app.click_point((80, 80))  # Before the failure is noticed.
    app.page.route('**/sync', lambda route: route.abort())
    app.wait_until('app.connection.pending.length')
    for route in held_routes:
        route.abort()
    app.expect_text('#offline', 'Your last edit is not saved')
    app.drag((150, 70, 170, 90))
    app.expect_text('#toasts', 'not saved')
    app.save_screenshot('offline')
    app.page.unroute('**/sync')
    expect(app.page.locator('#offline')).to_be_hidden()
    _, (_, _, bbox, _) = app.list_annotations()
    assert bbox == pytest.approx((70, 70, 90, 90), abs=1)


def test_plots_load_once_and_can_be_named(start_app, tmp_path):
    polygon = shapely.geometry.mapping(shapely.box(500_000, 4_999_970, 500_016, 5_000_000))
    crs = {'type': 'name', 'properties': {'name': 'urn:ogc:def:crs:EPSG::32633'}}
    features = [{'type': 'Feature', 'properties': {'name': 'A'}, 'geometry': polygon}]
    path = tmp_path / 'plots.geojson'
    path.write_text(json.dumps({'type': 'FeatureCollection', 'crs': crs, 'features': features}))
    app = start_app(write_scene(tmp_path / 'o.tif'), annotate_and_search)
    app.select_step('Count')
    app.page.locator('#plot-file').set_input_files(path)
    app.expect_text('.plot-count', '8 in 0.048 ha')
    app.page.get_by_label('Plot name').fill('West field')
    app.press_keys('Enter')
    app.page.locator('#plot-file').set_input_files(path)
    app.expect_text('#toasts', 'already loaded')
    assert [plot.title for plot in app.project.plots.list_plots()] == ['West field']
    app.save_screenshot('plots')


def test_canceled_search_and_missing_image_get_a_message(start_app, photos, monkeypatch):
    app, gate = start_app(photos, annotate), threading.Event()
    predict_raster = ColorDetector.predict_raster
    monkeypatch.setattr(
        ColorDetector, 'predict_raster', lambda *args: gate.wait(60) and predict_raster(*args)
    )
    app.select_step('Count')
    app.click_button('Search everything')
    app.expect_text('#search-progress', 'Searching: 33%')
    app.save_screenshot('searching')
    app.page.locator('#search-progress').get_by_role('button').click()
    app.expect_text('#search-progress', 'Canceling')
    gate.set()
    app.expect_text('#canceled', 'The search was canceled')
    expect(app.page.locator('.total-count')).to_have_text('')
    (photos / '0.png').unlink()
    app.expect_text('#stage-message', '0.png is missing')
    app.expect_text('#issues', 'its annotations and plots are not used')
    app.save_screenshot('missing')


def test_viewer_controls_work_at_700_px(start_app, photos):
    app = start_app(photos, annotate_and_search)
    app.page.set_viewport_size({'width': 700, 'height': 600})
    app.wait_until('app.viewer.canvas.clientWidth < 500 && app.viewer.zoom < 1.2')
    assert app.page.evaluate(
        "['header', 'body', '.scroller'].every((selector) => {"
        'const { scrollWidth, clientWidth } = document.querySelector(selector);'
        'return scrollWidth <= clientWidth; })'
    )
    app.page.locator('#objects button').nth(1).click()
    expect(app.page.locator('#box-menu')).to_be_visible()
    app.save_screenshot('narrow')
    app.page.locator('#box-menu').get_by_role('button', name='Reject').click()
    assert app.list_annotations()[1] == (0, 'car', get_bbox(GRID_CENTERS[1]), True)
    app.press_keys('d')
    expect(app.page.locator('#thumbnail-0')).to_have_text(re.compile(r'0.png\s+15\s+✓'))

    zoom, origin = app.page.evaluate('[app.viewer.zoom, app.viewer.origin]')
    app.page.mouse.move(200, 300)
    app.page.mouse.wheel(12, 7)  # Two fingers on a trackpad.
    app.wait_until(f'app.viewer.origin[0] > {origin[0]}')
    assert app.page.evaluate('app.viewer.zoom') == zoom
    app.page.keyboard.down('Control')
    app.page.mouse.wheel(0, -10)  # A pinch.
    app.wait_until(f'app.viewer.zoom > {zoom}')
