"""Formats a run's results as plain text tables for the terminal."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest

from paraph.orchestrator.evaluation.results import RunResults
from paraph.orchestrator.report import caveats
from paraph.orchestrator.report.breakdown import MAX_CHOICE_CELLS
from paraph.orchestrator.report.content import ReportContent
from paraph.orchestrator.report.labels import LabelledCell
from paraph.orchestrator.report.pivot import Grid, build_pivot
from paraph.orchestrator.report.tables import Table
from paraph.orchestrator.terminal import escape_control_characters, format_columns
from paraph.shared.records.measures import Measure


def describe_results(results: RunResults) -> str:
    """Format the main measures of one run, with its best cell and its footnotes."""
    pivot = build_pivot([results])
    heading = [f"{results.name}: {results.plan.experiment} on {pivot.benchmarks[0].corpora}"]
    if caveats.is_synthetic(results):
        heading.append(caveats.SYNTHETIC)
    notes = [note for note in caveats.list_footnotes(pivot.shown_cells) if note not in heading]
    if pivot.truncation_note:
        notes.append(pivot.truncation_note)
    notes += [_format_best_cell(cell, pivot.is_selected_best(cell)) for cell in pivot.best_cells]
    definitions = dict.fromkeys(measure.definition for grid in pivot.grids for measure in grid.measures)
    blocks = [
        _join_lines([*heading, *definitions]),
        *(_format_grid(grid, measure) for grid in pivot.grids for measure in grid.measures),
        _join_lines([*notes, *caveats.list_omissions(results)]),
    ]
    return "\n\n".join(blocks)


def describe_report_content(content: ReportContent) -> Iterator[str]:
    """Yield the blocks that follow the runs' own tables. Paired tests are included only if they were requested."""
    for kind_tables in content.kind_tables.values():
        yield from map(_format_table, kind_tables)
    if content.choices:
        lines = [f"{choices.cell.name}: {choices.summary}." for choices in content.choices[:MAX_CHOICE_CELLS]]
        yield _join_lines(
            ["Chosen on the training writers. trials.csv has the choice of each split.", *lines]
        )
    yield from map(_format_table, content.published_tables.values())
    for kind in content.corpus_tables:
        yield from map(_format_grid_with_notes, kind.shown_grids)
        if kind.truncation_note:
            yield kind.truncation_note
    for grid in content.pivot.system_grids:
        if len({cell.results for cell in grid.cells}) > 1:
            yield _format_grid_with_notes(grid)
    if content.pairing.is_requested:
        tables = content.paired_tables
        for group, table, next_table in zip_longest(content.comparisons.groups, tables, tables[1:]):
            verdicts = [difference.verdict for difference in group.shown_differences]
            yield _format_table(table, verdicts, with_notes=not next_table or next_table.notes != table.notes)


def _format_table(table: Table, verdicts: Sequence[str] = (), with_notes: bool = True) -> str:
    rows = [[label, *(cell.text for cell in cells)] for label, cells in table.rows]
    header, *lines = format_columns([[table.corner, *table.headings], *rows]).splitlines()
    lines = [f"{line}  {verdict}".rstrip() for line, verdict in zip_longest(lines, verdicts, fillvalue="")]
    notes = [escape_control_characters(table.notes)] if with_notes else []
    return "\n".join([escape_control_characters(table.title), header, *lines, *notes])


def _format_grid(grid: Grid, measure: Measure) -> str:
    mark_width = max(len(cell.marks) for cell in grid.cells)

    def format_cell(cell: LabelledCell | None) -> str:
        # The padding keeps the decimal points of marked and unmarked cells aligned.
        return cell.format_rate(measure) + " " * (mark_width - len(cell.marks)) if cell else ""

    header = [grid.symbol, *(grid.format_heading(value) + " " * mark_width for value in grid.column_values)]
    rows = [
        [row.label, *(format_cell(row.cells.get(value)) for value in grid.column_values)] for row in grid.rows
    ]
    return f"{escape_control_characters(grid.title)}: {measure.heading}\n{format_columns([header, *rows])}"


def _format_grid_with_notes(grid: Grid) -> str:
    notes = filter(None, [grid.note, *caveats.list_footnotes(grid.cells)])
    return "\n".join([_format_grid(grid, grid.benchmark.headline), *map(escape_control_characters, notes)])


def _format_best_cell(cell: LabelledCell, is_selected: bool) -> str:
    rates = [
        f"{measure.label} {measure.format_value(cell.get_rate(measure))}"
        for measure in dict.fromkeys([*cell.benchmark.measures, *Measure])
        if cell.get_rate(measure) is not None
    ]
    line = f"{cell.name}{cell.marks}: {', '.join(rates)}."
    return f"Best: {line}\n{caveats.OPTIMISTIC}" if is_selected else line


def _join_lines(lines: Sequence[str]) -> str:
    return escape_control_characters("\n".join(lines))
