"""Quantize an ONNX file to int8 with ONNX Runtime's tools."""

import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization
from torch import Tensor

from mmfsuav.deploy.runtime import build_input_feed
from mmfsuav.models.common.export_subgraph import Quantization

type SampleFactory = Callable[[], Iterator[list[Tensor]]]

# Above this ratio of maximum to mean absolute value, 8 bits round typical activations to 0.
_MAX_OUTLIER_RATIO = 300


def quantize_model(path: Path, mode: Quantization, iter_samples: SampleFactory) -> None:
    """Quantize the ONNX file at ``path`` in place.

    Args:
        mode: See ``ExportSubgraph.quantization``.
        iter_samples: Returns a new iterator over the flattened inputs of calibration calls.
    """
    logging.disable(logging.WARNING)  # the tools log a warning for each tensor that they skip
    try:
        quantization.quant_pre_process(str(path), str(path), skip_symbolic_shape=True)
        if mode == 'dynamic':
            excluded = _find_outlier_matmuls(onnx.load(path), next(iter_samples()))
            quantization.quantize_dynamic(
                path, path, ['MatMul'], per_channel=True, nodes_to_exclude=excluded
            )
        else:
            _quantize_static(path, mode == 'hidden', iter_samples)
    finally:
        logging.disable(logging.NOTSET)


def _quantize_static(path: Path, skip_output_layers: bool, iter_samples: SampleFactory) -> None:
    content = path.read_bytes()
    graph = onnx.load_from_string(content).graph
    input_names = [value.name for value in graph.input]

    def run_quantizer(overrides: dict[str, Any]) -> None:
        feeds = (build_input_feed(input_names, tensors) for tensors in iter_samples())
        quantization.quantize_static(
            onnx.load_from_string(content),  # the quantizer modifies its input
            path,
            SimpleNamespace(get_next=lambda: next(feeds, None)),
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            nodes_to_exclude=_find_output_nodes(graph) if skip_output_layers else [],
            extra_options=dict(TensorQuantOverrides=overrides),
        )

    run_quantizer({})
    if overrides := _build_concat_overrides(graph, onnx.load(path).graph):
        run_quantizer(overrides)


def _find_outlier_matmuls(model: Any, sample: list[Tensor]) -> list[str]:
    """Return the names of the weight MatMuls whose inputs have outliers. Modifies ``model``.

    A vision transformer has massive activations in a few tokens of one or two layers.
    """
    weight_names = {tensor.name for tensor in model.graph.initializer}
    matmuls = [
        node
        for node in model.graph.node
        if node.op_type == 'MatMul' and node.input[1] in weight_names
    ]
    activation_names = [node.input[0] for node in matmuls]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in activation_names)
    feed = build_input_feed([value.name for value in model.graph.input], sample)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    magnitudes = map(np.abs, session.run(activation_names, feed))
    return [
        node.name
        for node, values in zip(matmuls, magnitudes, strict=False)
        if values.max() > _MAX_OUTLIER_RATIO * values.mean()
    ]


def _find_output_nodes(graph: Any) -> list[str]:
    """Return the names of the nodes that feed no convolution: prediction layers and decoding."""
    hidden_tensors: set[str] = set()
    names = []
    for node in reversed(graph.node):
        is_hidden = not hidden_tensors.isdisjoint(node.output)
        if is_hidden or node.op_type == 'Conv':
            hidden_tensors.update(node.input)
        if not is_hidden:
            names.append(node.name)
    return names


def _build_concat_overrides(graph: Any, quantized_graph: Any) -> dict[str, Any]:
    """Give each Concat's inputs the range of its output, so that it needs no requantization."""
    values = {
        tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in quantized_graph.initializer
    }
    overrides: dict[str, Any] = {}
    for node in reversed(graph.node):
        output = node.output[0]
        if node.op_type == 'Concat' and f'{output}_scale' in values:
            parameters = [{key: values[f'{output}_{key}'] for key in ('scale', 'zero_point')}]
            overrides.update(dict.fromkeys(node.input, overrides.get(output, parameters)))
    return overrides
