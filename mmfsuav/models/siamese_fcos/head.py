"""The head of Siamese FCOS: class-agnostic detection, and matching against target models."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from mmdet.models.task_modules.prior_generators import MlvlPointGenerator
from mmdet.registry import MODELS, TASK_UTILS
from mmdet.structures import SampleList
from mmdet.structures.bbox import bbox_overlaps
from mmdet.utils import InstanceList, OptConfigType, OptMultiConfig, reduce_mean
from mmengine.structures import InstanceData
from torch import Tensor, nn

from mmfsuav.models.common.few_shot_head import MAX_LOG_DISTANCE, FewShotHead
from mmfsuav.models.common.layers import FusedConvModule
from mmfsuav.models.siamese_fcos.losses import TwoWayContrastiveLoss
from mmfsuav.models.siamese_fcos.point_assigner import IGNORED, CenterPointAssigner
from mmfsuav.models.siamese_fcos.target_model import SupportImages, TargetModelBuilder
from mmfsuav.ops import average_in_boxes, correlate


class QueryOutputs(NamedTuple):
    """The class-agnostic outputs for B images, in single precision."""

    foreground: Tensor  # (B, N) logits, for the N points of all levels
    boxes: Tensor  # (B, N, 4) in pixels
    embedding: Tensor  # (B, C, H, W) at the finest stride, L2-normalized along C


@MODELS.register_module()
class SiameseFCOSHead(FewShotHead):
    """Predict class-agnostic boxes, and score each box against each class's target model.

    A score is ``sigmoid(foreground) * sigmoid(gain * match + bias)``, where ``match`` is the mean
    of the attention map inside the predicted box.

    Args:
        in_channels: The number of channels of every level.
        embed_channels: The number of channels of the embedding that is matched.
        stacked_convs: The number of 3x3 convolutions on each level, before the predictor.
        strides: The levels' strides, from fine to coarse.
        size_ranges: For each level, the range of the longer box side that is assigned to it.
        target_model: The config of :class:`TargetModelBuilder`.
        loss_match: The config of :class:`TwoWayContrastiveLoss`.
        loss_bbox: The config of an mmdet box loss. Its ``loss_weight`` is λ in Eq. 8.
        quality_targets: Use the predicted box's IoU as a positive's target, instead of 1. Not in
            the paper.
        attention_weight: The weight of a squared error between a query's attention and label
            maps. Not in the paper.
        box_tower: Use a separate convolution tower for boxes, as the paper does.
        regress_supported_only: Regress only the boxes of the supports' classes, as Eq. 8 does.
        pool_before_embedding: Pool the initial target model from the feature map before the 1x1
            embedding convolution, as section 3 does.
        norm_cfg: The normalization layer. Defaults to batch normalization.
        act_cfg: The activation. Defaults to Swish.
        test_cfg: The keys of :class:`FewShotHead`, plus ``compete`` (see
            :meth:`compute_log_scores`) and ``target_model`` (overrides for inference).
    """

    def __init__(
        self,
        *,
        in_channels: int = 64,
        embed_channels: int = 64,
        stacked_convs: int = 1,
        strides: Sequence[int] = (4, 8, 16),
        size_ranges: Sequence[tuple[float, float]] = ((0, 40), (24, 80), (56, math.inf)),
        target_model: OptConfigType = None,
        loss_match: OptConfigType = None,
        loss_bbox: OptConfigType = None,
        quality_targets: bool = False,
        attention_weight: float = 0.0,
        box_tower: bool = False,
        regress_supported_only: bool = False,
        pool_before_embedding: bool = False,
        norm_cfg: OptConfigType = None,
        act_cfg: OptConfigType = None,
        train_cfg: OptConfigType = None,
        test_cfg: OptConfigType = None,
        init_cfg: OptMultiConfig = None,
    ) -> None:
        super().__init__(train_cfg, test_cfg, init_cfg)
        if len(size_ranges) != len(strides):
            raise ValueError(
                f'size_ranges must have one entry per stride, got size_ranges={size_ranges} and '
                f'strides={strides}'
            )
        if pool_before_embedding and embed_channels != in_channels:
            raise ValueError(
                'pool_before_embedding=True requires embed_channels == in_channels, got '
                f'{embed_channels} and {in_channels}'
            )
        self.strides = strides
        self.regress_supported_only = regress_supported_only
        self.pool_before_embedding = pool_before_embedding
        self.quality_targets = quality_targets
        self.attention_weight = attention_weight
        self.prior_generator = MlvlPointGenerator(strides)
        self.assigner = CenterPointAssigner(size_ranges)
        builder_cfg = {'type': TargetModelBuilder, **(target_model or {})}
        self.train_model_builder = TASK_UTILS.build(builder_cfg)
        self.test_model_builder = TASK_UTILS.build(
            builder_cfg | self.test_cfg.get('target_model', {})
        )
        self.loss_match = MODELS.build(
            loss_match or {}, default_args=dict(type=TwoWayContrastiveLoss)
        )
        self.loss_bbox = MODELS.build(loss_bbox or dict(type='mmdet.IoULoss'))

        norm_cfg = norm_cfg or dict(type='BN')
        conv_options = dict(padding=1, norm_cfg=norm_cfg, act_cfg=act_cfg or dict(type='SiLU'))
        build_conv = partial(FusedConvModule, in_channels, in_channels, 3, **conv_options)

        def build_towers() -> nn.ModuleList:
            return nn.ModuleList(
                nn.Sequential(*(build_conv() for _ in range(stacked_convs))) for _ in strides
            )

        self.towers = build_towers()
        self.box_towers = build_towers() if box_tower else None
        # One foreground logit, then the logarithms of four distances in units of the stride.
        self.predictor = nn.Conv2d(in_channels, 5, 3, padding=1)
        nn.init.normal_(self.predictor.weight, std=0.01)
        self.predictor.bias = nn.Parameter(torch.tensor([-4.0, 1.0, 1.0, 1.0, 1.0]))
        self.embedder = FusedConvModule(
            in_channels, embed_channels, 1, norm_cfg=norm_cfg, act_cfg=None
        )
        self.match_log_gain = nn.Parameter(torch.tensor(math.log(10.0)))
        self.match_bias = nn.Parameter(torch.tensor(-3.0))

    def forward(self, feats: Sequence[Tensor]) -> QueryOutputs:
        """Predict foreground logits, decoded boxes and the embedding from the neck's outputs."""
        levels = [self._forward_level(level, x) for level, x in enumerate(feats)]
        outputs = torch.cat([level.flatten(2).transpose(1, 2) for level in levels], dim=1).float()
        points, strides = torch.cat(self._get_priors(feats)).split(2, dim=1)
        distances = outputs[..., 1:].clamp(max=MAX_LOG_DISTANCE).exp() * strides[:, :1]
        boxes = torch.cat([points - distances[..., :2], points + distances[..., 2:]], dim=2)
        return QueryOutputs(outputs[..., 0], boxes, self.embed_features(feats))

    def _forward_level(self, level: int, x: Tensor) -> Tensor:
        outputs = self.predictor(self.towers[level](x))
        if self.box_towers is None:
            return outputs
        distances = self.predictor(self.box_towers[level](x))[:, 1:]
        return torch.cat([outputs[:, :1], distances], dim=1)

    def embed_features(self, feats: Sequence[Tensor]) -> Tensor:
        """Return the L2-normalized embedding of the finest level, shape (B, C, H, W)."""
        return _normalize_channels(self.embedder(feats[0]))

    def pack_support_images(
        self, finest_feat: Tensor, embedding: Tensor, samples: SampleList
    ) -> SupportImages:
        """Combine the features of support images with their annotations.

        Args:
            finest_feat: The neck's finest output, shape (B, C, H, W).
            embedding: The result of :meth:`embed_features`.
            samples: The images' annotations.

        Returns:
            The input of :class:`TargetModelBuilder`.
        """
        images = SupportImages.from_samples(embedding, samples, self.strides[0])
        if self.pool_before_embedding:
            return images._replace(pooling_features=_normalize_channels(finest_feat))
        return images

    def compute_log_scores(
        self, foreground: Tensor, boxes: Tensor, attention: Tensor, compete: bool = False
    ) -> Tensor:
        """Compute the logarithm of each box's score for each class.

        Args:
            foreground: Foreground logits, shape (B, N).
            boxes: Predicted boxes in pixels, shape (B, N, 4).
            attention: Attention maps, shape (B, K, H, W).
            compete: Apply a softmax over the classes and the background, instead of one sigmoid
                per class.

        Returns:
            Log scores, shape (B, K, N).
        """
        match = average_in_boxes(attention, boxes / self.strides[0])
        logits = self.match_log_gain.exp() * match + self.match_bias
        if compete:
            background_logit = torch.zeros_like(logits[:, :1])
            log_matches = torch.cat([logits, background_logit], dim=1).log_softmax(dim=1)[:, :-1]
        else:
            log_matches = F.logsigmoid(logits)
        return F.logsigmoid(foreground)[:, None] + log_matches

    def loss(self, x: Sequence[Tensor], batch_data_samples: SampleList) -> dict[str, Tensor]:
        """Run the head on the neck's outputs ``x``, and compute the losses in single precision."""
        outputs = self(x)
        with torch.autocast(x[0].device.type, enabled=False):
            return self.loss_by_feat(outputs, x, batch_data_samples)

    def loss_by_feat(
        self, outputs: QueryOutputs, feats: Sequence[Tensor], samples: SampleList
    ) -> dict[str, Tensor]:
        """Compute Eq. 8. The batch has two groups, each of which is the other's support set.

        Args:
            outputs: The result of :meth:`forward`.
            feats: The neck's outputs.
            samples: The annotations. The meta key ``group_index`` (0 or 1) assigns an image to a
                group; without it, images alternate.

        Returns:
            ``loss_match``, ``loss_negative``, ``loss_bbox`` and, if ``attention_weight`` is not
            0, ``loss_attention``.
        """
        labels, bbox_targets = self.assigner.get_targets(self._get_priors(feats), samples)
        pos_mask = labels >= 0
        num_pos = reduce_mean(pos_mask.sum().float()).clamp(min=1)
        pos_boxes, pos_targets = outputs.boxes[pos_mask], bbox_targets[pos_mask]
        quality = pos_mask.float()
        if self.quality_targets:
            quality[pos_mask] = bbox_overlaps(pos_boxes.detach(), pos_targets, is_aligned=True)

        # Distributed training requires a gradient for every parameter, even from an empty batch.
        graph_tensors = (*outputs, self.match_log_gain, self.match_bias)
        sums = 0 * torch.stack([tensor.flatten()[0] for tensor in graph_tensors]).sum().expand(3)
        groups: tuple[list[int], list[int]] = [], []
        for index, sample in enumerate(samples):
            groups[sample.get('group_index', index % 2)].append(index)
        group_images = [
            self.pack_support_images(
                feats[0][indices], outputs.embedding[indices], [samples[i] for i in indices]
            )
            for indices in groups
        ]
        has_support = torch.zeros_like(pos_mask)
        for indices, queries, supports in zip(
            groups, group_images, reversed(group_images), strict=True
        ):
            if indices and any(len(boxes) for boxes in supports.boxes):
                has_support[indices] = torch.isin(labels[indices], torch.cat(supports.labels))
                query_outputs = QueryOutputs(
                    outputs.foreground[indices], outputs.boxes[indices], queries.features
                )
                sums = sums + self._compute_match_losses(
                    query_outputs, labels[indices], quality[indices], queries, supports
                )

        bbox_weights = None
        if self.regress_supported_only:
            bbox_weights = has_support[pos_mask].float()[:, None].expand(-1, 4)
        losses = dict(
            loss_match=sums[0] / num_pos,
            loss_negative=sums[1] / num_pos,
            loss_bbox=self.loss_bbox(pos_boxes, pos_targets, bbox_weights, avg_factor=num_pos),
        )
        if self.attention_weight:
            losses['loss_attention'] = self.attention_weight * sums[2] / 2
        return losses

    def _compute_match_losses(
        self,
        outputs: QueryOutputs,
        labels: Tensor,
        quality: Tensor,
        queries: SupportImages,
        supports: SupportImages,
    ) -> Tensor:
        """Return the summed matching, negative and attention losses, shape (3,)."""
        classes = torch.cat(supports.labels).unique()
        target_models = self.train_model_builder([supports], classes)
        attention = correlate(outputs.embedding, target_models)
        is_class = labels[:, None] == classes[:, None]  # (B, K, N)
        match_loss, negative_loss = self.loss_match(
            self.compute_log_scores(outputs.foreground, outputs.boxes, attention),
            is_class * quality[:, None],
            labels != IGNORED,
            is_class.any(dim=2),
        )
        attention_loss = torch.zeros_like(match_loss)
        if self.attention_weight:
            label_maps, background = queries.build_label_maps(classes)
            (weights,) = self.train_model_builder.compute_cell_weights([label_maps], [background])
            # A negative response on the background is not penalized.
            residual = torch.where(background, attention.relu(), attention - label_maps)
            attention_loss = (weights * residual.square()).sum() / len(classes)
        return torch.stack([match_loss, negative_loss, attention_loss])

    def predict_candidates(self, x: Sequence[Tensor], target_models: Tensor) -> InstanceList:
        """Predict the boxes that score above ``test_cfg.score_thr``, before NMS.

        Args:
            x: The neck's outputs.
            target_models: Shape (K, C, S, S).

        Returns:
            For each image, ``bboxes``, ``scores`` and ``labels`` from 0 to K - 1.
        """
        outputs = self.compute_attention(x, target_models)
        with torch.autocast(x[0].device.type, enabled=False):
            return list(map(self._predict_candidates_single, *outputs, strict=True))

    def compute_attention(
        self, x: Sequence[Tensor], target_models: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Run the head, and correlate its embedding with the target models.

        Args:
            x: The neck's outputs.
            target_models: Shape (K, C, S, S).

        Returns:
            Foreground logits (B, N), boxes (B, N, 4) and attention maps (B, K, H, W).
        """
        outputs = self(x)
        with torch.autocast(x[0].device.type, enabled=False):
            return outputs.foreground, outputs.boxes, correlate(outputs.embedding, target_models)

    def _predict_candidates_single(
        self, foreground: Tensor, boxes: Tensor, attention: Tensor
    ) -> InstanceData:
        cfg = self.test_cfg
        # Matching can only lower a score, so points below the threshold are skipped.
        mask = foreground.sigmoid() > cfg.score_thr
        boxes = boxes[None, mask]
        (log_scores,) = self.compute_log_scores(
            foreground[None, mask], boxes, attention[None], cfg.get('compete', False)
        )
        # nms_pre applies per class, so that a frequent class cannot displace the others.
        scores, point_indices = log_scores.exp().topk(min(cfg.nms_pre, log_scores.size(1)), dim=1)
        labels, ranks = torch.nonzero(scores > cfg.score_thr, as_tuple=True)
        boxes = boxes[0, point_indices[labels, ranks]]
        return InstanceData(bboxes=boxes, scores=scores[labels, ranks], labels=labels)

    def _get_priors(self, feats: Sequence[Tensor]) -> list[Tensor]:
        sizes = [feat.shape[2:] for feat in feats]
        return self.prior_generator.grid_priors(sizes, device=feats[0].device, with_stride=True)


def _normalize_channels(features: Tensor) -> Tensor:
    features = features.float()
    return features * torch.rsqrt(features.square().sum(dim=1, keepdim=True) + 1e-6)
