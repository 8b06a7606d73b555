"""DINOv2 (Oquab et al., 2023) as a frozen feature extractor for images of any size."""

from collections.abc import Sequence
from functools import cache
from itertools import batched, product
from pathlib import Path

import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from mmengine.model import BaseModule
from torch import Tensor

from mmfsuav.errors import InputError
from mmfsuav.models.similarity.fused_vit import POSITION_GRID_SIZE, FusedViT
from mmfsuav.stack.checkpoints import load_checkpoint
from mmfsuav.stack.cpu_amp import has_bfloat16
from mmfsuav.structures import split_evenly
from mmfsuav.utils.hub import find_pretrained

_PATCH_SIZE = 14
_CHANNELS = dict(small=384, base=768, large=1024)
_PRECISIONS = 'auto', 'float32', 'bfloat16'
_CPU_PATCHES_PER_PASS, _GPU_PATCHES_PER_PASS = 2600, 40_000


@MODELS.register_module()
class FrozenDINOv2(BaseModule):
    """Returns one (B, L * C, H / 14, W / 14) map, of unit length in each of L blocks.

    The network is loaded on first use. It is not part of the module's state, so optimizers skip
    it and checkpoints hold only the head.

    Args:
        model_name: One of timm's DINOv2 models with registers, up to the large one.
        out_indices: The blocks to return, from 0.
        window: The maximum number of patches along a side that attend to each other. A larger
            image is split into windows, so that time is linear in its area.
        overlap: The minimum overlap of windows, in patches. Their features are blended there.
        precision: `float32`, `bfloat16`, or `auto`, which is bfloat16 on hardware that has it.
    """

    def __init__(
        self,
        *,
        model_name: str = 'vit_small_patch14_reg4_dinov2.lvd142m',
        out_indices: Sequence[int] = (5, 8, 11),
        window: int = 16,
        overlap: int = 1,
        precision: str = 'auto',
        init_cfg: None = None,
    ) -> None:
        super().__init__()
        if precision not in _PRECISIONS:
            raise InputError(f'precision must be one of {_PRECISIONS}, but got {precision!r}')
        if (size := model_name.removeprefix('vit_').partition('_')[0]) not in _CHANNELS:
            raise InputError(
                f'model_name must be a DINOv2 of size {" or ".join(_CHANNELS)}, such as '
                f'vit_small_patch14_reg4_dinov2.lvd142m, but got {model_name!r}'
            )
        self.model_name = model_name
        self.stride, self.out_channels = _PATCH_SIZE, [_CHANNELS[size]] * len(out_indices)
        self.out_indices = tuple(out_indices)
        self.window = window
        self.overlap = overlap
        self.precision = precision

    @torch.no_grad()
    def forward(self, images: Tensor) -> tuple[Tensor]:
        images = F.pad(images, (0, -images.size(3) % _PATCH_SIZE, 0, -images.size(2) % _PATCH_SIZE))
        height, width = (side // _PATCH_SIZE for side in images.shape[2:])
        rows, columns = (split_evenly(side, self.window, self.overlap) for side in (height, width))
        blend = self._compute_ramp(rows[0].stop)[:, None] * self._compute_ramp(columns[0].stop)
        blend = blend.to(images.device)[..., None, None]
        patch_count = _CPU_PATCHES_PER_PASS if images.is_cpu else _GPU_PATCHES_PER_PASS
        windows_per_pass = max(patch_count // (len(images) * blend.numel()), 1)

        shape = len(images), height, width, len(self.out_channels), self.out_channels[0]
        total = torch.zeros(shape, device=images.device)
        for windows in batched(product(rows, columns), windows_per_pass, strict=False):
            crops = torch.cat([images[..., _to_pixels(y), _to_pixels(x)] for y, x in windows])
            window_features = self._encode_windows(crops).split(len(images))
            for (y, x), features in zip(windows, window_features, strict=True):
                total[:, y, x].addcmul_(features, blend)
        total *= total.norm(dim=4, keepdim=True).reciprocal()
        return (total.flatten(3).permute(0, 3, 1, 2),)

    def encode(self, crops: Tensor, row_resizer: Tensor, column_resizer: Tensor) -> Tensor:
        """Run `FusedViT`. An export replaces this method."""
        device, precision = crops.device, self.precision
        use_bfloat16 = precision == 'bfloat16' or (precision == 'auto' and has_bfloat16(device))
        path = find_pretrained(f'timm/{self.model_name}')
        dtype = torch.bfloat16 if use_bfloat16 else torch.float32
        network = _load_network(path, self.out_channels[0], self.out_indices, device, dtype)
        return network(crops, row_resizer, column_resizer)

    def _compute_ramp(self, length: int) -> Tensor:
        """Return blending weights, which are low at a window's edge, where context is missing."""
        indices = torch.arange(length)
        return (indices.minimum(indices.flip(0)) + 0.5).clamp(max=self.overlap + 0.5).square()

    def _encode_windows(self, crops: Tensor) -> Tensor:
        """Return (B, h, w, L, C) features."""
        grid = [side // _PATCH_SIZE for side in crops.shape[2:]]
        with torch.autocast(crops.device.type, enabled=False):
            resizers = (_build_position_resizer(side, crops.device) for side in grid)
            return self.encode(crops.float(), *resizers).unflatten(1, grid)


def _to_pixels(patches: slice) -> slice:
    return slice(_PATCH_SIZE * patches.start, _PATCH_SIZE * patches.stop)


@cache
@torch.inference_mode(False)
def _build_position_resizer(length: int, device: torch.device) -> Tensor:
    """Return the matrix that interpolates one axis of the position embeddings, as timm does."""
    identity = torch.eye(POSITION_GRID_SIZE)[None, None]
    matrix = F.interpolate(identity, (length, POSITION_GRID_SIZE), mode='bicubic', antialias=True)
    return matrix[0, 0].to(device)


@cache
@torch.inference_mode(False)
def _load_network(
    path: Path,
    channels: int,
    out_indices: tuple[int, ...],
    device: torch.device,
    dtype: torch.dtype,
) -> FusedViT:
    weights = load_checkpoint(str(path))['state_dict']
    problem = f'{path} is not a DINOv2 with registers and {channels} channels; download it again'
    try:
        network = FusedViT(weights, out_indices, dtype)
    except (KeyError, RuntimeError) as error:
        raise InputError(f'{problem} ({error!r})') from error
    if network.prefix.size(2) != channels:
        raise InputError(problem)
    return network.requires_grad_(False).to(device)
