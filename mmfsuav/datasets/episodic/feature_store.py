"""Crop groups with a frozen backbone's features, computed on first use and stored on disk."""

import hashlib
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from mmdet.registry import MODELS
from safetensors.torch import load_file, save

from mmfsuav.datasets.episodic.crop_groups import CropGroup
from mmfsuav.utils.atomic import write_atomically

# Increment it when the same settings start to give other crops.
_FORMAT_VERSION = 6


class FeatureStore:
    """One file for each group, in a directory named by everything that determines the groups.

    Args:
        sampler_settings: A JSON-serializable description of how the groups are sampled.
        backbone: The config of the model's backbone.
        data_preprocessor: The config of the model's data preprocessor.
        directory: The root of all stores. It is safe to delete.
    """

    def __init__(
        self,
        sampler_settings: Any,
        backbone: Mapping[str, Any],
        data_preprocessor: Mapping[str, Any],
        directory: str = 'work_dirs/features',
    ) -> None:
        settings = [_FORMAT_VERSION, sampler_settings, backbone, data_preprocessor]
        digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()
        self.directory = Path(directory, digest[:20])
        self.backbone = MODELS.build(backbone)
        self.preprocessor = MODELS.build(dict(data_preprocessor, type='PassThroughPreprocessor'))

    def get_or_create(self, index: int, sample_group: Callable[[], CropGroup]) -> CropGroup:
        """Return group `index`, which `sample_group` creates if it is not stored yet."""
        path = self.directory / f'{index}.safetensors'
        if path.exists():
            return CropGroup(**load_file(path))
        group = sample_group()
        (features,) = self.backbone(self.preprocessor.normalize(group.pixels))
        group = group._replace(features=features.permute(0, 2, 3, 1).half())
        write_atomically(path, save({k: v.contiguous() for k, v in group._asdict().items()}))
        return group
