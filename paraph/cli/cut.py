"""The command `paraph cut`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from paraph.orchestrator.terminal import escape_control_characters


def cut(
    sheets: Annotated[
        Path,
        typer.Argument(
            metavar="SHEETS.csv",
            help="Lists the sheets, in the columns path, writer and label; page and turn are optional.",
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="CORPUS", help="A new or empty directory for the corpus.")],
    jobs: Annotated[
        int | None, typer.Option(help="Writers to cut at a time. Default: one a core, up to 4.")
    ] = None,
) -> None:
    """Cut ruled collection sheets into a corpus."""
    from paraph.orchestrator.corpus import cutting
    from paraph.orchestrator.execution.progress_bars import show_progress_bars
    from paraph.workers.sheets.contact_sheet import format_summary

    with show_progress_bars() as watcher:
        result = cutting.cut(sheets, out, jobs=jobs, progress=partial(watcher.update_stage, "writers"))
    notes = [f"{sheet.name}: {' '.join(sheet.notes)}" for sheet in result.sheets if sheet.notes]
    typer.echo(
        escape_control_characters(
            "\n".join([*notes, format_summary(result.sheets), f"Check them in {result.contact_sheet}."])
        )
    )
    if not result.ok:
        typer.echo(
            escape_control_characters("\n".join(f"Not cut: {error}" for error in result.errors)), err=True
        )
        raise typer.Exit(2)
