"""The part of a survey that does not depend on detections, computed once for all edits."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from mmfsuav.fileio.images import Bands, Raster
from mmfsuav.inference import TileCallback
from mmfsuav.structures import Box
from mmfsuav.survey.association_config import AssociationConfig
from mmfsuav.survey.file_result import FileResult
from mmfsuav.survey.runner import SurveyRunner


@dataclass
class _NullDetector:
    """A ``DetectorProtocol`` that detects nothing."""

    bands: Bands
    class_names: tuple[str, ...] = ()
    sources: tuple[Path, ...] = ()
    fingerprint: str = ''

    @property
    def score_thresholds(self) -> dict[str, float]:
        return {}

    def predict_raster(self, raster: Raster, callback: TileCallback | None = None) -> list[Box]:
        return []

    predict_frame = predict_raster


class SurveyGeometry:
    """Cache the inputs' sizes, frames, georeferences, keypoint matches and camera motions."""

    def __init__(
        self, inputs: Sequence[Path], frame_step: int, association: AssociationConfig, bands: Bands
    ) -> None:
        self._inputs, self._frame_step = inputs, frame_step
        self._association, self._bands = association, bands
        self._cached: tuple[Mapping[Path, str], dict[Path, FileResult]] | None = None
        self._lock = threading.Lock()
        self._create_runner(inputs)  # Validates the arguments.

    def get_file_results(self, file_versions: Mapping[Path, str]) -> dict[Path, FileResult]:
        """Return a result without boxes for each input. Rescan if ``file_versions`` changed."""
        with self._lock:
            if self._cached is None or self._cached[0] != file_versions:
                existing = [path for path in self._inputs if path.exists()]
                detector = _NullDetector(self._bands)
                files = self._create_runner(existing).detect_files(detector) if existing else {}
                for path in sorted(set(self._inputs).difference(existing)):
                    files[path] = FileResult([], f'{path}: the file is missing')
                self._cached = file_versions, files
            return dict(self._cached[1])

    def _create_runner(self, inputs: Sequence[Path]) -> SurveyRunner:
        return SurveyRunner(inputs, frame_step=self._frame_step, association=self._association)
