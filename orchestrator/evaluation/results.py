"""The collector: merges the reductions of a run's scores into the cells of its grid."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

from paraph.orchestrator.corpus.listing import format_names
from paraph.orchestrator.evaluation.aggregation import CellBuilder
from paraph.orchestrator.evaluation.cells import Cell, Row, Trial
from paraph.orchestrator.evaluation.diagnosis import describe_leak_audit, diagnose_cell
from paraph.orchestrator.execution.runs import Run
from paraph.orchestrator.execution.status import RunState, Status, get_status
from paraph.orchestrator.execution.store_snapshot import StoreSnapshot
from paraph.shared.digests import compute_digest
from paraph.shared.errors import InputError, MissingError, suggest_choice
from paraph.shared.records.base import Value
from paraph.shared.records.corpus import Duplicate
from paraph.shared.records.measures import KIND_MEASURES, THRESHOLD_MEASURES, TRIAL_MEASURES, Measure
from paraph.shared.records.scores import Scores, SplitScores
from paraph.shared.store.reductions import get_condition, group_by_repetition
from paraph.shared.store.results import ResultsReader
from paraph.workers.evaluation.kinds import ForgeryKind
from paraph.workers.evaluation.reduction import Reduction
from paraph.workers.runtime.reductions import Reducer

_MAX_UNREADABLE_NAMES = 20


class RunResults:
    """The finished trials of a run, and the rates of each cell of its grid."""

    def __init__(self, run: Run) -> None:
        self.run, self.plan = run, run.plan
        snapshot = StoreSnapshot(run)
        self._reader = ResultsReader(run.store, run.plan, snapshot.results)
        self._reducer = Reducer(run.store, run.plan_id, run.plan, self._reader)
        self._groups = [self._reducer.load_or_compute(group) for group in range(len(self._reducer.groups))]

        headers = [group.header for group in self._groups]
        self.hosts = {host: versions for header in headers for host, versions in header.hosts.items()}
        """The library versions of each host that scored trials."""
        self.finished = max((header.finished for header in headers if header.finished), default=None)
        """The Unix time at which the last trial was scored."""
        repeats = [repeat for corpus in self.plan.corpora for repeat in corpus.repeats]
        repeats += (repeat for header in headers for repeat in header.repeats)
        self.repeats: list[Duplicate] = list(dict.fromkeys(repeats))
        """The files that were not used, because they duplicate another."""

        intact = self._reader.list_objects(range(len(self.plan.splits)))
        self.damaged_count = len(snapshot.results) - len(intact)
        """The number of stored results that are damaged, and whose trials therefore count as not run."""
        if self.damaged_count:
            run.check_exists()
        snapshot.results = intact
        self.status: Status = get_status(snapshot, workers=[])

    def __repr__(self) -> str:
        return f"<Results of {self.name}: {self.status.trials.done} of {self.status.trials.total} trials>"

    @property
    def name(self) -> str:
        """The name of the run."""
        return self.run.name

    @property
    def complete(self) -> bool:
        """Whether every trial is done, and every file could be read."""
        return self.status.state is RunState.DONE

    @cached_property
    def cells(self) -> list[Cell]:
        """A cell for each system and each K or setting."""
        return self._build_cells(group.reductions[0] for group in self._groups)

    @cached_property
    def digest(self) -> str:
        """A digest of everything that a report of the run shows, and of the code that computed its rates."""
        inputs = [group.header.inputs for group in self._groups]
        return compute_digest(self.run.record.model_dump(), inputs, self.status.model_dump())

    @property
    def summary(self) -> list[Row]:
        """A row for each cell of the grid, as in summary.csv."""
        diagnoses = [diagnose_cell(self.plan, cell) for cell in self.cells]
        has_diagnosis = any(diagnoses)
        return [
            {
                **self._empty_system_columns,
                **cell.columns,
                **{measure.column: cell.rates.get(measure) for measure in Measure},
                "complete": cell.complete,
                "trials_done": len(cell.trials),
                "trials_total": cell.trial_count,
                "writers": cell.writer_count,
                "writers_left_out": len(cell.untested_writers) + self.plan.corpus.omitted_writer_count,
                **_get_interval_columns(cell, Measure),
                **{measure.deviation_column: cell.deviations.get(measure) for measure in Measure},
                **_get_threshold_columns(cell),
                **self.context_columns[cell.system],
                **({"diagnosis": diagnosis} if has_diagnosis else {}),
            }
            for cell, diagnosis in zip(self.cells, diagnoses, strict=True)
        ]

    @property
    def trials(self) -> list[Row]:
        """A row for each finished trial, as in trials.csv."""
        is_tuned = any(trial.chosen for cell in self.cells for trial in cell.trials)
        return [
            {
                **self.get_trial_columns(trial.split, trial.system),
                **{measure.column: trial.rates.get(measure) for measure in TRIAL_MEASURES},
                "threshold": trial.threshold if trial.claim_counts.writers else None,
                **vars(trial.claim_counts),
                "writers": len(trial.claim_counts.writers),
                **_get_threshold_columns(trial),
                **({"chosen": trial.chosen} if is_tuned else {}),
                **self.context_columns[trial.system],
            }
            for cell in self.cells
            for trial in cell.trials
        ]

    @property
    def kinds(self) -> list[Row]:
        """A row for each cell and kind of forgery, as in kinds.csv. It is empty if the corpus has only one kind."""
        return [
            {
                **self._empty_system_columns,
                **cell.columns,
                **kind.columns,
                "claims": sum(trial.claim_counts.forgeries for trial in cell.trials),
                **{measure.column: cell.rates.get(measure) for measure in KIND_MEASURES},
                **_get_interval_columns(cell, KIND_MEASURES),
                "complete": cell.complete,
                **self.context_columns[cell.system],
            }
            for kind_cells in zip(*self.cells_by_kind.values(), strict=True)
            for kind, cell in zip(self.cells_by_kind, kind_cells, strict=True)
        ]

    @cached_property
    def cells_by_kind(self) -> dict[ForgeryKind, list[Cell]]:
        """`cells` with each kind as the only skilled forgery. The fixed thresholds stay as they were trained."""
        return {
            kind: self._build_cells(group.reductions[index] for group in self._groups)
            for index, kind in enumerate(self._reducer.kinds, 1)
        }

    @cached_property
    def context_columns(self) -> list[Row]:
        """For each system, the columns that say what its figures were computed on."""
        plan = self.plan
        common: Row = {
            "corpus": plan.corpus.name,
            "train_corpus": plan.training.name if plan.training else None,
            "unreadable_files": format_names(self.status.unreadable, _MAX_UNREADABLE_NAMES) or None,
        }
        for column, corpus in (("writers_selected", plan.corpus), ("train_writers_selected", plan.training)):
            if corpus and corpus.writer_selection:
                common[column] = corpus.writer_selection
        return [
            common | {"leak_audit": describe_leak_audit(plan) if system.sees_grey else None}
            for system in plan.systems
        ]

    @cached_property
    def caveat_columns(self) -> list[Row]:
        """`context_columns` for long tables: without `corpus`, and without columns that are always empty."""
        rows = self.context_columns
        columns = [column for column in rows[0] if column != "corpus" and any(row[column] for row in rows)]
        return [{column: row[column] for column in columns} for row in rows]

    def select_cells(self, filters: Mapping[str, Any]) -> list[Cell]:
        """Return the cells whose columns have these values. A list, tuple or range allows any of its values."""
        cells = self.cells
        known_columns = {column for cell in cells for column in cell.columns}
        for column, value in filters.items():
            if column not in known_columns:
                raise InputError(
                    f"{column} is not a column of this run. {suggest_choice(column, known_columns)}"
                )
            allowed_values = value if isinstance(value, list | tuple | range) else [value]
            candidates = [cell for cell in cells if column in cell.columns]
            cells = [cell for cell in candidates if cell.columns[column] in allowed_values]
            if not cells:
                available = ", ".join(dict.fromkeys(str(cell.columns[column]) for cell in candidates))
                raise InputError(f"No cell has {column} = {value!r}. Choose from: {available}.")
        return cells

    def get_trial_columns(self, split: int, system: int) -> Row:
        """Return the columns that identify a trial."""
        return {
            **self._empty_system_columns,
            **self.plan.systems[system].columns,
            **self._split_columns[split],
        }

    def iter_scores(self) -> Iterator[tuple[Trial, Scores]]:
        """Yield every finished trial with its scores (N,), reading one split at a time from the store."""
        trials = {(trial.split, trial.system): trial for cell in self.cells for trial in cell.trials}
        for split in range(len(self.plan.splits)):
            for part in self._read_split(split):
                for row, system in enumerate(part.systems):
                    yield trials[split, system], part.scores.select_systems(row)

    def iter_cell_scores(self, cell: Cell) -> Iterator[Scores]:
        """Yield the scores (N,) of each finished trial of a cell."""
        for trial in cell.trials:
            for part in self._read_split(trial.split, {cell.system}):
                yield part.scores.select_systems(0)

    def iter_repetitions(self) -> Iterator[list[SplitScores]]:
        """Yield the scores that one `eer_pct` pools: those of one repetition under one condition."""
        for splits in group_by_repetition(self.plan, range(len(self.plan.splits))):
            parts = [part for split in splits for part in self._read_split(split)]
            if parts:
                yield parts

    def _read_split(self, split: int, selected_systems: Container[int] | None = None) -> list[SplitScores]:
        """The cells have counted every listed result, so one that is damaged by now raises MissingError."""
        listed_count = len(self._reader.list_objects([split]))
        parts = [part for _, part in self._reader.read_split(split, selected_systems)]
        if len(self._reader.list_objects([split])) < listed_count:
            self.run.check_exists()
            raise MissingError(
                f"The stored scores of split {self.plan.splits[split].key} of {self.name} are damaged or were "
                f"removed. `{self.run.retry_command}` computes them again."
            )
        return parts

    def _build_cells(self, reductions: Iterable[Reduction]) -> list[Cell]:
        """`reductions` has an item for each group of splits."""
        totals: dict[tuple[str, Value], Reduction] = {}
        for splits, reduction in zip(self._reducer.groups, reductions, strict=True):
            condition = get_condition(self.plan.splits[splits[0]])
            totals[condition] = totals[condition] + reduction if condition in totals else reduction
        builders = [
            CellBuilder(self.plan, dict([condition]), split_count, totals[condition])
            for condition, split_count in Counter(map(get_condition, self.plan.splits)).items()
        ]
        return [
            builder.build_cell(system) for system in range(len(self.plan.systems)) for builder in builders
        ]

    @cached_property
    def _split_columns(self) -> list[Row]:
        return [
            dict.fromkeys([get_condition(split)[0], "repetition", "fold"]) | self.plan.get_coordinates(split)
            for split in self.plan.splits
        ]

    @cached_property
    def _empty_system_columns(self) -> Row:
        """The columns of all systems, so that every row has the same keys."""
        return dict.fromkeys(column for system in self.plan.systems for column in system.columns)


def _get_threshold_columns(result: Cell | Trial) -> Row:
    return {measure.threshold_column: result.eer_thresholds.get(measure) for measure in THRESHOLD_MEASURES}


def _get_interval_columns(cell: Cell, measures: Iterable[Measure]) -> Row:
    row: Row = {}
    for measure in measures:
        interval = cell.intervals.get(measure)
        bounds = (interval.low, interval.high) if interval else (None, None)
        row |= zip(measure.interval_columns, bounds, strict=True)
    return row
