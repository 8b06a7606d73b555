"""Trace a detector's subgraphs into ONNX files."""

import io
import json
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from mmfsuav.deploy.graph_rewrites import rewrite_for_onnx
from mmfsuav.deploy.runtime import EXPORT_FORMAT_VERSION, INDEX_FILE, WEIGHTS_FILE, get_input_name
from mmfsuav.deploy.subgraphs import list_subgraphs
from mmfsuav.errors import InputError, import_optional_dependency
from mmfsuav.fileio.output_manifest import DirectoryLayout, open_output_directory
from mmfsuav.models.common import ExportSubgraph
from mmfsuav.stack.checkpoints import save_weights
from mmfsuav.stack.pytree import tree_flatten, tree_unflatten

EXPORT_LAYOUT = DirectoryLayout('export', (INDEX_FILE, WEIGHTS_FILE, '*.onnx'))
_OPSET_VERSION = 17

type Prediction = Callable[[], object]
type Arguments = tuple[Any, ...]


def write_export(
    model: Any,
    state_dict: dict[str, Tensor],
    meta: dict[str, Any],
    directory: Path,
    overwrite: bool,
    trace_predictions: Sequence[Prediction],
    calibration_predictions: Sequence[Prediction] | None = None,
) -> None:
    """Write an export to ``directory``, which is unchanged if this fails.

    Args:
        model: A float32 detector on the CPU. It is modified in place.
        state_dict, meta: The checkpoint to store beside the ONNX files.
        overwrite: Whether to replace files of the same name that no export wrote.
        trace_predictions: Calls that run ``model`` on images of different heights and widths. Input
            axes whose size varies between them are exported as dynamic.
        calibration_predictions: Calls that run ``model`` on typical images, for an int8 export.
            None exports float32.
    """
    for module_name in ('onnx', 'onnxruntime'):
        import_optional_dependency(module_name, 'onnx', 'exporting')
    subgraphs, is_int8 = list_subgraphs(model), calibration_predictions is not None
    needs_calibration = any(s.quantization in ('static', 'hidden') for s in subgraphs.values())
    if is_int8 and needs_calibration and not calibration_predictions:
        raise InputError(
            'int8 export of this model requires calibration images, got none; '
            'pass a few typical images with --calibration'
        )
    with (
        open_output_directory(directory, EXPORT_LAYOUT, overwrite) as staging_directory,
        torch.no_grad(),
    ):
        save_weights(str(staging_directory / WEIGHTS_FILE), state_dict, meta)
        rewrite_for_onnx(model, is_int8)
        calls, output_structures = _record_calls(subgraphs, trace_predictions), {}
        for name, subgraph in subgraphs.items():
            path = staging_directory / f'{name}.onnx'
            output_structures[name] = _trace_subgraph(model, subgraph, calls[name], path)
            if is_int8 and subgraph.quantization:
                from mmfsuav.deploy.quantization import quantize_model  # needs the onnx extra

                predictions = calibration_predictions or trace_predictions
                samples = partial(_iter_samples, subgraph, predictions)
                quantize_model(path, subgraph.quantization, samples)
        index = dict(format_version=EXPORT_FORMAT_VERSION, outputs=output_structures)
        (staging_directory / INDEX_FILE).write_text(json.dumps(index))


def _record_calls(
    subgraphs: Mapping[str, ExportSubgraph], predictions: Sequence[Prediction]
) -> dict[str, list[Arguments]]:
    """Run ``predictions``, and return the arguments of every call of each subgraph."""
    calls: dict[str, list[Arguments]] = {name: [] for name in subgraphs}

    def record_call(name: str, method: Callable[..., Any], *arguments: Any) -> Any:
        calls[name].append(arguments)
        return method(*arguments)

    with ExitStack() as stack:
        for name, (owner, method_name, *_) in subgraphs.items():
            setattr(owner, method_name, partial(record_call, name, getattr(owner, method_name)))
            stack.callback(delattr, owner, method_name)
        for predict in predictions:
            predict()
    return calls


def _iter_samples(
    subgraph: ExportSubgraph, predictions: Sequence[Prediction]
) -> Iterator[list[Tensor]]:
    """Yield the flattened inputs of ``subgraph``, keeping one prediction's in memory at a time."""
    for predict in predictions:
        (calls,) = _record_calls({subgraph.method_name: subgraph}, [predict]).values()
        yield from (tree_flatten(arguments)[0] for arguments in calls)


class _FlatIOWrapper(nn.Module):
    """Calls a subgraph with flat inputs and outputs, as the ONNX exporter requires."""

    def __init__(self, model: nn.Module, subgraph: ExportSubgraph, input_spec: Any) -> None:
        super().__init__()
        self.model = model  # registers the parameters, so that they become initializers
        self.subgraph, self.input_spec = subgraph, input_spec

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        method = getattr(self.subgraph.owner, self.subgraph.method_name)
        arguments = tree_unflatten(list(tensors), self.input_spec)
        outputs, self.output_spec = tree_flatten(method(*arguments))
        return tuple(outputs)


def _trace_subgraph(
    model: nn.Module, subgraph: ExportSubgraph, calls: list[Arguments], path: Path
) -> Any:
    """Write ``subgraph`` to ``path``, and return its output indices, nested like its result."""
    tensors, input_spec = tree_flatten(calls[0])
    input_names = [get_input_name(index) for index in range(len(tensors))]
    dynamic_axes = {}
    flat_calls = (tree_flatten(arguments)[0] for arguments in calls)
    for name, *values in zip(input_names, *flat_calls, strict=True):
        sizes_by_axis = zip(*(tensor.shape for tensor in values), strict=True)
        # Axis 0 indexes images, regions or classes, so it is always dynamic.
        axes = [axis for axis, sizes in enumerate(sizes_by_axis) if not axis or len(set(sizes)) > 1]
        dynamic_axes[name] = {axis: f'{name}_{axis}' for axis in axes}
    wrapper = _FlatIOWrapper(model, subgraph, input_spec).eval()
    buffer: Any = io.BytesIO()
    with warnings.catch_warnings(action='ignore'):
        torch.onnx.export(
            wrapper,
            tuple(tensors),
            buffer,
            input_names=input_names,
            dynamic_axes=dynamic_axes,
            opset_version=_OPSET_VERSION,
            dynamo=False,  # the TorchScript exporter is faster, and does not need onnxscript
        )
    path.write_bytes(buffer.getbuffer())
    return tree_unflatten(list(range(wrapper.output_spec.num_leaves)), wrapper.output_spec)
