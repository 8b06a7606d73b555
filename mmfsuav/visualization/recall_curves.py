"""Proposal recall as a function of the IoU threshold (the MS-RPN paper's Fig. 4)."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from mmfsuav.visualization.pr_curves import plot_curves

_RECALL_KEY = re.compile(r'recall@(\d+)_IoU([\d.]+)$')


class RecallCurve(NamedTuple):
    """The recall of the top ``proposals`` proposals per image."""

    proposals: int
    recalls: dict[float, float]  # by IoU threshold


def format_recall_key(proposals: int, iou_threshold: float) -> str:
    """Return the metric name of one point on a recall curve."""
    return f'recall@{proposals}_IoU{iou_threshold:.2f}'


def parse_recall_curve(metrics: Mapping[str, Any]) -> RecallCurve | None:
    """Extract the first recall curve from a run's metrics, or return None if there is none."""
    matches = [match for key in metrics if (match := _RECALL_KEY.search(key))]
    if not matches:
        return None
    proposals = matches[0][1]
    recalls = {float(match[2]): metrics[match.string] for match in matches if match[1] == proposals}
    return RecallCurve(int(proposals), dict(sorted(recalls.items())))


def plot_recall(curves: Mapping[str, RecallCurve], path: Path) -> None:
    """Plot ``curves``, labeled by their keys, to the image file ``path``."""
    lines = {
        f'{name} (top {curve.proposals})': (list(curve.recalls), list(curve.recalls.values()))
        for name, curve in curves.items()
    }
    plot_curves(lines, path, 'o', xlabel='IoU threshold', ylabel='proposal recall')
