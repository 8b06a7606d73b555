"""Rotating image patches with an alpha channel, and blending them into an image."""

from typing import NamedTuple

import cv2
import numpy as np


class AlphaPatch(NamedTuple):
    """An image patch with an alpha channel, and the box of the object in it."""

    pixels: np.ndarray  # (H, W, C + 1) float32: premultiplied colors, then alpha
    box: np.ndarray  # (x1, y1, x2, y2) in the patch


def rotate_patch(
    pixels: np.ndarray, contour: np.ndarray, degrees: float, scale: tuple[float, float]
) -> AlphaPatch:
    """Scale a patch, then rotate it counterclockwise.

    Args:
        pixels: As in :class:`AlphaPatch`.
        contour: (x, y) points on the object's boundary, shape (N, 2).
        degrees: The rotation angle.
        scale: The scale factors along x and y.

    Returns:
        The transformed patch, whose box is the bounding box of the transformed ``contour``.
    """
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    linear = np.array([[cos, sin], [-sin, cos]]) * scale
    height, width = pixels.shape[:2]
    vertices = np.array([[0, 0], [width, 0], [0, height], [width, height]]) @ linear.T
    origin = vertices.min(axis=0)
    size = np.ceil(vertices.max(axis=0) - origin - 1e-6).astype(int)
    # Integer coordinates are pixel centers in OpenCV, and pixel corners in boxes.
    translation = linear.sum(axis=1) / 2 - origin - 0.5
    rotated = cv2.warpAffine(pixels, np.c_[linear, translation], size.tolist())
    points = contour @ linear.T - origin
    return AlphaPatch(rotated, np.r_[points.min(axis=0), points.max(axis=0)])


def compute_convex_hull(mask: np.ndarray) -> np.ndarray:
    """Return the corners of the pixels on a non-empty mask's convex hull, as (N, 2) x and y."""
    hull = cv2.convexHull(np.argwhere(mask)[:, ::-1].astype(np.int32)).reshape(-1, 1, 2)
    return (hull + np.array([[0, 0], [1, 0], [0, 1], [1, 1]])).reshape(-1, 2)


def find_overlaps(box: np.ndarray, other_boxes: np.ndarray) -> np.ndarray:
    """Return a mask of the (N, 4) ``other_boxes`` that intersect ``box`` with a positive area."""
    top_left = np.maximum(box[:2], other_boxes[:, :2])
    return (np.minimum(box[2:], other_boxes[:, 2:]) > top_left).all(axis=1)


def paste_patch(image: np.ndarray, patch: AlphaPatch, position: np.ndarray) -> None:
    """Alpha-blend ``patch`` into ``image`` in place.

    Args:
        image: Shape (H, W) or (H, W, C).
        patch: The patch. Any part of it outside the image is cropped.
        position: The (x, y) position of the patch's top left corner.
    """
    left, top = np.maximum(position, 0)
    pixels = patch.pixels[top - position[1] :, left - position[0] :]
    region = np.atleast_3d(image)[top : top + pixels.shape[0], left : left + pixels.shape[1]]
    pixels = pixels[: region.shape[0], : region.shape[1]]
    blended = region * (1 - pixels[..., -1:]) + pixels[..., :-1]
    region[:] = blended.round() if np.issubdtype(image.dtype, np.integer) else blended
