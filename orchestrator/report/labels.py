"""Labels for the cells of a report. A label names only the parameters that distinguish a cell from the others."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import PurePath

from paraph.orchestrator.evaluation.cells import Cell, Row
from paraph.orchestrator.evaluation.diagnosis import diagnose_cell, may_exploit_leak
from paraph.orchestrator.evaluation.results import RunResults
from paraph.shared.records.base import Value
from paraph.shared.records.corpus import Corpus
from paraph.shared.records.measures import Measure
from paraph.shared.records.scores import Scores
from paraph.shared.store.reductions import get_condition
from paraph.workers.evaluation.kinds import ForgeryKind
from paraph.workers.plan import Plan
from paraph.workers.protocols.claims_file import ListedClaims

MAX_CURVE_SCORES = 500_000
"""A curve takes no further trial once it has this many scores."""
PARTIAL_MARK = "*"
GREY_MARK = "‡"
SYMBOLS = {"angles": "T", "references": "K", "length": "d"}
FALLBACK_COLUMNS = ("vectors", "file", "scores", "run")
"""These columns change with the corpus, so a label includes them only if nothing else distinguishes two systems."""
_VALUE_ONLY_COLUMNS = ("run", "system", "features", "classifier", "matcher", "preprocessing")
_EXTRA_PUBLISHED_MEASURES = {
    "hafemann": [Measure.WRITER_EER],
    "sigcomp2011": [Measure.CLLR, Measure.MIN_CLLR],
}


@dataclass(frozen=True)
class Benchmark:
    """A test corpus, a training corpus and a protocol. Only cells of the same benchmark are ranked."""

    corpus: str
    training: str | None
    protocol: str
    condition_column: str
    """The column that the protocol varies: `references` or `setting`."""
    measures: tuple[Measure, ...]
    """The measures that papers report under this protocol."""
    label: str
    """What distinguishes it from the report's other benchmarks. It is empty if there are none."""

    @property
    def headline(self) -> Measure:
        """The measure that ranks the systems."""
        return self.measures[0]

    @property
    def corpora(self) -> str:
        return join_labels(self.corpus, self.training and f"trained on {self.training}")

    @property
    def title(self) -> str:
        return join_labels(self.corpora, self.protocol)


@dataclass(frozen=True, eq=False)
class LabelledCell:
    """A cell with its run, its benchmark and the parameters that label it."""

    results: RunResults
    evaluation: Cell
    benchmark: Benchmark
    axes: Row
    """`system`, and the columns that distinguish this system from others of that name."""

    @cached_property
    def system(self) -> str:
        """The label of the system, such as `radon-dtw, LDF, T = 30`."""
        return format_parameters(self.axes)

    @cached_property
    def columns(self) -> Row:
        return self.evaluation.columns | {"run": self.results.name}

    @property
    def key_columns(self) -> Row:
        """The columns that identify the cell in the smaller CSV files."""
        return {
            "corpus": self.benchmark.corpus,
            "train_corpus": self.benchmark.training,
            "protocol": self.benchmark.protocol,
            self.benchmark.condition_column: self.condition,
            "system": self.system,
        }

    @property
    def condition(self) -> Value:
        """Its K or setting, or None if the number of references varies between claims."""
        return self.evaluation.columns[self.benchmark.condition_column]

    @property
    def condition_label(self) -> str:
        return (
            ""
            if self.condition is None
            else format_parameter(self.benchmark.condition_column, self.condition)
        )

    @property
    def label(self) -> str:
        """The system and the condition."""
        return join_labels(self.system, self.condition_label)

    @property
    def name(self) -> str:
        """The system, the condition and the benchmark."""
        return join_labels(self.label, self.benchmark.label)

    @property
    def is_partial(self) -> bool:
        return not self.evaluation.complete

    @property
    def marks(self) -> str:
        """The footnote marks that follow its figures."""
        return (PARTIAL_MARK if self.is_partial else "") + (GREY_MARK if self.sees_grey else "")

    @property
    def sees_grey(self) -> bool:
        return self.results.plan.systems[self.evaluation.system].sees_grey

    @property
    def may_exploit_leak(self) -> bool:
        return may_exploit_leak(self.results.plan, self.evaluation.system)

    @cached_property
    def diagnosis(self) -> str | None:
        return diagnose_cell(self.results.plan, self.evaluation)

    @cached_property
    def scores(self) -> Scores:
        """The scores of its first trials, up to about MAX_CURVE_SCORES."""
        parts, score_count = [], 0
        for scores in self.results.iter_cell_scores(self.evaluation):
            parts.append(scores)
            score_count += len(scores.label)
            if score_count > MAX_CURVE_SCORES:
                break
        return Scores.concatenate(parts)

    @property
    def is_scored(self) -> bool:
        return self.get_rate(self.benchmark.headline) is not None

    @property
    def rank(self) -> tuple[bool, float]:
        """A sort key, lowest for the best cell. Partial cells and systems that may exploit a leak sort last."""
        rate = self.get_rate(self.benchmark.headline)
        return (True, math.inf) if rate is None else (self.is_partial or self.may_exploit_leak, rate)

    @cached_property
    def kinds(self) -> dict[ForgeryKind, "LabelledCell"]:
        """The same cell with each kind of forgery as the only skilled one."""
        index = next(index for index, cell in enumerate(self.results.cells) if cell is self.evaluation)
        return {
            kind: replace(self, evaluation=cells[index]) for kind, cells in self.results.cells_by_kind.items()
        }

    def get_rate(self, measure: Measure) -> float | None:
        """Return a measure in percent or bits, or None if it does not apply."""
        if measure is Measure.FOLD_EER and self._is_fold_eer_redundant:
            return None
        return self.evaluation.rates.get(measure)

    def format_rate(self, measure: Measure) -> str:
        """Format a measure with the cell's footnote marks."""
        return measure.format_value(self.get_rate(measure)) + self.marks

    def format_interval(self, measure: Measure) -> str:
        """Format the 95% interval of a measure, or return an empty string if it has none."""
        interval = self.evaluation.intervals.get(measure)
        return measure.format_interval(interval.low, interval.high) if interval else ""

    @cached_property
    def _is_fold_eer_redundant(self) -> bool:
        """With one split in each repetition it equals the EER. The first paper's tables still need it."""
        repetitions = {split.repetition for split in self.results.plan.splits}
        return self.benchmark.protocol != "writer-independent" and self.evaluation.trial_count == len(
            repetitions
        )


