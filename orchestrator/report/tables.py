"""Tables as plain text in rows and columns, which the page, LaTeX and the terminal each render in their own way."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from paraph.orchestrator.evaluation.statistics import Interval
from paraph.orchestrator.report import caveats
from paraph.orchestrator.report.breakdown import WRITER_MEASURES, HardestWriters
from paraph.orchestrator.report.comparisons import Comparison
from paraph.orchestrator.report.labels import LabelledCell, join_labels
from paraph.orchestrator.report.pivot import MAX_ROWS, Grid
from paraph.orchestrator.report.published import PublishedComparison
from paraph.shared.records.measures import KIND_MEASURES, THRESHOLD_MEASURES, Measure

_MAX_SYSTEM_COLUMNS = 4
_SECOND_HAND_MARK = "§"
_UNCOUNTED_NOTE = "A kind that is not counted has no part in the main rates."


@dataclass(frozen=True)
class TableCell:
    text: str = ""
    detail: str = ""
    """Set in small figures below `text`."""
    bold: bool = False


@dataclass(frozen=True)
class Table:
    name: str
    """Its LaTeX label, and its file name without the suffix."""
    title: str
    notes: str
    """Everything that a reader needs if the table is shown alone."""
    corner: str
    headings: Sequence[str]
    rows: Sequence[tuple[str, Sequence[TableCell]]]
    """Pairs of a label and a cell under each heading."""
    detail_note: str = "Small figures are 95% confidence intervals."

    @property
    def detailed_notes(self) -> str:
        """The notes for an output that shows the cells' details."""
        has_details = any(cell.detail for _, cells in self.rows for cell in cells)
        return join_labels(self.notes, self.detail_note if has_details else None, separator=" ")


def build_rates_table(grid: Grid, measure: Measure) -> Table:
    """Tabulate one measure of a grid."""
    best_cells = grid.find_best_cells(measure)
    scope = "each column" if grid.column_axis == "corpus" else "the table"
    bold_note = f"The best of {scope} is in bold." if best_cells else None
    return Table(
        grid.get_table_name(measure.label),
        f"{_format_grid_title(grid)}: {measure.heading}",
        _join_notes(grid.cells, measure.definition, bold_note, grid.note),
        *_lay_out_grid(grid, lambda cell: _format_rate(cell, measure, bold=cell in best_cells)),
    )


def build_thresholds_table(grid: Grid) -> Table:
    """Tabulate the threshold that was fixed in training, and the EER's threshold, of each cell of a grid."""

    def format_thresholds(cell: LabelledCell) -> TableCell:
        eer_thresholds = cell.evaluation.eer_thresholds
        eer_threshold = next(
            (eer_thresholds[measure] for measure in THRESHOLD_MEASURES if measure in eer_thresholds), None
        )
        return TableCell(
            format_score(cell.evaluation.fixed_threshold) + cell.marks, format_score(eer_threshold)
        )

    return Table(
        grid.get_table_name("thresholds"),
        f"{_format_grid_title(grid)}: thresholds",
        _join_notes(grid.cells, "Each threshold was fixed in training, and is the mean over trials."),
        *_lay_out_grid(grid, format_thresholds),
        detail_note="Small figures are the thresholds of the EER, which are chosen on the test scores.",
    )


def build_measures_table(name: str, cells: Sequence[LabelledCell]) -> Table:
    """Tabulate every measure of some cells of one benchmark and one condition."""
    title = f"All measures, on {join_labels(cells[0].benchmark.title, cells[0].condition_label)}"
    return _tabulate_measures(name, title, cells, [cell.system for cell in cells])


def build_overview_table(best_cells: Sequence[LabelledCell]) -> Table:
    """Tabulate every measure of the best cells of several benchmarks."""
    corpora = join_labels(*dict.fromkeys(cell.benchmark.corpora for cell in best_cells), separator="; ")
    note = f"Different protocols test different claims, so these systems are not ranked. {caveats.OPTIMISTIC}"
    title = f"The best cell under each protocol, on {corpora}"
    return _tabulate_measures("overview", title, best_cells, [cell.name for cell in best_cells], note)


