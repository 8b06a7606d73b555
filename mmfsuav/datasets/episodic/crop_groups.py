"""Groups of training crops, within which a class keeps one appearance and about one size."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mmfsuav.datasets.episodic.crop_sampling import SYNTHETIC_CLASSES, Crop, CropSampler
from mmfsuav.datasets.episodic.photometric_augmentation import PhotometricAugmentation
from mmfsuav.datasets.episodic.source_index import MIN_BOXES_PER_CLASS, SourceIndex
from mmfsuav.errors import InputError
from mmfsuav.fileio.images import read_image
from mmfsuav.ops import apply_dihedral_to_boxes, apply_dihedral_to_map
from mmfsuav.structures import compute_box_sizes, to_xyxy_array

EXCLUDED_LABEL = -1  # of a box that is neither a target nor background in any task
_MIN_CROPS_WITH_TARGET = 3


class CropGroup(NamedTuple):
    """V crops and the G boxes in them."""

    pixels: Tensor  # (V, 3, H, W) uint8, BGR
    bboxes: Tensor  # (G, 4) in the pixels of a box's crop
    crop_indices: Tensor  # (G,)
    labels: Tensor  # (G,)
    is_ignored: Tensor  # (G,) for a truncated or difficult object
    target_labels: Tensor  # the labels to sample tasks from; a repeated one is more likely
    features: Tensor | None = None  # (V, H / stride, W / stride, C)

    def apply_dihedral(self, dihedral_index: int) -> CropGroup:
        """Flip and rotate all crops alike.

        The feature map is permuted as a grid, without encoding the crops again. That is valid
        because the supports and the queries of a task get the same transform.
        """
        features, (height, width) = self.features, self.pixels.shape[2:]
        if features is not None:
            grid = torch.Size(features.shape[1:3])
            order = apply_dihedral_to_map(torch.arange(grid.numel()).view(grid), dihedral_index)
            features = features.flatten(1, 2).index_select(1, order.flatten()).unflatten(1, grid)
        return self._replace(
            pixels=apply_dihedral_to_map(self.pixels, dihedral_index),
            bboxes=apply_dihedral_to_boxes(self.bboxes, height, width, dihedral_index),
            features=features,
        )


@dataclass
class CropGroupSampler:
    """Samples groups of crops.

    Args:
        sources: The data sets. One without classes only provides backgrounds.
        excluded_classes: Classes that are neither targets nor background.
        synthetic_fraction: The fraction of a source's groups that have synthetic classes.
        crop_size: The side of a crop, in pixels.
    """

    sources: Sequence[SourceIndex]
    excluded_classes: Collection[str]
    synthetic_fraction: float
    crop_size: int

    def __post_init__(self) -> None:
        if not any(source.classes for source in self.sources):
            raise InputError(
                f'No base class in `sources` has {MIN_BOXES_PER_CLASS} training boxes; add '
                'annotations, or remove classes from `novel_classes`'
            )

    def sample_group(self, rng: np.random.Generator) -> CropGroup:
        """Sample groups until one shows a target class in enough crops for a task."""
        weights = np.array([source.weight for source in self.sources])
        while True:
            source = self.sources[rng.choice(len(weights), p=weights / weights.sum())]
            sampler = CropSampler(source, self.crop_size, cache(read_image), rng)
            if source.classes and rng.random() >= self.synthetic_fraction:
                target = source.sample_class(rng)
                crops = list(sampler.sample_real_crops(target))
                # Other classes that appear at a suitable size give further tasks.
                other_names = [entry.names[0] for entry in source.classes]
                task_names = [*[target.names[0]] * 3, *other_names * (len(target.names) == 1)]
                aliases = dict.fromkeys(target.names, target.names[0])
            else:
                crops = list(sampler.sample_synthetic_crops())
                task_names, aliases = [SYNTHETIC_CLASSES[0], *SYNTHETIC_CLASSES], {}
            group = self._build_group(crops, task_names, aliases, source.object_sizes, rng)
            if len(group.target_labels):
                return group

    def _build_group(
        self,
        crops: Sequence[Crop],
        task_names: Sequence[str],
        aliases: dict[str, str],
        object_sizes: tuple[float, float],
        rng: np.random.Generator,
    ) -> CropGroup:
        augmentation, size = PhotometricAugmentation(rng), self.crop_size
        images, bbox_parts = [], []
        for pixels, boxes in crops:
            image = torch.from_numpy(augmentation.augment_image(pixels, size, rng)).permute(2, 0, 1)
            xyxy = torch.from_numpy(to_xyxy_array(boxes)).float() * size / len(pixels)
            dihedral_index = int(rng.integers(8))
            images.append(apply_dihedral_to_map(image, dihedral_index))
            bbox_parts.append(apply_dihedral_to_boxes(xyxy, size, size, dihedral_index))

        all_boxes = [box for crop in crops for box in crop.boxes]
        names = [aliases.get(box.name, box.name) for box in all_boxes]
        name_to_label = {name: label for label, name in enumerate(dict.fromkeys(names))}
        name_to_label |= dict.fromkeys(self.excluded_classes, EXCLUDED_LABEL)
        labels = torch.tensor([name_to_label[name] for name in names], dtype=torch.long)
        is_ignored = torch.tensor([box.ignored for box in all_boxes], dtype=torch.bool)
        crop_indices = torch.repeat_interleave(torch.tensor([len(part) for part in bbox_parts]))
        bboxes = torch.cat(bbox_parts)

        sizes, (min_size, max_size) = compute_box_sizes(bboxes), object_sizes
        is_usable = ~is_ignored & (sizes > 0.6 * min_size) & (sizes < 1.6 * max_size)
        target_labels = [
            label
            for label in (name_to_label[name] for name in task_names if name in name_to_label)
            if len(crop_indices[is_usable & (labels == label)].unique()) >= _MIN_CROPS_WITH_TARGET
        ]
        targets = torch.tensor(target_labels, dtype=torch.long)
        return CropGroup(torch.stack(images), bboxes, crop_indices, labels, is_ignored, targets)
