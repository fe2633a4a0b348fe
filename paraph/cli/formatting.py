"""Formats what the commands print about runs: results, previews and status."""

from __future__ import annotations

from collections import defaultdict
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import typer

from paraph.orchestrator.terminal import escape_control_characters, format_columns

if TYPE_CHECKING:
    from paraph import Lab, Preview, Results, Status
    from paraph.orchestrator.execution.estimates import Estimate
    from paraph.orchestrator.execution.status import Counts, FailureStatus, FoldStatus, WorkerStatus
    from paraph.orchestrator.report.outputs import ReportOptions

MAX_ERRORS = 20
MAX_FAILURES_PER_ERROR = 5


def check_output_options(
    out: Path | None, no_html: bool, scores: bool = False, images: bool = False, claims: bool = False
) -> None:
    """Raise an InputError if the report cannot be written. Call it before the run, so that no work is wasted."""
    from paraph.orchestrator.report.outputs import check_options

    check_options(out, html=not no_html, scores=scores, images=images, claims=claims)


def print_results(lab: Lab, runs: list[Results], out: Path | None, **options: Unpack[ReportOptions]) -> None:
    """Print the tables and write the report. Exit with status 1 unless every run is complete."""
    from paraph.orchestrator.report.output_directory import list_renamed_files
    from paraph.orchestrator.report.outputs import describe_runs

    typer.echo(describe_runs(runs, options.get("baseline"), options.get("along")))
    if out is None:
        run_names = " ".join(results.name for results in runs)
        typer.echo(f"`paraph report {run_names} --out DIR` writes the report.", err=True)
    else:
        lab.report(*runs, out=out, **options)
        main_file = out / ("report.html" if options["html"] else "summary.csv")
        typer.echo(f"Wrote {main_file} and the files beside it.", err=True)
        for path in list_renamed_files(out.expanduser()):
            typer.echo(
                f"A file of yours has the usual name, so it is kept, and the report's is {path}.", err=True
            )
    incomplete_runs = [results for results in runs if not results.complete]
    for results in incomplete_runs:
        typer.echo(_format_incomplete_run(results.status), err=True)
    if incomplete_runs:
        raise typer.Exit(1)


def format_size(byte_count: int | None) -> str:
    from rich.filesize import decimal

    return decimal(byte_count or 0)


def format_preview(preview: Preview) -> str:
    """Return the output of `run --dry-run`."""
    stage_rows = [
        (stage, f"{counts.total:,}", f"{counts.done:,}", f"{counts.total - counts.done:,}")
        for stage, counts in preview.stages.items()
    ]
    blocks = [
        f"{preview.stages['trials'].total:,} trials: {preview.systems:,} systems × {preview.splits:,} splits",
        "\n".join(preview.divisions),
        format_columns([("", "in all", "stored", "to compute"), *stage_rows]),
    ]
    if preview.estimate:
        blocks.append(_format_estimate(preview.estimate))
    return escape_control_characters("\n\n".join(blocks))


def format_runs(statuses: list[Status]) -> str:
    """Return a table with a row for each run."""
    header = ("run", "owner", "state", "experiment", "corpus", "created", "size", "done", "failed")
    rows = [
        (
            status.name,
            status.owner or "-",
            status.state,
            status.experiment,
            _format_corpora(status),
            _format_date(status.created),
            format_size(status.size_bytes),
            f"{status.trials.done:,}/{status.trials.total:,}" if status.trials.total else "no plan",
            status.trials.failed,
        )
        for status in statuses
    ]
    return format_columns([header, *rows], left=6)


def format_status(status: Status) -> str:
    """Return the output of `status RUN`. If trials are missing, its last line is the command that resubmits them."""
    stage_rows = [
        (stage, counts.total, counts.done, counts.failed, counts.blocked, counts.waiting)
        for stage, counts in status.stages.items()
        if counts.total
    ]
    blocks = [
        f"{status.name}: {status.state}. {status.experiment} on {_format_corpora(status)}. "
        f"It uses {format_size(status.size_bytes)} of the store.\n{_format_origin(status)}",
        format_columns([("", "total", "done", "failed", "blocked by a failure", "not run yet"), *stage_rows]),
    ]
    if status.folds:
        blocks.append(_format_folds(status.folds))
    if status.training:
        blocks.append("\n".join(f"{name}: {line}" for name, line in status.training.items()))
    if status.waiting_for:
        blocks.append(f"It is waiting for {status.waiting_for}.")
    if status.seconds_left is not None:
        untimed = (
            f", and then the stages that are not timed yet: {', '.join(status.untimed)}"
            if status.untimed
            else ""
        )
        blocks.append(f"Time left: about {_format_duration(status.seconds_left)}{untimed}")
    blocks.append(_format_workers(status.workers))
    if status.failures:
        blocks.append("\n".join(_format_failures(status)))
    is_progressing = status.waiting_for and status.workers and not status.failures
    if status.state != "done" and not is_progressing:
        blocks.append(f"To resubmit what failed or is missing:\n{status.retry_command}")
    return escape_control_characters("\n\n".join(blocks))


