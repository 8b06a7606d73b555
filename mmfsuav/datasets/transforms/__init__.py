"""Registered data transforms."""

from mmfsuav.datasets.transforms.copy_paste import SmallObjectCopyPaste
from mmfsuav.datasets.transforms.episode import RandomObjectCrop, SharedInEpisode
from mmfsuav.datasets.transforms.gaussian_noise import GaussianNoise
from mmfsuav.datasets.transforms.rotate90 import RandomQuarterTurn
from mmfsuav.datasets.transforms.synthetic_objects import PasteInventedObjects

__all__ = [
    'GaussianNoise',
    'PasteInventedObjects',
    'RandomObjectCrop',
    'RandomQuarterTurn',
    'SharedInEpisode',
    'SmallObjectCopyPaste',
]
