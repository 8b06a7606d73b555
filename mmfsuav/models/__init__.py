"""Registered model parts."""

from mmfsuav.models.common import FlipTTAModel, OneMapNeck, SoftNMS, TimmBackbone
from mmfsuav.models.ms_rpn import (
    DeconvNeck,
    FusedDeconvNeck,
    InceptionResNet,
    MSRPNHead,
    NWDAssigner,
    Res5Head,
    TappedResNet,
)
from mmfsuav.models.siamese_fcos import ProductFPN, SiameseFCOS, SiameseFCOSHead, SwishDenseNet
from mmfsuav.models.similarity import FrozenDINOv2, SimilarityFCOS, SimilarityFCOSHead

__all__ = [
    'DeconvNeck',
    'FlipTTAModel',
    'FrozenDINOv2',
    'FusedDeconvNeck',
    'InceptionResNet',
    'MSRPNHead',
    'NWDAssigner',
    'OneMapNeck',
    'ProductFPN',
    'Res5Head',
    'SiameseFCOS',
    'SiameseFCOSHead',
    'SimilarityFCOS',
    'SimilarityFCOSHead',
    'SoftNMS',
    'SwishDenseNet',
    'TappedResNet',
    'TimmBackbone',
]
