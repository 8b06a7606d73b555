import numpy as np
import pytest
import torch

from mmfsuav.deploy import runtime

onnx = pytest.importorskip('onnx')
pytest.importorskip('onnxruntime')


@pytest.mark.parametrize('may_saturate', [False, True])
def test_session_computes_int8_weights_shared_by_two_layers(tmp_path, monkeypatch, may_saturate):
    from mmfsuav.deploy.quantization import quantize_model

    if runtime.may_saturate() and not may_saturate:
        pytest.skip('this processor has no VNNI')
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 17]>
        shared (float[1, 16, 4, 4] input_0) => (float[1, 16, 4, 4] out) {
            hidden = Conv(input_0, weight)
            out = Conv(hidden, weight)
        }""")
    weight = np.full((16, 16, 1, 1), 1 / 16, np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, 'weight'))
    onnx.save(model, path := tmp_path / 'shared.onnx')
    ones = torch.ones(1, 16, 4, 4)
    quantize_model(path, 'static', lambda: iter([[ones]]))

    monkeypatch.setattr(runtime, 'may_saturate', lambda: may_saturate)
    session = runtime.OnnxSession(path, path.read_bytes(), 0, torch.device('cpu'), 1)
    torch.testing.assert_close(session(ones), ones, atol=0.02, rtol=0)
    if may_saturate:
        options = session.session.get_session_options()
        assert options.get_session_config_entry('session.x64quantprecision') == '1'
