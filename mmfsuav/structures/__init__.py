"""Boxes, windows and grids. Only ``box_roles`` and ``instances`` need PyTorch."""

from mmfsuav.structures.annotations import (
    DONT_CARE,
    AnnotatedImage,
    AnnotationSet,
    normalize_class_name,
)
from mmfsuav.structures.boxes import Box, Boxes, compute_box_sizes, count_boxes, to_xyxy_array
from mmfsuav.structures.grid import Grid, Window, split_evenly

__all__ = [
    'DONT_CARE',
    'AnnotatedImage',
    'AnnotationSet',
    'Box',
    'Boxes',
    'Grid',
    'Window',
    'compute_box_sizes',
    'count_boxes',
    'normalize_class_name',
    'split_evenly',
    'to_xyxy_array',
]
