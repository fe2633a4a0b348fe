"""Arranges cells in grids: parameter × condition, system × corpus, and training corpus × test corpus."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from paraph.orchestrator.evaluation.cells import Row
from paraph.orchestrator.evaluation.results import RunResults
from paraph.orchestrator.report import caveats
from paraph.orchestrator.report.labels import (
    SYMBOLS,
    Benchmark,
    LabelledCell,
    find_best_cell,
    format_parameter,
    format_parameters,
    format_value,
    join_labels,
    label_cells,
    make_slug,
)
from paraph.shared.records.base import Value
from paraph.shared.records.measures import Measure

MAX_GRIDS = 12
MAX_ROWS = 30
_TRAINING_AXIS = "trained on"
_CORPUS_CSV_COLUMNS = ("protocol", "references", "setting", "measure", "system", "train_corpus", "notes")


@dataclass(frozen=True)
class GridRow:
    value: Value
    cells: dict[Value, LabelledCell]
    """By their values on the grid's column axis."""

    @property
    def label(self) -> str:
        return format_value(self.value)


@dataclass(frozen=True)
class Grid:
    """Cells in rows and columns. Each measure of a grid makes one table."""

    title: str
    row_axis: str
    column_axis: str
    """`references`, `setting` or `corpus`."""
    rows: list[GridRow]
    name_pattern: str = ""
    """The name of each of its tables, with `{}` for the measure."""
    note: str = ""

    @property
    def symbol(self) -> str:
        return SYMBOLS.get(self.row_axis, self.row_axis)

    @cached_property
    def column_values(self) -> list[Value]:
        values = dict.fromkeys(value for row in self.rows for value in row.cells)
        return sorted(values, key=lambda value: value if isinstance(value, int) else 0)

    @cached_property
    def cells(self) -> list[LabelledCell]:
        return [cell for row in self.rows for cell in row.cells.values()]

    @property
    def benchmark(self) -> Benchmark:
        """The benchmark of its first cell. In a grid of several corpora, all cells have the same protocol."""
        return self.cells[0].benchmark

    @property
    def measures(self) -> list[Measure]:
        """The main measures. A system that sees grey levels is also judged on random forgeries."""
        extra = [Measure.RANDOM_EER] if any(cell.sees_grey for cell in self.cells) else []
        return list(filter(self.has_measure, dict.fromkeys([*self.benchmark.measures, *extra])))

    def format_heading(self, column_value: Value) -> str:
        """Return the heading of a column."""
        if column_value is None:
            return "all claims"
        return (
            str(column_value)
            if self.column_axis == "corpus"
            else format_parameter(self.column_axis, column_value)
        )

    def get_table_name(self, quantity: str) -> str:
        """Return the file name, without a suffix, of the table of one quantity, such as a measure's label."""
        return self.name_pattern.format(make_slug(quantity))

    def has_measure(self, measure: Measure) -> bool:
        """Return whether the grid has a table for `measure`."""
        return measure is self.benchmark.headline or any(
            cell.get_rate(measure) is not None for cell in self.cells
        )

    def find_best_cells(self, measure: Measure) -> list[LabelledCell]:
        """Return the best cell of each corpus that has several cells, unless it may exploit a leak."""
        if measure is not self.benchmark.headline:
            return []
        cells_by_corpus = defaultdict(list)
        for cell in self.cells:
            cells_by_corpus[cell.benchmark.corpus].append(cell)
        best_cells = (find_best_cell(cells) for cells in cells_by_corpus.values() if len(cells) > 1)
        return [cell for cell in best_cells if cell and not cell.may_exploit_leak]

    def truncate(self) -> "Grid":
        """Keep the best MAX_ROWS rows."""
        indices = _select_best_groups([list(row.cells.values()) for row in self.rows], MAX_ROWS)
        return replace(self, rows=[self.rows[index] for index in indices])