def label_cells(runs: Sequence[RunResults]) -> list[LabelledCell]:
    """Label every cell of the runs. A system gets the same label on every corpus."""
    benchmarks = _group_benchmarks(runs)
    families: dict[Value, list[tuple[RunResults, Cell, Row]]] = defaultdict(list)
    for results in runs:
        for cell in results.cells:
            columns = results.plan.systems[cell.system].columns | {"run": results.name}
            families[columns["system"]].append((results, cell, columns))
    labelled = []
    for family in families.values():
        rankings = [
            (benchmarks[results], cell.columns[benchmarks[results].condition_column])
            for results, cell, _ in family
        ]
        axes = ["system", *find_distinguishing_columns([columns for *_, columns in family], rankings)]
        for results, cell, columns in family:
            axis_values = {axis: columns[axis] for axis in axes if axis in columns}
            labelled.append(LabelledCell(results, cell, benchmarks[results], axis_values))
    return sorted(labelled, key=lambda cell: runs.index(cell.results))


def find_best_cell(cells: Iterable[LabelledCell]) -> LabelledCell | None:
    """Return the cell with the lowest rank, or None if no cell has a result."""
    return min((cell for cell in cells if cell.is_scored), key=lambda cell: cell.rank, default=None)


def find_distinguishing_columns(systems: list[Row], rankings: Sequence[object]) -> list[str]:
    """Return the columns that distinguish the systems, without those that other columns determine.

    `rankings` has a value for each system. FALLBACK_COLUMNS only distinguish systems with the same value.
    """
    axes: list[str] = []

    def count_distinct(columns: list[str], groups: Sequence[object]) -> int:
        return len(
            {(group, *map(system.get, columns)) for group, system in zip(groups, systems, strict=True)}
        )

    def add_if_distinguishing(column: str, groups: Sequence[object]) -> None:
        if count_distinct([*axes, column], groups) > count_distinct(axes, groups):
            axes.append(column)

    columns = dict.fromkeys(
        column for system in systems for column in system if column not in FALLBACK_COLUMNS
    )
    for column in sorted(columns, key=lambda column: column not in (*_VALUE_ONLY_COLUMNS, "normalisation")):
        add_if_distinguishing(column, [None] * len(systems))
    for column in FALLBACK_COLUMNS:
        add_if_distinguishing(column, rankings)
    return axes


