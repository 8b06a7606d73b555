"""Checking, converting and tiling annotated images."""

from mmfsuav.label_tools.check import check_labels
from mmfsuav.label_tools.convert import convert_labels
from mmfsuav.label_tools.tile import tile_labels

__all__ = ['check_labels', 'convert_labels', 'tile_labels']
