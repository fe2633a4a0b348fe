"""Turns an exception that a component raised into a message and a traceback that can be stored."""

import re
import signal
import socket
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from paraph.shared.errors import ParaphError
from paraph.shared.store.failures import ErrorReport
from paraph.workers.plugins.snapshot import DIRECTORY_PATTERN, DIRECTORY_PREFIX

COMPONENT_ERRORS = (Exception, SystemExit)
"""These fail one system, and the other systems of its job continue. Any other exception fails the whole job."""
MAX_MESSAGE_LENGTH = 2_000
MAX_TRACEBACK_LENGTH = 20_000

current_log_id = ContextVar("current_log_id", default="")
"""Names the log of the task that is running."""
_debugs_next_failure = ContextVar("debugs_next_failure", default=False)


def is_user_interrupt(error: BaseException) -> bool:
    """Return whether `error` is Ctrl-C. A child process has no SIGINT handler, so there a component raised it."""
    return isinstance(error, KeyboardInterrupt) and callable(signal.getsignal(signal.SIGINT))


def format_error(error: BaseException) -> str:
    """Return a ParaphError's message, or another error's type, message, file and line number."""
    if isinstance(error, ParaphError):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    message = _truncate_text(str(error) or "no message", MAX_MESSAGE_LENGTH)
    location = (
        ""
        if isinstance(error, SyntaxError)
        else f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})"
    )
    return strip_snapshot_directories(f"{type(error).__name__}: {message}{location}{_suggest_remedy(error)}")


def report_error(error: BaseException) -> ErrorReport:
    """Return the record of an error that fails a job or a trial."""
    text = strip_snapshot_directories("".join(traceback.format_exception(error)))
    if _debugs_next_failure.get():
        import pdb

        _debugs_next_failure.set(False)
        print(text, end="", file=sys.stderr)
        pdb.post_mortem(error.__traceback__)
    return ErrorReport(
        message=format_error(error),
        traceback=_truncate_text(text, MAX_TRACEBACK_LENGTH),
        log_id=current_log_id.get(),
    )


@contextmanager
def debug_first_failure() -> Iterator[None]:
    """Open Python's debugger at the first error that fails a job or a trial within the block."""
    _debugs_next_failure.set(True)
    try:
        yield
    finally:
        _debugs_next_failure.set(False)


def strip_snapshot_directories(text: str) -> str:
    """Make the paths inside a snapshot relative, as they are in the user's own directory."""
    return re.sub(DIRECTORY_PATTERN, "", text) if DIRECTORY_PREFIX in text else text


def _suggest_remedy(error: BaseException) -> str:
    if isinstance(error, ModuleNotFoundError) and error.name:
        return (
            f". Install the package that provides {error.name.partition('.')[0]!r} on {socket.gethostname()}."
        )
    if isinstance(error, FileNotFoundError) and any(DIRECTORY_PREFIX in entry for entry in sys.path):
        return (
            ". A plug-in runs from a snapshot of its directory. To add a file of that directory, write !NAME in "
            ".paraphignore. Give any other file by its absolute path."
        )
    return ""


def _truncate_text(text: str, max_length: int) -> str:
    """Omit the middle of a long text. Lone surrogates, as in undecodable file names, cannot be stored."""
    text = text.encode(errors="backslashreplace").decode()
    if len(text) <= max_length:
        return text
    return f"{text[: max_length // 2]} [{len(text) - max_length:,} characters omitted] {text[-max_length // 2 :]}"
