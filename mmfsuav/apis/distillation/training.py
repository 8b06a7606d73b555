"""Train a small student detector on the pseudo-labels of a few-shot teacher."""

import math
import multiprocessing
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from mmengine.config import Config
from mmengine.runner import Runner

from mmfsuav.apis.detector import Detector, PathLike, to_path_list
from mmfsuav.apis.distillation.pseudo_labels import (
    PseudoLabelSplit,
    PseudoLabelWriter,
    sample_tile_locations,
)
from mmfsuav.apis.distillation.student_spec import (
    HELD_OUT_FILE,
    TEACH_LAYOUT,
    TRAIN_FILE,
    WEIGHTS_FILE,
    StudentSpec,
)
from mmfsuav.apis.evaluation import Scores, evaluate_image_pairs
from mmfsuav.apis.few_shot_detector import FewShotDetector
from mmfsuav.datasets import ModelLabelledImages
from mmfsuav.errors import InputError
from mmfsuav.fileio.annotations import write_coco
from mmfsuav.fileio.annotations.support_loader import SupportSource
from mmfsuav.fileio.images import Raster
from mmfsuav.fileio.output_manifest import check_output_directory, open_output_directory
from mmfsuav.inference import TileCallback
from mmfsuav.stack.checkpoints import load_checkpoint, save_weights
from mmfsuav.structures import Boxes
from mmfsuav.structures.annotations import AnnotatedImage, AnnotationSet, sample_evenly
from mmfsuav.survey.inputs import find_inputs

DEFAULT_STEPS = 1500
_LABELED_PIXELS_PER_STEP = 32_000  # at the student's scale
_MAX_LABELING_FRACTION, _MIN_TRAINING_FRACTION = 0.45, 0.3  # of `minutes`
# Pseudo-label scores are shifted so that the teacher's threshold becomes this score.
_PSEUDO_LABEL_THRESHOLD = 0.5
_MIN_STUDENT_SCORE = 0.05
_MAX_CALIBRATION_TILES = 24
_MIN_UPSCALE = 1.15


class DistillationResult(NamedTuple):
    """The summary of a ``teach`` run.

    Attributes:
        train_tile_count: The number of tiles that the student was trained on.
        score_thr: The threshold at which the student's count equals the teacher's.
        agreement: The student's scores against the teacher on the held-out tiles, or None if the
            teacher detected nothing in them.
    """

    train_tile_count: int
    score_thr: float
    agreement: Scores | None


def teach(
    images: PathLike | Iterable[PathLike],
    examples: SupportSource,
    out: PathLike,
    *,
    steps: int | None = None,
    minutes: float | None = None,
    overwrite: bool = False,
    status_callback: Callable[[str], object] = lambda status: None,
    **options: Any,
) -> DistillationResult:
    """Write the directory ``out``, which can then be passed as the ``model`` of a ``Detector``.

    Args:
        images: Images, videos or directories of them, like those that the student will process.
        examples: The teacher's examples; see ``FewShotDetector.set_examples``.
        out: The output directory.
        steps: The number of training iterations, by default 1500. The number of labeled pixels is
            proportional to it, so the result does not depend on the machine's speed or load.
        minutes: A wall-clock budget for labeling and training together, in place of ``steps``.
        overwrite: Whether to replace files of the same name that ``teach`` did not write.
        status_callback: Receives a message at the start of each stage.
        options: Keyword arguments of the teacher, a ``FewShotDetector``. Its ``score_thr`` decides
            which detections the student learns as objects.
    """
    budget = _Budget(steps, minutes)
    inputs, output_directory = find_inputs(to_path_list(images)), Path(out).expanduser()
    teacher = FewShotDetector(examples, **options)
    check_output_directory(output_directory, [*inputs, *teacher.sources], overwrite, TEACH_LAYOUT)

    with open_output_directory(output_directory, TEACH_LAYOUT, overwrite) as directory:
        status_callback('Labeling the images')
        spec, split = _write_dataset(teacher, inputs, budget, directory)
        cfg = spec.build_config(directory)
        status_callback(f'Training for {budget.configure_training(cfg)}')
        state_dict, weights = _train_student(cfg), directory / WEIGHTS_FILE
        meta = dict(dataset_meta=dict(classes=spec.class_names))
        save_weights(str(weights), state_dict, meta)

        cfg, device = spec.build_config(directory, resize=False), str(teacher.device)
        student = Detector(cfg, weights, score_thr=_MIN_STUDENT_SCORE, device=device)
        calibration_tiles = sample_evenly(split.train, _MAX_CALIBRATION_TILES)
        score_thr = _calibrate_threshold(student, calibration_tiles)
        save_weights(str(weights), state_dict, dict(meta, score_thr=score_thr))
        agreement = _evaluate_agreement(student, split.held_out, score_thr)
    return DistillationResult(len(split.train), score_thr, agreement)


class _Budget:
    """Divides ``steps``, or ``minutes`` from now, between labeling and training."""

    def __init__(self, steps: int | None, minutes: float | None) -> None:
        if steps is not None and minutes is not None:
            raise InputError(f'pass steps or minutes, not both; got {steps=}, {minutes=}')
        if steps is not None and not (isinstance(steps, int) and steps > 0):
            raise InputError(f'steps must be a positive integer, got {steps!r}')
        if minutes is not None and not 0 < minutes < math.inf:
            raise InputError(f'minutes must be positive and finite, got {minutes}')
        self.steps, self.seconds = steps or DEFAULT_STEPS, minutes and 60 * minutes
        self.start_time = time.monotonic()

    def is_labeling_finished(self, pixel_count: int) -> bool:
        if self.seconds is None:
            return pixel_count >= _LABELED_PIXELS_PER_STEP * self.steps
        return time.monotonic() - self.start_time > _MAX_LABELING_FRACTION * self.seconds

    def configure_training(self, cfg: Config) -> str:
        """Set the training loop's budget in ``cfg``, and return it as text."""
        if self.seconds is None:
            cfg.train_cfg.update(minutes=None, max_iters=self.steps)
            return f'{self.steps} steps'
        remaining = self.start_time + self.seconds - time.monotonic()
        seconds = max(remaining, _MIN_TRAINING_FRACTION * self.seconds)
        cfg.train_cfg.minutes = seconds / 60
        return f'{seconds:.0f} s'


