"""A synthetic job for the pretrained few-shot model: one support image, and query images."""

from pathlib import Path

import numpy as np

from mmfsuav.datasets.synthetic.objects import SyntheticClass
from mmfsuav.datasets.synthetic.scenes import render_scene, write_scene
from mmfsuav.fileio.annotations import write_coco
from mmfsuav.structures import AnnotationSet

TARGET_CLASSES = 'kind-a', 'kind-b'
_SHOTS = 5
_NEGATIVE_SHOTS = 3


def write_survey(
    output_directory: Path, *, photos: int = 8, size: int = 448, seed: int = 0
) -> None:
    """Write ``examples.json`` with ``marked.png``, and ``truth.json`` with ``photos/``.

    Every image also contains a distractor class, three objects of which are negative examples.

    Args:
        output_directory: The directory to write to.
        photos: The number of query images.
        size: The images' width and height.
        seed: The random seed.
    """
    rng = np.random.default_rng(seed)
    classes = {name: sample_solid_class(rng) for name in (*TARGET_CLASSES, 'other')}

    pixels, boxes = render_scene(classes, size, rng, counts=(7, 10))
    boxes_by_class = {name: [box for box in boxes if box.name == name] for name in classes}
    shots = [box for name in TARGET_CLASSES for box in boxes_by_class[name][:_SHOTS]]
    shots += [box._replace(name='negative') for box in boxes_by_class['other'][:_NEGATIVE_SHOTS]]
    support_image = write_scene(output_directory / 'marked.png', pixels, shots)
    support_set = AnnotationSet((*TARGET_CLASSES, 'negative'), [support_image])
    write_coco(output_directory / 'examples.json', support_set)

    images = []
    for index in range(photos):
        pixels, boxes = render_scene(classes, size, rng, counts=(4, 12))
        images.append(write_scene(output_directory / f'photos/{index:02}.png', pixels, boxes))
    write_coco(output_directory / 'truth.json', AnnotationSet(tuple(classes), images))


def sample_solid_class(rng: np.random.Generator) -> SyntheticClass:
    """Sample a class that fills over 30% of its canvas, and whose instances share their colors."""
    while True:
        candidate = SyntheticClass(rng, (34, 48))
        if (candidate.parts > 0).mean() > 0.3 and not candidate.has_random_color.any():
            return candidate
