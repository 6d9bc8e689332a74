"""Plots of result tables. Each panel has the width of a phone screen, so a page stacks panels without scaling them."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import cycle, islice
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import TABLEAU_COLORS, to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator
from matplotlib.transforms import Bbox

from graphrec.evaluation.metrics import METRICS, get_signed_value
from graphrec.evaluation.reports.glossary import format_column_label

type Table = Sequence[Mapping[str, Any]]
_MARKERS = {"o": "●", "s": "■", "^": "▲", "D": "◆", "v": "▼", "P": "✚", "*": "★"}  # matplotlib marker: legend symbol
_PANEL_INCHES = (3.7, 2.7)
_MARGINS = {"left": 0.16, "right": 0.95, "bottom": 0.17, "top": 0.96}
_FONT_POINTS = 8.5  # about 11 px on a screen that is 390 px wide
_POINTS_PER_INCH = 72
_DIGIT_WIDTH = 0.65  # as a fraction of the font size
_MAX_TICKS = 5


@dataclass(frozen=True)
class LineStyle:
    color: str
    marker: str

    @property
    def symbol(self) -> str:
        return _MARKERS[self.marker]


@dataclass(frozen=True)
class Line:
    name: str
    style: LineStyle
    rows: Table
    label_column: str | None = None  # the column whose value is written beside each point
    is_connected: bool = True


@dataclass(frozen=True)
class Panel:
    caption: str
    figure: Figure

    def render_svg(self) -> str:
        buffer = io.StringIO()
        with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "graphrec"}):
            self.figure.savefig(buffer, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
        return buffer.getvalue()[buffer.getvalue().index("<svg") :]


@dataclass(frozen=True)
class Chart:
    """A group of panels. The page renders the captions and `legend` as HTML text, so that long method names wrap."""

    panels: Sequence[Panel]
    legend: Mapping[str, LineStyle] = field(default_factory=dict)


NEUTRAL_STYLE = LineStyle("#000000", "*")


def generate_styles(count: int) -> list[LineStyle]:
    colors = cycle(map(to_hex, TABLEAU_COLORS))
    return list(islice(map(LineStyle, colors, cycle(_MARKERS)), count))


def _create_panel(caption: str, x_label: str) -> tuple[Panel, Axes]:
    figure = Figure(figsize=_PANEL_INCHES, dpi=_POINTS_PER_INCH)
    axes = figure.subplots(gridspec_kw=_MARGINS)
    axes.set_xlabel(x_label, fontsize=_FONT_POINTS)
    axes.tick_params(labelsize=_FONT_POINTS)
    axes.locator_params(nbins=_MAX_TICKS)
    return Panel(caption, figure), axes


def plot_lines(lines: Sequence[Line], column_pairs: Sequence[tuple[str, str]], x_label: str | None = None) -> Chart:
    """Plot all `lines` in one panel per (x, y) in `column_pairs`. Degree buckets get a logarithmic axis."""
    panels = []
    for x, y in column_pairs:
        panel, axes = _create_panel(format_column_label(y), x_label or format_column_label(x))
        for line in lines:
            xs, ys = (np.array([row[key] for row in line.rows], dtype=float) for key in (x, y))
            color, marker, linestyle = line.style.color, line.style.marker, "-" if line.is_connected else ""
            size = 4 if len(xs) > 1 else 7
            axes.plot(xs, ys, color=color, marker=marker, linestyle=linestyle, markersize=size, linewidth=1.2)
        if x == "degree_from":
            _set_degree_axis(axes)
        elif x in ("split", "k"):
            axes.xaxis.set_major_locator(MaxNLocator(_MAX_TICKS, integer=True))
        axes.grid(alpha=0.3)
        _label_points(axes, lines, x, y)
        panels.append(panel)
    return Chart(panels, {line.name: line.style for line in lines})


def _label_points(axes: Axes, lines: Sequence[Line], x: str, y: str) -> None:
    """Annotate the points of `lines`, endpoints first, and skip any label that would overlap another."""
    labeled = [(line, line.label_column) for line in lines if line.label_column]
    if not labeled:
        return
    axes.margins(0.1)
    axes.autoscale_view()
    occupied_boxes: list[Bbox] = []
    endpoints = [(line, key, row) for line, key in labeled for row in (line.rows[-1], line.rows[0])]
    interior_points = [(line, key, row) for line, key in labeled for row in line.rows[1:-1]]
    for line, key, row in endpoints + interior_points:
        point = np.array([row[x], row[y]], dtype=float)
        text = f"{row[key]:g}"
        left, bottom = axes.transData.transform(point)
        box = Bbox.from_bounds(left, bottom, len(text) * _DIGIT_WIDTH * _FONT_POINTS, _FONT_POINTS)
        if np.isfinite(point).all() and not box.count_overlaps(occupied_boxes):
            occupied_boxes.append(box)
            offset: dict[str, Any] = {"xytext": (2, 3), "textcoords": "offset points"}
            axes.annotate(text, (point[0], point[1]), color=line.style.color, fontsize=_FONT_POINTS, **offset)


def plot_heatmaps(rows: Table, x: str, y: str, metrics: Sequence[str]) -> Chart:
    """Plot a heatmap of each of `metrics` over the parameters `x` and `y`, with a star on the best cell."""
    xs, ys = (sorted({row[key] for row in rows}) for key in (x, y))
    panels = []
    for metric in metrics:
        panel, axes = _create_panel(format_column_label(metric), x)
        cells = np.full((len(ys), len(xs)), np.nan)
        for row in rows:
            cells[ys.index(row[y]), xs.index(row[x])] = row[metric]
        is_lower_better = METRICS[metric].is_lower_better
        mesh = axes.pcolormesh(xs, ys, cells, shading="nearest", cmap="viridis_r" if is_lower_better else "viridis")
        panel.figure.colorbar(mesh).ax.tick_params(labelsize=_FONT_POINTS)
        best_y, best_x = np.unravel_index(
            np.nan_to_num(-cells if is_lower_better else cells, nan=-np.inf).argmax(), cells.shape
        )
        axes.plot(xs[best_x], ys[best_y], "r*", markersize=11)
        axes.set_ylabel(y, fontsize=_FONT_POINTS, labelpad=1)
        panels.append(panel)
    return Chart(panels)


def plot_expertise(by_measure: Mapping[str, Table]) -> Chart:
    panels = []
    for name, rows in by_measure.items():
        panel, axes = _create_panel(name, "items that the user has")
        degree, low, median, high = ([row[key] for row in rows] for key in ("degree_from", "p10", "median", "p90"))
        axes.fill_between(degree, low, high, color=NEUTRAL_STYLE.color, alpha=0.15)
        axes.plot(degree, median, color=NEUTRAL_STYLE.color, marker="o", markersize=4)
        if min(low) > 0 and max(high) > 100 * min(low):  # two orders of magnitude, so that the axis has two ticks
            axes.set_yscale("log")
            axes.yaxis.set_major_formatter("{x:g}")  # an exponent would be too small to read
            axes.yaxis.set_minor_locator(NullLocator())
        _set_degree_axis(axes)
        panels.append(panel)
    return Chart(panels)


def _set_degree_axis(axes: Axes) -> None:
    axes.set_xscale("symlog", base=4, linthresh=1, linscale=0.5)
    axes.autoscale(axis="x")
    axes.xaxis.set_major_formatter("{x:,.0f}")


def find_pareto_front(rows: Table, accuracy: str, diversity: str) -> list[Mapping[str, Any]]:
    """Return the `rows` that no other row dominates on the metrics `accuracy` and `diversity`."""
    front: list[Mapping[str, Any]] = []
    for row in sorted(rows, key=lambda row: (-get_signed_value(row, diversity), -get_signed_value(row, accuracy))):
        if not front or get_signed_value(row, accuracy) > get_signed_value(front[-1], accuracy):
            front.append(row)
    return front


def plot_frontier(trials: Table, metric: str, selected: str) -> Figure:
    figure = Figure(figsize=(8, 5), layout="constrained")
    axes = figure.add_subplot(
        xlabel="coverage", ylabel=format_column_label(metric), title="Every setting tried, on validation data"
    )

    def plot_rows(rows: Table, line_format: str, label: str, **options: Any) -> None:
        axes.plot([row["coverage"] for row in rows], [row[metric] for row in rows], line_format, label=label, **options)

    for name in dict.fromkeys(row["method"].partition(":")[0] for row in trials):
        plot_rows([row for row in trials if row["method"].partition(":")[0] == name], ".", name, alpha=0.5)
    plot_rows(find_pareto_front(trials, metric, "coverage"), "k-", "frontier", linewidth=1)
    plot_rows([row for row in trials if row["method"] == selected], "r*", "chosen", markersize=15)
    axes.legend()
    axes.grid(alpha=0.3)
    return figure
