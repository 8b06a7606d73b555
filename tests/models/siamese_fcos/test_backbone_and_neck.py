import pytest
import torch
from torch import nn

from mmfsuav.models import ProductFPN, SwishDenseNet


def test_swish_densenet_matches_table_1_shapes():
    backbone = SwishDenseNet(out_indices=(0, 1, 2, 3))
    shapes = [tuple(level.shape[1:]) for level in backbone(torch.randn(1, 3, 64, 128))]
    assert shapes == [(224, 16, 32), (256, 8, 16), (416, 4, 8), (496, 2, 4)]
    assert backbone.out_channels == [224, 256, 416, 496]
    assert backbone.out_strides == [4, 8, 16, 32]
    assert any(isinstance(module, nn.SiLU) for module in backbone.modules())
    assert not any(isinstance(module, nn.MaxPool2d | nn.ReLU) for module in backbone.modules())


def test_swish_densenet_omits_unused_stages():
    backbone = SwishDenseNet(out_indices=(1,))
    (level,) = backbone(torch.randn(2, 3, 32, 32))
    level.sum().backward()
    assert all(parameter.grad is not None for parameter in backbone.parameters())
    with pytest.raises(ValueError, match='out_indices'):
        SwishDenseNet(out_indices=(4,))


def test_swish_densenet_output_is_unchanged_by_norm_fusion():
    backbone = SwishDenseNet(out_indices=(0, 1))
    for module in backbone.modules():
        if isinstance(module, nn.BatchNorm2d):
            for tensor in (module.weight, module.bias, module.running_mean, module.running_var):
                nn.init.uniform_(tensor, 0.3, 1)
    image = torch.randn(2, 3, 36, 44)
    expected = backbone.eval()(image)
    with torch.no_grad():
        torch.testing.assert_close(backbone(image), expected, atol=1e-3, rtol=1e-3)


def test_product_fpn_multiplies_coarse_into_fine_levels_of_odd_size():
    neck = ProductFPN(in_channels=[4, 6], out_channels=8).eval()
    fine, coarse = torch.randn(1, 4, 9, 7), torch.randn(1, 6, 5, 4)
    levels = neck([fine, coarse])
    assert [level.shape[1:] for level in levels] == [(8, 9, 7), (8, 5, 4)]
    assert not torch.allclose(neck([fine, -coarse])[0], levels[0])
    assert torch.equal(neck([-fine, coarse])[1], levels[1])

    # Unlike in a sum, a zero factor cancels the other input.
    for parameter in neck.upsamplers[0][1].parameters():
        nn.init.zeros_(parameter)
    assert torch.equal(neck([fine, coarse])[0], neck([-fine, coarse])[0])
