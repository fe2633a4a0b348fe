"""The content of a report, beyond the cells' own rates. Each part is computed when an output first needs it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from paraph.orchestrator.evaluation.cells import Row
from paraph.orchestrator.evaluation.results import RunResults
from paraph.orchestrator.report import breakdown, tables
from paraph.orchestrator.report.breakdown import Choices, HardestWriters, Misclassifications
from paraph.orchestrator.report.comparisons import Comparisons, compare_cells
from paraph.orchestrator.report.labels import Benchmark, LabelledCell, join_labels, make_slug
from paraph.orchestrator.report.pairing import Pairing
from paraph.orchestrator.report.pivot import MAX_ROWS, CorpusTables, Pivot, build_corpus_tables, build_pivot
from paraph.orchestrator.report.published import PublishedComparison, compare_with_published
from paraph.orchestrator.report.tables import Table
from paraph.shared.errors import InputError
from paraph.shared.records.measures import Measure


@dataclass(frozen=True)
class ReportContent:
    """Everything that the terminal, the page, LaTeX and the smaller CSV files show about some runs."""

    runs: Sequence[RunResults]
    pairing: Pairing

    @classmethod
    def from_runs(
        cls, runs: Sequence[RunResults], baseline: str | None = None, along: str | None = None
    ) -> "ReportContent":
        """Check the arguments, and raise an InputError if a run is repeated or `baseline` or `along` is invalid."""
        for name, count in Counter(results.name for results in runs).items():
            if count > 1:
                raise InputError(f"The run {name} is named twice. Name each run once.")
        pairing = Pairing.from_options(baseline, along)
        if pairing.is_requested:
            pairing.check_runs({results.name: results.plan for results in runs})
        return cls(runs, pairing)

    @cached_property
    def pivot(self) -> Pivot:
        return build_pivot(self.runs)

    @cached_property
    def corpus_tables(self) -> list[CorpusTables]:
        return build_corpus_tables(self.pivot.cells)

    @cached_property
    def published(self) -> list[PublishedComparison]:
        return compare_with_published(self.pivot.cells)

    @cached_property
    def comparisons(self) -> Comparisons:
        return compare_cells(self.pivot.cells, self.pairing)

    @cached_property
    def misclassifications(self) -> list[Misclassifications]:
        return breakdown.find_misclassifications(self.pivot)

    @cached_property
    def shown_misclassifications(self) -> list[Misclassifications]:
        return breakdown.select_for_page(self.misclassifications)

    @cached_property
    def choices(self) -> list[Choices]:
        return breakdown.list_choices(self.pivot.shown_cells)

    @cached_property
    def hardest_writers(self) -> list[tuple[HardestWriters, Table]]:
        """For the best cell of each benchmark."""
        return [
            (hardest, tables.build_writers_table(self._get_name(hardest.cell.benchmark, "writers"), hardest))
            for hardest in filter(None, map(breakdown.find_hardest_writers, self.pivot.best_cells))
        ]

    @cached_property
    def overview_table(self) -> Table | None:
        """The best cells side by side, if the runs have several protocols."""
        protocols = {cell.benchmark.protocol for cell in self.pivot.best_cells}
        return tables.build_overview_table(self.pivot.best_cells) if len(protocols) > 1 else None

    @cached_property
    def measures_tables(self) -> dict[Benchmark, Table]:
        return {
            cell.benchmark: tables.build_measures_table(
                self._get_name(cell.benchmark, "measures"), self._list_compared_cells(cell)
            )
            for cell in self.pivot.best_cells
        }

    @cached_property
    def published_tables(self) -> dict[Benchmark, Table]:
        return {
            comparison.benchmark: tables.build_published_table(
                self._get_name(comparison.benchmark, "published"), comparison
            )
            for comparison in self.published
        }

    @cached_property
    def kind_tables(self) -> dict[Benchmark, list[Table]]:
        """If a corpus has several kinds of forgery: the rates of the best cell, and then each system's EER."""
        kind_tables = {}
        for cell in (cell for cell in self.pivot.best_cells if cell.kinds):
            benchmark, compared_cells = cell.benchmark, self._list_compared_cells(cell)
            kind_tables[benchmark] = [tables.build_kinds_table(self._get_name(benchmark, "kinds"), cell)]
            if len(compared_cells) > 1:
                name = self._get_name(benchmark, "kinds-eer")
                kind_tables[benchmark].append(tables.build_systems_by_kind_table(name, compared_cells))
        return kind_tables

    @cached_property
    def paired_tables(self) -> list[Table]:
        """One for each of `comparisons.groups`."""
        paired_tables = []
        for number, group in enumerate(self.comparisons.groups, 1):
            name = join_labels(
                "paired", str(number), make_slug(group.cells[0].condition_label), separator="-"
            )
            paired_tables.append(tables.build_paired_table(name, group, self.comparisons.method))
        return paired_tables

    def iter_csv_tables(self, html: bool) -> Iterator[tuple[str, list[Row]]]:
        """Yield the smaller CSV files by name. The slow ones are written only with the page, or on request."""
        for kind in self.corpus_tables:
            yield f"{kind.name}.csv", list(kind.iter_rows())
        yield "published.csv", [row for comparison in self.published for row in comparison.rows]
        if html or self.pairing.is_requested:
            yield "paired.csv", self.comparisons.rows
        if html:
            yield "errors.csv", [row for errors in self.misclassifications for row in errors.iter_rows()]

    def iter_latex_tables(self) -> Iterator[tuple[Table, bool]]:
        """Yield every table, and whether it is a main one. A main table has its own file; the rest share one."""
        if self.overview_table:
            yield self.overview_table, True
        corpus_grids = [grid for kind in self.corpus_tables for grid in kind.shown_grids]
        extra_system_grids = [grid for grid in self.pivot.system_grids if grid not in self.pivot.grids]
        for grid in [*corpus_grids, *extra_system_grids, *self.pivot.grids]:
            main_measures = grid.measures
            for measure in filter(grid.has_measure, Measure):
                yield tables.build_rates_table(grid, measure), measure in main_measures
        for table in [*self.measures_tables.values(), *self.published_tables.values()]:
            yield table, True
        for kind_tables in self.kind_tables.values():
            yield from ((table, True) for table in kind_tables)
        for group, table in zip(self.comparisons.groups, self.paired_tables, strict=True):
            yield (
                table,
                self.pairing.is_requested or any(cell in self.pivot.best_cells for cell in group.cells),
            )
        yield from ((tables.build_thresholds_table(grid), False) for grid in self.pivot.grids)
        yield from ((table, False) for _, table in self.hardest_writers)

    def _list_compared_cells(self, best_cell: LabelledCell) -> list[LabelledCell]:
        """Return the best MAX_ROWS cells with the same benchmark and condition, in the order of the experiment."""
        key = best_cell.benchmark, best_cell.condition
        cells = [cell for cell in self.pivot.cells if (cell.benchmark, cell.condition) == key]
        selected = sorted(cells, key=lambda cell: cell.rank)[:MAX_ROWS]
        return [cell for cell in cells if cell in selected]

    def _get_name(self, benchmark: Benchmark, prefix: str) -> str:
        return self.pivot.get_benchmark_file_name(benchmark, prefix)
