"""Deciding which images, classes and boxes of a result are compared with the ground truth."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from mmfsuav.evaluation.average_precision import find_best_overlap
from mmfsuav.fileio.annotations.image_matching import pair_images
from mmfsuav.fileio.annotations.support_set import parse_reserved_name
from mmfsuav.fileio.images.loader import may_be_georeferenced
from mmfsuav.structures import (
    AnnotatedImage,
    AnnotationSet,
    Box,
    normalize_class_name,
    to_xyxy_array,
)

type ImagePair = tuple[AnnotatedImage, AnnotatedImage]  # detections and ground truth


class Alignment(NamedTuple):
    """The classes and image pairs to evaluate, and a note for each assumption or exclusion."""

    classes: tuple[str, ...]
    pairs: list[ImagePair]
    notes: list[str]


def align_result(
    result: AnnotationSet,
    truth: AnnotationSet,
    iou_threshold: float,
    truth_image_root: Path | None = None,
    is_truth_layer: bool = False,
) -> Alignment:
    """Pair the images of ``result`` and ``truth``, and exclude the user's own annotations.

    A file that cannot list an empty image or class is assumed to cover those of the other file.

    Args:
        result: The detections.
        truth: The ground truth.
        iou_threshold: The minimum IoU at which a user's annotation excludes a ground-truth box.
        truth_image_root: The ``image_root`` that ``truth`` was read with.
        is_truth_layer: Whether ``truth`` is a vector layer, which covers only georeferenced images
            at ``truth_image_root``.
    """
    empty_truth_images, empty_result_images = [], []
    if truth.omits_empty_images:
        empty_truth_images = [
            image
            for image in _list_unmatched(result.images, truth.images)
            if not is_truth_layer or _is_covered_by_layer(image.path, truth_image_root)
        ]
    if result.omits_empty_images:
        empty_result_images = _list_unmatched(truth.images, result.images)
    result_images = [*result.images, *empty_result_images]
    truth_images = [*truth.images, *empty_truth_images]
    pairs = pair_images(result_images, truth_images)

    class_keys = set(map(normalize_class_name, result.classes))
    missing_classes = [
        name
        for name in truth.classes
        if normalize_class_name(name) not in class_keys and not parse_reserved_name(name)
    ]
    # If the two files share no class, their names differ, which the caller reports as an error.
    shares_class = not class_keys or class_keys & set(map(normalize_class_name, truth.classes))
    undetected_classes = missing_classes if result.omits_empty_classes and shares_class else []

    is_own_result = result.result_info is not None
    user_box_count = sum(
        _is_user_annotation(box, is_own_result) for image, _ in pairs for box in image.boxes
    )
    pairs = [_exclude_user_annotations(pair, is_own_result, iou_threshold) for pair in pairs]
    findings = {
        'Images without a row in the ground truth, taken as empty': len(empty_truth_images),
        'Images without a row in the result, taken as searched': len(empty_result_images),
        'Images without ground truth, excluded': len(result_images) - len(pairs),
        'Images without a result, excluded': max(len(truth_images) - len(pairs), 0),
        'Classes without a row in the result, taken as searched': ', '.join(undetected_classes),
        'Classes that the result lacks, excluded': (
            '' if undetected_classes else ', '.join(missing_classes)
        ),
        'Your own annotations in the result, excluded with their objects': user_box_count,
    }
    notes = [f'{description}: {value}' for description, value in findings.items() if value]
    return Alignment((*result.classes, *undetected_classes), pairs, notes)


def _list_unmatched(
    images: list[AnnotatedImage], other_images: list[AnnotatedImage]
) -> list[AnnotatedImage]:
    """Return the ``images`` that have no match in ``other_images``, without their boxes."""
    matched = {(image.path, image.frame) for image, _ in pair_images(images, other_images)}
    return [
        image._replace(boxes=()) for image in images if (image.path, image.frame) not in matched
    ]


def _is_covered_by_layer(image_path: Path, image_root: Path | None) -> bool:
    is_in_root = image_root is None or image_path.resolve().is_relative_to(image_root.resolve())
    return is_in_root and may_be_georeferenced(image_path)


def _is_user_annotation(box: Box, is_own_result: bool) -> bool:
    """In a result of mmfsuav, a box without a score was drawn when the file was edited."""
    return box.is_target and (box.marked or (is_own_result and box.score is None))


def _exclude_user_annotations(
    pair: ImagePair, is_own_result: bool, iou_threshold: float
) -> ImagePair:
    """Drop the user's boxes from the result, and ignore the ground-truth box that each matches."""
    result_image, truth_image = pair
    user_boxes = [box for box in result_image.boxes if _is_user_annotation(box, is_own_result)]
    if not user_boxes:
        return pair
    gt_boxes = list(truth_image.boxes)
    for key in {normalize_class_name(box.name) for box in user_boxes}:
        gt_indices = [
            index
            for index, box in enumerate(gt_boxes)
            if box.is_target and normalize_class_name(box.name) == key
        ]
        ious, best_indices = find_best_overlap(
            to_xyxy_array(box for box in user_boxes if normalize_class_name(box.name) == key),
            to_xyxy_array(gt_boxes[index] for index in gt_indices),
            'iou',
        )
        for index in np.array(gt_indices, int)[best_indices[(ious >= iou_threshold) & (ious > 0)]]:
            gt_boxes[index] = gt_boxes[index]._replace(ignored=True)
    detections = tuple(b for b in result_image.boxes if not _is_user_annotation(b, is_own_result))
    return result_image._replace(boxes=detections), truth_image._replace(boxes=tuple(gt_boxes))