@dataclass(frozen=True)
class Pivot:
    """All cells of a report, and the grids that show them."""

    cells: list[LabelledCell]

    @cached_property
    def benchmarks(self) -> list[Benchmark]:
        return list(dict.fromkeys(cell.benchmark for cell in self.cells))

    @cached_property
    def grids(self) -> list[Grid]:
        """For each benchmark, the best MAX_GRIDS grids of one parameter × the condition."""
        grids: list[Grid] = []
        for benchmark, all_grids in self._grids_by_benchmark.items():
            for grid in _truncate_grids(all_grids):
                pattern = "{}-" + _get_numbered_slug(len(grids), grid.title)
                if len(all_grids) == 1 and _count_system_names(grid.cells) > 1:
                    pattern = self._get_systems_pattern(benchmark)
                grids.append(replace(grid, name_pattern=pattern))
        return grids

    @cached_property
    def system_grids(self) -> list[Grid]:
        """For each benchmark that has systems of several names, one grid with a row for each name."""
        system_grids = []
        for benchmark, grids in self._grids_by_benchmark.items():
            if _count_system_names([cell for grid in grids for cell in grid.cells]) == 1:
                continue
            if len(grids) == 1:
                system_grids += [grid for grid in self.grids if grid.benchmark == benchmark]
            else:
                grid = _build_systems_grid(grids).truncate()
                system_grids.append(replace(grid, name_pattern=self._get_systems_pattern(benchmark)))
        return system_grids

    @cached_property
    def shown_cells(self) -> list[LabelledCell]:
        return [cell for grid in self.grids for cell in grid.cells]

    @cached_property
    def best_cells(self) -> list[LabelledCell]:
        """The best cell of each benchmark that has a result."""
        best_cells = (
            find_best_cell(cell for cell in self.shown_cells if cell.benchmark == benchmark)
            for benchmark in self.benchmarks
        )
        return [cell for cell in best_cells if cell]

    @property
    def truncation_note(self) -> str | None:
        if len(self.shown_cells) == len(self.cells):
            return None
        return (
            f"Only {len(self.shown_cells):,} of {len(self.cells):,} cells are shown: the best {MAX_GRIDS} tables and "
            f"the best {MAX_ROWS} rows of each. summary.csv has them all."
        )

    def is_selected_best(self, best_cell: LabelledCell) -> bool:
        """Return whether a benchmark's best cell was selected among several, and cannot have exploited a leak."""
        cell_count = sum(cell.benchmark == best_cell.benchmark for cell in self.cells)
        return cell_count > 1 and not best_cell.may_exploit_leak

    def get_grid_file_name(self, index: int) -> str:
        """Return the part of a file name that identifies one of `grids`."""
        return _get_numbered_slug(index, self.grids[index].title)

    def get_benchmark_file_name(self, benchmark: Benchmark, *words: str) -> str:
        """Return a file name made of `words`, and of the benchmark if the report has several."""
        suffix = [str(self.benchmarks.index(benchmark) + 1), benchmark.label] if benchmark.label else []
        return join_labels(*map(make_slug, [*words, *suffix]), separator="-")

    def _get_systems_pattern(self, benchmark: Benchmark) -> str:
        return join_labels("systems", "{}", self.get_benchmark_file_name(benchmark), separator="-")

    @cached_property
    def _grids_by_benchmark(self) -> dict[Benchmark, list[Grid]]:
        return {
            benchmark: _build_benchmark_grids([cell for cell in self.cells if cell.benchmark == benchmark])
            for benchmark in self.benchmarks
        }