def build_kinds_table(name: str, cell: LabelledCell) -> Table:
    """Tabulate the number of files and the rates of each kind of forgery, for one cell."""
    meaning = "Each kind is set against the genuine signatures, in percent. FARG is its acceptance rate."
    rows = []
    for kind, kind_cell in cell.kinds.items():
        rates = [_format_rate(kind_cell, measure) for measure in KIND_MEASURES]
        rows.append((kind.label, [TableCell(f"{kind.signature_count:,}"), *rates]))
    return Table(
        name,
        f"Kinds of forgery: {cell.label}, on {cell.benchmark.title}",
        _join_notes([cell], meaning, _get_uncounted_note(cell)),
        "Kind",
        ["Files", *(measure.label for measure in KIND_MEASURES)],
        rows,
    )


def build_systems_by_kind_table(name: str, cells: Sequence[LabelledCell]) -> Table:
    """Tabulate the EER on each kind of forgery, for some cells of one benchmark and one condition."""
    kinds = cells[0].kinds
    return Table(
        name,
        f"Systems by kind of forgery, on {join_labels(cells[0].benchmark.title, cells[0].condition_label)}",
        _join_notes(cells, Measure.EER.definition, _get_uncounted_note(cells[0])),
        "System",
        [kind.label for kind in kinds],
        [
            (cell.system, [_format_rate(cell.kinds.get(kind), Measure.EER) for kind in kinds])
            for cell in cells
        ],
    )


def build_published_table(name: str, comparison: PublishedComparison) -> Table:
    """Tabulate a benchmark's cells beside the published rates, with their sources."""
    measure, cells = comparison.measure, comparison.cells[:MAX_ROWS]
    sources = list(dict.fromkeys(rate.source for rate in comparison.published_rates))

    def build_row(value: str, deviation: float | None, source: str) -> list[TableCell]:
        return [TableCell(value), TableCell(measure.format_value(deviation)), TableCell(source)]

    rows = [
        (
            cell.system,
            build_row(cell.format_rate(measure), cell.evaluation.deviations.get(measure), "this work"),
        )
        for cell in cells
    ]
    for rate in comparison.published_rates:
        citation = f"[{sources.index(rate.source) + 1}]{_SECOND_HAND_MARK if rate.is_second_hand else ''}"
        rows.append(
            (rate.system, build_row(measure.format_value(rate.value_pct), rate.deviation_pct, citation))
        )
    notes = [measure.definition, "SD is the standard deviation over repetitions."]
    notes += [f"[{number}] {source.rstrip('.')}." for number, source in enumerate(sources, 1)]
    if any(rate.is_second_hand for rate in comparison.published_rates):
        notes.append(f"{_SECOND_HAND_MARK} Second-hand: the figure was not read in the system's own paper.")
    return Table(
        name,
        f"Beside published figures, on {comparison.benchmark.title}",
        _join_notes(cells, *notes, *comparison.approximations),
        "System",
        [measure.heading, "SD", "Source"],
        rows,
    )


def build_paired_table(name: str, comparison: Comparison, method: str) -> Table:
    """Tabulate the paired tests on one set of splits. `method` describes the test."""
    benchmark, rows = comparison.cells[0].benchmark, []
    for difference in comparison.shown_differences:
        row = [
            TableCell(difference.candidate.format_rate(benchmark.headline)),
            TableCell(difference.baseline.format_rate(benchmark.headline)),
            TableCell(
                format_signed(difference.points), format_signed_interval(difference.corrected_interval)
            ),
            TableCell(format_p_value(difference.corrected_p), bold=difference.is_significant),
        ]
        rows.append((difference.label, row))
    meaning = f"{benchmark.headline.heading} of each system and of its baseline, on the same writers."
    test_count = len(comparison.differences)
    truncation_note = f"paired.csv has all {test_count:,} tests." if len(rows) < test_count else None
    return Table(
        name,
        f"{comparison.title.removesuffix(f', {benchmark.label}')}, on {benchmark.title}",
        _join_notes(comparison.cells, meaning, method, truncation_note),
        "System",
        [benchmark.headline.label, "Base", "Difference", "p"],
        rows,
        detail_note="Small figures are the intervals.",
    )


