"""Checkpoints from before PyTorch 1.6, which its safe loader refuses.

Such a file is five pickles: a magic number, a version, system information, the object, and the
keys of its storages. Each storage follows, as an 8-byte count and then its elements.
"""

import io
from pickle import UnpicklingError
from typing import Any

import torch
from torch import Tensor
from torch._weights_only_unpickler import Unpickler
from torch.serialization import MAGIC_NUMBER

_COUNT_BYTES = 8


def load_legacy_checkpoint(content: bytes) -> Any:
    """Load on the CPU with PyTorch's allowlist, allocating at most ``len(content)`` bytes."""
    file, storages = io.BytesIO(content), _StorageTable(len(content))

    def load_next_pickle() -> Any:
        unpickler = Unpickler(file, encoding='utf-8')
        unpickler.persistent_load = storages.get_storage  # type: ignore[method-assign]
        return unpickler.load()

    if load_next_pickle() != MAGIC_NUMBER:
        raise UnpicklingError("The file does not start with PyTorch's magic number")
    _, system_info, checkpoint, keys = (load_next_pickle() for _ in range(4))
    if not system_info['little_endian']:
        raise UnpicklingError('Big-endian checkpoints are not supported')
    storages.read_data(keys, file)
    return checkpoint


class _StorageTable:
    """Storages by key. Tensors are built on them before their data is read."""

    def __init__(self, remaining_bytes: int) -> None:
        self.remaining_bytes = remaining_bytes
        self.tensors: dict[str, Tensor] = {}

    def get_storage(self, reference: tuple[Any, ...]) -> torch.TypedStorage:
        _, storage_type, key, _, count, view = reference
        if key not in self.tensors:
            size = count * storage_type.dtype.itemsize
            if not 0 <= size <= self.remaining_bytes:
                raise UnpicklingError(
                    f'Storage {key} declares {size} bytes, but only {self.remaining_bytes} remain '
                    'in the file'
                )
            self.remaining_bytes -= size
            self.tensors[key] = _allocate_fixed_size(count, storage_type.dtype)
        elements = self.tensors[key]
        storage = elements.untyped_storage()
        if view is not None:  # written by PyTorch 0.3
            _, start, length = view
            view_elements = elements.narrow(0, start, length)
            storage = storage[start * elements.itemsize :][: view_elements.nbytes]
        return torch.TypedStorage(wrap_storage=storage, dtype=elements.dtype, _internal=True)

    def read_data(self, keys: list[str], file: io.BytesIO) -> None:
        if sorted(keys) != sorted(self.tensors):
            raise UnpicklingError(
                f'The file lists {len(keys)} storages, but its tensors use {len(self.tensors)}'
            )
        for key in keys:
            elements = self.tensors[key]
            count = int.from_bytes(file.read(_COUNT_BYTES), 'little')
            bytes_read = (
                file.readinto(elements.view(torch.uint8).numpy().data) if len(elements) else 0
            )
            if count != len(elements) or bytes_read != elements.nbytes:
                raise UnpicklingError(
                    f'Storage {key} declares {len(elements)} elements, but its header has {count} '
                    f'and {bytes_read} bytes follow'
                )


def _allocate_fixed_size(count: int, dtype: torch.dtype) -> Tensor:
    """Return a tensor whose storage is not resizable, so out-of-bounds views of it fail."""
    return torch.frombuffer(bytearray(max(count, 1) * dtype.itemsize), dtype=dtype)[:count]
