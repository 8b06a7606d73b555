import pytest
import torch

from mmfsuav.utils import devices


def test_check_ops_match_cpu_detects_missing_op():
    assert devices.check_ops_match_cpu('cpu')
    assert not devices.check_ops_match_cpu('meta')


@pytest.mark.parametrize(('ops_match', 'expected'), [(True, 'mps'), (False, 'cpu')])
def test_get_default_device_uses_mps_if_ops_match(monkeypatch, ops_match, expected):
    monkeypatch.setattr(torch.cuda, 'is_available', lambda: False)
    monkeypatch.setattr(torch.backends.mps, 'is_available', lambda: True)
    monkeypatch.setattr(devices, 'check_ops_match_cpu', lambda device: ops_match)
    assert devices.get_default_device.__wrapped__() == expected
