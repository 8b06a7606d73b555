"""Run any mmdet detector on images of any size."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.config import Config

from mmfsuav.apis.detections import Detections
from mmfsuav.apis.model_loading import (
    get_class_names,
    get_default_threshold,
    get_test_dataset_config,
    load_model,
    resolve_model,
)
from mmfsuav.errors import InputError, format_unknown_class
from mmfsuav.fileio.images import ArrayRaster, Bands, Raster, open_image
from mmfsuav.fileio.results.survey_result import SurveyResult
from mmfsuav.inference import TileCallback, TilingConfig
from mmfsuav.inference.pipeline_predictor import build_predictor
from mmfsuav.models.common.few_shot_detector import BaseFewShotDetector
from mmfsuav.structures import Boxes
from mmfsuav.structures.annotations import normalize_class_name
from mmfsuav.survey.association_config import AssociationConfig, Numbers
from mmfsuav.survey.runner import SurveyRunner
from mmfsuav.survey.tracking import LOW_SCORE_RATIO
from mmfsuav.utils.devices import get_default_device
from mmfsuav.utils.files import get_file_signature
from mmfsuav.version import __version__

type PathLike = str | os.PathLike[str]
type ScoreThreshold = float | Mapping[str, float] | None

_OTHER_CLASSES = '*'


class Detector:
    """A trained detector of fixed classes. Call it on one image, or use ``survey`` for many.

    Args:
        model: An mmdet config or its file, or a directory from ``mmfsuav teach``.
        weights: A checkpoint, or a directory from ``mmfsuav export``. Required for a config.
        score_thr: The minimum detection score, or a mapping from class names to minimum scores in
            which '*' matches the other classes. Defaults to the checkpoint's threshold, or else
            0.3, or the config's if that is higher.
        device: The torch device. Defaults to a GPU if one is available.
        tile_size: The tile size in image pixels, or 0 to disable tiling. Defaults to the model's.
        tile_overlap: The minimum tile overlap in image pixels.
        bands: One band, or the red, green and blue bands, numbered from 1.

    Attributes:
        class_names: The name of each label.
        score_thresholds: The minimum score for each class name.
        cache_features: Whether to cache backbone features during surveys too, for a caller that
            reruns them with other examples. A call on one image always caches them.
    """

    def __init__(
        self,
        model: PathLike | Config,
        weights: PathLike | None = None,
        *,
        score_thr: ScoreThreshold = None,
        device: str | None = None,
        tile_size: int | None = None,
        tile_overlap: int | None = None,
        bands: Bands = None,
    ) -> None:
        cfg, self.checkpoint = resolve_model(model, weights)
        self.tiling, self.bands = TilingConfig(tile_size, tile_overlap), bands
        self.tiling.validate_sizes()
        self.cache_features = False
        self.device = _resolve_device(device)
        requested_thresholds = _parse_thresholds(score_thr)
        self.model, meta = load_model(cfg, self.checkpoint, self.device)
        self.model.checks_weight_changes = False
        pipeline = get_test_dataset_config(cfg).pipeline
        self.predictor = build_predictor(self.model, pipeline)

        self.default_score_thr = get_default_threshold(cfg, meta)
        self._thresholds = {_OTHER_CLASSES: self.default_score_thr} | requested_thresholds
        self._settings = [__version__, cfg.model, pipeline, self.tiling, bands, self._thresholds]
        self._settings.append(get_file_signature(self.checkpoint))
        self._initialize_classes(cfg, meta)

    @property
    def sources(self) -> tuple[Path, ...]:
        """The detector's input files, which no output may replace."""
        return (self.checkpoint,)

    @property
    def fingerprint(self) -> str:
        """A hash of everything but the image that determines the detections; the resume key."""
        has_supports = isinstance(self.model, BaseFewShotDetector)
        settings = self._settings, has_supports and self.model.compute_support_digest()
        return hashlib.sha256(ascii(settings).encode()).hexdigest()

    def __call__(self, image: PathLike | np.ndarray) -> Detections:
        """Detect objects in ``image``: a path, or a gray, BGR or BGRA array as OpenCV reads it."""
        if isinstance(image, np.ndarray):
            return self.predict_raster(ArrayRaster(image, self.bands))
        with open_image(Path(image).expanduser(), self.bands) as raster:
            return self.predict_raster(raster)

    def survey(
        self,
        inputs: PathLike | Iterable[PathLike],
        out: PathLike | Iterable[PathLike] = (),
        *,
        report: PathLike | None = None,
        show_dir: PathLike | None = None,
        frame_step: int = 1,
        link: bool = True,
        height: float | None = None,
        pitch: float | None = None,
        fov: float | None = None,
        lines: Numbers = (),
        zones: Numbers = (),
        progress: bool = False,
        overwrite: bool = False,
    ) -> SurveyResult:
        """Detect objects in images, videos and directories, as ``mmfsuav detect`` does.

        The arguments are those of the command; ``progress`` shows progress bars.
        """
        runner = SurveyRunner(
            to_path_list(inputs),
            to_path_list(out),
            None if report is None else Path(report).expanduser(),
            None if show_dir is None else Path(show_dir).expanduser(),
            frame_step,
            overwrite,
            (),
            AssociationConfig.from_options(link, height, lines, zones, pitch=pitch, fov=fov),
        )
        return runner.run(self, progress)

    @torch.no_grad()
    def predict_raster(
        self,
        raster: Raster,
        callback: TileCallback | None = None,
        *,
        score_thresholds: Mapping[str, float] | None = None,
    ) -> Detections:
        """Detect objects in ``raster``.

        Args:
            raster: The image.
            callback: Reports progress, and loads or saves tile results. Backbone features are
                cached only if it is None or ``cache_features`` is set.
            score_thresholds: A minimum score for every class name, for this call only.

        Returns:
            The detections in order of descending score.
        """
        thresholds = score_thresholds or self.score_thresholds
        min_scores = np.array([thresholds[name] for name in self.class_names])
        boxes = self.predictor.predict_raster(
            raster,
            score_thr=float(min_scores.min()),
            tiling=self.tiling,
            callback=callback,
            use_cache=self.cache_features or callback is None,
        )
        if (max_label := boxes.labels.max(initial=0)) >= len(self.class_names):
            raise InputError(
                f'the model predicted label {max_label}, but its only class names are '
                f'{self.class_names}; list every class in test_dataloader.dataset.metainfo.classes'
            )
        boxes = self._apply_annotations(boxes, raster)
        boxes = boxes[boxes.marked | (boxes.scores >= min_scores[boxes.labels])]
        boxes = boxes[np.argsort(-boxes.scores, kind='stable')]
        return Detections(*boxes.to_arrays(), self.class_names, self.bands)

    def predict_frame(self, raster: Raster, callback: TileCallback) -> Detections:
        """Detect objects in a video frame, from ``LOW_SCORE_RATIO`` times each class's threshold.

        The tracker uses the low-score boxes to continue its tracks.
        """
        thresholds = {name: LOW_SCORE_RATIO * thr for name, thr in self.score_thresholds.items()}
        return self.predict_raster(raster, callback, score_thresholds=thresholds)

    def _apply_annotations(self, detections: Boxes, raster: Raster) -> Boxes:
        return detections

    def _initialize_classes(self, cfg: Config, meta: dict[str, Any]) -> None:
        self._set_class_names(getattr(self.model, 'class_names', ()) or get_class_names(cfg, meta))

    def _set_class_names(self, class_names: tuple[str, ...]) -> None:
        keys = {name: normalize_class_name(name) for name in class_names}
        if unknown := self._thresholds.keys() - {*keys.values(), _OTHER_CLASSES}:
            raise InputError(f'score_thr: {format_unknown_class(min(unknown), class_names)}')
        self.class_names, default = class_names, self._thresholds[_OTHER_CLASSES]
        self.score_thresholds = {name: self._thresholds.get(keys[name], default) for name in keys}


def to_path_list(paths: PathLike | Iterable[PathLike]) -> list[Path]:
    """Convert one path or several to a list, expanding ``~``."""
    paths = [paths] if isinstance(paths, str | os.PathLike) else paths
    return [Path(path).expanduser() for path in paths]


def _parse_thresholds(score_thr: ScoreThreshold) -> dict[str, float]:
    """Return the thresholds by normalized class name."""
    if score_thr is None:
        return {}
    thresholds = score_thr if isinstance(score_thr, Mapping) else {_OTHER_CLASSES: score_thr}
    for value in thresholds.values():
        if not 0 <= value <= 1:
            raise InputError(f'score_thr must be from 0 to 1, got {value}')
    return {normalize_class_name(name): value for name, value in thresholds.items()}


def _resolve_device(name: str | None) -> torch.device:
    try:
        return torch.zeros(1, device=name or get_default_device()).device
    except (RuntimeError, AssertionError) as error:
        raise InputError(f'device {name!r} is not available; pass --device cpu') from error
