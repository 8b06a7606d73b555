"""Initialization of ResNet stages from the checkpoint of a standard ResNet."""

import logging
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from mmdet.models.backbones.resnet import Bottleneck
from mmengine.logging import print_log
from mmengine.model import BaseModule
from mmengine.runner.checkpoint import CheckpointLoader
from torch import nn

from mmfsuav.errors import InputError
from mmfsuav.models.ms_rpn.inception_bottleneck import InceptionBottleneck


class ResNetInit(BaseModule):
    """Initialize as ResNet does, then load the matching tensors of a ``Pretrained`` init_cfg."""

    def init_weights(self) -> None:
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode='fan_out', nonlinearity='relu')
            # A block that the checkpoint lacks then starts as the identity.
            if isinstance(module, Bottleneck) and getattr(self, 'zero_init_residual', True):
                nn.init.zeros_(module.norm3.weight)
        init_cfg: Any = self.init_cfg
        for entry in [init_cfg] if isinstance(init_cfg, dict) else init_cfg or []:
            if entry['type'] == 'Pretrained':
                load_resnet(self, entry['checkpoint'], entry.get('prefix') or '')


def load_resnet(model: nn.Module, checkpoint_path: str, prefix: str = '') -> list[str]:
    """Load the tensors of a standard ResNet that match ``model``, and log the others.

    Args:
        model: A module whose layers are named as in ResNet.
        checkpoint_path: A file or URL that mmengine's ``CheckpointLoader`` accepts.
        prefix: The prefix of the ResNet's keys in the checkpoint.

    Returns:
        The keys of ``model`` that were not loaded.

    Raises:
        InputError: If no bottleneck block of the checkpoint matches.
    """
    checkpoint = CheckpointLoader.load_checkpoint(checkpoint_path, map_location='cpu')
    prefix = prefix and prefix.rstrip('.') + '.'
    state_dict = {
        key.removeprefix(prefix): tensor
        for key, tensor in checkpoint.get('state_dict', checkpoint).items()
        if key.startswith(prefix)
    }
    converted_count = 0
    for name, block in model.named_modules():
        if isinstance(block, InceptionBottleneck):
            converted = block.convert_resnet_weights(state_dict, f'{name}.')
            state_dict.update(converted)
            converted_count += bool(converted)

    expected_shapes = {
        key: tensor.shape
        for key, tensor in model.state_dict().items()
        if not key.endswith('num_batches_tracked')
    }
    matching = {
        key: state_dict[key]
        for key, shape in expected_shapes.items()
        if key in state_dict and state_dict[key].shape == shape
    }
    model_type = type(model).__name__
    if not any(key.endswith('conv3.weight') for key in matching):
        raise InputError(
            f'{checkpoint_path}: no block matches {model_type}, which requires a bottleneck ResNet '
            'of the same width. Use such a checkpoint, or set init_cfg=None to train from scratch'
        )
    model.load_state_dict(matching, strict=False)
    missing_keys = [key for key in expected_shapes if key not in matching]
    message = (
        f'{model_type}: loaded {len(matching)} of {len(expected_shapes)} tensors from '
        f'{checkpoint_path}.'
    )
    if converted_count:
        message += f' {converted_count} blocks kept 75% of their 3x3 filters.'
    if missing_keys:
        message += f' Not loaded:\n{_format_layers_by_block(missing_keys)}'
    print_log(message, 'current', logging.WARNING if missing_keys else logging.INFO)
    return missing_keys


def _format_layers_by_block(keys: Iterable[str]) -> str:
    """Format state dict keys as one line per block, which lists its layers."""
    blocks: dict[str, dict[str, None]] = defaultdict(dict)
    for key in keys:
        block, _, layer = key.rpartition('.')[0].rpartition('.')
        blocks[block or 'stem'][layer] = None
    return '\n'.join(f'  {block}: {", ".join(layers)}' for block, layers in blocks.items())
