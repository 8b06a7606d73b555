"""The Python API. Importing it registers every component in ``mmdet.registry``."""

# The patches come first: without them mmdet cannot be imported where mmcv is not compiled.
from mmfsuav.stack import patches  # noqa: F401  # isort: skip
from mmfsuav import datasets, engine, evaluation, models  # noqa: F401
from mmfsuav.apis.detections import Detections
from mmfsuav.apis.detector import Detector
from mmfsuav.apis.distillation.training import teach
from mmfsuav.apis.evaluation import Scores, evaluate
from mmfsuav.apis.export import export
from mmfsuav.apis.few_shot_detector import FewShotDetector
from mmfsuav.apis.project.project import Project

__all__ = [
    'Detections',
    'Detector',
    'FewShotDetector',
    'Project',
    'Scores',
    'evaluate',
    'export',
    'teach',
]
