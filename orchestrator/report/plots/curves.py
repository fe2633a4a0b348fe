"""Figures of raw data: DET curves, score distributions, dissimilarity scatter plots and training losses."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import cycle
from statistics import NormalDist
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.path import Path
from matplotlib.transforms import Bbox

from paraph.orchestrator.report.labels import LabelledCell
from paraph.orchestrator.report.plots.style import (
    COLOURS,
    DASHES,
    INK_COLOUR,
    MAX_SERIES,
    PlotDraft,
    create_axes,
    format_legend_label,
)
from paraph.orchestrator.report.separation import Separation
from paraph.shared.records.base import Array
from paraph.shared.records.corpus import Label
from paraph.shared.records.measures import Measure
from paraph.shared.records.scores import Scores
from paraph.shared.store.training import load_training_logs
from paraph.workers.protocols.sampling import draw_permutation

_DET_TICKS_PCT = (0.1, 0.5, 2, 5, 10, 20, 40, 60, 80)
_BIN_COUNT = 40
_MAX_LINEAR_SCORE_RANGE = 30
_ASINH_LINEAR_WIDTH = 3
_MAX_POINTS_PER_CLASS = 450
_CLASS_NAMES = {
    Label.GENUINE: "Genuine",
    Label.FORGERY: "Skilled forgeries",
    Label.RANDOM: "Random forgeries",
}


def has_det_curve(cell: LabelledCell) -> bool:
    """Return whether a cell has scores of both genuine signatures and forgeries."""
    return Measure.EER in cell.evaluation.rates or Measure.RANDOM_EER in cell.evaluation.rates


def draw_det_curves(name: str, title: str, labels: Mapping[LabelledCell, str]) -> PlotDraft:
    """Draw the DET curve of each cell, with a note on each curve that lies outside the axes."""
    forgery_label = _get_forgery_label(next(iter(labels)).scores)
    axes = create_axes(f"{_CLASS_NAMES[forgery_label]} accepted (%)", "Genuine signatures rejected (%)")
    ticks, tick_labels = (
        to_normal_deviates(np.array(_DET_TICKS_PCT) / 100),
        [f"{tick:g}" for tick in _DET_TICKS_PCT],
    )
    limits = (ticks[0], ticks[-1])
    axes.plot(limits, limits, color="#999999", linewidth=0.6)
    notes = []
    for (cell, label), colour, dashes in zip(labels.items(), COLOURS, cycle(DASHES), strict=False):
        points = to_normal_deviates(compute_det_points(cell.scores))
        axes.plot(*points, color=colour, linestyle=dashes, label=format_legend_label(label + cell.marks))
        reason = _explain_hidden_curve(points, *limits)
        if reason:
            notes.append(f"No curve is visible for {label}: {reason}.")
    axes.set(
        xticks=ticks, xticklabels=tick_labels, xlim=limits, yticks=ticks, yticklabels=tick_labels, ylim=limits
    )
    return PlotDraft(name, title, axes, list(labels), notes)


def compute_det_points(scores: Scores) -> Array:
    """Return FAR and FRR (2, n), in [0, 1], at thresholds that are evenly spaced on normal-deviate axes."""
    genuine = np.sort(scores.score[scores.has_label(Label.GENUINE)])
    forged = np.sort(scores.score[scores.has_label(_get_forgery_label(scores))])
    levels = [NormalDist().cdf(deviate) for deviate in np.linspace(-3.5, 3.5, 80)]
    quantiles = [np.quantile(class_scores, levels, method="nearest") for class_scores in (genuine, forged)]
    thresholds = np.append(np.unique(quantiles), np.inf)
    far = 1 - forged.searchsorted(thresholds) / len(forged)
    return np.array([far, genuine.searchsorted(thresholds) / len(genuine)])


def to_normal_deviates(rates: Array) -> Array:
    """Map rates to normal deviates. Rates of 0 and 1, which lie at infinity, are placed just outside the axes."""
    return np.vectorize(NormalDist().inv_cdf)(np.clip(rates, 5e-4, 1 - 5e-4))


def draw_score_distribution(name: str, cell: LabelledCell) -> PlotDraft:
    """Draw a histogram of each class's scores, and the mean fixed threshold."""
    axes, scores = create_axes("Score", "Share of the class (%)"), cell.scores
    axes.locator_params(nbins=6, axis="y", integer=True)
    threshold = cell.evaluation.fixed_threshold
    assert threshold is not None
    edges = _configure_score_axis(axes, scores.score[np.isfinite(scores.score)], threshold)
    for (label, class_name), colour, dashes in zip(_CLASS_NAMES.items(), COLOURS, DASHES, strict=False):
        values = scores.score[scores.has_label(label)]
        if len(values):
            heights = 100 * np.histogram(np.clip(values, edges[0], edges[-1]), edges)[0] / len(values)
            outline: dict[str, Any] = {"edgecolor": colour, "linewidth": 1, "linestyle": dashes}
            axes.stairs(heights, edges, fill=True, facecolor=(colour, 0.25), label=class_name, **outline)
    axes.axvline(threshold, color=INK_COLOUR, linewidth=0.8, label="Fixed threshold")
    return PlotDraft(name, cell.label + cell.marks, axes, [cell])