def build_writers_table(name: str, hardest: HardestWriters) -> Table:
    """Tabulate the rates of a cell's hardest writers."""
    cell = hardest.cell
    return Table(
        name,
        f"The hardest writers: {cell.label}{cell.marks}, on {cell.benchmark.title}",
        _join_notes([cell], "Rates are in percent.", caveats.TUNED),
        "Writer",
        [_format_measure_label(measure) for measure in WRITER_MEASURES],
        [
            (writer, [TableCell(f"{rate:.1f}") for rate in rates.values()])
            for writer, rates in hardest.rates.items()
        ],
    )


def format_score(score: float | None) -> str:
    """Format a score or a threshold with four significant digits."""
    if score is None or math.isnan(score):
        return "–"
    return f"{score:z.4g}".replace("-", "−").replace("inf", "∞")


def format_signed(points: float) -> str:
    """Format a difference in percentage points, with its sign."""
    return f"{points:+z.2f}".replace("-", "−")


def format_signed_interval(interval: Interval | None) -> str:
    """Format the interval of a difference, or return an empty string for None."""
    return f"{format_signed(interval.low)} to {format_signed(interval.high)}" if interval else ""


def format_p_value(p: float | None) -> str:
    """Format a p-value with three decimals."""
    if p is None:
        return "–"
    return "<0.001" if p < 0.001 else f"{p:.3f}"


def _format_grid_title(grid: Grid) -> str:
    if grid.column_axis == "corpus":
        return (
            f"{'Systems' if grid.row_axis == 'system' else 'Training corpus'} by test corpus ({grid.title})"
        )
    return f"{grid.title.removesuffix(f', {grid.benchmark.label}')}, on {grid.benchmark.title}"


def _lay_out_grid(
    grid: Grid, format_cell: Callable[[LabelledCell], TableCell]
) -> tuple[str, list[str], list[tuple[str, list[TableCell]]]]:
    """Return the corner, the headings and the rows of a table."""
    rows = [
        (
            row.label,
            [
                format_cell(row.cells[value]) if value in row.cells else TableCell()
                for value in grid.column_values
            ],
        )
        for row in grid.rows
    ]
    corner = grid.symbol if len(grid.symbol) == 1 else grid.symbol.capitalize()
    return corner, [grid.format_heading(value) for value in grid.column_values], rows


def _tabulate_measures(
    name: str, title: str, cells: Sequence[LabelledCell], labels: list[str], note: str | None = None
) -> Table:
    """A few systems make the columns, and many make the rows."""
    measures = [measure for measure in Measure if any(cell.get_rate(measure) is not None for cell in cells)]
    measure_labels = [_format_measure_label(measure) for measure in measures]
    system_rows = [[_format_rate(cell, measure) for measure in measures] for cell in cells]
    notes = _join_notes(cells, "Cllr is in bits, and the others are in percent.", caveats.TUNED, note)
    if len(cells) > _MAX_SYSTEM_COLUMNS:
        return Table(
            name, title, notes, "System", measure_labels, list(zip(labels, system_rows, strict=True))
        )
    measure_rows = zip(*system_rows, strict=True)
    return Table(name, title, notes, "Measure", labels, list(zip(measure_labels, measure_rows, strict=True)))


def _format_measure_label(measure: Measure) -> str:
    return f"{measure.label}†" if measure.tuned else measure.label


def _format_rate(cell: LabelledCell | None, measure: Measure, bold: bool = False) -> TableCell:
    return TableCell(cell.format_rate(measure), cell.format_interval(measure), bold) if cell else TableCell()


def _get_uncounted_note(cell: LabelledCell) -> str | None:
    return None if all(kind.skilled for kind in cell.kinds) else _UNCOUNTED_NOTE


def _join_notes(cells: Sequence[LabelledCell], *sentences: str | None) -> str:
    return join_labels(*sentences, *caveats.list_footnotes(cells), separator=" ")
