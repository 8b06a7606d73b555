"""Any of timm's convolutional networks as an mmdet backbone."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn

from mmfsuav.models.common.norm_eval import NormEvalMixin
from mmfsuav.stack.checkpoints import load_from_hub


@MODELS.register_module()
class TimmBackbone(NormEvalMixin):
    """Returns the feature maps of a timm network.

    Args:
        model_name: The timm name. With a ``.tag`` suffix, ``init_weights`` loads those weights.
        out_indices: The levels to return. Level 0 has a stride of 2.
        frozen_blocks: The number of leading ``blocks`` to freeze, together with the stem.
        norm_eval: Whether to freeze the batch normalization statistics.
    """

    def __init__(
        self,
        *,
        model_name: str,
        out_indices: Sequence[int] = (2, 3, 4),
        frozen_blocks: int = 0,
        norm_eval: bool = False,
    ) -> None:
        import timm  # slow to import, and other models do not need it

        super().__init__()
        self.model_name, self.norm_eval = model_name, norm_eval
        self.network = timm.create_model(
            model_name.partition('.')[0], features_only=True, out_indices=tuple(out_indices)
        )
        if frozen_blocks:
            children: Any = list(self.network.children())
            nn.Sequential(*children[:-1], children[-1][:frozen_blocks]).requires_grad_(False)

    def init_weights(self) -> None:
        if '.' not in self.model_name:
            return
        state_dict = load_from_hub(f'hf://timm/{self.model_name}')['state_dict']
        self.network.load_state_dict({key: state_dict[key] for key in self.network.state_dict()})

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.network(images.contiguous(memory_format=torch.channels_last)))
