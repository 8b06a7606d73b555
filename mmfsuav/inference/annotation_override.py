"""Override a model's detections with the user's annotations of the same image."""

import numpy as np

from mmfsuav.fileio.annotations.support_set import (
    COMPLETE_AREA,
    SupportImage,
    SupportSet,
    get_negative_names,
)
from mmfsuav.fileio.images import Raster
from mmfsuav.structures import Boxes, to_xyxy_array
from mmfsuav.structures.boxes import find_duplicate_pairs

# The overlap with each type of annotation above which a detection is removed.
_SAME_CLASS_OVERLAP = dict(iou=0.4, iof=0.7)
_NEGATIVE_OVERLAP = dict(iou=0.3, iof=0.7)
_OTHER_CLASS_OVERLAP = dict(iou=0.6)
_COMPLETE_AREA_OVERLAP = dict(iof=0.5)


def override_with_annotations(detections: Boxes, raster: Raster, support_set: SupportSet) -> Boxes:
    """Call :func:`apply_annotations` if ``raster`` has the pixels of a support image."""
    for image in support_set.images:
        # The fingerprint reads pixels, so it is computed only if the size matches.
        has_same_size = (image.width, image.height) == (raster.width, raster.height)
        if has_same_size and image.fingerprint == raster.fingerprint:
            return apply_annotations(detections, image, support_set)
    return detections


def apply_annotations(detections: Boxes, image: SupportImage, support_set: SupportSet) -> Boxes:
    """Combine the annotations of ``image``, one of ``support_set.images``, with its detections.

    Returns:
        The annotations unchanged, then the detections that duplicate no annotation, match no
        negative example and lie in no complete area.
    """
    label_by_name = {name: label for label, name in enumerate(support_set.classes)}
    boxes = [box for box in image.boxes if box.name in label_by_name and not box.ignored]
    annotations = Boxes.from_arrays(
        to_xyxy_array(boxes),
        [1.0 if box.score is None else box.score for box in boxes],
        [label_by_name[box.name] for box in boxes],
        [box.marked or box.score is None for box in boxes],
    )

    def select_regions(*names: str) -> np.ndarray:
        return to_xyxy_array(box for box in image.boxes if box.name in names and box.is_target)

    results = [annotations]
    for name, label in label_by_name.items():
        min_score = _get_min_added_score(name, image, support_set)
        kept = detections[(detections.labels == label) & (detections.scores >= min_score)]
        is_same_class = annotations.labels == label
        for regions, thresholds in (
            (annotations.corners[is_same_class], _SAME_CLASS_OVERLAP),
            (annotations.corners[~is_same_class & annotations.marked], _OTHER_CLASS_OVERLAP),
            (select_regions(*get_negative_names(name)), _NEGATIVE_OVERLAP),
            (select_regions(COMPLETE_AREA), _COMPLETE_AREA_OVERLAP),
        ):
            duplicates = find_duplicate_pairs(kept.corners, regions, **thresholds)[0]
            kept = kept[np.delete(np.arange(len(kept)), duplicates)]
        results.append(kept)
    return Boxes.cat(results)


def _get_min_added_score(class_name: str, image: SupportImage, support_set: SupportSet) -> float:
    """Return the score that a detection of ``class_name`` needs to be added to ``image``.

    A model fitted to its own result detects more on each iteration, and restores the boxes that the
    user deleted. So a reviewed image gains boxes only for a class with a new annotation, and only
    from the median score of the class's earlier detections.
    """
    if not image.reviewed:
        return 0.0
    boxes = [box for other in support_set.images for box in other.boxes if box.name == class_name]
    scores = [box.score for box in boxes if box.score is not None and not box.marked]
    has_new_annotation = any(box.score is None and box.is_target for box in boxes)
    return float(np.median(scores or [0])) if has_new_annotation else np.inf
