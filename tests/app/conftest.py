import shutil
from contextlib import ExitStack

import pytest
from browser_helpers import BROWSER_ARGUMENTS, App
from playwright.sync_api import expect, sync_playwright
from project_helpers import ColorDetector

expect.set_options(timeout=60_000)


@pytest.fixture(autouse=True)
def _install_color_detector(monkeypatch):
    ColorDetector.install(monkeypatch)


@pytest.fixture(scope='package')
def browser_context():
    if not (executable := shutil.which('chromium')):
        pytest.skip('chromium is not on the PATH')
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=BROWSER_ARGUMENTS)
        yield browser.new_context(viewport={'width': 1200, 'height': 720})


@pytest.fixture
def reply_delay_ms():
    return 0


@pytest.fixture
def start_app(browser_context, reply_delay_ms):
    """Return a function that serves a project and opens its page."""
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(
            App(browser_context, reply_delay_ms, *arguments, **options)
        )
