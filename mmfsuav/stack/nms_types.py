"""Let ``test_cfg.nms.type`` name a registered class."""

import importlib
from typing import Any

from torch import Tensor


def register_nms_type[NmsClass: type](nms_class: NmsClass) -> NmsClass:
    """Make ``nms=dict(type='<class name>', ...)`` work in every mmdet head.

    mmcv's ``batched_nms`` looks the type up in its module's globals, not in a registry.
    """

    def run_nms(boxes: Tensor, scores: Tensor, **settings: Any) -> tuple[Tensor, Tensor]:
        return nms_class(**settings)(boxes, scores)

    setattr(importlib.import_module('mmcv.ops.nms'), nms_class.__name__, run_nms)
    return nms_class
