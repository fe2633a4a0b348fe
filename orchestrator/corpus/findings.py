"""The findings of `paraph check`, as the records that `--json` prints and as plain text."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from pydantic import computed_field

from paraph.orchestrator.corpus.listing import format_names
from paraph.shared.records.base import Record
from paraph.shared.records.corpus import SKILLED, Duplicate, LabelLeak, ScanProperty
from paraph.workers.protocols.writer_independent import WriterIndependent

DEFAULT_FOLD_COUNT: int = WriterIndependent.model_fields["folds"].default
_MAX_LISTED_WARNINGS = 10


class Problem(Record):
    path: str
    message: str
    """A whole sentence, with the path in it."""


class WriterCount(Record):
    name: str
    genuine: int
    forgeries: int
    other_kinds: int


class ReferenceRange(Record):
    """With any K from `least` to `most`, this many writers take part."""

    least: int
    most: int
    writers: int


class SettingSupport(Record):
    name: str
    writers: int
    obstacle: str | None
    """Why the setting is impossible, if it is."""


class ProtocolSupport(Record):
    name: str
    possible: bool
    sentence: str
    """How the protocol divides the corpus, or why it cannot."""


class CorpusFindings(Record):
    """What a corpus holds, which protocols it allows, and what is wrong with it."""

    name: str
    root: str
    layout: str
    writers: tuple[WriterCount, ...]
    """Without repeats, and without files that cannot be read."""
    kinds: dict[str, int]
    """The number of signatures of each kind, other than genuine."""
    references: tuple[ReferenceRange, ...]
    settings: tuple[SettingSupport, ...]
    protocols: tuple[ProtocolSupport, ...]
    shortcuts: tuple[LabelLeak, ...]
    unreadable: tuple[Problem, ...]
    """Missing, damaged, blank, multi-page and oversized files. Each is an error."""
    conflicts: tuple[Problem, ...]
    """Repeats under another writer or label than their original's. Each is an error."""
    repeats: tuple[Duplicate, ...]
    """Files with the bytes of another. A run leaves them out."""
    mask_repeats: tuple[Duplicate, ...]
    """Files with other bytes than their original, but the same signature. A run leaves them out too."""
    outliers: tuple[Problem, ...]
    ignored: tuple[str, ...]
    notes: tuple[str, ...]

    @property
    def errors(self) -> tuple[Problem, ...]:
        return self.unreadable + self.conflicts

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ok(self) -> bool:
        """Whether the corpus has no errors. Shortcuts, outliers and plain repeats are only warnings."""
        return not self.errors


def format_findings(findings: CorpusFindings) -> str:
    """Return the findings as text. The long lists come first, so that the summary stays on the screen."""
    sections = {
        "Ignored files": _truncate_lines(findings.ignored),
        "Repeats, byte for byte (a run uses the original only)": _format_duplicates(findings.repeats),
        "Repeats, saved or scanned again (a run uses the original only)": _format_duplicates(
            findings.mask_repeats
        ),
        "Size outliers": _truncate_lines(tuple(outlier.message for outlier in findings.outliers)),
        f"{findings.name}, in the {findings.layout} layout, at {findings.root}": _format_totals(findings),
        "Notes": findings.notes,
        f"Writer-independent protocol, with {DEFAULT_FOLD_COUNT} folds": _format_reference_ranges(findings),
        "Writer-dependent protocol": _format_settings(findings),
        "Published protocols": (
            f"{protocol.name}: {'' if protocol.possible else 'not possible: '}{protocol.sentence}"
            for protocol in findings.protocols
        ),
        "Shortcuts: the EER of one cue alone, where 50% is chance": _format_label_leaks(findings.shortcuts),
        "Errors": (error.message for error in findings.errors),
    }
    blocks = []
    for title, lines in sections.items():
        indented_lines = [f"  {line}" for line in lines]
        if indented_lines:
            blocks.append("\n".join([title, *indented_lines]))
    return "\n\n".join([*blocks, _format_summary(findings)])


