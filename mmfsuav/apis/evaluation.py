"""Evaluating a result file against ground truth."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

import numpy as np
from terminaltables import AsciiTable

from mmfsuav.errors import InputError
from mmfsuav.evaluation.average_precision import (
    Matches,
    check_ap_mode,
    compute_ap,
    compute_pr_curve,
    concatenate_matches,
    format_ap_name,
    match_detections,
)
from mmfsuav.evaluation.result_alignment import ImagePair, align_result
from mmfsuav.fileio.annotations import read_labels
from mmfsuav.fileio.annotations.loader import TABLE_SUFFIXES
from mmfsuav.fileio.output_manifest import check_output, open_output_file
from mmfsuav.structures import DONT_CARE, AnnotationSet, normalize_class_name, to_xyxy_array
from mmfsuav.structures.annotations import MIN_LABEL_SCORE, ResultInfo
from mmfsuav.visualization.pr_curves import plot_curves

# A result with a threshold of at most this, mmdet's default for tests, is meant for computing AP.
_MAX_AP_SCORE_THRESHOLD = 0.05


class ClassScore(NamedTuple):
    """The metrics of one class. Only ``ap`` and ``matches`` include scores below ``score_thr``.

    Attributes:
        objects: The number of ground-truth boxes.
        found: The number of detections.
        count_error: The sum of the images' absolute count errors, divided by ``objects``.
    """

    objects: int
    found: int
    precision: float
    recall: float
    count_error: float
    ap: float
    matches: Matches
    score_thr: float


@dataclass(frozen=True)
class Scores:
    """The metrics of a result.

    Attributes:
        classes: The metrics of each class.
        images: The number of images that were evaluated.
        notes: What was assumed or excluded, and whether AP is truncated.
        mode, iou_threshold: How AP was computed.
    """

    classes: dict[str, ClassScore]
    images: int
    notes: list[str]
    mode: str = 'area'
    iou_threshold: float = 0.5

    @property
    def mean_ap(self) -> float:
        """The mean AP of the classes that have ground truth."""
        return mean(score.ap for score in self.classes.values() if score.objects)

    def table(self) -> str:
        """Return the metrics as a text table, in percent."""
        ap_name = format_ap_name(self.iou_threshold, self.mode)
        rows = [['class', 'objects', 'found', 'precision', 'recall', 'count error', ap_name]]
        for name, score in self.classes.items():
            fractions = score.precision, score.recall, score.count_error, score.ap
            cells = ('-' if math.isnan(value) else f'{100 * value:.1f}' for value in fractions)
            rows.append([name, str(score.objects), str(score.found), *cells])
        rows.append(['mean', *[''] * 5, f'{100 * self.mean_ap:.1f}'])
        return str(AsciiTable(rows).table)

    def format_thresholds(self) -> str:
        """Return the scores from which detections were counted, as text."""
        return _format_thresholds({name: score.score_thr for name, score in self.classes.items()})

    def plot(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Plot each class's precision against its recall.

        Args:
            path: The file to write: .png, .jpg, .pdf or .svg.
            overwrite: Whether to replace a file that mmfsuav did not write.
        """
        ap_name = format_ap_name(self.iou_threshold, self.mode)
        curves = {
            f'{name}: {ap_name} {100 * score.ap:.1f}': compute_pr_curve(score.matches)[::-1]
            for name, score in self.classes.items()
            if score.objects
        }
        check_output(Path(path), ('.png', '.jpg', '.pdf', '.svg'), (), overwrite)
        with open_output_file(Path(path), is_visualization=True) as temporary_path:
            plot_curves(curves, temporary_path, xlabel='recall', ylabel='precision', xlim=(0, 1.01))


def evaluate(
    result: str | os.PathLike[str],
    truth: str | os.PathLike[str],
    *,
    image_root: str | os.PathLike[str] | None = None,
    mode: str = 'area',
    score_thr: float | None = None,
    iou_threshold: float = 0.5,
    **reader_options: Any,
) -> Scores:
    """Evaluate the classes of ``result`` on the images that ``truth`` covers too.

    Args:
        result: A file from ``mmfsuav detect``, or detections in any annotation format. The user's
            own annotations in it are excluded. In another tool's file, a box without a score has
            a score of 1.
        truth: The ground truth, in any annotation format.
        image_root: The directory that the image names in ``truth`` are relative to.
        mode: ``area`` under the precision-recall curve, or VOC 2007's ``11points``.
        score_thr: The minimum score for every metric but AP. By default it is the threshold that
            ``result`` was written with; or the model's own, if that one is at most 0.05; or 0.5,
            if ``result`` records none.
        iou_threshold: The minimum IoU of a true positive.
        reader_options: Further keyword arguments of ``read_labels``, for ``truth``.

    Raises:
        InputError: If the two files have no image or class in common.
    """
    check_ap_mode(mode)
    if not 0 < iou_threshold <= 1:
        raise InputError(f'iou_threshold must be above 0 and at most 1; got {iou_threshold}')
    root = None if image_root is None else Path(image_root)
    detections = read_labels(Path(result), min_score=-math.inf)
    image_paths = list(dict.fromkeys(image.path for image in detections.images))
    ground_truth = read_labels(Path(truth), root, image_paths, **reader_options)
    is_table = Path(truth).suffix.lower() in TABLE_SUFFIXES
    classes, pairs, notes = align_result(
        detections, ground_truth, iou_threshold, root, is_truth_layer=not is_table
    )
    if not pairs:
        raise InputError(f'{truth}: annotates none of the images in {result}')
    thresholds, threshold_notes = _select_thresholds(result, detections, classes, score_thr)
    class_scores = evaluate_image_pairs(classes, pairs, thresholds, mode, iou_threshold)
    if not any(score.objects for score in class_scores.values()):
        raise InputError(
            f'{truth}: has no {" or ".join(classes) or "object"} in these images, other than your '
            f'own annotations in {result}. Its classes are: {", ".join(ground_truth.classes)}'
        )
    return Scores(class_scores, len(pairs), notes + threshold_notes, mode, iou_threshold)


