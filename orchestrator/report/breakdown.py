"""Breaks a cell down by file (the worst errors), by writer (the hardest writers) and by split (tuning's choices)."""

import posixpath
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby, zip_longest

import numpy as np

from paraph.orchestrator.corpus.listing import format_names
from paraph.orchestrator.evaluation.cells import Row
from paraph.orchestrator.evaluation.results import RunResults
from paraph.orchestrator.report import caveats
from paraph.orchestrator.report.labels import LabelledCell, find_best_cell, join_labels
from paraph.orchestrator.report.pivot import Pivot
from paraph.shared.records.corpus import Label
from paraph.shared.records.measures import Measure
from paraph.shared.records.scores import Scores
from paraph.workers.protocols.base import Split

MAX_FILES = 10
MAX_SYSTEMS = 30
"""For each benchmark in errors.csv."""
MAX_SHOWN_SYSTEMS = 12
MAX_WRITERS = 10
MAX_CHOICE_CELLS = 30
MAX_CHOICE_SPLITS = 60
ERROR_HEADINGS = {
    Label.FORGERY: "Accepted forgeries",
    Label.GENUINE: "Rejected genuine signatures",
    Label.RANDOM: "Accepted random forgeries",
}
WRITER_MEASURES = (Measure.WRITER_EER, Measure.DER, Measure.FRR, Measure.FARG)
_MAX_NAMED_CHOICES = 3
_MAX_NAMED_REFERENCES = 5


@dataclass(frozen=True, eq=False)
class Misclassification:
    """The worst claim of one file, at the threshold that was fixed in training. Its integers index the plan."""

    split: int
    writer: int
    owner: int
    sample: int
    references: list[int]
    """The writer's samples that the file was compared with, or that trained the writer's model."""
    score: float
    threshold: float
    error_count: int
    """The number of the file's claims in the cell that were decided wrongly."""
    claim_count: int


@dataclass(frozen=True, eq=False)
class Misclassifications:
    """The files on which one cell is most wrong."""

    cell: LabelledCell
    by_label: dict[Label, list[Misclassification]]
    """Worst first, for each label that was tested."""

    def get_file_name(self, writer: int, sample: int) -> str:
        """Return the name of a sample, from its indices in the plan."""
        return self.cell.results.plan.writers[writer].samples[sample].name

    def format_references(self, error: Misclassification) -> str:
        """List the references of an error, with their common directory only once."""
        files = [self.get_file_name(error.writer, sample) for sample in error.references]
        if not files:
            return f"of writer {self.cell.results.plan.writers[error.writer].name}"
        directory = posixpath.dirname(posixpath.commonprefix(files))
        names = [files[0], *(file.removeprefix(f"{directory}/") for file in files[1:])]
        return format_names(names, _MAX_NAMED_REFERENCES)

    def iter_rows(self) -> Iterator[Row]:
        """Yield the cell's rows of errors.csv."""
        plan, notes = self.cell.results.plan, " ".join(caveats.list_footnotes([self.cell])) or None
        for label, errors in self.by_label.items():
            for error in errors:
                references = [self.get_file_name(error.writer, sample) for sample in error.references]
                yield self.cell.key_columns | {
                    "label": str(label),
                    "file": self.get_file_name(error.owner, error.sample),
                    "writer": plan.writers[error.writer].name,
                    "score": error.score,
                    "threshold": error.threshold,
                    "wrong": error.error_count,
                    "claims": error.claim_count,
                    "repetition": plan.splits[error.split].repetition,
                    "fold": plan.splits[error.split].fold,
                    "reference_files": "; ".join(references),
                    "notes": notes,
                }


@dataclass(frozen=True)
class HardestWriters:
    """The writers on whom one cell errs most."""

    cell: LabelledCell
    rates: dict[str, dict[Measure, float]]
    """WRITER_MEASURES in percent, by the writer's name, hardest first."""
    median_pct: float
    """The median of all writers' EERs."""
    error_free_count: int
    """The number of writers whose EER is 0."""


@dataclass(frozen=True)
class Choices:
    """What a tuned or fused system chose on the training writers of each split."""

    cell: LabelledCell
    by_split: list[tuple[str, str]]
    """Pairs of a split's label and its choice."""

    @property
    def summary(self) -> str:
        counts, split_count = Counter(choice for _, choice in self.by_split), len(self.by_split)
        if len(counts) == split_count > 1:
            return f"each of the {split_count:,} splits chose differently"
        most_common = counts.most_common(_MAX_NAMED_CHOICES)
        other_count = split_count - sum(count for _, count in most_common)
        parts = [f"{choice} in {count:,} of {split_count:,} splits" for choice, count in most_common]
        return join_labels(*parts, f"others in {other_count:,}" if other_count else None, separator="; ")