def _write_dataset(
    teacher: FewShotDetector, inputs: Sequence[Path], budget: _Budget, directory: Path
) -> tuple[StudentSpec, PseudoLabelSplit]:
    """Write the pseudo-labeled tiles, their COCO files and the student's spec in ``directory``."""
    support_set, bands = teacher.examples, teacher.bands
    annotations = [box for image in support_set.images for box in image.boxes if box.is_target]
    spec = StudentSpec.from_box_sizes(teacher.class_names, annotations)
    predict = partial(_predict_pseudo_labels, teacher)
    writer = PseudoLabelWriter(predict, support_set, spec.scale, bands, directory / 'images')
    locations = sample_tile_locations(inputs, spec.scale, bands)
    split = writer.write_tiles(locations, budget.is_labeling_finished)

    # Users tend to annotate large instances, so the scale is chosen again with the detections.
    confident_boxes = (box for tile in split.train for box in _drop_low_scores(tile).boxes)
    detections = [box.scale_by(1 / spec.scale) for box in confident_boxes]
    refined_spec = StudentSpec.from_box_sizes(spec.class_names, annotations + detections)
    if refined_spec.scale > _MIN_UPSCALE * spec.scale:
        spec, split = refined_spec, split.upscale_images(refined_spec.scale / spec.scale)
    write_coco(directory / TRAIN_FILE, AnnotationSet(spec.class_names, split.train))
    write_coco(directory / HELD_OUT_FILE, AnnotationSet(spec.class_names, split.held_out))
    spec.save(directory)
    return spec, split


def _predict_pseudo_labels(teacher: Detector, raster: Raster) -> Boxes:
    """Run ``teacher``, shifting each class's logits so that its threshold becomes 0.5."""
    thresholds = np.clip([teacher.score_thresholds[n] for n in teacher.class_names], 0.01, 0.99)
    min_scores = _multiply_odds(ModelLabelledImages.min_score, thresholds)
    min_score_by_name = dict(zip(teacher.class_names, min_scores.tolist(), strict=True))
    boxes = teacher.predict_raster(raster, TileCallback(), score_thresholds=min_score_by_name)
    return replace(boxes, scores=_multiply_odds(boxes.scores, 1 - thresholds[boxes.labels]))


def _multiply_odds(first: Any, second: Any) -> Any:
    """Return ``sigmoid(logit(first) + logit(second))``, also where ``first`` is 0 or 1."""
    return first * second / (first * second + (1 - first) * (1 - second))


def _train_student(cfg: Config) -> dict[str, Any]:
    """Train ``cfg.model`` from ``cfg.load_from``, and return its state dict on the CPU."""
    initial_weights = load_checkpoint(cfg.pop('load_from'))['state_dict']
    cfg.update(visualizer=None, randomness=dict(seed=0), log_level='ERROR')
    cfg.default_hooks.checkpoint = None
    # The runner would otherwise change this process's start method.
    cfg.env_cfg.mp_cfg.mp_start_method = multiprocessing.get_start_method()
    with tempfile.TemporaryDirectory() as work_dir:
        cfg.update(work_dir=work_dir, experiment_name=Path(work_dir).name)
        runner = Runner.from_cfg(cfg)
        runner.model.init_weights()
        # The runner's loader would log the checkpoint's unused keys and the new classifier's shape.
        keys = (key for key in runner.model.state_dict() if '_cls' not in key)
        runner.model.load_state_dict({key: initial_weights[key] for key in keys}, strict=False)
        model = runner.train()
    return {key: tensor.cpu() for key, tensor in model.state_dict().items()}


def _calibrate_threshold(student: Detector, tiles: Sequence[AnnotatedImage]) -> float:
    """Return the threshold at which ``student`` detects as many objects as ``tiles`` have."""
    expected_count = sum(len(_drop_low_scores(tile).boxes) for tile in tiles)
    tile_scores = (student(tile.path).scores for tile in tiles)
    scores = np.sort(np.concatenate([[_MIN_STUDENT_SCORE], *tile_scores]))
    last_rejected = max(len(scores) - expected_count - 1, 0)
    return round(float(scores[last_rejected : last_rejected + 2].mean()), 3)


def _evaluate_agreement(
    student: Detector, tiles: Sequence[AnnotatedImage], score_thr: float
) -> Scores | None:
    pairs = [(t._replace(boxes=tuple(student(t.path))), _drop_low_scores(t)) for t in tiles]
    if not any(ground_truth.boxes for _, ground_truth in pairs):
        return None
    class_scores = evaluate_image_pairs(student.class_names, pairs, score_thr=score_thr)
    return Scores(class_scores, len(pairs), [])


def _drop_low_scores(tile: AnnotatedImage) -> AnnotatedImage:
    boxes = (box for box in tile.boxes if (box.score or 0) >= _PSEUDO_LABEL_THRESHOLD)
    return tile._replace(boxes=tuple(boxes))
