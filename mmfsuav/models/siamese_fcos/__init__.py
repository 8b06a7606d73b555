"""Siamese FCOS, the few-shot detector of Electronics 10(7), 783, 2021."""

from mmfsuav.models.siamese_fcos.detector import SiameseFCOS
from mmfsuav.models.siamese_fcos.head import SiameseFCOSHead
from mmfsuav.models.siamese_fcos.product_fpn import ProductFPN
from mmfsuav.models.siamese_fcos.swish_densenet import SwishDenseNet

__all__ = ['ProductFPN', 'SiameseFCOS', 'SiameseFCOSHead', 'SwishDenseNet']
