"""Converts the head weights of releases 0.1 and 0.2 to the current head."""

import re
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

_RENAMED_MODULES = {
    'pixel_edges.': 'stem.',
    'pixels_in.': 'details_in.',
    'shape_in.': 'class_in.',
    'predictor.1.': 'fine_out.1.',
    'predictor.3.': 'dense_predictor.',
    'verifier.judge.4.': 'verifier.predictor.',
    'verifier.judge.': 'verifier.mlp.',
}
# The output layers of the modules that those heads lack.
_NEW_OUTPUT_LAYERS = re.compile(
    r'(detail_maps_in|fine_maps_in|fine_blocks\.\d+\.3|relation\.predictor|.*labeler\.predictor)\.'
)
_INPUT_SIZES = 45.0, 81.0, 336.0
_OLD_MAP_INDICES = [0, 1, 2, 3, 4, 5, 8, 8, 6, 7]  # of each current map; 8 is a map of zeros


def migrate_head_state(head: Any, state_dict: dict[str, Tensor], prefix: str) -> None:
    """Rewrite an earlier head's entries of `state_dict` in place, if it has them.

    The earlier head is embedded in the wider `head`. The added channels and modules have no effect
    on the output until they are trained.
    """
    if f'{prefix}pixel_edges.0.weight' not in state_dict:
        return
    old_keys = [key for key in state_dict if key.startswith(prefix)]
    tensors = {_rename_key(key.removeprefix(prefix)): state_dict.pop(key) for key in old_keys}
    if (weight := tensors.get('maps_in.weight')) is not None:
        weight = F.pad(weight.unflatten(1, (-1, 8)), (0, 0, 0, 0, 0, 1))
        tensors['maps_in.weight'] = weight[:, :, _OLD_MAP_INDICES].flatten(1, 2)
    tensors['input_sizes'] = torch.tensor(_INPUT_SIZES)
    tensors['needs_calibration'] = torch.tensor(True)
    tensors['builder.log_weights'] = torch.tensor(head.builder.initial_weights).log()
    tensors['builder.pseudo_labeler.predictor.bias'] = torch.full([2], -3.0)

    for key, parameter in head.named_parameters():
        value, source = parameter.detach().cpu().clone(), tensors.get(key)
        if source is None and key.startswith(('builder.', 'relation.', 'fine_', 'detail_maps_in')):
            tensors[key] = value.zero_() if _NEW_OUTPUT_LAYERS.match(key) else value
        elif source is not None and _fits_inside(source, value):
            value[: len(source)] = 0
            value[tuple(map(slice, source.shape))] = source
            tensors[key] = value
    state_dict.update({prefix + key: tensor for key, tensor in tensors.items()})


def _rename_key(key: str) -> str:
    for old_name, new_name in _RENAMED_MODULES.items():
        if key.startswith(old_name):
            return new_name + key.removeprefix(old_name)
    return key


def _fits_inside(source: Tensor, target: Tensor) -> bool:
    sizes = zip(source.shape[:2], target.shape[:2], strict=False)
    return source.shape[2:] == target.shape[2:] and all(old <= new for old, new in sizes)
