"""Registered datasets, samplers and transforms."""

from mmfsuav.datasets import transforms
from mmfsuav.datasets.annotation_dataset import LabelledImages, ModelLabelledImages
from mmfsuav.datasets.episodes import EpisodeBatchSampler
from mmfsuav.datasets.episodic.dataset import ViewEpisodes
from mmfsuav.datasets.few_shot_dan import FewShotDAN
from mmfsuav.datasets.support_dataset import MarkedExamples
from mmfsuav.datasets.voc_dataset import VOCFolder

__all__ = [
    'EpisodeBatchSampler',
    'FewShotDAN',
    'LabelledImages',
    'MarkedExamples',
    'ModelLabelledImages',
    'VOCFolder',
    'ViewEpisodes',
    'transforms',
]
