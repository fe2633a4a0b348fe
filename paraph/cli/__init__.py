"""The command line. Results go to standard output, progress and messages to standard error.

Commands import what they need when they run, so that `--help` loads no numerical library.
"""

import atexit
import gc
import os
from typing import Any

import typer
from typer.core import TyperGroup

from paraph.cli import check, cluster, cut, experiments, logs, models, runs
from paraph.orchestrator.terminal import escape_control_characters
from paraph.shared.errors import InputError, ParaphError


class _Commands(TyperGroup):
    """Prints a ParaphError as one message with no traceback, and sets the exit status."""

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except ParaphError as error:
            typer.echo(escape_control_characters(f"Error: {error}"), err=True)
            raise typer.Exit(2 if isinstance(error, InputError) else 1) from None


app = typer.Typer(
    cls=_Commands,
    help="Off-line signature verification experiments. Exit status: 0 done, 1 trials failed or missing, 2 bad input.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    *(experiments.demo, check.check, experiments.init, experiments.run),
    *(runs.status, logs.logs, runs.retry, runs.report, runs.cancel, runs.delete),
    *(cluster.worker, cluster.flower),
):
    app.command()(command)
app.command()(runs.export)
app.command("import")(runs.import_archive)
app.command()(cut.cut)
app.add_typer(cluster.group, name="cluster")
app.command()(models.train)
app.command(cls=models.ManyReferences)(models.enrol)
app.command(cls=models.ManyReferences)(models.verify)


def main() -> None:
    # Work is spread over processes. A BLAS thread pool in this one would only cost start-up time.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Importing and collecting make many objects and few cycles, and the last search for cycles is of no use.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    app(prog_name="paraph")
