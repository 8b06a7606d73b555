"""Avoid saturation of uint8 x int8 products on x86 processors without VNNI."""

import numpy as np
import torch

from mmfsuav.errors import import_optional_dependency


def may_saturate() -> bool:
    """Return whether this CPU's kernels for signed 8-bit weights can saturate."""
    capabilities = torch.cpu.get_capabilities()
    if capabilities['architecture'] != 'x86_64':
        return False
    return not (capabilities['avx_vnni'] or capabilities['avx512_vnni'])


def convert_weights_to_uint8(content: bytes) -> bytes:
    """Shift the int8 weights and zero points of a serialized model by 128, preserving its outputs.

    ONNX Runtime's own conversion fails on weights that several layers share.
    """
    onnx = import_optional_dependency('onnx', 'onnx', 'an exported model')
    model = onnx.load_from_string(content)
    nodes = (node for node in model.graph.node if node.op_type == 'DequantizeLinear')
    quantized_names = {name for node in nodes for name in node.input}
    for tensor in model.graph.initializer:
        if onnx.external_data_helper.uses_external_data(tensor):
            return content  # never read here; ONNX Runtime rejects it
        if tensor.name in quantized_names and tensor.data_type == onnx.TensorProto.INT8:
            values = onnx.numpy_helper.to_array(tensor).astype(np.int16) + 128
            tensor.CopyFrom(onnx.numpy_helper.from_array(values.astype(np.uint8), tensor.name))
    return model.SerializeToString()
