"""The command `paraph check`."""

from pathlib import Path
from typing import Annotated

import typer

from paraph.cli import options
from paraph.shared.errors import ImageError


def check(
    corpus: Annotated[
        Path,
        typer.Argument(metavar="CORPUS_OR_IMAGE", help="A directory of scans, a CSV manifest, or one scan."),
    ],
    writers: options.Writers = None,
    exclude: options.Exclude = None,
    sheet: Annotated[
        Path | None,
        typer.Option(
            help="Draw scans beside their masks, or one scan's steps, in this PNG, JPEG or PDF file."
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")] = False,
    jobs: Annotated[
        int | None, typer.Option(help="Scans to read at a time. Default: one for each core.")
    ] = None,
    page: Annotated[int | None, typer.Option(help="For one scan: its page, counted from 1.")] = None,
    region: Annotated[
        str | None,
        typer.Option(
            metavar="LEFT,TOP,WIDTH,HEIGHT", help="For one scan: the signature's rectangle, in pixels."
        ),
    ] = None,
    dpi: Annotated[float | None, typer.Option(help="For one scan: its resolution, in dots per inch.")] = None,
) -> None:
    """Report what a corpus holds and what is wrong with it, or what preprocessing makes of one scan."""
    from paraph.orchestrator.corpus import inspection
    from paraph.orchestrator.corpus.findings import format_findings
    from paraph.orchestrator.corpus.scan_check import ScanFindings
    from paraph.workers.io.validation import parse_region

    findings = inspection.check(
        corpus,
        writers=writers,
        exclude=exclude or [],
        sheet=sheet,
        jobs=jobs,
        page=page,
        region=None if region is None else parse_region(region),
        dpi=dpi,
    )
    if isinstance(findings, ScanFindings):
        typer.echo(findings.model_dump_json(indent=2) if as_json else findings)
        if sheet is not None:
            typer.echo(f"Wrote the steps to {sheet}.", err=True)
        if findings.error:
            raise ImageError(findings.error)
        return
    typer.echo(findings.model_dump_json(indent=2) if as_json else format_findings(findings))
    if sheet is not None:
        typer.echo(f"Wrote the contact sheet to {sheet}.", err=True)
    if not findings.ok:
        typer.echo(
            f"The corpus has errors ({len(findings.errors):,}). Fix those files, or leave them out with --exclude.",
            err=True,
        )
        raise typer.Exit(2)
