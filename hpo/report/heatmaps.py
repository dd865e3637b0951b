"""The score over two searched numbers, one panel for each schedule pair."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from hpo.report.tables import groups
from hpo.storage.points import Point, ranked
from hpo.storage.scenarios import Record
from hpo.study.labels import Params
from hpo.study.space import Axis, Range

_MAX_PANELS = 12
_MAX_CELLS = 40  # along a side; a finer grid is drawn as dots
_WINNER: dict[str, Any] = {
    "marker": "*",
    "s": 170,
    "color": "white",
    "edgecolors": "black",
    "zorder": 4,
}
_DIVERGED: dict[str, Any] = {"marker": "x", "color": "#c0392b", "linewidths": 1.2, "zorder": 3}


def _numeric(record: Record) -> list[Axis]:
    """Up to two numeric axes, the rates first: y, then x."""
    axes = record.scenario.space.axes.values()
    numeric = [a for a in axes if not any(isinstance(v, str | bool) for v in a.corners)]
    return sorted(numeric, key=lambda a: (a.key != "server_lr", a.key != "client_lr"))[:2]


def landscape(record: Record, winner: Params) -> Figure | None:
    """Cells for a grid and dots for scattered points. Other searched settings are at their best."""
    axes, panels = _numeric(record), dict(list(groups(record).items())[:_MAX_PANELS])
    scenario, best_first = record.scenario, ranked(record.scenario, record.points)
    if not axes or not best_first:
        return None
    # The colours cover the better two thirds; the hopeless runs would leave them no contrast.
    ends = best_first[0].score or 0, best_first[2 * len(best_first) // 3].score or 0
    colours = ScalarMappable(
        Normalize(min(ends), max(ends)), "viridis" if scenario.sign > 0 else "viridis_r"
    )
    columns = min(len(panels), 4)
    rows = math.ceil(len(panels) / columns)
    figure = Figure(figsize=(2.5 * columns + 1.8, 2.7 * rows + 0.5), layout="constrained")
    plots = figure.subplots(rows, columns, squeeze=False).ravel()
    tried = [point for points in panels.values() for point in points]
    gridded = all(
        len(a.grid) <= _MAX_CELLS and {p.params.get(a.key) for p in tried} <= set(a.grid)
        for a in axes
    )
    for plot, (name, points) in zip(plots, panels.items(), strict=False):
        worst_first = [p for p in points if p.score is None] + ranked(scenario, points)[::-1]
        worst_first = [p for p in worst_first if all(a.key in p.params for a in axes)]
        draw = _cells if gridded and len(axes) == 2 else _dots
        places = draw(plot, axes, worst_first, colours)
        starred = [xy for xy, p in zip(places, worst_first, strict=True) if p.params == winner]
        plot.scatter([x for x, _ in starred], [y for _, y in starred], **_WINNER)
        plot.set_title(name, fontsize=10)
        plot.tick_params(labelsize=7)
    for plot in plots[len(panels) :]:
        plot.set_axis_off()
    metric = f"{scenario.example.select_on} {scenario.example.metric.name}"
    figure.supxlabel(axes[-1].key, fontsize=10)
    figure.supylabel(axes[0].key if len(axes) == 2 else metric, fontsize=10)
    extend = "min" if scenario.sign > 0 else "max"
    figure.colorbar(colours, ax=plots, label=metric, extend=extend, shrink=0.9, aspect=30)
    return figure


Places = list[tuple[float, float]]


def _cells(plot: Axes, axes: Sequence[Axis], points: Sequence[Point], colours: Any) -> Places:
    ys, xs = (sorted(axis.grid) for axis in axes)
    cells = [(xs.index(p.params[axes[1].key]), ys.index(p.params[axes[0].key])) for p in points]
    best = {cell: point.score for cell, point in zip(cells, points, strict=True)}
    scores = np.full((len(ys), len(xs)), np.nan)
    for (x, y), score in best.items():
        scores[y, x] = np.nan if score is None else score
    plot.imshow(
        scores, colours.cmap, colours.norm, origin="lower", aspect="auto", interpolation="none"
    )
    _mark_diverged(plot, [cell for cell, score in best.items() if score is None])
    plot.set_xticks(range(len(xs)), [f"{x:.2g}" for x in xs], rotation=60)
    plot.set_yticks(range(len(ys)), [f"{y:.2g}" for y in ys])
    return list(cells)


def _dots(plot: Axes, axes: Sequence[Axis], points: Sequence[Point], colours: Any) -> Places:
    """With one axis the score itself is the height, and diverged runs lie beside the worst."""
    scores = [point.score for point in points if point.score is not None]
    heights = [
        float(p.params[axes[0].key]) if len(axes) == 2 else p.score or next(iter(scores), 0)
        for p in points
    ]
    places = [(float(p.params[axes[-1].key]), y) for p, y in zip(points, heights, strict=True)]
    lost = len(points) - len(scores)
    xs, ys = [x for x, _ in places[lost:]], heights[lost:]
    plot.scatter(xs, ys, 34, scores, cmap=colours.cmap, norm=colours.norm, linewidths=0)
    _mark_diverged(plot, places[:lost])
    for axis, side in zip(reversed(axes), "xy", strict=False):
        log = isinstance(axis, Range) and axis.log
        plot.set(**{f"{side}scale": "log" if log else "linear"})
        getattr(plot, f"{side}axis").set_major_formatter("{x:g}")
        ends = [float(min(axis.corners)), float(max(axis.corners))]
        plot.update_datalim([(end, end) for end in ends], side == "x", side == "y")
    plot.minorticks_off()
    plot.autoscale_view()
    return places


def _mark_diverged(plot: Axes, places: Sequence[tuple[float, float]]) -> None:
    plot.scatter([x for x, _ in places], [y for _, y in places], 26, **_DIVERGED)
