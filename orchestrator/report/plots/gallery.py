"""Selects and renders the figures of a report."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from paraph.orchestrator.report.labels import LabelledCell, find_best_cell, join_labels
from paraph.orchestrator.report.pivot import Pivot
from paraph.orchestrator.report.plots import curves
from paraph.orchestrator.report.plots.style import Plot, PlotDraft, render_plot, use_report_style
from paraph.orchestrator.report.plots.trends import draw_trends, sample_evenly
from paraph.orchestrator.report.separation import Separation

MAX_TREND_GRIDS = 4
MAX_BENCHMARKS = 4
_MAX_DET_CURVES = 5


@dataclass(frozen=True)
class Gallery:
    """The rendered figures, by their section of the page."""

    trends: list[Plot]
    det: list[Plot]
    distributions: list[Plot]
    scatters: list[Plot]
    training: list[Plot]
    omissions: list[str]
    """Sentences on what is not drawn."""

    @property
    def plots(self) -> list[Plot]:
        return [*self.trends, *self.det, *self.distributions, *self.scatters, *self.training]


def draw_gallery(pivot: Pivot, separation: Separation | None) -> Gallery:
    """Render the figures of the best grids and of the best cell of each benchmark."""
    best_cells = sorted(pivot.best_cells, key=lambda cell: bool(cell.benchmark.training))[:MAX_BENCHMARKS]
    grid_indices = _rank_grids(pivot)
    omissions = []
    if len(grid_indices) > MAX_TREND_GRIDS:
        omissions.append(f"Only {MAX_TREND_GRIDS} tables are drawn.")
    if len(best_cells) < len(pivot.best_cells):
        omissions.append(
            f"Scores are drawn for {len(best_cells)} of the {len(pivot.best_cells)} corpora and protocols."
        )
    with use_report_style():
        return Gallery(
            trends=_render_plots(_draw_grid_trends(pivot, sorted(grid_indices[:MAX_TREND_GRIDS]))),
            det=_render_plots(draft for cell in best_cells for draft in _draw_det_plots(cell, pivot)),
            distributions=_render_plots(
                draft for cell in best_cells for draft in _draw_distributions(cell, pivot)
            ),
            scatters=_render_plots(curves.draw_scatter_plots(separation) if separation else ()),
            training=_render_plots(curves.draw_loss_curves(pivot.shown_cells)),
            omissions=omissions,
        )


def _render_plots(drafts: Iterable[PlotDraft]) -> list[Plot]:
    return [render_plot(draft) for draft in drafts]


def _rank_grids(pivot: Pivot) -> list[int]:
    """Return the indices of the grids that have a trend: the best of each benchmark, then the next best of each."""
    sort_keys: dict[int, tuple[bool, int]] = {}
    for benchmark in pivot.benchmarks:
        ranks = {}
        for index, grid in enumerate(pivot.grids):
            best_cell = find_best_cell(grid.cells)
            if grid.benchmark == benchmark and len(grid.cells) > 1 and best_cell:
                ranks[index] = best_cell.rank
        for position, index in enumerate(sorted(ranks, key=ranks.__getitem__)):
            sort_keys[index] = bool(benchmark.training), position
    return sorted(sort_keys, key=sort_keys.__getitem__)


def _draw_grid_trends(pivot: Pivot, grid_indices: list[int]) -> list[PlotDraft]:
    """All trends share one vertical scale, so that they can be compared."""
    drafts = [
        draft
        for index in grid_indices
        for draft in draw_trends(pivot.grids[index], pivot.get_grid_file_name(index))
    ]
    max_rate = max([1, *(draft.axes.get_ylim()[1] for draft in drafts)])
    for draft in drafts:
        draft.axes.set_ylim(0, max_rate)
    return sorted(drafts, key=lambda draft: draft.axes.get_xlabel(), reverse=True)


def _select_conditions(best_cell: LabelledCell, pivot: Pivot) -> list[LabelledCell]:
    """Return cells of the same system under several conditions, including `best_cell`."""
    (row,) = (row for grid in pivot.grids for row in grid.rows if best_cell in row.cells.values())
    cells = [cell for cell in row.cells.values() if cell.is_scored]
    selected = {best_cell, *sample_evenly(cells, _MAX_DET_CURVES - 1)}
    return [cell for cell in cells if cell in selected]


def _select_systems(best_cell: LabelledCell, pivot: Pivot) -> list[LabelledCell]:
    """Return cells under the same condition as `best_cell`: the best of each grid, and then the next best of all."""
    groups = [
        [cell for cell in grid.cells if cell.condition == best_cell.condition and cell.is_scored]
        for grid in pivot.grids
        if grid.benchmark == best_cell.benchmark
    ]
    best_of_each_grid = sorted(filter(None, map(find_best_cell, groups)), key=lambda cell: cell.rank)
    all_cells = sorted((cell for group in groups for cell in group), key=lambda cell: cell.rank)
    return list(dict.fromkeys([*best_of_each_grid, *all_cells]))[:_MAX_DET_CURVES]


def _draw_det_plots(best_cell: LabelledCell, pivot: Pivot) -> Iterator[PlotDraft]:
    benchmark = best_cell.benchmark
    conditions = list(filter(curves.has_det_curve, _select_conditions(best_cell, pivot)))
    systems = list(filter(curves.has_det_curve, _select_systems(best_cell, pivot)))
    if len(conditions) > 1 or (conditions and len(systems) == 1):
        name = pivot.get_benchmark_file_name(benchmark, "det", benchmark.condition_column)
        labels = {cell: cell.condition_label or cell.system for cell in conditions}
        yield curves.draw_det_curves(name, best_cell.system, labels)
    if len(systems) > 1:
        name = pivot.get_benchmark_file_name(benchmark, "det", "systems", best_cell.condition_label)
        labels = {cell: cell.system for cell in systems}
        yield curves.draw_det_curves(name, join_labels("Systems", best_cell.condition_label), labels)


def _draw_distributions(best_cell: LabelledCell, pivot: Pivot) -> Iterator[PlotDraft]:
    """Draw the best system under its first condition and under its best one, which may be the same."""
    kinds = {_select_conditions(best_cell, pivot)[0]: "first"} | {best_cell: "best"}
    for cell, kind in kinds.items():
        name = pivot.get_benchmark_file_name(cell.benchmark, "scores", kind, cell.condition_label)
        yield curves.draw_score_distribution(name, cell)
