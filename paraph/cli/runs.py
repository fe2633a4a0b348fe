"""The commands for stored runs: status, retry, report, cancel, delete, export and import."""

import json
import time
from pathlib import Path
from typing import Annotated

import typer

import paraph
from paraph.cli import options
from paraph.cli.experiments import handle_interrupt
from paraph.cli.formatting import check_output_options, format_runs, format_size, format_status, print_results

WATCH_INTERVAL_SECONDS = 2


def status(
    run: Annotated[
        str | None, typer.Argument(metavar="[RUN]", help="A run's name. Default: list them all.")
    ] = None,
    store: options.Store = None,
    broker: Annotated[str | None, typer.Option(hidden=True)] = None,
    as_json: options.Json = False,
    watch: Annotated[
        bool, typer.Option("--watch", help="Keep it up to date until no run that it shows is unfinished.")
    ] = False,
) -> None:
    """List all runs, or show one run's progress and failures."""
    lab = paraph.Lab(store, broker)
    if not watch:
        statuses, text = _load_statuses(lab, run, as_json)
        typer.echo(text)
    else:
        statuses = _watch_statuses(lab, run, as_json)
    if run is not None and statuses[0].input_error:
        raise typer.Exit(2)
    if run is not None and watch and statuses[0].state != "done":
        raise typer.Exit(1)


def _watch_statuses(lab: "paraph.Lab", run: str | None, as_json: bool) -> list["paraph.Status"]:
    """Draw the statuses until none is unfinished, and return the last ones."""
    from paraph.orchestrator.execution.progress_bars import open_live_display

    with open_live_display() as draw:
        while True:
            start_time = time.monotonic()
            statuses, text = _load_statuses(lab, run, as_json)
            draw(text)
            if not any(run_status.waiting_for for run_status in statuses):
                return statuses
            # Listing a large run loads the store, which the workers need too.
            time.sleep(max(WATCH_INTERVAL_SECONDS, 5 * (time.monotonic() - start_time)))


def _load_statuses(lab: "paraph.Lab", run: str | None, as_json: bool) -> tuple[list["paraph.Status"], str]:
    """Return the status of `run`, or of all runs if it is None, and the text to print."""
    if run is not None:
        run_status = lab.status(run)
        return [run_status], run_status.model_dump_json(indent=2) if as_json else format_status(run_status)
    statuses = []
    for name in lab.runs():
        try:
            statuses.append(lab.status(name))
        except paraph.InputError as error:
            typer.echo(str(error), err=True)
    if as_json:
        summaries = [
            run_status.model_dump(mode="json", exclude={"folds", "failures"}) for run_status in statuses
        ]
        return statuses, json.dumps(summaries, indent=2)
    return statuses, format_runs(statuses) if statuses else f"The store {lab.store.location} holds no runs."


def retry(
    run: options.Run,
    repetition: Annotated[int | None, typer.Option(help="Only this repetition, counted from 1.")] = None,
    fold: Annotated[int | None, typer.Option(help="Only this fold, counted from 1.")] = None,
    writer: Annotated[
        str | None, typer.Option(help="Only this writer, under the writer-dependent protocol.")
    ] = None,
    exclude: options.Exclude = None,
    plug_ins: options.Plugins = None,
    device: options.Device = None,
    force: Annotated[
        bool,
        typer.Option("--force", help="Plan another person's run again, as new code or --exclude requires."),
    ] = False,
    out: options.Out = None,
    store: options.Store = None,
    broker: options.Broker = None,
    jobs: options.Jobs = None,
    task_timeout: options.TaskTimeout = None,
    pdb: options.Pdb = False,
    no_html: options.NoHtml = False,
) -> None:
    """Resubmit what failed or is missing, and wait for it."""
    check_output_options(out, no_html)
    lab = paraph.Lab(store, broker, jobs, task_timeout=task_timeout, pdb=pdb)
    with handle_interrupt():
        results = lab.retry(
            run, repetition=repetition, fold=fold, writer=writer, exclude=exclude or [], force=force
        )
    print_results(lab, [results], out, html=not no_html)


def report(
    runs: Annotated[list[str], typer.Argument(metavar="RUN...", help="One run, or several.")],
    out: Annotated[Path, typer.Option(help="The directory for report.html, summary.csv and trials.csv.")],
    store: options.Store = None,
    broker: Annotated[str | None, typer.Option(hidden=True)] = None,
    no_html: options.NoHtml = False,
    scores: options.Scores = False,
    images: options.Images = False,
    claims: options.Claims = False,
    baseline: options.Baseline = None,
    along: options.Along = None,
) -> None:
    """Write the report of the trials that are finished."""
    lab = paraph.Lab(store, broker)
    print_results(
        lab,
        [lab.results(run) for run in runs],
        out,
        html=not no_html,
        scores=scores,
        images=images,
        claims=claims,
        baseline=baseline,
        along=along,
    )


def cancel(run: options.Run, force: options.Force = False, store: options.Store = None) -> None:
    """Stop a run. Finished results stay, and `retry` continues it."""
    paraph.Lab(store).cancel(run, force=force)
    typer.echo(f"Cancelled {run}. Running steps will finish.", err=True)


def delete(
    runs: Annotated[list[str] | None, typer.Argument(metavar="RUN...", help="The runs to remove.")] = None,
    unused: Annotated[
        bool, typer.Option("--unused", help="Remove no run, and only free what no run uses.")
    ] = False,
    force: options.Force = False,
    store: options.Store = None,
) -> None:
    """Remove runs, and free what no other run uses."""
    if not (runs or unused):
        raise paraph.InputError("Name the runs to delete, or give --unused.")
    result = paraph.Lab(store).delete(*runs or [], force=force)
    summary = f"Deleted {', '.join(runs)} and freed" if runs else "Freed"
    typer.echo(f"{summary} {result.object_count:,} objects, {format_size(result.bytes)}.", err=True)
    if result.unopened:
        typer.echo(
            f"Some objects were kept, because these runs cannot be opened: {', '.join(result.unopened)}.",
            err=True,
        )


def export(
    runs: Annotated[list[str], typer.Argument(metavar="RUN...", help="The runs to archive.")],
    out: Annotated[Path, typer.Option(metavar="FILE.zip", help="The archive. It must not exist yet.")],
    with_scans: Annotated[
        bool,
        typer.Option(
            "--with-scans", help="Include the scans, the logs, and all arrays and models made from the scans."
        ),
    ] = False,
    store: options.Store = None,
) -> None:
    """Write runs to an archive, with their plans, scores, provenance and plug-in code."""
    paraph.Lab(store).export_runs(*runs, out=out, with_scans=with_scans)
    contents = "It holds the signatures, which are personal data." if with_scans else "It holds no scans."
    typer.echo(f"Wrote {out}, {format_size(out.expanduser().stat().st_size)}. {contents}", err=True)


def import_archive(
    file: Annotated[Path, typer.Argument(metavar="FILE.zip", help="An archive that `paraph export` wrote.")],
    store: options.Store = None,
) -> None:
    """Add an archive's runs to the store, and print their names. This runs none of their code."""
    typer.echo("\n".join(paraph.Lab(store).import_runs(file)))
