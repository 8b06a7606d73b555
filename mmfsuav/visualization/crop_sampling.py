"""Sample crops of a set's boxes for visual inspection."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from PIL import Image

from mmfsuav.fileio.annotations.error_collection import parse_items
from mmfsuav.fileio.images import Bands, open_image
from mmfsuav.structures import AnnotationSet, Box
from mmfsuav.structures.annotations import sample_evenly
from mmfsuav.visualization.boxes import draw_crop, generate_palette

type Crop = tuple[int, Box, Image.Image]  # The image index, the box and the rendered crop.


def sample_crops(
    annotation_set: AnnotationSet,
    max_count: int,
    sort_key: Callable[[Box], float],
    crop_size: int,
    bands: Bands = None,
) -> dict[str, list[Crop]]:
    """Render crops of each class's boxes, evenly spaced in the order of ``sort_key``.

    Args:
        annotation_set: The images and boxes. Ignore regions are skipped.
        max_count: The maximum number of crops for each class.
        sort_key: Orders a class's boxes.
        crop_size: The side of a crop in pixels.
        bands: The bands to display.

    Returns:
        The sorted crops, by class name.
    """
    classes = annotation_set.classes
    class_boxes: dict[str, list[tuple[int, Box]]] = {name: [] for name in classes}
    for index, image in enumerate(annotation_set.images):
        for box in image.boxes:
            if not box.ignored:
                class_boxes[box.name].append((index, box))
    selected: dict[int, list[Box]] = defaultdict(list)
    for items in class_boxes.values():
        items.sort(key=lambda item: sort_key(item[1]))
        for index, box in sample_evenly(items, max_count):
            selected[index].append(box)
    colors = dict(zip(classes, generate_palette(len(classes)), strict=True))

    def render_crops(index: int) -> Sequence[Crop]:
        image = annotation_set.images[index]
        with open_image(image.path, bands, image.frame) as raster:
            boxes = sorted(selected[index], key=lambda box: box.y1)  # In the file's row order.
            return [(index, b, draw_crop(raster, b, colors[b.name], crop_size)) for b in boxes]

    crops = [crop for group in parse_items(sorted(selected), render_crops) for crop in group]
    crops.sort(key=lambda crop: sort_key(crop[1]))
    return {name: [crop for crop in crops if crop[1].name == name] for name in classes}
