"""Drive the web UI in Chromium, against a server on a thread of this process."""

import os
import re
from contextlib import ExitStack
from pathlib import Path

from playwright.sync_api import expect

from mmfsuav.apis import Project
from mmfsuav.app.server import serve_project

BROWSER_ARGUMENTS = '--disable-background-networking', '--disable-component-update', '--disable-gpu'
_DELAY_SCRIPT = """{
  const originalFetch = fetch;
  window.fetch = async (url, options) => {
    const response = await originalFetch(url, options);
    if (url === 'sync') await new Promise((resolve) => setTimeout(resolve, DELAY_MS));
    return response;
  };
}"""


class App:
    """A served project and its page. `prepare(project)` runs before the first start."""

    def __init__(self, browser_context, reply_delay_ms, inputs, prepare=None, **options):
        self._inputs, self._options, self._server = inputs, options, ExitStack()
        self.page, self.errors = browser_context.new_page(), []
        self.page.set_default_timeout(60_000)
        self.page.on('pageerror', lambda error: self.errors.append(error.stack))
        self.page.on('dialog', lambda dialog: dialog.accept())
        if reply_delay_ms:
            self.page.add_init_script(_DELAY_SCRIPT.replace('DELAY_MS', str(reply_delay_ms)))
        self.start_server(prepare)

    def __enter__(self):
        return self

    def __exit__(self, *exception_info):
        self.page.close()
        self.stop_server()
        assert self.errors == []

    def start_server(self, prepare=None):
        self.project = self._server.enter_context(Project(self._inputs, **self._options))
        if prepare:
            prepare(self.project)
        self.url = self._server.enter_context(serve_project(self.project, port=0))
        self.page.goto(self.url)
        self.wait_until_idle()

    def stop_server(self):
        self._server.close()

    def restart_server(self):
        self.stop_server()
        self.start_server()

    def wait_until(self, expression):
        self.page.wait_for_function(f'() => window.app && ({expression})', polling=50)

    def wait_until_idle(self):
        self.wait_until('app.isIdle()')

    def wait_until_armed(self):
        expect(self.page.locator('body')).to_have_class(re.compile('armed'))

    def list_boxes(self, kind):
        boxes = self.page.evaluate('app.store.boxes')
        return [tuple(box['bbox']) for box in boxes if box['kind'] == kind]

    def list_annotations(self):
        """Return (image index, class, bbox, rejected) of each saved annotation."""
        self.wait_until_idle()
        return [
            (self.project.pictures.index(a.image_ref), a.box.name, a.box.corners, a.rejected)
            for a in self.project.marks.list_annotations()
        ]

    def to_page_point(self, point):
        return self.page.evaluate(
            """(point) => {
              const { left, top } = app.viewer.canvas.getBoundingClientRect();
              const [x, y] = app.viewer.toScreen(point);
              return [left + x, top + y];
            }""",
            list(point),
        )

    def click_point(self, point, **options):
        self.page.mouse.click(*self.to_page_point(point), **options)

    def drag(self, bbox):
        self.page.mouse.move(*self.to_page_point(bbox[:2]))
        self.page.mouse.down()
        self.page.mouse.move(*self.to_page_point(bbox[2:]), steps=2)
        self.page.mouse.up()

    def draw_plot(self, bbox):
        x1, y1, x2, y2 = bbox
        self.press_keys('p')
        for point in (x1, y1), (x2, y1), (x2, y2), (x1, y2):
            self.click_point(point)
        self.press_keys('Enter')

    def press_keys(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def click_button(self, name):
        self.page.get_by_role('button', name=name).click()

    def select_step(self, name):
        self.page.get_by_role('tab', name=name).click()

    def expect_text(self, selector, text):
        expect(self.page.locator(selector)).to_contain_text(text)

    def save_results(self):
        self.select_step('Save')
        self.page.locator('[data-action=save]').click()
        expect(self.page.locator('#saved')).to_be_visible()

    def save_screenshot(self, name):
        """Write NAME.png if MMFSUAV_SCREENSHOTS names a directory."""
        if directory := os.environ.get('MMFSUAV_SCREENSHOTS'):
            self.page.screenshot(path=Path(directory, f'{name}.png'))
