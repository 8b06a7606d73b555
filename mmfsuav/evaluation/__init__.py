"""Registered metrics."""

from mmfsuav.evaluation.coco_map import CocoMAP
from mmfsuav.evaluation.detection_metric import DetectionMetric
from mmfsuav.evaluation.few_shot_metric import FewShotMetric
from mmfsuav.evaluation.proposal_recall import ProposalRecall

__all__ = ['CocoMAP', 'DetectionMetric', 'FewShotMetric', 'ProposalRecall']
