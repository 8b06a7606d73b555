"""The scripts that measure on the wide benchmark, cut short."""

import pytest
import torch
from helpers import run_tool

from mmfsuav.errors import InputError
from mmfsuav.models import TimmBackbone
from mmfsuav.stack.checkpoints import load_from_hub

MOBILENET = 'mobilenetv4_conv_small.e2400_r224_in1k'


@pytest.fixture(scope='module')
def imagenet():
    try:
        return load_from_hub(f'hf://timm/{MOBILENET}')['state_dict']
    except InputError:
        pytest.skip('the Hugging Face Hub is out of reach')


def test_a_timm_backbone_starts_from_its_weights_and_gives_three_strides(imagenet):
    backbone = TimmBackbone(model_name=MOBILENET)
    backbone.init_weights()
    assert torch.equal(backbone.network.conv_stem.weight, imagenet['conv_stem.weight'])
    assert [own.size(2) for own in backbone(torch.zeros(1, 3, 64, 64))] == [8, 4, 2]


@pytest.mark.slow
@pytest.mark.usefixtures('real_data', 'imagenet')
def test_the_stock_baseline_trains_on_the_marks_and_is_scored(tmp_path):
    flags = '--sets', 'wind-turbines', '--draws', 0, '--work-dir', tmp_path
    printed = run_tool('analysis_tools/wide_benchmark.py', '--fine-tune', 0.02, *flags).stdout
    assert (tmp_path / 'wind-turbines/0/last.pth').is_file()
    assert '| wind-turbines | ' in printed
