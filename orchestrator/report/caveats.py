"""The warnings and footnotes of a table, which are the same in the terminal, the page, LaTeX and the figures."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from paraph.orchestrator.corpus.listing import format_names
from paraph.orchestrator.evaluation.diagnosis import describe_leak_audit
from paraph.orchestrator.evaluation.results import RunResults
from paraph.orchestrator.report.labels import GREY_MARK, PARTIAL_MARK, LabelledCell, format_parameter

SYNTHETIC = "The signatures are synthetic: these error rates say nothing about real ones."
PARTIAL_CELLS = f"{PARTIAL_MARK} Partial: some of the cell's trials failed or are missing."
SEPARATE_THRESHOLDS = "Each repetition tests only some of the writers, and has its own thresholds."
TUNED = "† The threshold is chosen on the test scores."
OPTIMISTIC = "The best cell of a grid is an optimistic estimate, because the test scores chose it."

_SYNTHETIC_WRITER = re.compile(r"(^|/)synthetic-\d{3,}$")
_MAX_NAMED_CELLS = 3
_MAX_NAMED_FILES = 10


@dataclass(frozen=True)
class UntestedWriters:
    """The writers whom no split of one condition tests."""

    condition_label: str
    writers: list[str]


def is_synthetic(results: RunResults) -> bool:
    """Return whether the test corpus has writers that `draw_corpus` generated."""
    return any(_SYNTHETIC_WRITER.search(writer.name) for writer in results.plan.corpus.writers)


def list_untested_writers(results: RunResults) -> list[UntestedWriters]:
    """Return the untested writers of each condition that has any, from the complete cells."""
    writers: dict[str, dict[str, None]] = defaultdict(dict)
    for cell in results.cells:
        if cell.untested_writers:
            column = "setting" if "setting" in cell.columns else "references"
            writers[format_parameter(column, cell.columns[column] or "any")] |= dict.fromkeys(
                cell.untested_writers
            )
    return [UntestedWriters(condition_label, list(names)) for condition_label, names in writers.items()]


def list_warnings(cells: Sequence[LabelledCell]) -> list[str]:
    """Return the warnings that must accompany the figures of these cells in every output."""
    has_several_corpora = len({cell.benchmark.corpus for cell in cells}) > 1
    warnings = []
    diagnosed_cells = defaultdict(list)
    for cell in cells:
        location = f" on {cell.benchmark.corpus}" if has_several_corpora else ""
        if cell.results.status.unreadable:
            files = format_names(cell.results.status.unreadable, _MAX_NAMED_FILES)
            warnings.append(f"Computed{location} without files that cannot be read: {files}.")
        if cell.sees_grey:
            audit = describe_leak_audit(cell.results.plan)
            warnings.append(f"{GREY_MARK} The system{location} sees more than the binary mask. {audit}")
        if cell.diagnosis:
            diagnosed_cells[cell.diagnosis].append(f"“{cell.name}”")
    for diagnosis, names in diagnosed_cells.items():
        warnings.append(f"{format_names(names, _MAX_NAMED_CELLS)}: {diagnosis}")
    return list(dict.fromkeys(warnings))


def list_footnotes(cells: Sequence[LabelledCell]) -> list[str]:
    """Return all the notes that a table of these cells needs when it is shown alone."""
    footnotes = []
    if any(cell.evaluation.has_partial_repetitions for cell in cells):
        footnotes.append(SEPARATE_THRESHOLDS)
    if any(cell.is_partial for cell in cells):
        footnotes.append(PARTIAL_CELLS)
    footnotes += list_warnings(cells)
    if any(map(is_synthetic, {cell.results for cell in cells})):
        footnotes.append(SYNTHETIC)
    return footnotes


def list_omissions(results: RunResults) -> list[str]:
    """Return a sentence on each kind of file or writer that a run did not use."""
    plan = results.plan
    omissions = [f"Repeated files, used only once: {len(results.repeats):,}."]
    for corpus in plan.corpora:
        if corpus.excluded:
            omissions.append(
                f"Files excluded from {corpus.name}: {format_names(corpus.excluded, _MAX_NAMED_FILES)}."
            )
        if corpus.writer_selection:
            omissions.append(f"The run uses a part of {corpus.name}: {corpus.writer_selection}.")
    # These two protocols test every writer who has enough signatures. In the others, some writers only train.
    tests_all_writers = plan.protocol.kind in ("writer-independent", "writer-dependent")
    reason = (
        "left out for too few signatures"
        if tests_all_writers
        else "who only train, or have too few signatures"
    )
    counts = [
        f"{len(group.writers):,} at {group.condition_label}" for group in list_untested_writers(results)
    ]
    if counts:
        omissions.append(f"Writers {reason}: {', '.join(counts)}.")
    return [*omissions, *plan.notes]
