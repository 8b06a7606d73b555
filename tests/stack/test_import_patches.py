import sys
from importlib.metadata import PackageNotFoundError
from pathlib import Path

import mmcv
import pytest
from mmengine.hub import get_config
from mmengine.utils import get_installed_path, is_installed

from mmfsuav.errors import InputError, import_optional_dependency


def test_get_installed_path_accepts_module_or_distribution():
    for name in ('mmcv', 'mmcv-lite'):
        assert get_installed_path(name) == str(Path(mmcv.__file__).parent)
    assert is_installed('mmdet')
    assert not is_installed('no-such-package')
    with pytest.raises(PackageNotFoundError):
        get_installed_path('no-such-package')


def test_upstream_configs_load_without_pkg_resources(monkeypatch):
    monkeypatch.setitem(sys.modules, 'pkg_resources', None)
    assert get_config('mmdet::fcos/fcos_r50-caffe_fpn_gn-head_1x_coco.py').model.type == 'FCOS'


def test_missing_onnxruntime_error_says_how_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, 'onnxruntime', None)
    expected = 'Python 3.14 for now' if sys.version_info >= (3, 15) else r'\.\[onnx\]'
    with pytest.raises(InputError, match=expected):
        import_optional_dependency('onnxruntime', 'onnx', 'exporting')
