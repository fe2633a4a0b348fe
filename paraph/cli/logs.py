"""paraph logs"""

import time
from typing import Annotated

import typer

import paraph
from paraph.cli import options
from paraph.orchestrator.terminal import escape_control_characters, remove_terminal_codes

FOLLOW_INTERVAL_SECONDS = 1


def logs(
    run: options.Run,
    follow: Annotated[bool, typer.Option("--follow", help="Keep printing until the run has ended.")] = False,
    store: options.Store = None,
    broker: Annotated[str | None, typer.Option(hidden=True)] = None,
) -> None:
    """Print what a run's tasks printed, and the traceback of each failure."""
    from paraph.orchestrator.execution.logs import LogReader

    lab = paraph.Lab(store, broker)
    reader = LogReader(lab.store, run)
    has_printed = False
    while True:
        start_time = time.monotonic()
        # The state is read first, so the last read of the logs comes after the end of the run.
        is_last_read = not follow or not lab.status(run).waiting_for
        text = reader.read_new_text()
        has_printed = has_printed or bool(text)
        typer.echo(escape_control_characters(remove_terminal_codes(text)), nl=False)
        if is_last_read:
            break
        # Listing a large run loads the store, which the workers need too.
        time.sleep(max(FOLLOW_INTERVAL_SECONDS, 5 * (time.monotonic() - start_time)))
    if not has_printed:
        typer.echo(f"No task of {run} has printed anything or failed.", err=True)
