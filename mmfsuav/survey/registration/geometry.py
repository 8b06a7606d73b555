"""Planar geometry and graph helpers.

Ground points are complex numbers, ``east + 1j * north``, so a similarity transform is
``factor * point + shift``.
"""

from collections.abc import Iterable

import numpy as np
import scipy  # Its subpackages load on first use, which keeps the command's startup fast.


def to_complex(points: np.ndarray) -> np.ndarray:
    """Convert (..., 2) points to (...) complex numbers."""
    return points[..., 0] + 1j * points[..., 1]


def to_xy(points: np.ndarray) -> np.ndarray:
    """Convert (...) complex numbers to (..., 2) points."""
    return np.stack([points.real, points.imag], axis=-1)


def fit_similarity(source: np.ndarray, target: np.ndarray) -> tuple[complex, complex]:
    """Return the least-squares ``factor`` and ``shift`` that map ``source`` to ``target``."""
    centered = source - source.mean()
    variance = np.vdot(centered, centered).real
    factor = np.vdot(centered, target - target.mean()) / variance if variance > 0 else 0
    factor = complex(factor) or 1
    return factor, complex(target.mean() - factor * source.mean())


def label_components(node_count: int, edges: Iterable[tuple[int, int]] | np.ndarray) -> np.ndarray:
    """Return the index of each node's connected component."""
    first, second = np.array(list(edges), int).reshape(-1, 2).T
    graph = scipy.sparse.coo_array(
        (np.ones(len(first), bool), (first, second)), shape=(node_count, node_count)
    )
    return scipy.sparse.csgraph.connected_components(graph, directed=False)[1]


def group_indices(labels: np.ndarray) -> list[np.ndarray]:
    """Return the ascending indices of each distinct value in ``labels``, ordered by value."""
    order = np.argsort(labels, kind='stable')
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1) if len(order) else []
