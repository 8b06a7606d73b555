"""Keep one few-shot detector fitted to the current annotations.

This is the only module of the project that depends on the model's attributes.
"""

from collections.abc import Callable
from typing import Any

from mmfsuav.apis.few_shot_detector import FewShotDetector
from mmfsuav.apis.model_loading import get_default_threshold, read_weights, resolve_model
from mmfsuav.fileio.annotations import SupportSet
from mmfsuav.fileio.annotations.support_set import Opener, extract_support_set
from mmfsuav.models import SimilarityFCOS
from mmfsuav.structures import AnnotationSet
from mmfsuav.utils.files import get_file_signature
from mmfsuav.version import __version__

MIN_SCORE = 0.05


class DetectorCache:
    """Build the detector on first use, and refit it when the annotations change.

    Args:
        opener: Opens the annotated images.
        options: Keyword arguments of ``FewShotDetector``.

    Attributes:
        fingerprint: Changes with anything but the annotations that affects the detections.
    """

    def __init__(self, opener: Opener, **options: Any) -> None:
        self._opener, self._options = opener, options
        model = options.get('model', 'default')
        cfg, weights = resolve_model(model, options.get('weights'), is_few_shot=True)
        self.default_threshold = get_default_threshold(cfg, read_weights(weights)[1])
        self.model_name = weights.stem
        settings = [options.get(name) for name in ('bands', 'tile_size', 'tile_overlap')]
        self.fingerprint = ascii((__version__, cfg.model, get_file_signature(weights), settings))
        self._detector: FewShotDetector | None = None
        self._support: tuple[AnnotationSet, SupportSet] | None = None
        self._fitted: tuple[AnnotationSet, bool] | None = None
        self._full_view_count = 0

    def get_detector(self, annotations: AnnotationSet, is_preview: bool = False) -> FewShotDetector:
        """Return the detector for ``annotations``. A preview encodes one crop of each example."""
        if self._support is None or self._support[0] != annotations:
            bands = self._options.get('bands')
            support_set = extract_support_set(annotations, 'the annotations', bands, self._opener)
            self._support = annotations, support_set
        if self._detector is None:
            self._detector = FewShotDetector(self._support[1], score_thr=MIN_SCORE, **self._options)
            self._detector.cache_features = True
            self._full_view_count = getattr(self._detector.model, 'views', 0)
        if self._fitted != (annotations, is_preview):
            if isinstance(model := self._detector.model, SimilarityFCOS):
                model.views = 1 if is_preview else self._full_view_count
            self._detector.set_examples(self._support[1])
            self._fitted = annotations, is_preview
        return self._detector

    def encode_support(self, annotations: AnnotationSet, should_cancel: Callable[[], bool]) -> bool:
        """Encode and cache the support crops, which is the slow part of a fit.

        Returns:
            False if ``should_cancel()`` became true. The crops encoded so far stay cached.
        """
        model = self.get_detector(annotations).model
        return not isinstance(model, SimilarityFCOS) or model.encode_support(should_cancel)
