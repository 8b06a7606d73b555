"""Small trained models from `stored/`, for tests whose subject is not a model's accuracy."""

import zipfile

from helpers import ROOT

STORED = ROOT / 'tests/stored'
# Examples of kind-a and kind-b, and a 336 px image with 4 and 3 such objects.
EXAMPLES, QUERY = STORED / 'examples-v3.safetensors', STORED / 'images/query.png'
TINY_SIAMESE = dict(
    model='siamese-fcos_swish-densenet_demo.py',
    weights=STORED / 'export-v1-siamese/weights.safetensors',
)


def extract_taught_model(directory):
    """Write a taught model that detects the objects in ``QUERY``, and return ``directory``."""
    with zipfile.ZipFile(STORED / 'taught-v1.zip') as archive:
        archive.extractall(directory)
    return directory


def read_file_tree(directory):
    """Map the relative path of every file below ``directory``, hidden or not, to its content."""
    paths = (path for path in directory.rglob('*') if path.is_file())
    return {path.relative_to(directory): path.read_bytes() for path in paths}
