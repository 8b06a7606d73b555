"""Move a trained similarity head to another backbone.

A head reads only similarities, so it needs only a new background prior: the second moment of that
backbone's features in the crops that a config trains on.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import torch
from mmdet.registry import DATASETS, MODELS
from mmengine.config import Config
from mmengine.registry import init_default_scope
from tqdm import trange

from mmfsuav.apis.model_loading import read_weights
from mmfsuav.errors import InputError
from mmfsuav.stack.checkpoints import save_weights
from mmfsuav.utils.devices import get_default_device


@torch.no_grad()
def move_head(args: argparse.Namespace) -> None:
    init_default_scope('mmdet')
    cfg = Config.fromfile(args.config)
    cfg.model.backbone.model_name = args.backbone
    model = MODELS.build(cfg.model).to(get_default_device())
    state_dict, meta = read_weights(args.weights)
    model.load_state_dict({k: v for k, v in state_dict.items() if '.prior' not in k}, strict=False)
    sampler = DATASETS.build(dict(cfg.train_dataloader.dataset, cache=None)).sampler
    for seed in trange(args.views, leave=False, disable=None):
        pixels = sampler.sample_group(np.random.default_rng(seed)).pixels[-1:]
        model.bbox_head.update_prior(model.encode(pixels).features)
    save_weights(str(args.out), model.cpu().state_dict(), dict(dataset_meta=meta['dataset_meta']))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add('config', type=Path, help='the config that the head was trained with')
    add('weights', type=Path)
    add('out', type=Path, help='a name that ends in .safetensors')
    add('--backbone', default='vit_base_patch14_reg4_dinov2.lvd142m', help='default: %(default)s')
    add('--views', type=int, default=200, help='the number of crops; default: %(default)s')
    try:
        move_head(parser.parse_args())
    except InputError as error:
        sys.exit(f'error: {error}')


if __name__ == '__main__':
    main()