def make_slug(text: str) -> str:
    """Reduce a label to the characters that every file system and LaTeX accept. The result may be empty."""
    return "-".join(re.findall(r"[a-z0-9]+", text.lower()))[:48].strip("-")


def join_labels(*parts: str | None, separator: str = ", ") -> str:
    """Join the parts that are not empty."""
    return separator.join(filter(None, parts))


def format_parameters(columns: Row) -> str:
    """Format several parameters as one label."""
    return join_labels(*(format_parameter(column, value) for column, value in columns.items()))


def format_parameter(column: str, value: Value) -> str:
    """Format a parameter as papers do: `T = 30`, `setting II`, `LDF`."""
    if column in _VALUE_ONLY_COLUMNS:
        return format_value(value)
    if column == "setting":
        return f"setting {value}"
    return f"{SYMBOLS.get(column, column)} = {format_value(value)}"


def format_value(value: Value) -> str:
    """Format a parameter's value, with booleans as in TOML and abbreviations in capitals."""
    if value is None or isinstance(value, bool):
        return str(value).lower()
    return str(value).upper() if value in ("ldf", "qdf") else str(value)


def _group_benchmarks(runs: Sequence[RunResults]) -> dict[RunResults, Benchmark]:
    plans = [results.plan for results in runs]
    groups: dict[tuple[str, str | None, str, str], list[RunResults]] = defaultdict(list)
    for results, plan in zip(runs, plans, strict=True):
        corpora = [
            corpus
            for other_plan in plans
            if other_plan.protocol.kind == plan.protocol.kind
            for corpus in other_plan.corpora
        ]
        training = _label_corpus(plan.training, corpora) if plan.training else None
        condition_column, _ = get_condition(plan.splits[0])
        key = _label_corpus(plan.corpus, corpora), training, _label_protocol(plan, plans), condition_column
        groups[key].append(results)
    has_several_corpora = len({key[:2] for key in groups}) > 1
    has_several_protocols = len({key[2] for key in groups}) > 1
    benchmarks: dict[RunResults, Benchmark] = {}
    for (corpus, training, protocol, condition_column), group in groups.items():
        label = protocol if has_several_protocols else ""
        if has_several_corpora:
            label = join_labels(f"on {corpus}", training and f"trained on {training}", label)
        cells = [cell for results in group for cell in results.cells]
        measures = _select_measures(protocol, condition_column, cells)
        benchmarks |= dict.fromkeys(
            group, Benchmark(corpus, training, protocol, condition_column, measures, label)
        )
    return benchmarks


def _label_protocol(plan: Plan, plans: list[Plan]) -> str:
    """Two claims files on one corpus count as two protocols."""
    protocol = plan.protocol
    if isinstance(protocol, ListedClaims):
        protocols = (
            other_plan.protocol for other_plan in plans if other_plan.corpus.name == plan.corpus.name
        )
        if any(
            isinstance(other_protocol, ListedClaims) and other_protocol.listed != protocol.listed
            for other_protocol in protocols
        ):
            return f"claims of {PurePath(protocol.file).name}"
    return protocol.kind


def _label_corpus(corpus: Corpus, corpora: list[Corpus]) -> str:
    """Different corpora with one display name are distinguished by their sizes, or else by their fingerprints."""
    namesake_sizes = [
        len(other_corpus.writers)
        for other_corpus in corpora
        if other_corpus.display_name == corpus.display_name and other_corpus.fingerprint != corpus.fingerprint
    ]
    if not namesake_sizes:
        return corpus.display_name
    size = corpus.writer_selection or f"{len(corpus.writers):,} writers"
    fingerprint = corpus.fingerprint[:6] if len(corpus.writers) in namesake_sizes else None
    return f"{corpus.name} ({join_labels(size, fingerprint)})"


def _select_measures(protocol: str, condition_column: str, cells: list[Cell]) -> tuple[Measure, ...]:
    """A claims file may lack a class. The measures that exist then replace the protocol's default ones."""
    fixed = (Measure.DER, Measure.FRR, Measure.FARG, Measure.FARR)
    default = (
        fixed
        if condition_column == "setting"
        else (Measure.EER, *_EXTRA_PUBLISHED_MEASURES.get(protocol, ()))
    )
    for measures in (default, (Measure.RANDOM_EER,), fixed):
        available = tuple(measure for measure in measures if any(measure in cell.rates for cell in cells))
        if available:
            return available
    return default