def find_misclassifications(pivot: Pivot) -> list[Misclassifications]:
    """Return the worst errors of each system under its best condition, best system first."""

    @lru_cache(64)
    def generate_split(results: RunResults, split: int) -> Split | None:
        # Format 1 found duplicates while it ran, so its splits cannot be generated again.
        return results.plan.generate_split(split) if results.plan.format > 1 else None

    misclassifications = []
    for benchmark in pivot.benchmarks:
        rows = (row for grid in pivot.grids if grid.benchmark == benchmark for row in grid.rows)
        best_cells = filter(None, (find_best_cell(row.cells.values()) for row in rows))
        for cell in sorted(best_cells, key=lambda cell: cell.rank)[:MAX_SYSTEMS]:
            misclassifications.append(_find_cell_misclassifications(cell, generate_split))
    return misclassifications


def select_for_page(misclassifications: list[Misclassifications]) -> list[Misclassifications]:
    """Select the best system of each benchmark, then the next best of each, up to MAX_SHOWN_SYSTEMS."""
    groups = [list(group) for _, group in groupby(misclassifications, lambda errors: errors.cell.benchmark)]
    interleaved = [errors for same_rank in zip_longest(*groups) for errors in same_rank if errors]
    selected = interleaved[: max(MAX_SHOWN_SYSTEMS, len(groups))]
    return [errors for errors in misclassifications if errors in selected]


def find_hardest_writers(cell: LabelledCell) -> HardestWriters | None:
    """Rank a cell's writers by their EER and then by their DER. Return None if no writer has an EER."""
    if Measure.WRITER_EER not in cell.evaluation.rates:
        return None
    rates = {measure: 100 * cell.evaluation.by_writer[measure].writer_rates for measure in WRITER_MEASURES}
    eers = rates[Measure.WRITER_EER]
    order = np.lexsort((-rates[Measure.DER], -eers.round(9)))
    hardest = {
        cell.results.plan.writers[writer].name: {measure: float(rates[measure][writer]) for measure in rates}
        for writer in order[~np.isnan(eers[order])][:MAX_WRITERS].tolist()
    }
    return HardestWriters(cell, hardest, float(np.nanmedian(eers)), int((eers < 1e-9).sum()))


def list_choices(cells: list[LabelledCell]) -> list[Choices]:
    """Return the choices of the cells whose systems choose something in each split."""
    choices = []
    for cell in cells:
        trials = [trial for trial in cell.evaluation.trials if trial.chosen]
        if trials:
            by_split = [(_label_split(cell.results, trial.split), str(trial.chosen)) for trial in trials]
            choices.append(Choices(cell, by_split))
    return choices


def _label_split(results: RunResults, split: int) -> str:
    coordinates = results.plan.get_coordinates(results.plan.splits[split])
    axes = [axis for axis in ("repetition", "fold", "writer") if axis in coordinates]
    return join_labels(*(f"{axis} {coordinates[axis]}" for axis in axes))


def _find_cell_misclassifications(
    cell: LabelledCell, generate_split: Callable[[RunResults, int], Split | None]
) -> Misclassifications:
    trials = cell.evaluation.trials
    parts = list(cell.results.iter_cell_scores(cell.evaluation))
    scores, sizes = Scores.concatenate(parts), [len(part.label) for part in parts]
    trial_indices, trial_starts = np.arange(len(parts)).repeat(sizes), np.cumsum([0, *sizes])
    thresholds = np.array([trial.threshold for trial in trials])[trial_indices]
    file_ids = scores.owner.astype(np.int64) * (scores.sample.max() + 1) + scores.sample
    by_label: dict[Label, list[Misclassification]] = {}
    for label in ERROR_HEADINGS:
        has_label = scores.has_label(label)
        if not has_label.any():
            continue
        errors = (has_label & ((scores.score >= thresholds) != (label is Label.GENUINE))).nonzero()[0]
        errors = errors[np.argsort(-np.abs(scores.score[errors] - thresholds[errors]), kind="stable")]
        _, first_of_each_file = np.unique(file_ids[errors], return_index=True)
        by_label[label] = []
        for claim in errors[np.sort(first_of_each_file)[:MAX_FILES]]:
            split = trials[trial_indices[claim]].split
            index_in_split = int(claim - trial_starts[trial_indices[claim]])
            error = Misclassification(
                split=split,
                writer=int(scores.writer[claim]),
                owner=int(scores.owner[claim]),
                sample=int(scores.sample[claim]),
                references=_find_references(generate_split(cell.results, split), index_in_split),
                score=float(scores.score[claim]),
                threshold=float(thresholds[claim]),
                error_count=int((file_ids[errors] == file_ids[claim]).sum()),
                claim_count=int((has_label & (file_ids == file_ids[claim])).sum()),
            )
            by_label[label].append(error)
    return Misclassifications(cell, by_label)


def _find_references(split: Split | None, score_index: int) -> list[int]:
    """Scores are stored in the order of the split's test claims."""
    if split is None:
        return []
    ends = np.cumsum([len(claims.sample) for claims in split.testing])
    test_claims = split.testing[int(ends.searchsorted(score_index, "right"))]
    if len(test_claims.references):
        return test_claims.references.tolist()
    writer_claims = (
        claims for group in split.training for claims in group if claims.writer == test_claims.writer
    )
    return [
        sample for claims in writer_claims for sample in claims.sample[claims.label == Label.GENUINE].tolist()
    ]
