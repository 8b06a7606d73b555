"""How a model declares the parts of it that are exported to ONNX."""

from typing import Any, Literal, NamedTuple

type Quantization = Literal['static', 'hidden', 'dynamic']


class ExportSubgraph(NamedTuple):
    """A method that maps positional, possibly nested tensors to tensors.

    A model returns these from ``list_subgraphs()``, keyed by the stem of the ONNX file. Exports
    store the keys, so a key must never be reused for another signature or meaning.

    Attributes:
        owner: The object that has the method. Loading an export replaces the method on it.
        method_name: The method's name.
        quantization: For int8 exports: ``static`` takes activation ranges from calibration images,
            ``hidden`` does too but leaves the prediction layers in float32, and ``dynamic`` takes
            them from each input. None leaves the subgraph in float32.
        split_batch: Whether to run the batch items of the first input in parallel threads, which
            is faster for many small items. The method must return one tensor.
    """

    owner: Any
    method_name: str
    quantization: Quantization | None = None
    split_batch: bool = False