@dataclass(frozen=True)
class CorpusTables:
    """Grids of one kind, with a column for each test corpus."""

    name: str
    """The prefix of their file names."""
    grids: list[Grid]

    @cached_property
    def shown_grids(self) -> list[Grid]:
        """The best MAX_GRIDS grids. A single grid has short file names, such as `corpora-eer`."""
        grids = []
        for index, grid in enumerate(_truncate_grids(self.grids)):
            suffix = _get_numbered_slug(index, grid.title) if len(self.grids) > 1 else None
            grids.append(replace(grid, name_pattern=join_labels(self.name, "{}", suffix, separator="-")))
        return grids

    @property
    def truncation_note(self) -> str | None:
        shown_count = sum(len(grid.cells) for grid in self.shown_grids)
        cell_count = sum(len(grid.cells) for grid in self.grids)
        if shown_count == cell_count:
            return None
        return (
            f"Only the best {shown_count:,} of {cell_count:,} cells are shown. {self.name}.csv has them all."
        )

    def iter_rows(self) -> Iterator[Row]:
        """Yield a CSV row for each measure of each row of the grids, with a column for each test corpus."""
        for grid in self.grids:
            for measure in filter(grid.has_measure, Measure):
                for row in grid.rows:
                    cells = list(row.cells.values())
                    benchmark = cells[0].benchmark
                    notes = [f"Partial on {cell.benchmark.corpus}." for cell in cells if cell.is_partial]
                    yield {
                        "protocol": benchmark.protocol,
                        benchmark.condition_column: cells[0].condition,
                        "measure": measure.column,
                        "system": cells[0].system,
                        "train_corpus": row.value if grid.row_axis == _TRAINING_AXIS else benchmark.training,
                        **{_get_corpus_column(cell): _round_rate(cell.get_rate(measure)) for cell in cells},
                        "notes": " ".join(notes + caveats.list_warnings(cells)) or None,
                    }


def build_pivot(runs: Sequence[RunResults]) -> Pivot:
    """Label the cells of the runs, ready to be arranged in grids."""
    return Pivot(label_cells(runs))


def build_corpus_tables(cells: list[LabelledCell]) -> list[CorpusTables]:
    """Return the system × corpus grids and the training × test matrices, if the cells allow any."""
    kinds = (
        CorpusTables("corpora", _build_corpus_grids(cells)),
        CorpusTables("matrix", _build_matrices(cells)),
    )
    return [kind for kind in kinds if kind.grids]


def _build_benchmark_grids(cells: list[LabelledCell]) -> list[Grid]:
    """Systems that would each make a grid of one row share one grid."""
    benchmark, all_grids = cells[0].benchmark, list(_iter_parameter_grids(cells))
    grids = [grid for grid in all_grids if len(grid.rows) > 1]
    single_rows = [grid for grid in all_grids if len(grid.rows) == 1]
    if single_rows:
        rows = [replace(grid.rows[0], value=grid.cells[0].system) for grid in single_rows]
        title = single_rows[0].title if len(rows) == 1 else join_labels("Systems", benchmark.label)
        grids.append(Grid(title, "system", benchmark.condition_column, rows))
    return grids


def _iter_parameter_grids(cells: list[LabelledCell]) -> Iterator[Grid]:
    """One parameter of a system runs down the rows, and each combination of the others has a grid."""
    benchmark = cells[0].benchmark
    families: dict[Value, list[LabelledCell]] = defaultdict(list)
    for cell in cells:
        families[cell.axes["system"]].append(cell)
    for family in families.values():
        axes = dict.fromkeys(axis for cell in family for axis in cell.axes)
        varied_axes = [axis for axis in axes if len({cell.axes.get(axis) for cell in family}) > 1]
        row_axis = "angles" if "angles" in varied_axes else ["system", *varied_axes][-1]
        rows_by_title: dict[str, dict[Value, GridRow]] = defaultdict(dict)
        for cell in family:
            fixed_axes = {
                axis: value for axis, value in cell.axes.items() if axis != row_axis or axis == "system"
            }
            row_value = cell.axes.get(row_axis)
            row = rows_by_title[format_parameters(fixed_axes)].setdefault(row_value, GridRow(row_value, {}))
            row.cells[cell.condition] = cell
        for title, rows in rows_by_title.items():
            yield Grid(
                join_labels(title, benchmark.label), row_axis, benchmark.condition_column, [*rows.values()]
            )


