"""DINOv2 for inference only, with its normalization and scale parameters fused into its weights."""

from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmfsuav.stack.onednn import FrozenLinear

POSITION_GRID_SIZE = 37  # of the learned position embeddings, in patches
_HEAD_CHANNELS = 64
_EPSILON = 1e-6


class FusedViT(nn.Module):
    """Returns the (B, h * w, L, C) float32 features of the blocks `out_indices`.

    Args:
        weights: The state dict of one of timm's DINOv2 models with registers.
        out_indices: The blocks to return, from 0.
        dtype: The type in which the linear layers run.
    """

    def __init__(
        self, weights: Mapping[str, Tensor], out_indices: Sequence[int], dtype: torch.dtype
    ) -> None:
        super().__init__()
        self.out_indices = tuple(out_indices)
        self.patch_weight = nn.Parameter(weights['patch_embed.proj.weight'])
        self.patch_bias = nn.Parameter(weights['patch_embed.proj.bias'])
        self.positions = nn.Parameter(
            weights['pos_embed'][0].unflatten(0, 2 * [POSITION_GRID_SIZE])
        )
        self.prefix = nn.Parameter(torch.cat([weights['cls_token'], weights['reg_token']], dim=1))
        self.blocks = nn.ModuleList(
            _FusedBlock(weights, f'blocks.{index}.').to(dtype)
            for index in range(max(out_indices) + 1)
        )
        self.norm = nn.LayerNorm(self.prefix.size(2), _EPSILON)
        self.norm.load_state_dict({name: weights[f'norm.{name}'] for name in ('weight', 'bias')})

    def forward(self, crops: Tensor, row_resizer: Tensor, column_resizer: Tensor) -> Tensor:
        """The resizers are the (h, 37) and (w, 37) matrices that interpolate the positions."""
        rows = (row_resizer @ self.positions.flatten(1)).view(-1, *self.positions.shape[1:])
        patches = F.conv2d(crops, self.patch_weight, self.patch_bias, self.patch_weight.shape[2:])
        x = (patches.permute(0, 2, 3, 1) + column_resizer @ rows).flatten(1, 2)
        x = torch.cat([self.prefix.expand(x.size(0), -1, -1), x], dim=1)
        outputs = []
        for index, block in enumerate(self.blocks):
            x = block(x)
            if index in self.out_indices:
                outputs.append(self.norm(x[:, self.prefix.size(1) :]))
        return torch.stack(outputs, dim=2)


class _FusedBlock(nn.Module):
    """A transformer block whose residual stream stays in float32, whatever its weights' type."""

    def __init__(self, weights: Mapping[str, Tensor], prefix: str) -> None:
        super().__init__()

        def fuse_linear(
            name: str, norm: str | None, scales: Tensor | None, gelu: bool = False
        ) -> FrozenLinear:
            """Return `scales * linear(norm.weight * x + norm.bias)` as one product."""
            weight, bias = weights[f'{prefix}{name}.weight'], weights[f'{prefix}{name}.bias']
            if norm is not None:
                bias = bias + weight @ weights[f'{prefix}{norm}.bias']
                weight = weight * weights[f'{prefix}{norm}.weight']
            if scales is not None:
                weight, bias = weight * scales[:, None], bias * scales
            return FrozenLinear(weight, bias, gelu)

        self.channels = len(weights[f'{prefix}norm1.weight'])
        qkv_scales = torch.ones(3 * self.channels)
        qkv_scales[: self.channels] = _HEAD_CHANNELS**-0.5
        self.qkv = fuse_linear('attn.qkv', 'norm1', qkv_scales)
        self.proj = fuse_linear('attn.proj', None, weights[f'{prefix}ls1.gamma'])
        self.fc1 = fuse_linear('mlp.fc1', 'norm2', None, gelu=True)
        self.fc2 = fuse_linear('mlp.fc2', None, weights[f'{prefix}ls2.gamma'])

    def forward(self, x: Tensor) -> Tensor:
        shape = x.size(0), -1, 3, self.channels // _HEAD_CHANNELS, _HEAD_CHANNELS
        qkv = self.qkv(self._normalize(x)).view(shape).permute(2, 0, 3, 1, 4)
        x = x + self.proj(_compute_attention(*qkv).transpose(1, 2).flatten(2))
        return x + self.fc2(self.fc1(self._normalize(x)))

    def _normalize(self, x: Tensor) -> Tensor:
        return F.layer_norm(x, [self.channels], eps=_EPSILON).to(self.qkv.weight.dtype)


def _compute_attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    # PyTorch's fused kernel gains nothing from bfloat16 on AMD CPUs, and plain products do.
    if query.is_cpu and (query.dtype == torch.bfloat16 or torch.onnx.is_in_onnx_export()):
        return (query @ key.transpose(2, 3)).softmax(dim=-1) @ value
    return F.scaled_dot_product_attention(query, key, value, scale=1.0)
