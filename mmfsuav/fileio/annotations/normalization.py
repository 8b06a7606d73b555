"""Converting the coordinates and scores of any format to pixels and fractions."""

from collections.abc import Callable, Iterator
from pathlib import Path

from mmfsuav.errors import log_warning
from mmfsuav.structures import AnnotatedImage, AnnotationSet, Box

# A truncated object may extend past the image's edge, which is at 1.
_MAX_NORMALIZED_COORDINATE = 1.5
# Lower values may be an annotator's rating, such as 1 to 5.
_MIN_PERCENT_SCORE = 10


def scale_normalized_boxes(annotations: AnnotationSet, path: Path) -> AnnotationSet:
    """Scale the boxes to pixels if every coordinate in ``path`` is a fraction of the image size."""
    if any(max(box.corners) > _MAX_NORMALIZED_COORDINATE for box in _iter_boxes(annotations)):
        return annotations
    if not any(value % 1 for box in _iter_boxes(annotations) for value in box.corners):
        return annotations
    log_warning(f'{path}: all coordinates are from 0 to 1, so they are fractions of the image size')

    def scale_box(box: Box, image: AnnotatedImage) -> Box:
        x1, x2 = box.x1 * image.width, box.x2 * image.width
        y1, y2 = box.y1 * image.height, box.y2 * image.height
        return box._replace(x1=x1, y1=y1, x2=x2, y2=y2).clip_to_image(image.width, image.height)

    return _map_boxes(annotations, scale_box)


def scale_percent_scores(annotations: AnnotationSet, path: Path) -> AnnotationSet:
    """Divide the scores by 100 if the highest one in ``path`` shows that they are percentages."""
    max_score = max((box.score or 0 for box in _iter_boxes(annotations)), default=0)
    if not _MIN_PERCENT_SCORE < max_score <= 100:
        return annotations
    log_warning(f'{path}: scores reach {max_score:g}, so they are read as percentages')
    return _map_boxes(annotations, lambda box, _: box._replace(score=box.score and box.score / 100))


def drop_low_scores(annotations: AnnotationSet, min_score: float, path: Path) -> AnnotationSet:
    """Drop the boxes that score below ``min_score``, and raise a result's thresholds to match."""

    def is_kept(box: Box) -> bool:
        return box.score is None or box.score >= min_score

    dropped_count = sum(not is_kept(box) for box in _iter_boxes(annotations))
    if not dropped_count:
        return annotations
    log_warning(f'{path}: {dropped_count} boxes score below {min_score:g}, and are dropped')
    if info := annotations.result_info:
        thresholds = {
            name: max(info.score_thresholds.get(name, min_score), min_score)
            for name in annotations.classes
        }
        info = info._replace(score_thresholds=thresholds)
    images = [i._replace(boxes=tuple(filter(is_kept, i.boxes))) for i in annotations.images]
    return annotations._replace(images=images, result_info=info)


def _iter_boxes(annotations: AnnotationSet) -> Iterator[Box]:
    return (box for image in annotations.images for box in image.boxes)


def _map_boxes(
    annotations: AnnotationSet, transform_box: Callable[[Box, AnnotatedImage], Box]
) -> AnnotationSet:
    images = [
        image._replace(boxes=tuple(transform_box(box, image) for box in image.boxes))
        for image in annotations.images
    ]
    return annotations._replace(images=images)
