"""The multi-scale region proposal network (MS-RPN)."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from mmdet.models.dense_heads import RPNHead
from mmdet.models.task_modules import AssignResult
from mmdet.registry import MODELS, TASK_UTILS
from mmdet.structures.bbox import get_box_tensor
from mmengine.structures import InstanceData
from torch import Tensor, nn

from mmfsuav.errors import InputError
from mmfsuav.models.ms_rpn.anchor_generator import AnchorSize


class _AnchorSample(NamedTuple):
    """The anchors that are sampled on one level of one image."""

    pos_indices: Tensor
    neg_indices: Tensor
    pos_gt_boxes: Tensor


class _LevelPredictor(nn.Module):
    """Predict one level's scores and box deltas, for anchors that are ``step`` pixels apart."""

    def __init__(
        self, in_channels: int, feat_channels: int, num_anchors: int, stride: int, step: int
    ) -> None:
        super().__init__()
        if step < 1 or max(stride, step) % min(stride, step):
            raise InputError(
                f'each entry of steps must be a multiple or a divisor of its stride, got step '
                f'{step} for stride {stride}'
            )
        self.upscale_factor = max(stride // step, 1)
        num_outputs = num_anchors * self.upscale_factor**2
        self.conv = nn.Conv2d(in_channels, feat_channels, 3, max(step // stride, 1), padding=1)
        self.scores = nn.Conv2d(feat_channels, num_outputs, 1)
        self.offsets = nn.Conv2d(feat_channels, 4 * num_outputs, 1)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        x = self.conv(x).relu_()
        cls_score, bbox_pred, factor = self.scores(x), self.offsets(x), self.upscale_factor
        return F.pixel_shuffle(cls_score, factor), F.pixel_shuffle(bbox_pred, factor)


@MODELS.register_module()
class MSRPNHead(RPNHead):
    """An RPN with separate weights, anchors, sampling and loss on each level (Eq. 3).

    It uses the last feature maps of its input, one per level. mmdet's RoI head uses the first.

    Args:
        in_channels: The number of channels of each level.
        strides: The stride of each level, in pixels.
        windows: Each level's anchor sizes in pixels, as a side length or (width, height). The
            paper calls anchors sliding windows.
        steps: The anchor spacing of each level in pixels: a multiple or a divisor of its stride.
        level_weights: The weight of each level's loss. Defaults to 1.
        anchor_generator: The config of an upstream RPN's anchor generator. If set, it overrides
            ``strides``, ``windows`` and ``steps``.
        **kwargs: The arguments of mmdet's ``RPNHead``.
    """

    def __init__(
        self,
        *,
        in_channels: int | Sequence[int],
        strides: Sequence[int] = (8, 16, 32),
        windows: Sequence[Sequence[AnchorSize]] = ((40, 56), (80, 112, 144), (224, 288, 352)),
        steps: Sequence[int] = (16, 16, 32),
        level_weights: Sequence[float] | None = None,
        anchor_generator: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        if anchor_generator is not None:
            generator = TASK_UTILS.build(anchor_generator)
            strides = steps = [stride for stride, _ in generator.strides]
            windows = [(boxes[:, 2:] - boxes[:, :2]).tolist() for boxes in generator.base_anchors]
        if isinstance(in_channels, int):
            in_channels = [in_channels] * len(strides)
        self.strides, self.steps = strides, steps
        self.level_weights = level_weights or [1.0] * len(in_channels)
        if len({*map(len, (in_channels, strides, windows, steps, self.level_weights))}) > 1:
            raise InputError(
                'in_channels, strides, windows, steps and level_weights must have one entry per '
                f'level, got {in_channels}, {strides}, {windows}, {steps} and {level_weights}'
            )
        generator_cfg = dict(type='ExplicitAnchorGenerator', windows=windows, steps=steps)
        super().__init__(in_channels=in_channels, anchor_generator=generator_cfg, **kwargs)
        if not self.use_sigmoid_cls:
            raise InputError('MSRPNHead requires loss_cls.use_sigmoid=True, got False')

    def _init_layers(self) -> None:
        anchor_counts = self.prior_generator.num_base_priors
        self.levels = nn.ModuleList(
            _LevelPredictor(channels, self.feat_channels, num_anchors, stride, step)
            for channels, num_anchors, stride, step in zip(
                self.in_channels, anchor_counts, self.strides, self.steps, strict=True
            )
        )

    def forward(self, x: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        """Return each level's scores (B, A, H, W) and deltas (B, 4 * A, H, W), for A anchors."""
        feats = x[-len(self.levels) :]
        outputs = [predictor(feat) for predictor, feat in zip(self.levels, feats, strict=True)]
        return [cls_score for cls_score, _ in outputs], [bbox_pred for _, bbox_pred in outputs]

    def loss_by_feat(
        self,
        cls_scores: list[Tensor],
        bbox_preds: list[Tensor],
        batch_gt_instances: list[InstanceData],
        batch_img_metas: list[dict[str, Any]],
        batch_gt_instances_ignore: Sequence[InstanceData | None] | None = None,
    ) -> dict[str, list[Tensor]]:
        """Compute each level's loss, normalized by that level's number of sampled anchors.

        Args:
            cls_scores: Each level's scores, from :meth:`forward`.
            bbox_preds: Each level's box deltas.
            batch_gt_instances: Each image's ground truth.
            batch_img_metas: Unused.
            batch_gt_instances_ignore: Each image's ignored boxes.

        Returns:
            ``loss_rpn_cls`` and ``loss_rpn_bbox``, each with one weighted term per level.
        """
        featmap_sizes = [cls_score.shape[2:] for cls_score in cls_scores]
        anchors = self.prior_generator.grid_priors(featmap_sizes, device=cls_scores[0].device)
        batch_ignored = batch_gt_instances_ignore or [None] * len(batch_gt_instances)
        batch_samples = [
            self._sample_anchors(anchors, gt_instances, ignored)
            for gt_instances, ignored in zip(batch_gt_instances, batch_ignored, strict=True)
        ]
        losses: dict[str, list[Tensor]] = dict(loss_rpn_cls=[], loss_rpn_bbox=[])
        for level, weight in enumerate(self.level_weights):
            samples = [image_samples[level] for image_samples in batch_samples]
            loss_cls, loss_bbox = self._compute_level_loss(
                cls_scores[level], bbox_preds[level], anchors[level], samples
            )
            losses['loss_rpn_cls'].append(weight * loss_cls)
            losses['loss_rpn_bbox'].append(weight * loss_bbox)
        return losses

    def _sample_anchors(
        self, anchors: list[Tensor], gt_instances: InstanceData, ignored: InstanceData | None
    ) -> list[_AnchorSample]:
        """Assign one image's anchors jointly across levels, then sample each level separately."""
        all_anchors = InstanceData(priors=torch.cat(anchors))
        result = self.assigner.assign(all_anchors, gt_instances, ignored)
        counts = [len(level_anchors) for level_anchors in anchors]
        fields = (
            field.split(counts) for field in (result.gt_inds, result.max_overlaps, result.labels)
        )
        samples = []
        for priors, *level_fields in zip(anchors, *fields, strict=True):
            level_result = AssignResult(len(gt_instances), *level_fields)
            sample = self.sampler.sample(level_result, InstanceData(priors=priors), gt_instances)
            gt_boxes = get_box_tensor(sample.pos_gt_bboxes)
            samples.append(_AnchorSample(sample.pos_inds, sample.neg_inds, gt_boxes))
        return samples

    def _compute_level_loss(
        self, cls_score: Tensor, bbox_pred: Tensor, anchors: Tensor, samples: list[_AnchorSample]
    ) -> tuple[Tensor, Tensor]:
        # Indices into the flattened anchors of the whole batch.
        pos_indices = torch.cat([s.pos_indices + i * len(anchors) for i, s in enumerate(samples)])
        neg_indices = torch.cat([s.neg_indices + i * len(anchors) for i, s in enumerate(samples)])
        logits = cls_score.permute(0, 2, 3, 1).reshape(-1, 1)[torch.cat([pos_indices, neg_indices])]
        # In mmdet's RPN, label 0 is foreground and label 1 is background.
        labels = torch.cat([torch.zeros_like(pos_indices), torch.ones_like(neg_indices)])
        avg_factor = max(len(labels), 1)
        loss_cls = (
            self.loss_cls(logits, labels, avg_factor=avg_factor) if len(labels) else logits.sum()
        )

        preds = bbox_pred.permute(0, 2, 3, 1).reshape(-1, 4)[pos_indices]
        priors = anchors[pos_indices % len(anchors)]
        targets = torch.cat([sample.pos_gt_boxes for sample in samples])
        if self.reg_decoded_bbox:
            preds = self.bbox_coder.decode(priors, preds)
        else:
            targets = self.bbox_coder.encode(priors, targets)
        loss_bbox = (
            self.loss_bbox(preds, targets, avg_factor=avg_factor) if len(targets) else preds.sum()
        )
        return loss_cls, loss_bbox

    def _bbox_post_process(self, results: InstanceData, **kwargs: Any) -> InstanceData:
        # mmdet applies NMS within each level; the paper applies it across levels.
        results.level_ids = torch.zeros_like(results.level_ids)
        return super()._bbox_post_process(results, **kwargs)
