"""Similarity FCOS, the pretrained few-shot detector."""

from mmfsuav.models.similarity.data_preprocessor import PassThroughPreprocessor
from mmfsuav.models.similarity.detector import SimilarityFCOS
from mmfsuav.models.similarity.frozen_dinov2 import FrozenDINOv2
from mmfsuav.models.similarity.head import SimilarityFCOSHead

__all__ = ['FrozenDINOv2', 'PassThroughPreprocessor', 'SimilarityFCOS', 'SimilarityFCOSHead']
