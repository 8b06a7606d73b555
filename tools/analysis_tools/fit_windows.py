"""Fit an RPN's anchors to a config's training boxes, and print the config lines."""

import argparse
import sys
from collections.abc import Iterator
from typing import Any

import mmfsuav  # noqa: F401  # isort: skip

import numpy as np
from mmcv.image import rescale_size
from mmdet.registry import DATASETS, MODELS
from mmengine.config import Config, DictAction
from mmengine.registry import init_default_scope

from mmfsuav.errors import InputError
from mmfsuav.evaluation.anchor_clustering import (
    AnchorLevel,
    build_anchor_levels,
    cluster_anchors,
    compute_best_possible_recall,
    fit_anchor_scales,
)
from mmfsuav.models import MSRPNHead
from mmfsuav.structures.boxes import compute_box_areas


def compute_scale_factors(pipeline: list[Any], width: int, height: int) -> np.ndarray:
    """Return the x and y factors by which a pipeline's ``Resize`` scales an image."""
    resize = next((step for step in pipeline if step.type == 'Resize'), dict(scale_factor=1))
    scale = resize.get('scale')
    if scale is None:
        return np.ones(2) * resize['scale_factor']
    if resize.get('keep_ratio'):
        scale = rescale_size((width, height), tuple(np.broadcast_to(scale, 2)))
    return np.divide(scale, (width, height))


def iter_training_boxes(cfg: Config) -> Iterator[np.ndarray]:
    """Yield the training boxes, scaled as the test pipeline would scale them."""
    dataset = DATASETS.build(cfg.train_dataloader.dataset)
    test_pipeline = cfg.test_dataloader.dataset.pipeline
    for image in map(dataset.get_data_info, range(len(dataset))):
        factors = compute_scale_factors(test_pipeline, image['width'], image['height'])
        for instance in image['instances']:
            x1, y1, x2, y2 = instance['bbox']
            if not instance['ignore_flag'] and x2 > x1 and y2 > y1:
                yield np.tile(factors, 2) * instance['bbox']


def print_fitted_anchors(cfg: Config, anchor_count: int) -> None:
    """Print box statistics, the recall of the current and fitted anchors, and config lines."""
    if 'rpn_head' not in cfg.model:
        raise InputError(f'{cfg.filename}: model.rpn_head is missing. Use a two-stage detector')
    boxes = np.array(list(iter_training_boxes(cfg)))
    if not len(boxes):
        raise InputError(f'{cfg.filename}: train_dataloader.dataset has no boxes')
    head = MODELS.build(cfg.model.rpn_head)
    generator = head.prior_generator
    current_levels = [
        AnchorLevel((anchors[:, 2:] - anchors[:, :2]).numpy(), step)
        for anchors, (step, _) in zip(generator.base_anchors, generator.strides, strict=True)
    ]
    if isinstance(head, MSRPNHead):
        fitted_levels = cluster_anchors(boxes, head.strides, anchor_count)
        windows = [list(map(tuple, level.sizes.tolist())) for level in fitted_levels]
        lines = [f'windows={windows}', f'steps={[level.step for level in fitted_levels]}']
    else:
        steps, ratios = [level.step for level in current_levels], generator.ratios.tolist()
        scales = fit_anchor_scales(boxes, steps, ratios)
        fitted_levels = build_anchor_levels(steps, scales, ratios)
        lines = [f'anchor_generator=dict(scales={scales})']

    low, median, high = np.percentile(np.sqrt(compute_box_areas(boxes)), [5, 50, 95])
    print(f'# {len(boxes)} boxes. Median size {median:.0f} px; 90% are {low:.0f} to {high:.0f} px.')
    for name, levels in (('current', current_levels), ('fitted', fitted_levels)):
        recalls = (
            f'{compute_best_possible_recall(boxes, levels, iou):.1%} at IoU {iou}'
            for iou in (0.5, 0.7)
        )
        print(f'# Best possible recall before regression, {name} anchors: {", ".join(recalls)}')
    print('# In model = dict(...):')
    print('rpn_head=dict(', *(f'    {line},' for line in lines), '),', sep='\n')


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('config')
    parser.add_argument('--windows', type=int, default=8, help="MS-RPN's number of anchor sizes")
    parser.add_argument('--cfg-options', nargs='+', action=DictAction, default={})
    args = parser.parse_args()
    if args.windows < 1:
        parser.error(f'--windows must be at least 1, got {args.windows}')
    init_default_scope('mmdet')
    try:
        cfg = Config.fromfile(args.config)
        cfg.merge_from_dict(args.cfg_options)
        print_fitted_anchors(cfg, args.windows)
    except (InputError, FileNotFoundError) as error:
        sys.exit(f'error: {error}')


if __name__ == '__main__':
    main()
