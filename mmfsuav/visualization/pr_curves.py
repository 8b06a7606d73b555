"""Line plots of a metric that ranges from 0 to 1."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from mmfsuav.utils.atomic import replace_atomically
from mmfsuav.visualization.fonts import get_font_path


def plot_curves(
    curves: Mapping[str, tuple[Any, Any]],
    path: str | PathLike[str],
    marker: str = '',
    **axes_properties: Any,
) -> None:
    """Plot ``curves``, and save the figure atomically.

    Args:
        curves: The x and y values of each curve, by legend text.
        path: The file to write, in the format that its suffix names.
        marker: A Matplotlib marker for the points.
        axes_properties: Keyword arguments of ``Axes.set``, such as ``xlabel``.
    """
    # Matplotlib takes half a second to import, which most commands do not need.
    from matplotlib.figure import Figure
    from matplotlib.font_manager import FontProperties

    figure = Figure(figsize=(6, 4), layout='constrained')
    axes = figure.subplots()
    lines = [axes.plot(*points, marker=marker, markersize=4)[0] for points in curves.values()]
    for text in axes.legend(lines, list(curves), fontsize='small').get_texts():
        text.set_parse_math(False)
        text.set_fontproperties(FontProperties(fname=get_font_path(text.get_text()), size='small'))
    axes.set(ylim=(0, 1.01), **axes_properties)
    axes.grid(alpha=0.3)
    with replace_atomically(Path(path)) as temporary_path:
        figure.savefig(temporary_path, dpi=110, format=temporary_path.suffix[1:] or 'png')
