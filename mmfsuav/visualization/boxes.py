"""Drawing boxes on images."""

import colorsys
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from mmfsuav.fileio.images import Raster
from mmfsuav.structures import Box, Window, count_boxes
from mmfsuav.visualization.fonts import load_font

_INACTIVE_COLOR = 160, 160, 160


def generate_palette(count: int) -> list[tuple[int, ...]]:
    """Return ``count`` RGB colors, with hues spaced by the golden ratio."""
    hues = (index * 0.382 % 1 for index in range(count))
    colors = (colorsys.hsv_to_rgb(hue, 0.75, 1) for hue in hues)
    return [tuple(round(255 * channel) for channel in color) for color in colors]


def draw_boxes(
    pixels: np.ndarray, boxes: Sequence[Box], classes: Sequence[str], shrink: int = 1
) -> Image.Image:
    """Draw boxes in their class's color, and each class's count in the top left corner.

    A box that is not counted is gray. A user's annotation gets a white outline, and a tracked box
    its track id.

    Args:
        pixels: BGR uint8, shape (H, W, 3). The array is not modified.
        boxes: The boxes, in the coordinates of the original image.
        classes: All class names, whose order determines the colors.
        shrink: The factor by which ``pixels`` was downsampled from the original image.

    Returns:
        The RGB visualization.
    """
    image = Image.fromarray(pixels[..., ::-1])
    canvas: Any = ImageDraw.Draw(image)
    colors = dict(zip(classes, generate_palette(len(classes)), strict=True))
    scale = max(round(max(image.size) / 800), 1)
    for box in boxes:
        xyxy = [value / shrink for value in box.corners]
        line_width = min(scale + 1, max(round(box.area**0.5 / shrink / 10), 1))
        color = colors[box.name] if box.is_target else _INACTIVE_COLOR
        canvas.rectangle(xyxy, None, color, line_width)
        if box.marked:
            canvas.rectangle(xyxy, None, 'white', 1 + (line_width > 2))
        if box.track is not None:
            text, position = str(box.track), (xyxy[0], xyxy[1] - 2 * scale)
            font = load_font(text, 11 * scale)
            canvas.text(
                position, text, 'white', font, 'ls', stroke_width=scale, stroke_fill='black'
            )
    counts = {name: count for name, count in count_boxes(classes, boxes).items() if count}
    for row, (name, count) in enumerate(counts.items()):
        text, position = f'{name}: {count}', (6 * scale, (4 + 18 * row) * scale)
        font = load_font(text, 14 * scale)
        canvas.text(position, text, colors[name], font, stroke_width=2 * scale, stroke_fill='black')
    return image


def draw_overview(
    raster: Raster, boxes: Sequence[Box], classes: Sequence[str], max_size: int
) -> Image.Image:
    """Apply :func:`draw_boxes` to ``raster``, downsampled to at most ``max_size`` pixels."""
    pixels, shrink = raster.read_overview(max_size)
    return draw_boxes(pixels, boxes, classes, shrink)


def draw_crop(
    raster: Raster, box: Box, color: tuple[int, ...], output_size: int, context: float = 1.6
) -> Image.Image:
    """Draw one box on a square crop around it.

    Args:
        raster: The image.
        box: The box.
        color: The box's RGB color.
        output_size: The width and height of the result.
        context: The crop's size as a multiple of the box's longer side.

    Returns:
        The RGB crop. It is padded with black if the image is too small.
    """
    crop_size = max(round(context * max(box.x2 - box.x1, box.y2 - box.y1)), 16)
    window = Window.from_center(*box.center, crop_size, raster.width, raster.height)
    pixels = raster.read(window, max(crop_size // (4 * output_size), 1))
    scale = output_size / max(window.width, window.height)
    size = max(round(window.width * scale), 1), max(round(window.height * scale), 1)
    crop = Image.new('RGB', (output_size, output_size))
    crop.paste(Image.fromarray(pixels[..., ::-1]).resize(size))
    xyxy = [scale * value for value in box.translate_by(-window.left, -window.top).corners]
    ImageDraw.Draw(crop).rectangle(xyxy, outline=color)
    return crop
