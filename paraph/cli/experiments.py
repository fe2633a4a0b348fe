"""The commands `paraph demo`, `paraph init` and `paraph run`."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Annotated

import typer

import paraph
from paraph.cli import options
from paraph.cli.formatting import check_output_options, format_preview, print_results


def demo(
    out: Annotated[Path, typer.Option(help="The directory for the corpus, its store and the report.")] = Path(
        "paraph-demo"
    ),
    store: Annotated[
        str | None, typer.Option(help="Default: PARAPH_STORE, then a directory under --out.")
    ] = None,
    broker: options.Broker = None,
    jobs: options.Jobs = None,
    no_html: options.NoHtml = False,
) -> None:
    """Draw a synthetic corpus, run a small grid on it and write a report."""
    options.prepare_local_pool(jobs, broker)
    from paraph.demo.corpus import DEMO_GRID, draw_demo_corpus, get_demo_store
    from paraph.demo.warm_up import fill_caches_in_background

    check_output_options(out, no_html)
    lab = paraph.Lab(store or get_demo_store(out), broker, jobs)
    typer.echo("The demo's signatures are synthetic: its error rates say nothing about real ones.", err=True)
    with handle_interrupt(), nullcontext() if jobs == 1 else fill_caches_in_background():
        results = lab.run("radon-dtw", draw_demo_corpus(out), overrides=DEMO_GRID)
    print_results(lab, [results], out, html=not no_html)


def init(
    preset: Annotated[
        str, typer.Argument(metavar="PRESET", help="radon-dtw, mdf, recommended, learned or aligned.")
    ],
) -> None:
    """Print a preset as a commented TOML file."""
    typer.echo(paraph.preset(preset).encode(), nl=False)


def run(
    experiment: Annotated[
        str,
        typer.Argument(
            metavar="EXPERIMENT",
            help="A TOML file, or a preset: radon-dtw, mdf, recommended, learned or aligned.",
        ),
    ],
    corpus: Annotated[
        list[Path], typer.Option(help="A directory of scans, or a CSV manifest. Repeat it for a run on each.")
    ],
    out: options.Out = None,
    overrides: options.Overrides = None,
    protocol: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Replace the protocol: pairs, hafemann, dichotomy, utsig, sigcomp2011, or a CSV of claims.",
        ),
    ] = None,
    skilled: Annotated[
        str | None,
        typer.Option(metavar="KINDS", help="The kinds of forgery that count as skilled."),
    ] = None,
    train_corpus: Annotated[
        list[Path] | None,
        typer.Option(help="Train on this corpus, and evaluate all of --corpus. Repeatable."),
    ] = None,
    writers: options.Writers = None,
    train_writers: Annotated[
        str | None, typer.Option(metavar="LIST", help="Like --writers, for --train-corpus.")
    ] = None,
    exclude: options.Exclude = None,
    plug_ins: options.Plugins = None,
    device: options.Device = None,
    name: Annotated[
        str | None, typer.Option(help="The run's name. Default: made from the experiment and corpus.")
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Take the name even if another person's run has it.")
    ] = False,
    store: options.Store = None,
    broker: options.Broker = None,
    jobs: options.Jobs = None,
    task_timeout: options.TaskTimeout = None,
    pdb: options.Pdb = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the trials, and estimate time and size. Store nothing.")
    ] = False,
    detach: Annotated[
        bool, typer.Option("--detach", help="Submit to the cluster, print the name and return.")
    ] = False,
    no_html: options.NoHtml = False,
    scores: options.Scores = False,
    images: options.Images = False,
    claims: options.Claims = False,
    baseline: options.Baseline = None,
    along: options.Along = None,
) -> None:
    """Run an experiment, or resume it."""
    options.prepare_local_pool(1 if pdb else jobs, broker)
    from paraph.orchestrator.execution.request import Request, RunOptions

    if pdb and detach:
        raise paraph.InputError(
            "--pdb runs the experiment here, and --detach submits it. Give only one of them."
        )
    lab = paraph.Lab(store, broker, jobs, task_timeout=task_timeout, pdb=pdb)
    run_options = RunOptions(
        overrides=overrides or [],
        protocol=protocol,
        skilled=skilled,
        train_corpus=list(train_corpus or []),
        writers=writers,
        train_writers=train_writers,
        exclude=exclude or [],
        name=name,
        force=force,
    )
    if dry_run:
        previews = lab.preview(experiment, list(corpus), estimate=True, **run_options)
        typer.echo("\n\n".join(map(format_preview, previews)))
    elif detach:
        names = lab.submit(experiment, list(corpus), **run_options)
        typer.echo("\n".join(names))
        typer.echo(
            f"Submitted. Follow it with `paraph status {names[0]}`; `paraph report` writes its files.",
            err=True,
        )
    else:
        check_output_options(out, no_html, scores, images, claims)
        if baseline is not None or along is not None:
            from paraph.orchestrator.report.pairing import Pairing

            pairing = Pairing.from_options(baseline, along)
            pairing.check_systems(Request.from_arguments(experiment, list(corpus), run_options).systems)
        with handle_interrupt():
            results = lab.run(experiment, list(corpus), **run_options)
        print_results(
            lab,
            results,
            out,
            html=not no_html,
            scores=scores,
            images=images,
            claims=claims,
            baseline=baseline,
            along=along,
        )


@contextmanager
def handle_interrupt() -> Iterator[None]:
    """On Ctrl-C, say how to resume, and exit with status 130."""
    try:
        yield
    except KeyboardInterrupt:
        typer.echo(
            "Interrupted. The same command resumes. On a cluster the run goes on until `paraph cancel`.",
            err=True,
        )
        raise typer.Exit(130) from None
