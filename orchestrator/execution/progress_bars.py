"""Shows progress as bars on a terminal or in a notebook, and as an occasional line in a log file."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager

from rich.console import Console
from rich.live import Live
from rich.markup import escape
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TaskID,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

from paraph.orchestrator.execution.progress import ProgressCallback
from paraph.orchestrator.terminal import escape_control_characters

LOG_INTERVAL_SECONDS = 10


class _ProgressBars(ProgressCallback):
    def __init__(self, is_animated: bool) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._is_animated = is_animated and (self._console.is_terminal or self._console.is_jupyter)
        columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TimeRemainingColumn())
        self._progress = Progress("{task.description}", *columns, console=self._console, refresh_per_second=4)
        self._task_ids: dict[str, TaskID] = {}
        self._log_time = time.monotonic()

    def log_message(self, message: str) -> None:
        self._console.print(escape_control_characters(message))

    def update_stage(self, stage: str, done: int, total: int) -> None:
        if self._is_animated:
            if stage not in self._task_ids:
                self._task_ids[stage] = self._progress.add_task(escape(escape_control_characters(stage)))
                self._progress.start()
            self._progress.update(self._task_ids[stage], completed=done, total=total)
        elif 0 < done < total and time.monotonic() - self._log_time > LOG_INTERVAL_SECONDS:
            self._log_time = time.monotonic()
            self.log_message(f"{stage}: {done:,} of {total:,}")

    def close(self) -> None:
        if self._progress.live.is_started:
            self._progress.stop()


def show_progress_bars(is_animated: bool = True) -> AbstractContextManager[ProgressCallback]:
    """Return a callback that reports on standard error. Without `is_animated`, it only prints lines."""
    return closing(_ProgressBars(is_animated))


@contextmanager
def open_live_display() -> Iterator[Callable[[str], None]]:
    """Yield a function that shows a text. On a terminal it replaces the last one. Elsewhere, changes are printed."""
    console = Console(markup=False, highlight=False, emoji=False)
    if console.is_terminal:
        with Live(console=console, auto_refresh=False) as live:
            yield lambda text: live.update(text, refresh=True)
        return
    previous_text = ""

    def print_if_changed(text: str) -> None:
        nonlocal previous_text
        if text != previous_text:
            print(text, end="\n\n", flush=True)
        previous_text = text

    yield print_if_changed
