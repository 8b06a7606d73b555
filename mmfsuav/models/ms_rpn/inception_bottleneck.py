"""The bottleneck block of the MS-RPN paper (Eq. 1)."""

from collections.abc import Mapping
from typing import Any

import torch
from mmcv.cnn import build_norm_layer
from mmdet.models.backbones.resnet import Bottleneck
from torch import Tensor, nn
from torch.distributions import Normal
from torch.utils.checkpoint import checkpoint

from mmfsuav.errors import InputError
from mmfsuav.models.common.layers import apply_conv_norm

_NORM_TENSOR_NAMES = ('weight', 'bias', 'running_mean', 'running_var')


class InceptionBottleneck(Bottleneck):
    """ResNet's bottleneck, with three narrower 3x3 branches instead of one 3x3 convolution.

    Branches a (half of the channels) and b (a quarter) have the same input, so they are one
    convolution, ``conv2``. Branch c, ``conv_deep``, follows a, and has a 5x5 receptive field.

    Args:
        inplanes: The number of input channels.
        planes: The total number of channels of the branches. Must be divisible by 4.
        **kwargs: The arguments of mmdet's ``Bottleneck``, except ``dcn`` and ``plugins``.
    """

    def __init__(self, inplanes: int, planes: int, **kwargs: Any) -> None:
        super().__init__(inplanes, planes, **kwargs)
        if planes % 4 or self.with_dcn or self.with_plugins:
            raise InputError(
                'InceptionBottleneck requires planes divisible by 4, dcn=None and plugins=None, '
                f'got planes={planes}, dcn={self.dcn}, plugins={self.plugins}'
            )
        quarter = planes // 4
        conv_options = dict(padding=self.dilation, dilation=self.dilation, bias=False)
        self.conv2 = nn.Conv2d(planes, 3 * quarter, 3, self.conv2_stride, **conv_options)
        setattr(self, self.norm2_name, build_norm_layer(self.norm_cfg, 3 * quarter)[1])
        self.conv_deep = nn.Conv2d(2 * quarter, quarter, 3, **conv_options)
        self.norm_deep = build_norm_layer(self.norm_cfg, quarter)[1]

    def forward(self, x: Tensor) -> Tensor:
        if self.with_cp and x.requires_grad:
            return checkpoint(self._forward, x, use_reentrant=False)
        return self._forward(x)

    def _forward(self, x: Tensor) -> Tensor:
        reduced = apply_conv_norm(x, self.conv1, self.norm1).relu_()
        branches_ab = apply_conv_norm(reduced, self.conv2, self.norm2).relu_()
        branch_a = branches_ab[:, : self.conv_deep.in_channels]
        branch_a = branch_a.contiguous(memory_format=torch.channels_last)
        branch_c = apply_conv_norm(branch_a, self.conv_deep, self.norm_deep).relu_()
        residual = apply_conv_norm(torch.cat([branches_ab, branch_c], 1), self.conv3, self.norm3)
        shortcut = x if self.downsample is None else apply_conv_norm(x, *self.downsample)
        return residual.add_(shortcut).relu_()

    def convert_resnet_weights(
        self, state_dict: Mapping[str, Tensor], prefix: str
    ) -> dict[str, Tensor]:
        """Convert the weights of a standard bottleneck to this block's shapes.

        Branches a and b keep the 3x3 filters that contribute most to the block's output. The
        pruned filters are replaced by their mean output, and branch c initially has no effect.

        Args:
            state_dict: The weights of a standard ResNet.
            prefix: The prefix of the bottleneck's keys, such as ``layer1.0.``.

        Returns:
            The entries to replace in ``state_dict``. Empty if the bottleneck does not match.
        """
        conv2_weight = state_dict.get(f'{prefix}conv2.weight')
        conv3_weight = state_dict.get(f'{prefix}conv3.weight')
        if (
            conv2_weight is None
            or conv3_weight is None
            or conv3_weight.shape != self.conv3.weight.shape
            or len(conv2_weight) != self.planes
            or f'{prefix}bn2.running_mean' not in state_dict
        ):
            return {}
        bn2, bn3 = (
            {name: state_dict[f'{prefix}{layer}.{name}'] for name in _NORM_TENSOR_NAMES}
            for layer in ('bn2', 'bn3')
        )
        mean, std = _compute_relu_moments(bn2['bias'], bn2['weight'].abs())
        gain = bn3['weight'] * (bn3['running_var'] + 1e-5).rsqrt()
        importance = std * (gain[:, None] * conv3_weight.flatten(1)).norm(dim=0)
        kept, pruned = importance.argsort(descending=True).tensor_split([self.conv2.out_channels])
        pruned_mean = conv3_weight.flatten(1)[:, pruned] @ mean[pruned]
        converted = {f'bn2.{name}': tensor[kept] for name, tensor in bn2.items()}
        converted['conv2.weight'] = conv2_weight[kept]
        converted['conv3.weight'] = torch.cat(
            [conv3_weight[:, kept], 0 * conv3_weight[:, pruned]], dim=1
        )
        converted['bn3.running_mean'] = bn3['running_mean'] - pruned_mean
        return {prefix + name: tensor for name, tensor in converted.items()}


def _compute_relu_moments(mean: Tensor, std: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean and standard deviation of ReLU's output for normally distributed input."""
    quantiles = Normal(0.0, 1.0).icdf((torch.arange(256) + 0.5) / 256)
    outputs = (mean[:, None] + std[:, None] * quantiles).relu()
    return outputs.mean(dim=1), outputs.std(dim=1)
