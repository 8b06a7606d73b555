"""Select the parts of a detector that are exported to ONNX."""

from typing import Any

from mmdet.models.detectors import SingleStageDetector, TwoStageDetector
from mmdet.models.roi_heads import StandardRoIHead

from mmfsuav.errors import InputError
from mmfsuav.models.common import ExportSubgraph


def list_subgraphs(model: Any) -> dict[str, ExportSubgraph]:
    """Return ``model.list_subgraphs()``, or the subgraphs of a standard mmdet detector."""
    if hasattr(model, 'list_subgraphs'):
        return model.list_subgraphs()
    subgraphs = dict(backbone=ExportSubgraph(model, 'extract_feat', 'static'))
    if isinstance(model, SingleStageDetector):
        return subgraphs | dict(head=ExportSubgraph(model.bbox_head, 'forward', 'hidden'))
    if not isinstance(model, TwoStageDetector) or type(model.roi_head) is not StandardRoIHead:
        raise InputError(
            f'cannot export model type {type(model).__name__}: it must be a SingleStageDetector, '
            'or a TwoStageDetector with a StandardRoIHead'
        )
    subgraphs['rpn'] = ExportSubgraph(model.rpn_head, 'forward', 'hidden')
    if model.roi_head.with_shared_head:
        subgraphs['regions'] = ExportSubgraph(model.roi_head.shared_head, 'forward', 'static')
    return subgraphs | dict(boxes=ExportSubgraph(model.roi_head.bbox_head, 'forward'))