def _truncate_lines(lines: tuple[str, ...]) -> Iterator[str]:
    yield from lines[:_MAX_LISTED_WARNINGS]
    if len(lines) > _MAX_LISTED_WARNINGS:
        yield f"and {len(lines) - _MAX_LISTED_WARNINGS:,} more, which --json lists"


def _format_duplicates(duplicates: Iterable[Duplicate]) -> Iterator[str]:
    return _truncate_lines(
        tuple(f"{duplicate.path} repeats {duplicate.original}" for duplicate in duplicates)
    )


def _format_totals(findings: CorpusFindings) -> Iterator[str]:
    writers = findings.writers
    genuine_count = sum(writer.genuine for writer in writers)
    forgery_count = sum(writer.forgeries for writer in writers)
    other_count = sum(writer.other_kinds for writer in writers)
    yield f"{_format_count(len(writers), 'writer')}, {genuine_count:,} genuine, {forgery_count:,} forged"
    if other_count:
        yield f"{other_count:,} of other kinds, which do not count in the main error rates"
    if findings.kinds.keys() - {SKILLED}:
        yield "By kind: " + ", ".join(f"{count:,} {kind}" for kind, count in sorted(findings.kinds.items()))
    names_by_counts = defaultdict(list)
    for writer in writers:
        names_by_counts[writer.genuine, writer.forgeries].append(writer.name)
    for (genuine_count, forgery_count), names in sorted(names_by_counts.items(), reverse=True):
        yield (
            f"{_format_count(len(names), 'writer')} with {genuine_count} genuine and {forgery_count} forged: "
            f"{format_names(names, 5)}"
        )


def _format_reference_ranges(findings: CorpusFindings) -> Iterator[str]:
    if not findings.references:
        yield (
            f"No K is possible: it needs {DEFAULT_FOLD_COUNT} writers, each with two genuine signatures and a forgery"
        )
    for k_range in findings.references:
        k_values = k_range.least if k_range.least == k_range.most else f"{k_range.least} to {k_range.most}"
        yield f"K = {k_values}: {k_range.writers:,} of {len(findings.writers):,} writers"


def _format_settings(findings: CorpusFindings) -> Iterator[str]:
    for setting in findings.settings:
        if setting.obstacle:
            yield f"Setting {setting.name}: not possible: {setting.obstacle}"
        else:
            yield f"Setting {setting.name}: {setting.writers:,} of {len(findings.writers):,} writers"


def _format_label_leaks(leaks: tuple[LabelLeak, ...]) -> Iterator[str]:
    if not leaks:
        yield "Not measured: no writer has two genuine signatures and a forgery"
        return
    format_row = "{:<17}{:>7}{:>16}  {:<18}{:<18}{}".format
    yield format_row("cue", "as is", "against writer", "genuine", "forged", "").rstrip()
    for leak in leaks:
        rates = f"{leak.eer_pct:.1f}%", f"{leak.eer_relative_pct:.1f}%"
        yield format_row(leak.cue, *rates, leak.genuine, leak.forged, "LEAK" if leak.leaks else "").rstrip()
    leaking_properties = {leak.cue for leak in leaks if leak.leaks}
    if leaking_properties & {ScanProperty.PAPER, ScanProperty.INK}:
        yield "Grey levels reveal the label. On skilled forgeries, trust only systems that see binary masks."
    if leaking_properties & {ScanProperty.SIZE, ScanProperty.MODE}:
        yield "The classes may have been scanned or saved differently, and masks can keep traces of that."


def _format_summary(findings: CorpusFindings) -> str:
    warning_counts = {
        "repeat": len(findings.repeats) + len(findings.mask_repeats),
        "size outlier": len(findings.outliers),
        "ignored file": len(findings.ignored),
    }
    counts = [_format_count(len(findings.errors), "error") if findings.errors else "No errors"]
    counts += [_format_count(count, noun) for noun, count in warning_counts.items() if count]
    summary = ", ".join(counts) + "."
    leaking_properties = [leak.cue for leak in findings.shortcuts if leak.leaks]
    if leaking_properties:
        summary += f" The label leaks through {' and '.join(leaking_properties)}."
    return summary


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
