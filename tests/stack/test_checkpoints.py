import pickle
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
import torch
from helpers import ROOT
from mmdet.apis import DetInferencer, init_detector
from mmengine.logging import HistoryBuffer
from mmengine.runner import CheckpointLoader
from safetensors.torch import save_file

from mmfsuav.errors import InputError
from mmfsuav.stack.checkpoints import save_weights


def load_through_mmengine(path):
    return CheckpointLoader.load_checkpoint(str(path), map_location='cpu')


class PickledCall:
    """Pickles as a call of a function."""

    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call[0], self.call[1:]


def test_load_checkpoint_restores_training_state(tmp_path):
    state = dict(log=HistoryBuffer([1.0, 3.0], [1, 1]), best=np.float32(2), weight=torch.ones(2))
    torch.save(state, tmp_path / 'a.pth')
    loaded = load_through_mmengine(tmp_path / 'a.pth')
    assert loaded['log'].statistics('mean') == loaded['best'] == loaded['weight'].sum() == 2


@pytest.mark.parametrize('serializer', ['torch.save', 'legacy', 'pickle'])
def test_load_checkpoint_rejects_code(tmp_path, serializer):
    marker, path = tmp_path / 'ran', tmp_path / 'a.pth'
    state = dict(meta=PickledCall(exec, f'open({str(marker)!r}, "w")'))
    if serializer == 'pickle':
        path.write_bytes(pickle.dumps(state, protocol=2))
    else:
        torch.save(state, path, _use_new_zipfile_serialization=serializer != 'legacy')
    with pytest.raises(InputError, match=r'a\.pth: not loaded.*exec'):
        load_through_mmengine(path)
    assert not marker.exists()


def test_load_checkpoint_restricts_getattr(tmp_path):
    torch.save(dict(meta=PickledCall(getattr, HistoryBuffer, '__init__')), tmp_path / 'a.pth')
    with pytest.raises(InputError, match='__init__'):
        load_through_mmengine(tmp_path / 'a.pth')


def test_load_checkpoint_drops_executable_config(tmp_path):
    torch.save(dict(meta=dict(config='raise SystemExit', epoch=3)), tmp_path / 'a.pth')
    assert load_through_mmengine(tmp_path / 'a.pth')['meta'] == dict(epoch=3)


@pytest.mark.parametrize('name', ['a.pth', 'a.safetensors'])
@pytest.mark.parametrize('length', [0, 200])
def test_load_checkpoint_names_truncated_file(tmp_path, name, length):
    path, state = tmp_path / name, dict(weight=torch.ones(1000))
    (torch.save if name == 'a.pth' else save_file)(state, str(path))
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(InputError, match=f'{name}: not loaded'):
        load_through_mmengine(path)


def test_save_weights_round_trips_tensors_and_meta(tmp_path):
    weight = torch.randn(3, 2).T
    save_weights(str(tmp_path / 'a.safetensors'), dict(weight=weight), dict(card='été'))
    loaded = load_through_mmengine(tmp_path / 'a.safetensors')
    assert loaded['meta'] == dict(card='été', format_version=1)
    assert torch.equal(loaded['state_dict']['weight'], weight)


def test_load_checkpoint_rejects_newer_format(tmp_path):
    path = tmp_path / 'a.safetensors'
    save_file(dict(weight=torch.ones(1)), str(path), dict(mmfsuav='{"format_version": 2}'))
    with pytest.raises(InputError, match='newer mmfsuav'):
        load_through_mmengine(path)


def write_legacy_checkpoint(path, state):
    torch.save(state, path, _use_new_zipfile_serialization=False)
    return path


