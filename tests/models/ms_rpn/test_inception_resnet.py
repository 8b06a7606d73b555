import pytest
import torch
import torch.nn.functional as F
from mmdet.models.backbones.resnet import Bottleneck, ResNet
from mmdet.registry import MODELS
from safetensors.torch import save_file
from torch import nn

from mmfsuav.errors import InputError
from mmfsuav.models import DeconvNeck, FusedDeconvNeck, InceptionResNet, Res5Head, TappedResNet
from mmfsuav.models.ms_rpn import resnet_init
from mmfsuav.models.ms_rpn.inception_bottleneck import InceptionBottleneck
from mmfsuav.models.ms_rpn.resnet_init import load_resnet


def randomize_norms(model):
    for norm in model.modules():
        if isinstance(norm, nn.BatchNorm2d):
            for tensor in (norm.weight, norm.running_var):
                tensor.data.uniform_(0.5, 1.5)
            for tensor in (norm.bias, norm.running_mean):
                tensor.data.normal_(0, 0.2)
    model.eval()
    return model


def test_inception_bottleneck_has_parameter_count_of_equation_1():
    convs = [m for m in InceptionBottleneck(256, 64).modules() if isinstance(m, nn.Conv2d)]
    assert sum(conv.weight.numel() for conv in convs) == 65_024


@pytest.mark.parametrize('grad_enabled', [False, True])
def test_inception_bottleneck_equals_three_separate_branches(grad_enabled):
    shortcut = nn.Sequential(nn.Conv2d(16, 32, 1, 2, bias=False), nn.BatchNorm2d(32))
    block = randomize_norms(InceptionBottleneck(16, 8, stride=2, downsample=shortcut))
    x = torch.randn(2, 16, 9, 11)
    reduced = block.bn1(block.conv1(x)).relu()

    def run_branch(channels):
        norm = block.bn2
        statistics = (
            t[channels] for t in (norm.running_mean, norm.running_var, norm.weight, norm.bias)
        )
        return F.batch_norm(
            F.conv2d(reduced, block.conv2.weight[channels], None, 2, 1), *statistics
        ).relu()

    a, b = run_branch(slice(0, 4)), run_branch(slice(4, 6))
    c = block.norm_deep(block.conv_deep(a)).relu()
    expected = (block.bn3(block.conv3(torch.cat([a, b, c], 1))) + shortcut(x)).relu()
    with torch.set_grad_enabled(grad_enabled):
        torch.testing.assert_close(block(x), expected)


