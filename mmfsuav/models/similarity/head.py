"""A head that sees how a query resembles the examples, and not the backbone's features."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from mmdet.registry import MODELS, TASK_UTILS
from mmdet.utils import OptConfigType, OptMultiConfig
from mmengine.structures import InstanceData
from torch import Tensor, nn

from mmfsuav.datasets.episodic.tasks import FewShotTask
from mmfsuav.models.common.few_shot_head import MAX_LOG_DISTANCE, FewShotHead
from mmfsuav.models.similarity.background_prior import BackgroundPrior
from mmfsuav.models.similarity.box_relation import BoxRelation, VerifiedBoxes
from mmfsuav.models.similarity.box_verifier import BoxVerifier
from mmfsuav.models.similarity.class_models import (
    MAPS_PER_LAYER,
    ClassModel,
    DenseModel,
    SimilarityModelBuilder,
    compute_similarity_maps,
    get_statistics_size,
    normalize_details,
)
from mmfsuav.models.similarity.losses import (
    compute_box_losses,
    compute_dense_losses,
    compute_pseudo_label_loss,
)
from mmfsuav.models.similarity.migration import migrate_head_state
from mmfsuav.models.similarity.support_features import BoxFeatures, FeatureBatch, SupportFeatures
from mmfsuav.ops import compute_neighbor_similarity, get_cell_centers

_MIN_CANDIDATE_LOGIT = -2.75  # a score of 0.06
_MAX_TRAINING_CANDIDATES = 600


class DenseOutputs(NamedTuple):
    """The predictions for one class in B images, at half the backbone's stride."""

    logits: Tensor  # (B, H, W)
    bboxes: Tensor  # (B, H, W, 4) in pixels
    hidden: Tensor  # (B, H, W, D)

    def find_peaks(self, max_count: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the image indices, logits, boxes and hidden features of the best local maxima."""
        logits, bboxes = self.logits.detach(), self.bboxes.detach()
        peaks = logits.masked_fill(logits < F.max_pool2d(logits, 3, 1, 1), -torch.inf).flatten()
        # At least one, so that every parameter gets a gradient.
        count = int((peaks > _MIN_CANDIDATE_LOGIT).sum().clamp(1, max_count))
        peak_logits, indices = peaks.topk(count)
        # The locations around a peak vote on its box.
        votes = logits.sigmoid()[..., None].pow(4).clamp(min=1e-20)
        sums = F.avg_pool2d(torch.cat([votes * bboxes, votes], 3).permute(0, 3, 1, 2), 3, 1, 1)
        sums = sums.permute(0, 2, 3, 1).flatten(0, 2)[indices]
        hidden = self.hidden.flatten(0, 2).index_select(0, indices)
        return indices // logits[0].numel(), peak_logits, sums[:, :4] / sums[:, 4:], hidden


@MODELS.register_module()
class SimilarityFCOSHead(BackgroundPrior, FewShotHead):
    """Detects boxes in similarity maps, guided by edges in the features and the pixels.

    `BoxVerifier` and `BoxRelation` then score the boxes. None of the three sees the backbone's
    features, so none can learn to prefer its training classes.

    Args:
        in_channels: The channels of each backbone layer. The detector passes it.
        num_layers: The number of backbone layers. The detector passes it.
        stride: The backbone's stride. The detector passes it.
        feat_channels: The channels at that stride.
        fine_channels: The channels at half that stride.
        verifier_channels: The width of `BoxVerifier`.
        dilations: The dilations of each residual pair of 3x3 convolutions at the backbone's stride.
        fine_dilations: The same at half that stride.
        object_sizes: The range of object sizes, in pixels, at which the head is most accurate.
        crop_size: The side of a support crop. Training stores it and `object_sizes` in the
            weights, and loaded weights override both.
        target_model: The settings of `SimilarityModelBuilder`.
        test_cfg: The settings of `FewShotHead`, and `verify`, which if False keeps dense scores.
    """

    input_sizes: Tensor  # `object_sizes`, and then `crop_size`
    needs_calibration: Tensor  # true for migrated weights, until they are trained

    def __init__(
        self,
        *,
        in_channels: int,
        num_layers: int,
        stride: int,
        feat_channels: int = 64,
        fine_channels: int = 32,
        verifier_channels: int = 96,
        dilations: Sequence[tuple[int, int]] = ((1, 2), (3, 1), (2, 1)),
        fine_dilations: Sequence[tuple[int, int]] = ((1, 2), (1, 1)),
        object_sizes: tuple[float, float] = (32, 48),
        crop_size: int = 196,
        target_model: OptConfigType = None,
        train_cfg: OptConfigType = None,
        test_cfg: OptConfigType = None,
        init_cfg: OptMultiConfig = None,
    ) -> None:
        super().__init__(train_cfg, test_cfg, init_cfg)
        self.num_layers, self.stride = num_layers, stride
        self.trained_input_sizes = torch.tensor([*object_sizes, crop_size]).float()
        self.register_buffer('input_sizes', self.trained_input_sizes.clone())
        self.register_buffer('needs_calibration', torch.tensor(False))
        self.register_prior(num_layers, in_channels)
        builder = dict(type=SimilarityModelBuilder, num_layers=num_layers) | dict(
            target_model or {}
        )
        self.builder = TASK_UTILS.build(builder)
        statistics_size = get_statistics_size(num_layers)

        self.stem = nn.Sequential(
            nn.Conv2d(3, fine_channels, stride // 2 + 4, stride // 2, padding=2),
            nn.SiLU(),
            _build_conv(fine_channels, fine_channels),
            nn.SiLU(),
            _build_conv(fine_channels, fine_channels),
        )
        self.details_in = nn.Conv2d(fine_channels, feat_channels, 2, stride=2)
        self.edges_in = _build_conv(4 * num_layers, feat_channels)
        self.maps_in = _build_conv(MAPS_PER_LAYER * num_layers, feat_channels)
        self.detail_maps_in = nn.Conv2d(2, feat_channels, 4, stride=2, padding=1)
        self.class_in = nn.Linear(2 + statistics_size, feat_channels)
        self.blocks = _build_residual_blocks(feat_channels, dilations)
        self.upsample = nn.Sequential(
            nn.SiLU(), nn.Conv2d(feat_channels, 4 * fine_channels, 1), nn.PixelShuffle(2)
        )
        self.fine_maps_in = _build_conv(2, fine_channels)
        self.fine_blocks = _build_residual_blocks(fine_channels, fine_dilations)
        self.fine_out = nn.Sequential(
            nn.SiLU(), _build_conv(fine_channels, fine_channels), nn.SiLU()
        )
        # One logit, and then the logarithms of four distances relative to the examples' size.
        self.dense_predictor = _build_conv(fine_channels, 5)
        nn.init.normal_(self.dense_predictor.weight, std=0.01)
        self.dense_predictor.bias = nn.Parameter(torch.tensor([-4.0, -0.7, -0.7, -0.7, -0.7]))
        self.verifier = BoxVerifier(num_layers, fine_channels + statistics_size, verifier_channels)
        self.relation = BoxRelation(num_layers, verifier_channels)

    def pack_features(self, features: Tensor, images: Tensor) -> FeatureBatch:
        """Combine the backbone's (B, H, W, L * C) `features` with its padded input `images`."""
        features = features.float().unflatten(3, (self.num_layers, -1))
        return FeatureBatch(features, self.extract_details(images), images)

    def extract_details(self, images: Tensor) -> Tensor:
        """Return (B, D, 2H, 2W) features of the pixels."""
        return self.stem(images)

    def fit_class(self, support: SupportFeatures) -> tuple[ClassModel, Tensor]:
        """Return the class model and the pseudo-label logits, in float32."""
        with torch.autocast(self.prior.device.type, enabled=False):
            return self.builder(support, self.prior)

    def embed_query(self, batch: FeatureBatch) -> Tensor:
        """Return the (B, feat_channels, H, W) input that all classes share."""
        edges = -(1.02 - compute_neighbor_similarity(batch.features)).log() - 1.5
        return self.details_in(batch.details) + self.edges_in(edges)

    def decode_maps(
        self, features: Tensor, details: Tensor, embedding: Tensor, model: DenseModel
    ) -> tuple[Tensor, Tensor]:
        """Return the (B, 5, 2H, 2W) raw predictions and (B, D, 2H, 2W) hidden features."""
        with torch.autocast(features.device.type, enabled=False):
            maps = compute_similarity_maps(features, model.filters)
            normalized = normalize_details(details.float().permute(0, 2, 3, 1))
            detail_maps = (normalized @ model.detail_filters.T).clamp(-4, 4).permute(0, 3, 1, 2)
        shape = torch.stack([2 * (model.shape[0] / 4).log(), 2 * model.shape[1]])
        class_embedding = self.class_in(torch.cat([shape, model.statistics]))[:, None, None]
        x = embedding + self.maps_in(maps) + self.detail_maps_in(detail_maps) + class_embedding
        for block in self.blocks:
            x = x + block(x)
        x = details + self.upsample(x) + self.fine_maps_in(detail_maps)
        for block in self.fine_blocks:
            x = x + block(x)
        hidden = self.fine_out(x)
        return self.dense_predictor(hidden), hidden

    def forward(self, batch: FeatureBatch, embedding: Tensor, model: DenseModel) -> DenseOutputs:
        maps = self.decode_maps(batch.features, batch.details, embedding, model)
        outputs, hidden = (x.float().permute(0, 2, 3, 1) for x in maps)
        height, width = outputs.shape[1:3]
        distances = (
            outputs[..., 1:].clamp(max=MAX_LOG_DISTANCE).exp() * self.stride * model.shape[0]
        )
        points = self.stride // 2 * get_cell_centers(height, width, outputs.device)
        points = points.view(height, width, 2)
        bboxes = torch.cat([points - distances[..., :2], points + distances[..., 2:]], dim=3)
        return DenseOutputs(outputs[..., 0], bboxes, hidden)

    def predict_candidates(self, batch: FeatureBatch, models: Sequence[ClassModel]) -> InstanceData:
        """Return the boxes in one image before NMS. A label is an index into `models`."""
        embedding, parts = self.embed_query(batch), []
        for label, model in enumerate(models):
            peaks = self(batch, embedding, model.dense).find_peaks(self.test_cfg.nms_pre)
            _, dense_logits, bboxes, _ = peaks
            is_verified = self.test_cfg.get('verify', True)
            logits = self._score_boxes(batch, model, *peaks)[1] if is_verified else dense_logits
            labels = torch.full_like(logits, label, dtype=torch.long)
            bboxes, scores = model.calibration.correct_boxes(bboxes, logits.sigmoid())
            candidates = InstanceData(bboxes=bboxes, scores=scores, labels=labels)
            parts.append(candidates[dense_logits > _MIN_CANDIDATE_LOGIT])
        return InstanceData.cat(parts)

    def loss_by_feat(self, batch: FeatureBatch, task: FewShotTask) -> dict[str, Tensor]:
        """Fit a model to the task's support crops, and return the losses on its query crops."""
        # Training replaces what loaded weights said about their inputs.
        self.input_sizes.copy_(self.trained_input_sizes)
        self.needs_calibration.fill_(False)
        supports, queries = (
            FeatureBatch(*(_select_images(field, indices) for field in batch))
            for indices in (task.support_indices, task.query_indices)
        )
        with torch.autocast(self.prior.device.type, enabled=False):
            support = SupportFeatures.from_batch(supports, task.examples)
        model, pseudo_logits = self.fit_class(support)
        outputs = self(queries, self.embed_query(queries), model.dense)

        with torch.autocast(self.prior.device.type, enabled=False):
            truth = task.query_truth
            losses = compute_dense_losses(outputs.logits, outputs.bboxes, truth, self.stride // 2)
            image_indices, _, bboxes, _ = peaks = outputs.find_peaks(_MAX_TRAINING_CANDIDATES)
            verified, final = self._score_boxes(queries, model, *peaks)
            losses |= compute_box_losses(image_indices, bboxes, verified, final, truth)
            losses['loss_pseudo_label'] = compute_pseudo_label_loss(
                pseudo_logits, support.cells, supports, task.support_truth
            )
        return losses

    def _score_boxes(
        self,
        batch: FeatureBatch,
        model: ClassModel,
        image_indices: Tensor,
        logits: Tensor,
        bboxes: Tensor,
        hidden: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Return the logits of `BoxVerifier` and of `BoxRelation`."""
        with torch.autocast(logits.device.type, enabled=False):
            pooled = BoxFeatures.from_boxes(batch, image_indices, bboxes)
            similarities, embeddings = model.prototypes.compare_boxes(pooled)
            context = torch.cat([hidden, model.dense.statistics.expand(len(hidden), -1)], dim=1)
            logits, hidden = self.verifier(logits, similarities, context)
            fields = bboxes / self.stride, logits, hidden, embeddings, pooled.colors
            return logits, self.relation(VerifiedBoxes(image_indices, *fields))

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        migrate_head_state(self, state_dict, prefix)
        super()._load_from_state_dict(state_dict, prefix, *args)


def _select_images(tensor: Tensor, indices: Tensor) -> Tensor:
    """Index the batch dimension, and keep the channels-last layout of (B, C, H, W) maps."""
    if tensor.dim() != 4:
        return tensor.index_select(0, indices)
    return tensor.permute(0, 2, 3, 1).index_select(0, indices).permute(0, 3, 1, 2)


def _build_conv(in_channels: int, out_channels: int, dilation: int = 1) -> nn.Conv2d:
    return nn.Conv2d(in_channels, out_channels, 3, padding=dilation, dilation=dilation)


def _build_residual_blocks(channels: int, dilations: Sequence[tuple[int, int]]) -> nn.ModuleList:
    return nn.ModuleList(
        nn.Sequential(
            nn.SiLU(),
            _build_conv(channels, channels, first),
            nn.SiLU(),
            _build_conv(channels, channels, second),
        )
        for first, second in dilations
    )