def _build_systems_grid(grids: list[Grid]) -> Grid:
    """Each system name contributes the row that holds its best cell."""
    rows_by_name: dict[Value, list[dict[Value, LabelledCell]]] = defaultdict(list)
    for row in (row for grid in grids for row in grid.rows):
        rows_by_name[next(iter(row.cells.values())).axes["system"]].append(row.cells)
    best_rows = []
    for rows in rows_by_name.values():
        cells = min(rows, key=lambda cells: min(cell.rank for cell in cells.values()))
        best_rows.append(GridRow(next(iter(cells.values())).system, cells))
    benchmark = grids[0].benchmark
    note = (
        f"A system with several parameter values is shown with those of its best cell. {caveats.OPTIMISTIC}"
    )
    title = join_labels("Systems side by side", benchmark.label)
    return Grid(title, "system", benchmark.condition_column, best_rows, note=note)


def _build_corpus_grids(cells: list[LabelledCell]) -> list[Grid]:
    """There is one grid for each condition of each protocol that ran on several corpora."""
    corpora_by_protocol = defaultdict(set)
    for cell in cells:
        corpora_by_protocol[cell.benchmark.protocol].add(cell.benchmark.corpus)
    rows_by_title: dict[str, dict[str, GridRow]] = defaultdict(dict)
    for cell in sorted(cells, key=lambda cell: cell.benchmark.training or ""):
        benchmark = cell.benchmark
        if len(corpora_by_protocol[benchmark.protocol]) > 1:
            label = join_labels(cell.system, benchmark.training and f"{_TRAINING_AXIS} {benchmark.training}")
            rows = rows_by_title[join_labels(benchmark.protocol, cell.condition_label)]
            rows.setdefault(label, GridRow(label, {})).cells[benchmark.corpus] = cell
    return [Grid(title, "system", "corpus", list(rows.values())) for title, rows in rows_by_title.items()]


def _build_matrices(cells: list[LabelledCell]) -> list[Grid]:
    """There is one matrix for each system that was trained on another corpus. Runs within a corpus are its diagonal."""
    cells_by_title = defaultdict(list)
    for cell in cells:
        cells_by_title[join_labels(cell.system, cell.benchmark.protocol, cell.condition_label)].append(cell)
    corpora = list(dict.fromkeys(cell.benchmark.corpus for cell in cells))
    matrices = []
    for title, matrix_cells in cells_by_title.items():
        if len(matrix_cells) > 1 and any(cell.benchmark.training for cell in matrix_cells):
            rows = {corpus: GridRow(corpus, {}) for corpus in corpora}
            for cell in sorted(matrix_cells, key=lambda cell: corpora.index(cell.benchmark.corpus)):
                training = cell.benchmark.training or cell.benchmark.corpus
                rows.setdefault(training, GridRow(training, {})).cells[cell.benchmark.corpus] = cell
            matrices.append(
                Grid(title, _TRAINING_AXIS, "corpus", [row for row in rows.values() if row.cells])
            )
    return matrices


def _truncate_grids(grids: list[Grid]) -> list[Grid]:
    return [
        grids[index].truncate() for index in _select_best_groups([grid.cells for grid in grids], MAX_GRIDS)
    ]


def _select_best_groups(groups: list[list[LabelledCell]], max_count: int) -> list[int]:
    """Return the indices, in ascending order, of the groups that hold the best cells."""
    ranking = sorted(range(len(groups)), key=lambda index: min(cell.rank for cell in groups[index]))
    return sorted(ranking[:max_count])


def _count_system_names(cells: list[LabelledCell]) -> int:
    return len({cell.axes["system"] for cell in cells})


def _get_numbered_slug(index: int, title: str) -> str:
    """The number distinguishes titles that have the same slug."""
    return f"{index + 1}-{make_slug(title)}".rstrip("-")


def _get_corpus_column(cell: LabelledCell) -> str:
    corpus = cell.benchmark.corpus
    return f"{corpus} (corpus)" if corpus in _CORPUS_CSV_COLUMNS else corpus


def _round_rate(rate: float | None) -> float | None:
    return None if rate is None else round(rate, 6)
