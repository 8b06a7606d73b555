"""The MS-RPN Faster R-CNN of Wang et al."""

from mmfsuav.models.ms_rpn.anchor_generator import ExplicitAnchorGenerator
from mmfsuav.models.ms_rpn.box_assigners import IgnoringIoUAssigner, NWDAssigner
from mmfsuav.models.ms_rpn.deconv_neck import DeconvNeck, FusedDeconvNeck
from mmfsuav.models.ms_rpn.head import MSRPNHead
from mmfsuav.models.ms_rpn.inception_resnet import InceptionResNet, TappedResNet
from mmfsuav.models.ms_rpn.ranked_sampler import IoURankedSampler
from mmfsuav.models.ms_rpn.res5_head import Res5Head

__all__ = [
    'DeconvNeck',
    'ExplicitAnchorGenerator',
    'FusedDeconvNeck',
    'IgnoringIoUAssigner',
    'InceptionResNet',
    'IoURankedSampler',
    'MSRPNHead',
    'NWDAssigner',
    'Res5Head',
    'TappedResNet',
]
