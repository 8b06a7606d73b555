"""Post-processing shared by the few-shot heads."""

from typing import Any

import torch
from mmcv.ops import batched_nms
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from mmdet.utils import OptConfigType, OptMultiConfig
from mmengine.config import ConfigDict
from mmengine.structures import InstanceData

from mmfsuav.ops import soft_nms

MAX_LOG_DISTANCE = 6.0
# Takes a box below typical thresholds. Scores of different classes are too weakly comparable to
# justify deleting it.
_CROSS_CLASS_DECAY = 0.55
_DEFAULT_TEST_CFG = dict(
    score_thr=0.05, nms_pre=5000, nms=dict(type='SoftNMS'), max_per_img=None, rival_iou=None
)


class FewShotHead(BaseDenseHead):
    """Converts a subclass's candidate boxes to detections.

    Args:
        test_cfg: ``score_thr``, ``nms_pre`` (per class), ``nms``, ``max_per_img``, and
            ``rival_iou``: the IoU from which a box also decays the scores of other classes' boxes.
    """

    def __init__(
        self,
        train_cfg: OptConfigType,
        test_cfg: OptConfigType,
        init_cfg: OptMultiConfig,
    ) -> None:
        super().__init__(init_cfg)
        self.train_cfg = train_cfg
        self.test_cfg = ConfigDict({**_DEFAULT_TEST_CFG, **(test_cfg or {})})

    def clip_and_rescale_boxes(
        self, results: InstanceData, img_meta: dict[str, Any], rescale: bool
    ) -> InstanceData:
        """Clip boxes to ``img_shape`` and drop empty ones; if ``rescale``, undo the resize."""
        height, width = img_meta['img_shape'][:2]
        bboxes = results.bboxes.clamp(min=0).minimum(results.bboxes.new_tensor([width, height] * 2))
        results.bboxes = (
            bboxes / bboxes.new_tensor(img_meta['scale_factor']).repeat(2) if rescale else bboxes
        )
        return results[(bboxes[:, 2:] > bboxes[:, :2]).all(dim=1)]

    def apply_nms(self, results: InstanceData, score_thr: float | None = None) -> InstanceData:
        """Apply per-class NMS, then the cross-class score decay.

        Args:
            results: Candidates with ``bboxes``, ``scores`` and ``labels``.
            score_thr: The score that a result must exceed. None uses ``test_cfg.score_thr``.

        Returns:
            The remaining boxes in order of descending score.
        """
        cfg = self.test_cfg
        if len(results):
            with torch.autocast(results.bboxes.device.type, enabled=False):
                dets, keep = batched_nms(results.bboxes, results.scores, results.labels, cfg.nms)
            results = results[keep]
            results.scores = dets[:, -1]
            results = results[: cfg.max_per_img]
        if cfg.rival_iou is not None:
            _, keep = soft_nms(
                results.bboxes, results.scores, iou_threshold=cfg.rival_iou, method='naive'
            )
            scores = _CROSS_CLASS_DECAY * results.scores
            scores[keep] = results.scores[keep]
            results.scores = scores
            results = results[scores.argsort(descending=True)]
        return results[results.scores > (cfg.score_thr if score_thr is None else score_thr)]
