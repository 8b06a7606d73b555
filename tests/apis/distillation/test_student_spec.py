import json

import pytest
from mmengine.config import Config

from mmfsuav.apis.distillation.student_spec import StudentSpec
from mmfsuav.structures import Box


def test_save_writes_format_1(tmp_path):
    StudentSpec(('car', 'van'), 0.75, 160).save(tmp_path)
    expected = dict(format_version=1, classes=['car', 'van'], scale=0.75, crop=160)
    assert json.loads((tmp_path / 'model.json').read_text()) == expected


def test_save_escapes_class_names_in_config(tmp_path):
    spec = StudentSpec(('{{ fileDirname }}', 'it\'s "{{$HOME:x}}"\\', '树'), 1.0, 160)
    spec.save(tmp_path)
    dataset_cfg = Config.fromfile(tmp_path / 'config.py').train_dataloader.dataset
    assert dataset_cfg == spec.build_config(tmp_path).train_dataloader.dataset
    assert StudentSpec.load(tmp_path) == spec


@pytest.mark.parametrize(
    ('sizes', 'expected_scale'),
    [([36], 1), ([84], 0.5), ([15], 2), ([4], 2.5), ([12, 108], 1.5)],
)
def test_from_box_sizes_scales_objects_into_range(sizes, expected_scale):
    boxes = [Box(str(size), 0, 0, size, size) for size in sizes]
    spec = StudentSpec.from_box_sizes(tuple(box.name for box in boxes), boxes)
    assert spec.scale == expected_scale
