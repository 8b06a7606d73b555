"""The pretrained few-shot detector, which works in three steps: encode, fit and score."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import batched
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from cachetools import LRUCache
from mmdet.registry import MODELS, TASK_UTILS
from mmdet.structures import SampleList
from mmdet.utils import ConfigType, OptConfigType
from torch import Tensor

from mmfsuav.fileio.annotations import SupportSet
from mmfsuav.fileio.images import Raster
from mmfsuav.inference import (
    TileCallback,
    TilingConfig,
    override_with_annotations,
)
from mmfsuav.models.common import ExportSubgraph
from mmfsuav.models.common.few_shot_detector import BaseFewShotDetector, Supports
from mmfsuav.models.similarity.calibration import Calibration
from mmfsuav.models.similarity.class_models import ClassModel
from mmfsuav.models.similarity.mmdet_inputs import to_raster, to_support_set
from mmfsuav.models.similarity.raster_prediction import FittedClass, RasterPrediction
from mmfsuav.models.similarity.scale_selector import WorkingScale
from mmfsuav.models.similarity.support_crops import hash_pixels
from mmfsuav.models.similarity.support_features import (
    FeatureBatch,
    SupportFeatures,
    concatenate_fields,
)
from mmfsuav.models.similarity.tasks import ClassTask, build_class_tasks
from mmfsuav.structures import Boxes
from mmfsuav.structures.annotations import sample_evenly
from mmfsuav.structures.box_roles import POSITIVE
from mmfsuav.structures.instances import to_boxes, to_instance_data

_CROPS_PER_BATCH = 10
_CALIBRATION_CROP_COUNT = 6
_MAX_CROPS_WITHOUT_SUBSAMPLING = 30


@MODELS.register_module()
class SimilarityFCOS(BaseFewShotDetector[list[FittedClass]]):
    """Detects the classes of its examples in images of any size, each class at its own scale.

    Args:
        backbone: A frozen backbone, which has a `stride` and the `out_channels` of its layers.
        bbox_head: The config of `SimilarityFCOSHead`.
        data_preprocessor: The settings of `PassThroughPreprocessor`.
        working_scale: The settings of `WorkingScale`.
        views: The number of support crops for a class with few examples.
        calibrate: Whether to apply `Calibration`. By default, only to weights that need it.
        check_scale: Whether to retry an image at half or twice the scale if its detections suggest
            that. The default is the same as for `calibrate`.
        cache_megabytes: The memory limit for the features of support crops, and of images that
            are predicted with `use_cache`.
    """

    def __init__(
        self,
        *,
        backbone: ConfigType,
        bbox_head: ConfigType,
        data_preprocessor: OptConfigType = None,
        working_scale: OptConfigType = None,
        views: int = 20,
        calibrate: bool | None = None,
        check_scale: bool | None = None,
        cache_megabytes: int = 2048,
        **kwargs: Any,
    ) -> None:
        kwargs.pop('skimming', None)  # a key in the configs that release 0.2.0 dumped
        network = MODELS.build(backbone)  # it loads no weights until its first call
        channels = network.out_channels
        shape = dict(in_channels=channels[0], num_layers=len(channels), stride=network.stride)
        super().__init__(
            backbone=backbone,
            bbox_head=dict(bbox_head, **shape),
            data_preprocessor=dict(data_preprocessor or {}, type='PassThroughPreprocessor'),
            **kwargs,
        )
        self.working_scale_cfg = dict(working_scale or {})
        self.views, self.calibrate, self.check_scale = views, calibrate, check_scale
        self.cache: LRUCache[str, Tensor] = LRUCache(cache_megabytes << 20, lambda x: x.nbytes)
        self._examples: SupportSet | None = None
        self._models_by_digest: dict[str, ClassModel] = {}

    @property
    def examples(self) -> SupportSet:
        if self._examples is None:
            self._examples = to_support_set(
                self.supports, self.class_names, self.check_support_labels
            )
        return self._examples

    @property
    def working_scale(self) -> WorkingScale:
        """The scale selector, whose object sizes default to those that the weights store."""
        sizes = tuple(self.bbox_head.input_sizes[:2].tolist())
        return TASK_UTILS.build(dict(type=WorkingScale, sizes=sizes) | self.working_scale_cfg)

    def set_supports(self, supports: Supports, class_names: Iterable[str]) -> None:
        super().set_supports(supports, class_names)
        self._examples = None

    def set_examples(self, examples: SupportSet) -> None:
        self.set_supports((), examples.classes)
        self._examples = examples

    def set_precision(self, precision: str) -> None:
        """Run the backbone in `precision`: `float32` or `bfloat16`."""
        self.backbone.precision = precision
        self.cache.clear()
        self.clear_model_cache()

    def clear_model_cache(self) -> None:
        super().clear_model_cache()
        self._models_by_digest = {}

    def list_subgraphs(self) -> dict[str, ExportSubgraph]:
        return dict(
            backbone=ExportSubgraph(self.backbone, 'encode', 'dynamic', split_batch=True),
            stem=ExportSubgraph(self.bbox_head, 'extract_details'),
            decoder=ExportSubgraph(self.bbox_head, 'decode_maps'),
        )

    def encode(self, pixels: Tensor, keys: Sequence[str] | None = None) -> FeatureBatch:
        """Encode (B, 3, H, W) BGR bytes. With `keys`, one for each image, use the feature cache."""
        images, stride = self.data_preprocessor.normalize(pixels), self.backbone.stride
        images = F.pad(images, (0, -images.size(3) % stride, 0, -images.size(2) % stride))
        features = [self.cache.get(key) for key in keys] if keys else [None] * len(images)
        if missing := [index for index, cached in enumerate(features) if cached is None]:
            (maps,) = self.extract_feat(images if len(missing) == len(images) else images[missing])
            for index, image_maps in zip(missing, maps, strict=True):
                # Always in 16 bits, so that the boxes do not depend on what was cached.
                features[index] = computed = image_maps.permute(1, 2, 0).half()
                if keys and computed.nbytes <= self.cache.maxsize:
                    self.cache[keys[index]] = computed
        return self.bbox_head.pack_features(torch.stack(features), images)  # type: ignore[arg-type]

    @torch.no_grad()
    def encode_support(self, should_cancel: Callable[[], bool]) -> bool:
        """Cache the support crops' features. Return False if `should_cancel()` became true."""
        for task in self.build_class_tasks():
            for crop in task.crops:
                if should_cancel():
                    return False
                if crop.key not in self.cache:
                    self.encode(crop.pixels[None], [crop.key])
        return True

    def build_class_tasks(self) -> Iterator[ClassTask]:
        crop_size = int(self.bbox_head.input_sizes[2])
        return build_class_tasks(self.examples, self.working_scale, self.views, crop_size)

    def fit(self) -> list[FittedClass]:
        """Fit the classes whose support crops or annotations changed, and reuse the others."""
        previous, self._models_by_digest, classes = self._models_by_digest, {}, []
        for task in self.build_class_tasks():
            digest = task.compute_digest()
            model = self._models_by_digest[digest] = previous.get(digest) or self._fit_class(task)
            classes.append(FittedClass(task.scales, model))
        return classes

    @torch.no_grad()
    def predict_raster(
        self,
        raster: Raster,
        *,
        score_thr: float | None = None,
        tiling: TilingConfig = TilingConfig(),  # noqa: B008
        callback: TileCallback | None = None,
        use_cache: bool = False,
    ) -> Boxes:
        """Return the boxes of all classes in `raster`, after NMS.

        Args:
            raster: An image of any size.
            score_thr: The minimum score. The default is `test_cfg.score_thr`.
            tiling: The user's tile size and overlap.
            callback: Reports progress, and may load and save tile results.
            use_cache: Cache the image's features, to predict it again with other examples.
        """
        classes, selector = self.get_class_models(), self.working_scale
        support_gsds = [image.gsd for image in self.examples.images if image.gsd]
        gsd = raster.resolution if support_gsds else None
        defaults = [(label, scale) for label, (scales, _) in enumerate(classes) for scale in scales]
        adjusted = [(label, selector.adjust_to_gsd(s, gsd, support_gsds)) for label, s in defaults]
        predict_tile = partial(self._predict_tile, use_cache)
        prediction = RasterPrediction(raster, classes, predict_tile, selector, tiling, callback)
        boxes = prediction.predict_at_scales(adjusted)
        if self._is_enabled(self.check_scale) and not selector.scale and adjusted == defaults:
            boxes = prediction.retry_at_better_scales(boxes, self.backbone.stride)
        # NMS comes last, as a class's two scales and rival classes are in different passes.
        return to_boxes(self.bbox_head.apply_nms(to_instance_data(boxes), score_thr))

    def predict(
        self, batch_inputs: Sequence[Tensor], batch_data_samples: SampleList, rescale: bool = True
    ) -> SampleList:
        results = []
        for pixels, sample in zip(batch_inputs, batch_data_samples, strict=True):
            raster = to_raster(pixels, sample)
            boxes = override_with_annotations(self.predict_raster(raster), raster, self.examples)
            instances = to_instance_data(boxes[np.argsort(-boxes.scores, kind='stable')])
            instances = instances.to(self.device)
            results.append(
                self.bbox_head.clip_and_rescale_boxes(instances, sample.metainfo, rescale)
            )
        return self.add_pred_to_datasample(batch_data_samples, results)

    def loss(
        self, batch_inputs: Sequence[Tensor], batch_data_samples: SampleList
    ) -> dict[str, Tensor]:
        """Return the mean losses of all tasks. An input is the (V, 3, H, W) crops of a group."""
        batches = []
        for pixels, sample in zip(batch_inputs, batch_data_samples, strict=True):
            if (features := sample.episode.features) is None:
                batches.append(self.encode(pixels))
            else:
                images = self.data_preprocessor.normalize(pixels)
                batches.append(self.bbox_head.pack_features(features, images))
        self.bbox_head.update_prior(torch.cat([batch.features[-1:] for batch in batches]))
        losses = [
            self.bbox_head.loss_by_feat(batch, task)
            for batch, sample in zip(batches, batch_data_samples, strict=True)
            for task in sample.episode.tasks
        ]
        return {name: torch.stack([loss[name] for loss in losses]).mean() for name in losses[0]}

    def _fit_class(self, task: ClassTask) -> ClassModel:
        parts, subsampling = [], -(-len(task.crops) // _MAX_CROPS_WITHOUT_SUBSAMPLING)
        for crops in batched(task.crops, _CROPS_PER_BATCH, strict=False):
            batch = self.encode(torch.stack([c.pixels for c in crops]), [c.key for c in crops])
            examples = task.build_role_boxes(crops).to(self.device)
            parts.append(SupportFeatures.from_batch(batch, examples, subsampling))
        model = self.bbox_head.fit_class(concatenate_fields(parts))[0]
        if not self._is_enabled(self.calibrate):
            return model
        return model._replace(calibration=self._fit_calibration(task, model))

    def _is_enabled(self, setting: bool | None) -> bool:
        return bool(self.bbox_head.needs_calibration) if setting is None else setting

    def _fit_calibration(self, task: ClassTask, model: ClassModel) -> Calibration:
        pairs = [(crop, task.build_role_boxes([crop])) for crop in task.crops]
        pairs = [(crop, boxes) for crop, boxes in pairs if (boxes.roles == POSITIVE).any()]
        results = []
        for crop, boxes in sample_evenly(pairs, _CALIBRATION_CROP_COUNT):
            batch = self.encode(crop.pixels[None], [crop.key])
            results.append((boxes, self.bbox_head.predict_candidates(batch, [model]).cpu()))
        return Calibration.fit(results)

    def _predict_tile(self, use_cache: bool, models: list[ClassModel], tile: np.ndarray) -> Boxes:
        pixels = torch.tensor(tile).permute(2, 0, 1)[None]
        batch = self.encode(pixels, [hash_pixels(pixels)] if use_cache else None)
        return to_boxes(self.bbox_head.predict_candidates(batch, models))
