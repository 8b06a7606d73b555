"""Base class of the few-shot detectors, which hold their support set."""

import hashlib
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import torch
from mmdet.models.detectors import SingleStageDetector
from mmdet.registry import DATASETS
from mmdet.structures import SampleList
from mmdet.utils import InstanceList, OptConfigType
from mmengine.registry import DefaultScope

from mmfsuav.datasets import MarkedExamples
from mmfsuav.datasets.utils import NEGATIVE_LABEL
from mmfsuav.errors import InputError
from mmfsuav.fileio.annotations import SupportSet
from mmfsuav.structures.instances import get_gt_boxes
from mmfsuav.visualization.boxes import generate_palette

type Supports = Sequence[dict[str, Any]]


class BaseFewShotDetector[Models](SingleStageDetector):
    """Detects the classes of its support set without fine-tuning.

    Class models are fitted to the supports on the first prediction, and again after the weights
    change. A predicted label is an index into ``class_names``.

    Args:
        supports: Config of an mmdet dataset whose boxes are the examples. It is built on first
            use, unless ``set_supports`` or ``set_examples`` is called before.

    Attributes:
        checks_weight_changes: Whether each prediction compares the weights with those of the last
            fit. A caller that never changes the weights can disable it to save that time.
    """

    def __init__(self, *, supports: OptConfigType = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.supports_cfg: Any = supports
        self.checks_weight_changes = True
        self._supports: tuple[Supports, tuple[str, ...]] | None = None
        self._class_models: Models | None = None
        self._fitted_weights = torch.empty(0)
        self._fallback_meta: dict[str, Any] = {}

    @property
    def supports(self) -> Supports:
        return self._load_supports()[0]

    @property
    def class_names(self) -> tuple[str, ...]:
        return self._load_supports()[1]

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def dataset_meta(self) -> dict[str, Any]:
        """The support classes. mmdet's inference APIs assign the training classes here."""
        try:
            return dict(classes=self.class_names, palette=generate_palette(len(self.class_names)))
        except InputError:
            # set_supports() may still be called. If not, the first prediction raises this error.
            return self._fallback_meta

    @dataset_meta.setter
    def dataset_meta(self, meta: dict[str, Any]) -> None:
        self._fallback_meta = meta

    def set_supports(self, supports: Supports, class_names: Iterable[str]) -> None:
        """Replace the support set.

        Args:
            supports: Outputs of ``PackDetInputs`` at the scale of the queries, with the examples
                in ``gt_instances``. An mmdet dataset is such a sequence.
            class_names: The name of each label. Label -1 denotes a negative example.
        """
        self._supports, self._class_models = (supports, tuple(class_names)), None

    def set_examples(self, examples: SupportSet) -> None:
        """Replace the support set with ``examples``, processed by ``supports.pipeline``."""
        if 'pipeline' not in (self.supports_cfg or {}):
            raise InputError('cannot set examples: add model.supports.pipeline to the config')
        with DefaultScope.overwrite_default_scope('mmdet'):
            supports = MarkedExamples(examples=examples, pipeline=self.supports_cfg['pipeline'])
        self.set_supports(supports, examples.classes)

    def compute_support_digest(self) -> str:
        """Return a SHA-256 of the pixels, boxes and labels of ``supports``."""
        digest = hashlib.sha256()
        for index in range(len(self.supports)):
            packed = self.supports[index]
            sample = packed['data_samples']
            for tensor in (packed['inputs'], get_gt_boxes(sample), sample.gt_instances.labels):
                digest.update(tensor.numpy().tobytes())
        return digest.hexdigest()

    def get_class_models(self) -> Models:
        """Return the result of ``fit``, cached until the supports or weights change."""
        if self.checks_weight_changes:
            # Training, loading and EMA swaps all change the weights, and have no hook in common.
            tensors = chain(self.parameters(), self.buffers())
            weights = torch.cat([t.detach().flatten() for t in tensors if t.is_floating_point()])
            if not _is_bitwise_equal(weights, self._fitted_weights):
                self._fitted_weights = weights
                self.clear_model_cache()
        if self._class_models is None:
            with torch.no_grad(), torch.autocast(self.device.type, enabled=False):
                self._class_models = self.fit()
        return self._class_models

    def clear_model_cache(self) -> None:
        """Discard everything that was computed with the previous weights."""
        self._class_models = None

    @abstractmethod
    def fit(self) -> Models:
        """Compute the class models for ``class_names`` from the supports."""

    def check_support_labels(self, labels: Iterable[int]) -> None:
        """Raise ``InputError`` unless the non-negative ``labels`` cover exactly ``class_names``."""
        present, expected = set(labels) - {NEGATIVE_LABEL}, range(len(self.class_names))
        missing = [self.class_names[label] for label in expected if label not in present]
        if missing or not expected:
            raise InputError(
                f'the support set has no example of {", ".join(missing) or "any class"}; '
                'annotate at least one box for each class'
            )
        if unexpected := sorted(present - set(expected)):
            raise InputError(
                f'support labels {unexpected} have no class name; class_names={self.class_names}'
            )

    def add_pred_to_datasample(self, samples: SampleList, results: InstanceList) -> SampleList:
        for sample in samples:
            sample.set_metainfo(dict(class_names=self.class_names))
        return super().add_pred_to_datasample(samples, results)

    def _load_supports(self) -> tuple[Supports, tuple[str, ...]]:
        if self._supports is None:
            if self.supports_cfg is None:
                raise InputError(
                    'the detector has no examples: set model.supports in the config, '
                    'or call set_supports()'
                )
            with DefaultScope.overwrite_default_scope('mmdet'):
                dataset = DATASETS.build(self.supports_cfg)
            self._supports = dataset, tuple(dataset.metainfo['classes'])
        return self._supports


def _is_bitwise_equal(first: torch.Tensor, second: torch.Tensor) -> bool:
    """Unlike ``torch.equal`` on floats, treat NaN as equal to itself."""
    if first.device != second.device:
        return False
    return torch.equal(first.view(torch.int16), second.view(torch.int16))
