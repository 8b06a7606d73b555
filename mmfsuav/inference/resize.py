"""Resize and crop images for a network."""

import cv2
import numpy as np

from mmfsuav.structures import Window


def rescale_image(pixels: np.ndarray, scale: float) -> tuple[np.ndarray, np.ndarray]:
    """Resize ``pixels`` by ``scale``, rounding the size to whole pixels.

    Returns:
        The resized image, and the (4,) exact factors that map box coordinates to it.
    """
    height, width = pixels.shape[:2]
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    if size != (width, height):
        interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
        pixels = cv2.resize(pixels, size, interpolation=interpolation)
    return pixels, np.array([size[0] / width, size[1] / height] * 2)


def crop_square(pixels: np.ndarray, x: float, y: float, size: int) -> tuple[np.ndarray, Window]:
    """Crop a square of ``size`` centered on (x, y), shifted to lie inside the image.

    Returns:
        The crop, padded on the right and bottom with its mean color if the image is smaller than
        ``size``, and its window in the image.
    """
    window = Window.from_center(x, y, size, pixels.shape[1], pixels.shape[0])
    crop, pad_right, pad_bottom = pixels[window.slices], size - window.width, size - window.height
    if pad_right or pad_bottom:
        padding = 0, pad_bottom, 0, pad_right
        crop = cv2.copyMakeBorder(crop, *padding, cv2.BORDER_CONSTANT, value=cv2.mean(crop))
    return crop, window
