"""Lookup of pretrained weights on the Hugging Face Hub."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from mmfsuav.errors import InputError

MODELS_DIRECTORY_VARIABLE = 'MMFSUAV_MODELS'
_WEIGHTS_FILE = 'model.safetensors'
# The bundled heads were trained on these revisions.
_REVISIONS = {
    'timm/vit_small_patch14_reg4_dinov2.lvd142m': 'c04b5193082a8d5b0c4856c7937384a48136c5de',
    'timm/vit_base_patch14_reg4_dinov2.lvd142m': '3b06466a5548c52b8b98822e1390987695fcbf82',
}


def find_pretrained(name: str) -> Path:
    """Return the path of the weights of the Hub model ``owner/name``.

    The user's models directory is checked first, then the Hub's cache, and then the Hub.
    """
    models_directory = Path(
        os.environ.get(MODELS_DIRECTORY_VARIABLE) or '~/.cache/mmfsuav'
    ).expanduser()
    local_path = models_directory / name / _WEIGHTS_FILE
    if local_path.is_file():
        return local_path
    revision = _REVISIONS.get(name, 'main')
    try:
        return _download_weights(name, revision)
    except Exception as error:  # each version of the client has its own network errors
        raise InputError(
            f'{name}: could not be downloaded ({type(error).__name__}). Fetch '
            f'https://huggingface.co/{name}/resolve/{revision}/{_WEIGHTS_FILE} and save it as '
            f'{local_path}. '
            f'{MODELS_DIRECTORY_VARIABLE} overrides the directory {models_directory}'
        ) from error


@cache
def _download_weights(name: str, revision: str) -> Path:
    from huggingface_hub.constants import HF_HUB_CACHE

    # A pinned revision is read without importing the HTTP client, which takes 0.3 s.
    repository = Path(HF_HUB_CACHE, 'models--' + name.replace('/', '--'))
    if (cached_path := repository / 'snapshots' / revision / _WEIGHTS_FILE).is_file():
        return cached_path
    from huggingface_hub import hf_hub_download

    with suppress(FileNotFoundError):
        return Path(hf_hub_download(name, _WEIGHTS_FILE, revision=revision, local_files_only=True))
    return Path(hf_hub_download(name, _WEIGHTS_FILE, revision=revision))