def evaluate_image_pairs(
    classes: Sequence[str],
    pairs: list[ImagePair],
    score_thr: float | Mapping[str, float],
    mode: str = 'area',
    iou_threshold: float = 0.5,
) -> dict[str, ClassScore]:
    """Return the metrics of each of ``classes``.

    Args:
        classes: The class names, as the detections spell them.
        pairs: The detections and the ground truth of each image.
        score_thr: The minimum score for every metric but AP, for all classes or for each.
        mode, iou_threshold: As for ``evaluate``.
    """
    thresholds = score_thr if isinstance(score_thr, Mapping) else dict.fromkeys(classes, score_thr)
    return {
        name: _evaluate_class(name, pairs, thresholds[name], mode, iou_threshold)
        for name in classes
    }


def _select_thresholds(
    path: str | os.PathLike[str],
    result: AnnotationSet,
    classes: Sequence[str],
    requested_threshold: float | None,
) -> tuple[dict[str, float], list[str]]:
    """Return the score from which each class is counted, and notes on what that excludes."""
    info = result.result_info or ResultInfo({})
    stored = {normalize_class_name(name): value for name, value in info.score_thresholds.items()}
    recorded = {
        name: stored[key] for name in classes if (key := normalize_class_name(name)) in stored
    }
    truncating = {
        name: value for name, value in recorded.items() if value > _MAX_AP_SCORE_THRESHOLD
    }
    notes = []
    if truncating:
        notes.append(
            f'AP is truncated: the result has no detections below a score of '
            f'{_format_thresholds(truncating)}. For the full AP, run detect with --score-thr 0.02'
        )
    if requested_threshold is not None:
        return dict.fromkeys(classes, requested_threshold), notes

    default_threshold = info.default_score_threshold or MIN_LABEL_SCORE
    unrecorded_scores = [
        box.score
        for image in result.images
        for box in image.boxes
        if box.score is not None and box.name not in recorded
    ]
    if (max_score := max(unrecorded_scores, default=0)) > 1:
        raise InputError(
            f'{path}: its scores reach {max_score:g}, so they are not probabilities. Pass '
            '--score-thr with the minimum score to count'
        )
    if uncounted := sum(score < default_threshold for score in unrecorded_scores):
        notes.append(
            f'The result records no threshold. Detections below {default_threshold:g}, which only '
            f'AP includes unless you pass --score-thr: {uncounted}'
        )
    return {name: truncating.get(name, default_threshold) for name in classes}, notes


def _format_thresholds(thresholds: Mapping[str, float]) -> str:
    if len(values := set(thresholds.values())) == 1:
        return f'{values.pop():g}'
    return ', '.join(f'{value:g} for {name}' for name, value in thresholds.items())


def _evaluate_class(
    class_name: str, pairs: list[ImagePair], score_thr: float, mode: str, iou_threshold: float
) -> ClassScore:
    class_key, image_matches = normalize_class_name(class_name), []
    for result_image, truth_image in pairs:
        boxes = [box for box in result_image.boxes if box.name == class_name and not box.ignored]
        gt_boxes = [
            box
            for box in truth_image.boxes
            if normalize_class_name(box.name) == class_key or box.name == DONT_CARE
        ]
        image_matches.append(
            match_detections(
                to_xyxy_array(boxes),
                np.array([1.0 if box.score is None else box.score for box in boxes]),
                to_xyxy_array(box for box in gt_boxes if not box.ignored),
                to_xyxy_array(box for box in gt_boxes if box.ignored),
                iou_threshold,
            )
        )
    # Tables and layers round scores to four decimals, which may put one just below the threshold.
    min_score = min(score_thr, round(score_thr, 4))
    count_error = sum(abs((m.scores >= min_score).sum() - len(m.gt_sizes)) for m in image_matches)
    matches = concatenate_matches(image_matches)
    is_true_positive = matches.is_true_positive[matches.scores >= min_score]
    gt_count, tp_count = len(matches.gt_sizes), is_true_positive.sum()
    return ClassScore(
        objects=gt_count,
        found=len(is_true_positive),
        precision=_divide_or_nan(tp_count, len(is_true_positive)),
        recall=_divide_or_nan(tp_count, gt_count),
        count_error=_divide_or_nan(count_error, gt_count),
        ap=compute_ap(matches, mode),
        matches=matches,
        score_thr=score_thr,
    )


def _divide_or_nan(numerator: float, denominator: int) -> float:
    return float(numerator / denominator) if denominator else math.nan
