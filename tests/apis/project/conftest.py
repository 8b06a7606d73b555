import pytest
from project_helpers import ColorDetector, write_scene


@pytest.fixture(autouse=True)
def _install_color_detector(request, monkeypatch):
    if 'tiny_backbone' not in request.fixturenames:
        ColorDetector.install(monkeypatch)


@pytest.fixture
def photos(tmp_path):
    """A directory with a.png and b.png, which have 20 objects each."""
    for seed, name in enumerate('ab'):
        write_scene(tmp_path / f'photos/{name}.png', seed=seed)
    return tmp_path / 'photos'