def draw_scatter_plots(separation: Separation) -> Iterator[PlotDraft]:
    """Draw a sample of the genuine and forged pairs under each normalisation."""
    for letter, scatter in zip("abc", separation.scatters, strict=True):
        axes = create_axes(*separation.axis_labels)
        classes = zip((scatter.genuine, scatter.forged), _CLASS_NAMES.values(), COLOURS, "ox", strict=False)
        for points, class_name, colour, marker in classes:
            x, y = points[draw_permutation(len(points), "cloud")[:_MAX_POINTS_PER_CLASS]].T
            axes.plot(x, y, marker, color=colour, ms=2.6, mew=0.7, mfc="none", alpha=0.7, label=class_name)
        title = f"({letter}) {scatter.title}: overlap {scatter.overlap_pct:.1f}%"
        yield PlotDraft(f"normalisation-{scatter.normalisation}", title, axes, [separation.cell])


def draw_loss_curves(cells: Iterable[LabelledCell]) -> Iterator[PlotDraft]:
    """Draw one figure for each run that has trained a network."""
    for number, cell in enumerate({cell.results.name: cell for cell in cells}.values(), 1):
        logs = load_training_logs(cell.results.run.store, cell.results.plan)
        if not logs:
            continue
        axes = create_axes("Step", "Training loss")
        for (name, log), colour, dashes in zip(logs.items(), COLOURS, cycle(DASHES), strict=False):
            steps, losses = log.smooth_losses()
            axes.plot(
                steps, losses, color=colour, linestyle=dashes, marker=".", label=format_legend_label(name)
            )
        axes.set(xlim=(0, None), ylim=(min(0, axes.get_ylim()[0]), None))
        truncation_note = f", the first {MAX_SERIES} of {len(logs)}" if len(logs) > MAX_SERIES else ""
        yield PlotDraft(f"training-{number}", f"Training of the networks{truncation_note}", axes, [cell])


def _get_forgery_label(scores: Scores) -> Label:
    return Label.FORGERY if scores.has_label(Label.FORGERY).any() else Label.RANDOM


def _explain_hidden_curve(points: Array, low: float, high: float) -> str | None:
    """Return why the curve through `points` (2, n) misses the square from `low` to `high`, or None if it crosses it."""
    if Path(points.T).intersects_bbox(Bbox.from_extents(low, low, high, high), filled=False):
        return None
    if points.min(axis=0).max() <= low:
        return f"at every threshold, one of its two error rates is below {_DET_TICKS_PCT[0]:g}%"
    return f"at every threshold, one of its two error rates is above {_DET_TICKS_PCT[-1]:g}%"


def _configure_score_axis(axes: Axes, scores: Array, threshold: float) -> Array:
    """Return the bin edges. Log odds have long tails, so a wide range gets an axis that is logarithmic far from 0."""
    low, high = np.quantile(scores if len(scores) else [-1, 1], [0.001, 0.999])
    if abs(threshold) < 1e100:
        low, high = min(low, threshold), max(high, threshold)
    if not low < 0 < high or high - low < _MAX_LINEAR_SCORE_RANGE:
        return np.histogram_bin_edges([low, high], _BIN_COUNT)
    axes.set_xscale("asinh", linear_width=_ASINH_LINEAR_WIDTH)
    max_exponent = int(np.log10(max(-low, high)))
    exponents = np.arange(1.0, max_exponent + 1, max_exponent // 4 + 1)
    magnitudes = [2, 5, 10, 30] if max_exponent < 2 else [3, *10**exponents]
    ticks = [tick for tick in [0, *magnitudes, *np.negative(magnitudes)] if low <= tick <= high]
    axes.set_xticks(ticks, [f"{tick:g}".replace("e+0", "e").replace("-", "−") for tick in ticks])
    axes.set_xticks([], minor=True)
    start, end = np.arcsinh(np.array([low, high]) / _ASINH_LINEAR_WIDTH)
    return _ASINH_LINEAR_WIDTH * np.sinh(np.linspace(start, end, _BIN_COUNT + 1))
