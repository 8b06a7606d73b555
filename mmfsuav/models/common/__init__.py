"""Components shared by several models."""

from mmfsuav.models.common.export_subgraph import ExportSubgraph
from mmfsuav.models.common.single_level_fpn import OneMapNeck
from mmfsuav.models.common.soft_nms import SoftNMS
from mmfsuav.models.common.timm_backbone import TimmBackbone
from mmfsuav.models.common.tta import FlipTTAModel

__all__ = ['ExportSubgraph', 'FlipTTAModel', 'OneMapNeck', 'SoftNMS', 'TimmBackbone']
