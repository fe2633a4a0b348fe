"""Descriptions of a run before it starts."""

from paraph.orchestrator.execution.estimates import Estimate
from paraph.orchestrator.execution.runs import PendingRun, Run
from paraph.orchestrator.execution.status import Counts, count_stages
from paraph.orchestrator.execution.store_snapshot import StoreSnapshot
from paraph.shared.records.base import Record
from paraph.shared.records.corpus import Corpus, Label


class Preview(Record):
    """What a run would compute."""

    name: str
    systems: int
    splits: int
    stages: dict[str, Counts]
    """`done` counts what the store already holds."""
    divisions: list[str]
    """For each K or setting, how the writers and their signatures are split."""
    estimate: Estimate | str | None
    """None unless it was requested. A string is the reason why there is no estimate."""


def build_preview(run: Run, estimate: Estimate | str | None) -> Preview:
    """Return the preview of a run, which need not be registered."""
    return Preview(
        name=run.name,
        systems=len(run.plan.systems),
        splits=len(run.plan.splits),
        stages=count_stages(StoreSnapshot(run)),
        divisions=list(run.plan.protocol.describe_splits(run.plan.dataset)),
        estimate=estimate,
    )


def describe_run(run: Run | PendingRun) -> str:
    """Return the text that is printed before a run starts."""
    lines = []
    for corpus in run.plan.corpora:
        lines += [_describe_corpus(corpus), *corpus.notes]
    if isinstance(run, PendingRun):
        return "\n".join([*lines, f"Run {run.name}: the workers check the scans, and then plan the trials."])
    return "\n".join([*lines, *run.plan.notes, f"Run {run.name}: {run.plan.trial_count:,} trials."])


def _describe_corpus(corpus: Corpus) -> str:
    counts = [
        corpus.writer_selection or f"{len(corpus.writers):,} writers",
        f"{corpus.count_samples(Label.GENUINE):,} genuine signatures",
        f"{corpus.count_samples(Label.FORGERY):,} forgeries",
    ]
    other_count = corpus.count_samples(Label.OTHER)
    if other_count:
        counts.append(f"{other_count:,} of other kinds")
    unused_files = {
        "repeated": corpus.repeats,
        "unreadable": corpus.unreadable,
        "excluded": corpus.excluded,
        "stray": corpus.ignored,
    }
    unused_counts = ", ".join(f"{len(files):,} {reason}" for reason, files in unused_files.items() if files)
    description = f"{corpus.name}: {', '.join(counts)}."
    return f"{description} Files not used: {unused_counts}." if unused_counts else description