def _format_origin(status: Status) -> str:
    submitter = f" by {status.submitted_by}" if status.submitted_by else ""
    text = f"Submitted{submitter} on {status.host}, {_format_date(status.created)}."
    if status.owner != status.submitted_by:
        text += f" Imported by {status.owner}."
    if status.renamed_by:
        text += f" It was renamed when {status.renamed_by} took its name."
    return text


def _format_incomplete_run(status: Status) -> str:
    lines, trials = _format_failures(status), status.trials
    if status.unreadable:
        lines.append(
            f"{status.name} was computed without {len(status.unreadable):,} unreadable file(s). Fix them and run "
            f"`{status.retry_command}`, or leave them out with --exclude."
        )
    if trials.done < trials.total:
        lines += [
            f"{status.name} is partial ({status.state}): {trials.done:,} of {trials.total:,} trials done, "
            f"{trials.failed:,} failed, {trials.blocked:,} blocked by an earlier failure, "
            f"{trials.waiting:,} not run yet.",
            f"`{status.retry_command}` computes the rest.",
        ]
    return escape_control_characters("\n".join(lines))


def _format_estimate(estimate: Estimate | str) -> str:
    if isinstance(estimate, str):
        return f"The time and the size cannot be estimated, because {estimate.rstrip('.')}."
    return (
        f"Estimate: {_format_duration(estimate.seconds)} on {estimate.processes} process(es), or "
        f"{_format_duration(estimate.cpu_seconds)} of CPU time. The store grows by {format_size(estimate.size_bytes)}."
    )


def _format_folds(folds: list[FoldStatus]) -> str:
    """Return a row for each repetition, with a column for each fold or, if each writer has a model, the writers."""
    folds_by_repetition = defaultdict(list)
    for fold in folds:
        folds_by_repetition[fold.repetition].append(fold)
    rows: list[list[object]] = []
    if folds[0].writer is None:
        rows.append(["repetition", *(f"fold {fold.fold}" for fold in folds_by_repetition[1])])
        for repetition, repetition_folds in folds_by_repetition.items():
            rows.append([repetition, *(_format_fold_counts(fold.trials) for fold in repetition_folds)])
    else:
        rows.append(["repetition", "writers done", "writers with failed trials"])
        for repetition, repetition_folds in folds_by_repetition.items():
            done_count = sum(fold.trials.done == fold.trials.total for fold in repetition_folds)
            failed_writers = " ".join(str(fold.writer) for fold in repetition_folds if fold.trials.failed)
            rows.append([repetition, f"{done_count}/{len(repetition_folds)}", failed_writers])
    return format_columns(rows, left=len(rows[0]))


def _format_fold_counts(trials: Counts) -> str:
    failed = f", {trials.failed} failed" if trials.failed else ""
    blocked = f", {trials.blocked} blocked" if trials.blocked else ""
    return f"{trials.done}/{trials.total}{failed}{blocked}"


def _format_workers(workers: list[WorkerStatus]) -> str:
    lines = [f"Live workers: {len(workers) or 'none'}"]
    for worker in workers:
        lines.append(f"  {worker.name}, {worker.processes} process(es) for {', '.join(worker.queues)}")
        lines += [f"    differs: {difference}" for difference in worker.differences]
    return "\n".join(lines)


def _format_failures(status: Status) -> list[str]:
    """Return lines that group the failures by their message."""
    failures_by_error: dict[str, list[FailureStatus]] = defaultdict(list)
    for failure in status.failures:
        failures_by_error[failure.error].append(failure)
    lines = []
    for error, failures in list(failures_by_error.items())[:MAX_ERRORS]:
        lines.append(f"Failed: {error}")
        for failure in failures[:MAX_FAILURES_PER_ERROR]:
            trial = " ".join(f"{name}={value}" for name, value in failure.trial.items() if value is not None)
            attempts = f"  {failure.step} on {failure.host}, {failure.attempts} attempt(s)"
            lines.append(f"{attempts}: {trial}" if trial else attempts)
        if len(failures) > MAX_FAILURES_PER_ERROR:
            omitted_count = len(failures) - MAX_FAILURES_PER_ERROR
            lines.append(f"  and {omitted_count:,} more, which `paraph status RUN --json` lists")
    if len(failures_by_error) > MAX_ERRORS:
        omitted_count = len(failures_by_error) - MAX_ERRORS
        lines.append(f"There are {omitted_count:,} more errors, which `paraph status RUN --json` lists.")
    if any(failure.log_id for failure in status.failures):
        lines.append(f"`paraph logs {status.name}` shows the tracebacks, and what the tasks printed.")
    return lines


def _format_corpora(status: Status) -> str:
    return status.corpus + (f", trained on {status.train_corpus}" if status.train_corpus else "")


def _format_duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def _format_date(epoch_seconds: float) -> str:
    return f"{datetime.fromtimestamp(epoch_seconds):%Y-%m-%d %H:%M}"
