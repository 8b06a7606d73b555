import os

import pytest
import timm
import torch
import torch.nn.functional as F
from safetensors.torch import save_file

from mmfsuav.errors import InputError
from mmfsuav.models import FrozenDINOv2
from mmfsuav.stack.checkpoints import load_checkpoint


@pytest.mark.parametrize(('precision', 'min_cosine'), [('float32', 0.9999), ('bfloat16', 0.99)])
def test_features_match_timm(dinov2, precision, min_cosine):
    backbone, image = FrozenDINOv2(precision=precision), F.interpolate(torch.randn(1, 3, 9, 9), 112)
    network = timm.create_model('vit_small_patch14_reg4_dinov2', dynamic_img_size=True).eval()
    network.load_state_dict(load_checkpoint(str(dinov2))['state_dict'])
    blocks = network.get_intermediate_layers(image, (5, 8, 11), reshape=True, norm=True)
    for actual, expected in zip(backbone(image)[0].split(384, dim=1), blocks, strict=True):
        assert (actual * F.normalize(expected, dim=1)).sum(dim=1).mean() > min_cosine
    assert not backbone.state_dict()


def test_weights_are_downloaded_at_pinned_revision(dinov2):
    revision = 'c04b5193082a8d5b0c4856c7937384a48136c5de'
    assert revision in str(dinov2) or 'MMFSUAV_MODELS' in os.environ


def test_windows_are_independent_outside_their_overlap(dinov2):
    backbone = FrozenDINOv2(window=6, overlap=2, precision='float32')
    images = torch.randn(2, 3, 80, 140)
    (features,) = backbone(images)
    assert features.shape == (2, sum(backbone.out_channels), 6, 140 // backbone.stride)
    last_window = backbone(images[1:, :, :, 56:])[0]
    torch.testing.assert_close(features[1:, ..., 6:], last_window[..., 2:], atol=1e-4, rtol=0)


def test_missing_weights_error_names_url_and_path(dinov2, tmp_path, monkeypatch):
    def raise_connection_error(*arguments, **options):
        raise ConnectionError

    monkeypatch.setattr('huggingface_hub.hf_hub_download', raise_connection_error)
    monkeypatch.setenv('MMFSUAV_MODELS', str(tmp_path))
    name = 'vit_small_patch14_reg4_dinov2.copy'
    path, backbone = tmp_path / f'timm/{name}/model.safetensors', FrozenDINOv2(model_name=name)
    images = torch.zeros(1, 3, 28, 28)
    with pytest.raises(InputError, match=f'huggingface.co/timm/{name}/resolve.*{path}'):
        backbone.encode(images, None, None)
    path.parent.mkdir(parents=True)
    save_file(dict(weight=torch.zeros(1)), path)
    with pytest.raises(InputError, match='is not a DINOv2 with registers and 384 channels'):
        backbone.encode(images, None, None)
    path.unlink()
    path.symlink_to(dinov2)
    assert backbone(images)[0].isfinite().all()
