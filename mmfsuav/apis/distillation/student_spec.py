"""The directory format of a taught model. Loading reads JSON and weights, and runs no code."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple, Self

import numpy as np
from mmengine.config import Config

from mmfsuav.errors import InputError
from mmfsuav.fileio.annotations.json_fields import read_json
from mmfsuav.fileio.output_manifest import DirectoryLayout
from mmfsuav.structures import Box, compute_box_sizes, to_xyxy_array
from mmfsuav.utils.resources import CONFIGS

FORMAT_VERSION = 1
INDEX_FILE, WEIGHTS_FILE, CONFIG_FILE = 'model.json', 'weights.safetensors', 'config.py'
TRAIN_FILE, HELD_OUT_FILE = 'model-labelled.json', 'model-labelled-held-out.json'
TEACH_LAYOUT = DirectoryLayout(
    'teach',
    (INDEX_FILE, WEIGHTS_FILE, CONFIG_FILE, TRAIN_FILE, HELD_OUT_FILE),
    optional_patterns=('images/[0-9]*.png',),
)
BASE_CONFIG = 'taught/rtmdet_mobilenetv4-s_taught.py'
# Object sizes in pixels after scaling.
_MEAN_SIZE_RANGE = 30, 42
_MIN_CLASS_SIZE = 18
_MAX_SCALE = 2.5
_CROP_SIZE_RANGE = 128, 320
_CROP_TO_OBJECT_RATIO = 1.6
# Indices in the base config's pipelines. Stored config.py files depend on the first.
_TRAIN_CROP_INDEX, _TEST_RESIZE_INDEX = 1, 1

_CONFIG_TEMPLATE = """# To continue training: python tools/train.py {config_file}
# The annotations are model-labelled. `mmfsuav detect --model DIRECTORY` does not read this file.
_base_ = 'mmfsuav::{base_config}'

model_directory = r'{{{{ fileDirname }}}}'
load_from = model_directory + '/{weights_file}'
data = dict(data_root=model_directory, classes={class_names})
model = dict(bbox_head=dict(num_classes={class_count}))
train_dataloader = dict(dataset=data)
test_dataloader = dict(dataset=data)
_base_.train_dataloader.dataset.pipeline[{crop_index}].size = {crop_size}
"""


def is_student_directory(path: Path) -> bool:
    return (path / INDEX_FILE).is_file()


class StudentSpec(NamedTuple):
    """The settings that specialize the base config to one student.

    Attributes:
        class_names: The name of each label.
        scale: The factor by which input images are resized.
        crop_size: The size of a training crop, in resized pixels.
    """

    class_names: tuple[str, ...]
    scale: float
    crop_size: int

    @classmethod
    def from_box_sizes(cls, class_names: tuple[str, ...], boxes: Sequence[Box]) -> Self:
        """Choose the scale and crop size for unscaled ``boxes``, which include every class."""
        by_class = [to_xyxy_array(box for box in boxes if box.name == name) for name in class_names]
        sizes = [float(np.median(compute_box_sizes(bboxes))) for bboxes in by_class]
        mean_size = geometric_mean(sizes)
        scale = max(np.clip(mean_size, *_MEAN_SIZE_RANGE) / mean_size, _MIN_CLASS_SIZE / min(sizes))
        scale = max(round(min(float(scale), _MAX_SCALE), 4), 1e-4)
        length = max(np.median((bboxes[:, 2:] - bboxes[:, :2]).max(axis=1)) for bboxes in by_class)
        crop_size = 32 * math.ceil(_CROP_TO_OBJECT_RATIO * scale * length / 32)
        return cls(class_names, scale, int(np.clip(crop_size, *_CROP_SIZE_RANGE)))

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Read ``model.json`` in ``directory``."""
        if not is_student_directory(directory):
            raise InputError(
                f'{directory}: has no {INDEX_FILE}, so it is not a directory from `mmfsuav teach`. '
                'If it is an export, pass it as --weights'
            )
        match read_json(path := directory / INDEX_FILE):
            case {'format_version': int(version)} if version > FORMAT_VERSION:
                raise InputError(
                    f'{path}: format_version {version} was written by a newer mmfsuav; '
                    'upgrade to read it'
                )
            case {
                'classes': [_, *_] as class_names,
                'scale': int() | float() as scale,
                'crop': int(crop_size),
            } if 0 < scale <= _MAX_SCALE:
                return cls(tuple(map(str, class_names)), scale, crop_size)
        raise InputError(
            f'{path}: expected classes (a nonempty list), scale (above 0, at most {_MAX_SCALE}) '
            'and crop (an integer); restore the file, or run `mmfsuav teach` again'
        )

    def save(self, directory: Path) -> None:
        """Write ``model.json`` and ``config.py`` in ``directory``."""
        index = {
            'format_version': FORMAT_VERSION,
            'classes': list(self.class_names),
            'scale': self.scale,
            'crop': self.crop_size,
        }
        (directory / INDEX_FILE).write_text(json.dumps(index, indent=2))
        config_text = _CONFIG_TEMPLATE.format(
            config_file=CONFIG_FILE,
            base_config=BASE_CONFIG,
            weights_file=WEIGHTS_FILE,
            # mmengine substitutes text in double braces, even inside a string literal.
            class_names=ascii(list(self.class_names)).replace('{', r'\x7b'),
            class_count=len(self.class_names),
            crop_index=_TRAIN_CROP_INDEX,
            crop_size=self.crop_size,
        )
        (directory / CONFIG_FILE).write_text(config_text)

    def build_config(self, directory: Path, resize: bool = True) -> Config:
        """Build the student's config, with the datasets in ``directory``.

        Args:
            resize: Whether the test pipeline resizes by ``scale``. The tiles in ``directory`` are
                resized already.
        """
        cfg = Config.fromfile(CONFIGS / BASE_CONFIG)
        cfg.model.bbox_head.num_classes = len(self.class_names)
        train_dataset, test_dataset = cfg.train_dataloader.dataset, cfg.test_dataloader.dataset
        for dataset in (train_dataset, test_dataset):
            dataset.update(data_root=str(directory), classes=list(self.class_names))
        train_dataset.pipeline[_TRAIN_CROP_INDEX].size = self.crop_size
        test_dataset.pipeline[_TEST_RESIZE_INDEX].scale_factor = float(self.scale if resize else 1)
        return cfg
