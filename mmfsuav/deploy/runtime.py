"""Run an export on ONNX Runtime."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from mmfsuav.deploy.subgraphs import list_subgraphs
from mmfsuav.deploy.uint8_weights import convert_weights_to_uint8, may_saturate
from mmfsuav.errors import InputError, import_optional_dependency, log_warning
from mmfsuav.fileio.annotations.json_fields import read_json
from mmfsuav.stack.pytree import tree_flatten, tree_map
from mmfsuav.utils.files import read_bytes

EXPORT_FORMAT_VERSION = 1
INDEX_FILE = 'export.json'
WEIGHTS_FILE = 'weights.safetensors'
_MAX_GRAPH_BYTES = 2 << 30


def get_input_name(index: int) -> str:
    return f'input_{index}'


def build_input_feed(input_names: Sequence[str], tensors: Sequence[Tensor]) -> dict[str, Any]:
    """Map a graph's ``input_names``, which omit unused inputs, to arrays from ``tensors``."""
    by_name = {get_input_name(index): tensor for index, tensor in enumerate(tensors)}
    return {name: by_name[name].contiguous().numpy(force=True) for name in input_names}


def attach_onnx_sessions(model: Any, directory: Path, device: torch.device) -> None:
    """Replace the subgraphs of ``model`` with the ONNX files in ``directory``.

    A subgraph that an earlier release did not export runs in PyTorch, with the export's weights.
    """
    output_structures, subgraphs = _read_output_structures(directory), list_subgraphs(model)
    if missing := sorted(subgraphs.keys() - output_structures.keys()):
        log_warning(
            f'{directory}: has no ONNX file for {", ".join(missing)}, which will run in PyTorch. '
            'Export the model again to run all of it on ONNX Runtime'
        )
    thread_count = torch.get_num_threads()
    for name, subgraph in subgraphs.items():
        if name in missing:
            continue
        path = directory / f'{name}.onnx'
        content = read_bytes(path, _MAX_GRAPH_BYTES)
        create_session = partial(OnnxSession, path, content, output_structures[name], device)
        session = create_session(thread_count)
        method: Callable[..., Any] = session
        if subgraph.split_batch and device.type == 'cpu' and thread_count > 1:
            method = partial(_run_split_batch, create_session(1), session, thread_count)
        setattr(subgraph.owner, subgraph.method_name, method)


def _read_output_structures(directory: Path) -> dict[str, Any]:
    match read_json(path := directory / INDEX_FILE):
        case {'format_version': int(version)} if version > EXPORT_FORMAT_VERSION:
            raise InputError(
                f'{path}: format_version {version} was written by a newer mmfsuav; '
                'upgrade to read it'
            )
        case {'format_version': int(), 'outputs': dict(output_structures)}:
            return output_structures
    raise InputError(
        f'{path}: expected the keys format_version and outputs; run `mmfsuav export` again'
    )


def _run_split_batch(
    single_threaded: OnnxSession,
    multi_threaded: OnnxSession,
    thread_count: int,
    batch: Tensor,
    *other_inputs: Tensor,
) -> Tensor:
    """Run one batch item per thread, which is faster because some operators are single-threaded."""
    split_count = len(batch) - len(batch) % thread_count
    with ThreadPoolExecutor(thread_count) as executor:
        items = batch[:split_count]
        outputs = list(executor.map(lambda item: single_threaded(item[None], *other_inputs), items))
    if split_count < len(batch):
        outputs.append(multi_threaded(batch[split_count:], *other_inputs))
    return torch.cat(outputs)


class OnnxSession:
    """An ONNX Runtime session with the nested-tensor signature of the method that it replaces.

    Args:
        path: The file's path, for error messages.
        content: The serialized model. Loading from bytes prevents references to other files.
        output_structure: The indices of the graph's outputs, nested like the method's result.
        device: The device of the outputs.
        thread_count: The number of intra-op threads.
    """

    def __init__(
        self,
        path: Path,
        content: bytes,
        output_structure: Any,
        device: torch.device,
        thread_count: int,
    ) -> None:
        onnxruntime = import_optional_dependency('onnxruntime', 'onnx', 'an exported model')
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = thread_count
        options.log_severity_level = 3
        # Spinning threads would compete for the cores with the next session or with PyTorch.
        options.add_session_config_entry('session.force_spinning_stop', '1')
        providers: list[Any] = ['CPUExecutionProvider']
        has_cuda = 'CUDAExecutionProvider' in onnxruntime.get_available_providers()
        if device.type == 'cuda' and has_cuda:
            providers.insert(0, ('CUDAExecutionProvider', dict(device_id=device.index)))
        try:
            if may_saturate():
                options.add_session_config_entry('session.x64quantprecision', '1')
                content = convert_weights_to_uint8(content)
            self.session = onnxruntime.InferenceSession(content, options, providers)
        except Exception as error:  # ONNX Runtime's exceptions have no common base class
            raise InputError(
                f'{path}: corrupt, or too new for this ONNX Runtime ({error}); '
                'run `mmfsuav export` again'
            ) from error
        self._input_names = [value.name for value in self.session.get_inputs()]
        self._output_structure, self._device = output_structure, device

    def __call__(self, *arguments: Any) -> Any:
        feed = build_input_feed(self._input_names, tree_flatten(arguments)[0])
        outputs = [torch.from_numpy(array) for array in self.session.run(None, feed)]
        return tree_map(lambda index: outputs[index].to(self._device), self._output_structure)
