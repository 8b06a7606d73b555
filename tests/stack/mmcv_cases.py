"""Calls of mmcv's ops on seeded input. Run this file where mmcv is compiled to record them.

That environment has Python 3.10 and no mmfsuav. compiled_mmcv.npz has the outputs of mmcv 2.1.0.
"""

import os
import sys
from pathlib import Path

import numpy as np
import torch

REFERENCE_PATH = Path(
    os.environ.get('MMCV_RECORD') or Path(__file__).with_name('compiled_mmcv.npz')
)
SOFT_NMS_METHODS = ('naive', 'linear', 'gaussian')


def make_detections():
    rng = np.random.RandomState(0)
    start = rng.uniform(0, 120, (300, 2))
    boxes = np.hstack([start, start + rng.uniform(10, 40, (300, 2))])
    return torch.tensor(boxes).float(), torch.tensor(rng.rand(300) ** 2).float()


def run_cases():
    from mmcv import ops

    boxes, scores = make_detections()
    outputs = {}
    for offset in (0, 1):
        outputs[f'nms_{offset}'] = ops.nms(boxes, scores, 0.4, offset)[1]
        for method in SOFT_NMS_METHODS:
            dets, keep_indices = ops.soft_nms(boxes, scores, 0.5, method=method, offset=offset)
            outputs[f'soft_nms_{method}_{offset}'] = torch.cat([dets, keep_indices[:, None]], dim=1)

    rng = np.random.RandomState(1)
    features = torch.tensor(rng.randn(2, 2, 16, 18)).float().requires_grad_()
    rois = torch.cat([torch.arange(8)[:, None] % 2, boxes[:8] - 10], dim=1)
    for aligned, ratio in ((True, 0), (False, 2)):
        pooled = ops.roi_align(features, rois, (3, 4), 1 / 8, ratio, 'avg', aligned)
        upstream = torch.tensor(rng.randn(*pooled.shape)).float()
        outputs[f'roi_align_{aligned}'] = pooled.detach()
        outputs[f'roi_align_gradient_{aligned}'] = torch.autograd.grad(pooled, features, upstream)[
            0
        ]
    return {name: tensor.numpy() for name, tensor in outputs.items()}


if __name__ == '__main__':
    np.savez_compressed(sys.argv[1], **run_cases())