@torch.no_grad()
def test_tapped_resnet_returns_named_blocks_of_upstream_resnet():
    upstream = randomize_norms(ResNet(101, base_channels=4))
    model = TappedResNet(101, base_channels=4)
    model.load_state_dict(upstream.state_dict())
    model.eval()
    expected = []
    for block in (upstream.layer2[3], upstream.layer3[5], upstream.layer3[22], upstream.layer4[2]):
        block.register_forward_hook(lambda module, inputs, output: expected.append(output.clone()))
    image = torch.randn(1, 3, 64, 96)
    upstream(image)
    torch.testing.assert_close(list(model(image)), expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize('depth', [14, 26, 50, 101])
def test_inception_resnet_reports_channels_and_returns_contiguous_maps(depth):
    model = InceptionResNet(depth, base_channels=4)
    maps = model(torch.randn(2, 3, 64, 96))
    assert [m.shape[1] for m in maps] == model.out_channels == [32, 64, 64, 128]
    assert [96 // m.shape[3] for m in maps] == [8, 16, 16, 32]
    assert all(m.is_contiguous() for m in maps)


@pytest.mark.parametrize('options', [dict(depth=18), dict(depth=50, taps=['res4x'])])
def test_inception_resnet_rejects_invalid_arguments(options):
    with pytest.raises(InputError, match=r'depth must be|res4x'):
        InceptionResNet(**options)


@torch.no_grad()
def test_res5_head_without_inception_equals_upstream_res_layer():
    upstream = randomize_norms(MODELS.build(dict(type='ResLayer', depth=50)))
    model = Res5Head(depth=50, stride=2, inception=False)
    model.load_state_dict(upstream.state_dict())
    regions = torch.randn(2, 1024, 4, 4)
    torch.testing.assert_close(model.train()(regions), upstream(regions), rtol=1e-3, atol=1e-3)


@torch.no_grad()
def test_weight_conversion_prunes_least_important_filters():
    standard = randomize_norms(Bottleneck(32, 8))
    standard.bn2.weight[[1, 5]] = 0  # these filters now output a constant, which must be preserved
    standard.bn2.bias[[1, 5]] = 2
    block = randomize_norms(InceptionBottleneck(32, 8))
    block.load_state_dict(
        standard.state_dict() | block.convert_resnet_weights(standard.state_dict(), ''),
        strict=False,
    )
    x = torch.randn(2, 32, 6, 6)
    torch.testing.assert_close(block(x), standard(x))


def test_load_resnet_reports_missing_keys(tmp_path, monkeypatch):
    log = []
    monkeypatch.setattr(resnet_init, 'print_log', lambda message, *args: log.append(message))
    upstream, path = randomize_norms(ResNet(50, base_channels=4)), str(tmp_path / 'r50.safetensors')
    save_file(upstream.state_dict(), path)
    missing = load_resnet(InceptionResNet(50, base_channels=4), path)
    assert len(missing) == 16 * 5
    assert all('_deep.' in name for name in missing)

    deeper = InceptionResNet(
        101, base_channels=4, init_cfg=dict(type='Pretrained', checkpoint=path)
    )
    deeper.init_weights()
    assert torch.equal(deeper.layer3[5].conv1.weight, upstream.layer3[5].conv1.weight)
    assert not deeper.layer3[6].bn3.weight.any()
    assert 'layer3.6: conv1, bn1' in log[-1]
    with pytest.raises(InputError, match='no block matches'):
        load_resnet(InceptionResNet(50, base_channels=8), path)


def test_load_resnet_loads_imagenet_weights_from_hub():
    source = 'hf://timm/resnet50.a1_in1k'
    try:
        missing = load_resnet(InceptionResNet(50), source) + load_resnet(Res5Head(depth=50), source)
    except InputError as error:
        if 'could not be downloaded' not in str(error):
            raise
        pytest.skip('the Hugging Face Hub is unreachable')
    assert len(missing) == (16 + 3) * 5
    assert all('_deep.' in name for name in missing)


def test_deconv_neck_is_initialized_to_bilinear_interpolation():
    neck, deep, other = DeconvNeck(3), torch.randn(1, 3, 5, 7), torch.randn(1, 2, 10, 14)
    neck.init_weights()
    upsampled, unchanged = neck([deep, other])
    expected = F.interpolate(deep, scale_factor=2, mode='bilinear')
    torch.testing.assert_close(upsampled[..., 1:-1, 1:-1], expected[..., 1:-1, 1:-1])
    assert unchanged is other


def test_fused_deconv_neck_sums_three_maps_for_roi_head():
    shapes = (6, 5), (4, 9), (3, 17), (7, 3)
    maps = [torch.randn(2, channels, size, size, requires_grad=True) for channels, size in shapes]
    roi_map, rpn_map, coarse = FusedDeconvNeck([6, 4, 3], 8)(maps)
    assert (roi_map.shape, rpn_map.shape) == ((2, 8, 17, 17), (2, 8, 9, 9))
    assert coarse is maps[3]
    assert all(gradient.any() for gradient in torch.autograd.grad(roi_map.square().sum(), maps[:3]))


@pytest.mark.parametrize('neck_class', [DeconvNeck, FusedDeconvNeck])
def test_deconv_neck_is_a_registered_class_in_both_modes(neck_class):
    assert MODELS.get(neck_class.__name__) is neck_class
    cfg = dict(type=neck_class.__name__, in_channels=[2, 3, 4], out_channels=5)
    assert type(MODELS.build(dict(cfg, num_outs=4))) is neck_class
    with pytest.raises(InputError, match=r'start_level.*without num_outs'):
        MODELS.build(dict(cfg, start_level=1))
