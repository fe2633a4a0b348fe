"""Captures what a task prints, and keeps a bounded copy in the store."""

import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import TextIO

from paraph.shared.errors import StoreError
from paraph.shared.records.plan import Step
from paraph.shared.store import Store
from paraph.shared.store.jobs import Job
from paraph.shared.store.logs import TaskLog, save_task_log
from paraph.workers.runtime.errors import strip_snapshot_directories

HEAD_LENGTH, TAIL_LENGTH = 8_000, 24_000
"""A log keeps this many characters from the start and from the end of the output."""
SAVE_INTERVAL_SECONDS = 2


class TaskOutput:
    """The output of one attempt at a task. One thread may write while another saves."""

    def __init__(self, store: Store, plan_id: str, step: Step, job: Job, echo: TextIO | None = None) -> None:
        """`echo` receives all of the output too."""
        self._store, self._plan_id, self._step, self._job = store, plan_id, step, job
        self._echo = echo
        self._lock = threading.Lock()
        self._head = self._tail = ""
        self._started = self._saved_time = time.time()
        self._saved_count = self.character_count = 0

    def write(self, text: str) -> None:
        with self._lock:
            head_capacity = HEAD_LENGTH - len(self._head)
            self._head += text[:head_capacity]
            self._tail = (self._tail + text[head_capacity:])[-TAIL_LENGTH:]
            self.character_count += len(text)
        if self._echo:
            self._echo.write(text)
            self._echo.flush()

    def get_text(self) -> str:
        with self._lock:
            omitted_count = self.character_count - len(self._head) - len(self._tail)
            gap = f"\n[{omitted_count:,} characters omitted]\n" if omitted_count else ""
            return f"{self._head}{gap}{self._tail}"

    def save_if_due(self) -> None:
        if time.time() - self._saved_time > SAVE_INTERVAL_SECONDS:
            self.save()

    def save(self) -> None:
        """Store the output if it has grown. A store that is unreachable must not fail the task here."""
        character_count, self._saved_time = self.character_count, time.time()
        if character_count == self._saved_count:
            return
        text = strip_snapshot_directories(self.get_text()).encode(errors="replace").decode()
        log = TaskLog(
            step=self._step,
            job=self._job,
            host=socket.gethostname(),
            started=self._started,
            text=text,
            character_count=character_count,
        )
        with suppress(StoreError):
            save_task_log(self._store, self._plan_id, log)
            self._saved_count = character_count


class _CopyingStream:
    """Writes to a stream and to a task's output. Its other attributes, such as `buffer`, are the stream's."""

    def __init__(self, stream: TextIO, output: TaskOutput) -> None:
        self._stream, self._output = stream, output

    def write(self, text: str) -> int:
        self._output.write(text)
        self._output.save_if_due()
        return self._stream.write(text)

    def __getattr__(self, name: str) -> object:
        return getattr(self._stream, name)


@contextmanager
def capture_python_streams(output: TaskOutput) -> Iterator[None]:
    """Copy `sys.stdout` and `sys.stderr` to `output`, for a task that runs in the user's own process."""
    stream = _CopyingStream(sys.stderr, output)
    try:
        with redirect_stdout(stream), redirect_stderr(stream):  # type: ignore[type-var]
            yield
    finally:
        output.save()