def test_legacy_checkpoint_round_trips(tmp_path):
    shared = torch.randn(4, 6)
    tensors = dict(
        full=shared,
        view=shared.T[1:, ::2],
        half=torch.randn(3).half(),
        steps=torch.tensor(7),
        mask=torch.tensor([True, False]),
        empty=torch.zeros(0, 4).long(),
        parameter=torch.nn.Parameter(torch.ones(2)),
    )
    loaded = load_through_mmengine(
        write_legacy_checkpoint(tmp_path / 'a.pth', dict(state_dict=tensors, meta=dict(epoch=3)))
    )
    torch.testing.assert_close(loaded['state_dict'], tensors, atol=0, rtol=0)
    assert loaded['meta'] == dict(epoch=3)


def pickle_integer(number):
    return pickle.dumps(number, protocol=2)[2:-1]


@pytest.mark.parametrize('corrupt_value', [1000, 10**6, 2**40, -1])
@pytest.mark.parametrize('valid_value', [601, 43, 7, 13], ids=['count', 'size', 'stride', 'offset'])
def test_legacy_checkpoint_sizes_are_validated(tmp_path, valid_value, corrupt_value):
    path = write_legacy_checkpoint(
        tmp_path / 'a.pth', dict(w=torch.ones(601).as_strided([43], [7], 13))
    )
    assert len(load_through_mmengine(path)['w']) == 43
    prefix, separator, remainder = path.read_bytes().partition(b'cpu')
    assert pickle_integer(valid_value) in remainder
    path.write_bytes(
        prefix
        + separator
        + remainder.replace(pickle_integer(valid_value), pickle_integer(corrupt_value), 1)
    )
    with pytest.raises(InputError, match=r'a\.pth: not loaded'):
        load_through_mmengine(path)


def test_legacy_checkpoint_truncated_at_any_byte_is_rejected(tmp_path):
    content = write_legacy_checkpoint(
        tmp_path / 'a.pth', dict(w=torch.ones(9), b=torch.ones(2))
    ).read_bytes()
    for length in range(len(content)):
        (tmp_path / 'a.pth').write_bytes(content[:length])
        with pytest.raises(InputError, match='not loaded'):
            load_through_mmengine(tmp_path / 'a.pth')


def test_load_checkpoint_rejects_bare_tensor(tmp_path):
    torch.save(torch.ones(2), tmp_path / 'a.pth')
    with pytest.raises(InputError, match=r'a\.pth: contains a Tensor'):
        load_through_mmengine(tmp_path / 'a.pth')


def test_load_url_runs_no_code(tmp_path, monkeypatch):
    monkeypatch.setenv('TORCH_HOME', str(tmp_path / 'home'))
    monkeypatch.setenv('no_proxy', '127.0.0.1')
    torch.save(
        dict(meta=PickledCall(exec, f'open({str(tmp_path / "ran")!r}, "w")')), tmp_path / 'bad.pth'
    )
    write_legacy_checkpoint(tmp_path / 'good.pth', dict(weight=torch.ones(2)))
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(('127.0.0.1', 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        assert (
            load_through_mmengine(f'http://127.0.0.1:{server.server_port}/good.pth')['weight'].sum()
            == 2
        )
        with pytest.raises(InputError, match='not loaded'):
            load_through_mmengine(f'http://127.0.0.1:{server.server_port}/bad.pth')
        server.shutdown()
    assert not (tmp_path / 'ran').exists()


@pytest.mark.filterwarnings('ignore::UserWarning')
def test_inferencer_ignores_config_in_checkpoint(tmp_path):
    code = f'open({str(tmp_path / "ran")!r}, "w").close()'
    torch.save(dict(state_dict={}, meta=dict(cfg=code)), tmp_path / 'a.pth')
    with pytest.raises(InputError, match='pass a config'):
        DetInferencer(weights=str(tmp_path / 'a.pth'))
    assert not (tmp_path / 'ran').exists()


@pytest.mark.parametrize('suffix', ['', '.safetensors'])
def test_bundled_weights_load_by_name(suffix):
    name = 'ms-rpn_slim_hit-uav'
    model = init_detector(ROOT / f'configs/ms_rpn/{name}.py', name + suffix, 'random', 'cpu')
    assert 'Bicycle' in model.dataset_meta['classes']
