"""A user's examples as the support dataset of a few-shot detector."""

from collections.abc import Iterator
from typing import Any

from mmdet.datasets import BaseDetDataset
from mmdet.registry import DATASETS

from mmfsuav.datasets.utils import build_instances
from mmfsuav.fileio.annotations import SupportCrop, SupportImage, SupportSet, load_examples
from mmfsuav.fileio.annotations.box_clipping import clip_box_to_window, find_intersecting_indices
from mmfsuav.fileio.annotations.points import ObjectSize
from mmfsuav.fileio.annotations.support_set import COMPLETE_AREA
from mmfsuav.structures import Box, to_xyxy_array
from mmfsuav.visualization.boxes import generate_palette


@DATASETS.register_module()
class MarkedExamples(BaseDetDataset):
    """The image crops around the boxes of a support set.

    Args:
        pipeline: The transforms. The first one, which loads a file, is replaced, because the crops
            are already in memory.
        path: Annotations of any supported format, or a file from ``mmfsuav learn``.
        image_root: The directory that the annotations' image names are relative to.
        examples: A loaded support set, instead of ``path``.
        complete: As in ``FewShotDetector``.
        object_size: As in ``FewShotDetector``.
        class_field: As in ``FewShotDetector``.
        **kwargs: The arguments of mmdet's ``BaseDetDataset``.
    """

    def __init__(
        self,
        *,
        pipeline: list[Any],
        path: str = '',
        image_root: str | None = None,
        examples: SupportSet | None = None,
        complete: bool = False,
        object_size: ObjectSize = None,
        class_field: str | None = None,
        **kwargs: Any,
    ) -> None:
        self.examples = examples or load_examples(
            path, image_root, complete=complete, object_size=object_size, class_field=class_field
        )
        classes = self.examples.classes
        super().__init__(
            pipeline=[dict(type='mmdet.LoadImageFromNDArray'), *pipeline[1:]],
            metainfo=dict(classes=classes, palette=generate_palette(len(classes))),
            test_mode=True,
            serialize_data=False,
            **kwargs,
        )

    def load_data_list(self) -> list[dict[str, Any]]:
        """Return one entry per crop in mmdet's format."""
        label_by_name = {name: label for label, name in enumerate(self.examples.classes)}
        return [
            dict(
                img_id=0,
                img=crop.pixels,
                instances=build_instances(_iter_crop_boxes(image, crop), label_by_name),
            )
            for image in self.examples.images
            for crop in image.crops
        ]


def _iter_crop_boxes(image: SupportImage, crop: SupportCrop) -> Iterator[Box]:
    """Yield the boxes in ``crop``. Those of other crops are ignored, so that each is one shot."""
    assigned_indices = set(crop.box_indices)
    (indices,) = find_intersecting_indices(to_xyxy_array(image.boxes), [crop.window])
    for index in indices:
        if (box := image.boxes[index]).name != COMPLETE_AREA:
            clipped = clip_box_to_window(crop.window, box)
            yield clipped._replace(ignored=index not in assigned_indices)
