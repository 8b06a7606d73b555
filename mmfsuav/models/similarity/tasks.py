"""What each class is fitted to: its scales, its support crops, and the roles of their boxes."""

import hashlib
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import torch

from mmfsuav.fileio.annotations import SupportSet
from mmfsuav.fileio.annotations.support_set import COMPLETE_AREA, get_negative_names
from mmfsuav.models.similarity.scale_selector import WorkingScale
from mmfsuav.models.similarity.support_crops import (
    SupportPatch,
    generate_area_crops,
    generate_support_crops,
    group_by_class,
)
from mmfsuav.structures import DONT_CARE, compute_box_sizes, to_xyxy_array
from mmfsuav.structures.box_roles import COMPLETE, IGNORED, NEGATIVE, POSITIVE, UNLABELED, RoleBoxes

# Classes whose sizes differ more may be a part and its whole, and are not each other's negatives.
_MAX_NEGATIVE_SIZE_RATIO = 2.5


class ClassTask(NamedTuple):
    scales: tuple[float, ...]
    crops: list[SupportPatch]
    roles: dict[str, int]  # of the annotation names that are not UNLABELED

    def build_role_boxes(self, crops: Sequence[SupportPatch]) -> RoleBoxes:
        """Return the annotations in a batch of `crops`, with their roles for this class."""
        return RoleBoxes.from_crops(
            [
                (crop.bboxes, torch.LongTensor(self._get_roles(crop)), torch.LongTensor(crop.ids))
                for crop in crops
            ]
        )

    def compute_digest(self) -> str:
        """Return a hash that is equal for tasks that give the same class model."""
        digest = hashlib.sha256()
        for crop in self.crops:
            boxes = zip(self._get_roles(crop), crop.bboxes.tolist(), crop.ids, strict=True)
            digest.update(ascii((crop.key, [box for box in boxes if box[0] != UNLABELED])).encode())
        return digest.hexdigest()

    def _get_roles(self, crop: SupportPatch) -> list[int]:
        return [
            IGNORED if is_ignored and name in self.roles else self.roles.get(name, UNLABELED)
            for name, is_ignored in zip(crop.names, crop.is_ignored, strict=True)
        ]


def build_class_tasks(
    examples: SupportSet, scale_selector: WorkingScale, crop_count: int, crop_size: int
) -> Iterator[ClassTask]:
    """Yield the task of each class, with about `crop_count` crops if it has few examples."""
    instances = group_by_class(examples)
    sizes = {
        name: compute_box_sizes(to_xyxy_array(instance.box for instance in instances[name]))
        for name in examples.classes
    }
    scales = scale_selector.select_class_scales(sizes)
    medians = {name: float(np.median(class_sizes)) for name, class_sizes in sizes.items()}

    @cache
    def get_crops(name: str, class_scales: tuple[float, ...]) -> list[SupportPatch]:
        if name == COMPLETE_AREA:
            return list(generate_area_crops(instances[name], class_scales[0], crop_size))
        # With two scales, a class meets objects of every size at about their best scale.
        best = [scale_selector.select_scale(instance.box.size) for instance in instances[name]]
        crop_scales = np.clip(best, class_scales[0], class_scales[-1]).tolist()
        return list(generate_support_crops(instances[name], crop_scales, crop_count, crop_size))

    for name in examples.classes:
        ratios = {other: median / medians[name] for other, median in medians.items()}
        rivals = [o for o, r in ratios.items() if max(r, 1 / r) < _MAX_NEGATIVE_SIZE_RATIO]
        roles = dict.fromkeys((*rivals, *get_negative_names(name)), NEGATIVE)
        roles |= {name: POSITIVE, COMPLETE_AREA: COMPLETE, DONT_CARE: IGNORED}
        # Another class's crops are already encoded if it has the same scales.
        shared = [other for other in rivals if other != name and scales[other] == scales[name]]
        names = name, *get_negative_names(name), COMPLETE_AREA, *shared
        crops = [crop for crop_name in names for crop in get_crops(crop_name, scales[name])]
        yield ClassTask(scales[name], crops, roles)
