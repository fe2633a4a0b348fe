"""Figures of a grid's rates: lines against K and against a parameter, or bars."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from matplotlib.axes import Axes

from paraph.orchestrator.report.labels import GREY_MARK, LabelledCell, format_parameter, make_slug
from paraph.orchestrator.report.pivot import Grid
from paraph.orchestrator.report.plots.style import (
    COLOURS,
    INK_COLOUR,
    MARKERS,
    MAX_SERIES,
    PlotDraft,
    create_axes,
    format_legend_label,
)
from paraph.shared.records.base import Array

_MAX_TICKS = 10
_MAX_TICK_LENGTH = 12
_AXIS_LABELS = {"references": "References, K", "angles": "Angles, T", "setting": "Setting"}

ItemT = TypeVar("ItemT")


@dataclass(frozen=True)
class _Series:
    label: str
    cells: list[LabelledCell | None]
    """One for each tick."""

    @property
    def rank(self) -> tuple[bool, float]:
        return min(cell.rank for cell in self.cells if cell)

    @property
    def rates(self) -> Array:
        return np.array([cell and cell.get_rate(cell.benchmark.headline) for cell in self.cells], float)

    @property
    def is_partial(self) -> Array:
        return np.array([bool(cell and cell.is_partial) for cell in self.cells])

    @property
    def legend_label(self) -> str:
        sees_grey = any(cell.sees_grey for cell in self.cells if cell)
        return format_legend_label(self.label + (GREY_MARK if sees_grey else ""))

    @property
    def bounds(self) -> Array:
        """The 95% intervals as (2, ticks), with NaN where there is none."""
        intervals = (cell and cell.evaluation.intervals.get(cell.benchmark.headline) for cell in self.cells)
        return np.array(
            [(interval.low, interval.high) if interval else (np.nan, np.nan) for interval in intervals]
        ).T


def draw_trends(grid: Grid, name: str) -> Iterator[PlotDraft]:
    """Draw a grid's headline measure against its condition and, if its rows are numeric, against those."""
    measure, conditions = grid.benchmark.headline, grid.column_values
    title = grid.title.removesuffix(f", {grid.benchmark.label}")

    def create_draft(axis: str, kind: str, positions: Sequence[float], ticks: Sequence[object]) -> PlotDraft:
        axes = create_axes(_AXIS_LABELS.get(axis, axis), f"{measure.label} (%)")
        step = math.ceil(len(ticks) / _MAX_TICKS)
        axes.set_xticks(positions[::step], [str(tick)[:_MAX_TICK_LENGTH] for tick in ticks[::step]])
        axes.grid(False, axis="x")
        return PlotDraft(f"{make_slug(measure.label)}-{kind}-{name}", title, axes, grid.cells)

    all_series = [
        _Series(format_parameter(grid.row_axis, row.value), [*map(row.cells.get, conditions)])
        for row in grid.rows
    ]
    best_series = sorted(all_series, key=lambda series: series.rank)[:MAX_SERIES]
    row_series = [series for series in all_series if series in best_series]
    if grid.column_axis == "setting" or len(conditions) == 1 or None in conditions:
        ticks = [condition or "all claims" for condition in conditions]
        draft = create_draft(grid.column_axis, "bars", range(len(conditions)), ticks)
        _draw_bars(draft.axes, row_series)
    else:
        reference_counts = [int(str(condition)) for condition in conditions]
        draft = create_draft(grid.column_axis, "against-k", reference_counts, reference_counts)
        _draw_lines(draft.axes, reference_counts, row_series)
    yield draft

    numeric_rows = [row for row in grid.rows if type(row.value) in (int, float)]
    if len(numeric_rows) > 1 and grid.column_axis == "references":
        numeric_rows.sort(key=lambda row: float(row.label))
        column_series = [
            _Series(grid.format_heading(condition), [row.cells.get(condition) for row in numeric_rows])
            for condition in sample_evenly(conditions, MAX_SERIES)
        ]
        # Values such as 2, 3, 30 and 180 suit neither a linear nor a logarithmic axis, so they are evenly spaced.
        positions = range(len(numeric_rows))
        kind = "against-t" if grid.row_axis == "angles" else "against-parameter"
        draft = create_draft(grid.row_axis, kind, positions, [row.label for row in numeric_rows])
        _draw_lines(draft.axes, positions, column_series)
        yield draft


def sample_evenly(items: Sequence[ItemT], max_count: int) -> list[ItemT]:
    """Return at most `max_count` evenly spaced items, including the first and the last."""
    indices = np.linspace(0, len(items) - 1, min(max_count, len(items))).round().astype(int)
    return [items[index] for index in indices]


def _draw_lines(axes: Axes, positions: Sequence[float], all_series: list[_Series]) -> None:
    x, best_series = np.array(positions), min(all_series, key=lambda series: series.rank)
    for series, colour, marker in zip(all_series, COLOURS, MARKERS, strict=False):
        axes.plot(x, series.rates, color=colour, marker=marker, label=series.legend_label)
        is_partial = series.is_partial
        if is_partial.any():
            axes.plot(
                x[is_partial], series.rates[is_partial], marker, color=colour, mfc="white", ms=5, zorder=3
            )
        if series is best_series:
            axes.fill_between(x, *series.bounds, color=colour, alpha=0.15, linewidth=0)


def _draw_bars(axes: Axes, all_series: list[_Series]) -> None:
    width = 0.8 / max(len(all_series), 2)
    for index, (series, colour) in enumerate(zip(all_series, COLOURS, strict=False)):
        x = np.arange(len(series.cells)) + (index - (len(all_series) - 1) / 2) * width
        bars = axes.bar(x, series.rates, 0.9 * width, color=colour, label=series.legend_label)
        for tick in np.flatnonzero(series.is_partial):
            bars[tick].set(facecolor="white", edgecolor=colour, hatch="////")
        axes.vlines(x, *series.bounds, color=INK_COLOUR, linewidth=0.8)
    axes.set_xlim(-0.55, len(all_series[0].cells) - 0.45)
