"""The life cycle of the processes that run jobs, in the local pool and under Celery."""

import codecs
import faulthandler
import importlib
import logging
import multiprocessing.process
import os
import pickle
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
import psutil
from threadpoolctl import threadpool_limits

from paraph.shared.settings import SINGLE_THREAD_ENVIRONMENT
from paraph.workers.registry import REGISTRY
from paraph.workers.runtime.fork_server import request_fork

KILL_TIMEOUT_SECONDS = 5
STACK_DUMP_SECONDS = 0.2
_PIPE_BYTES = 2**20
"""More than the capacity of a pipe, so one read empties it."""


class ChildProcess:
    """One process that runs calls in order. It starts on the first call, and again after it has died."""

    def __init__(self, captures_output: bool = False) -> None:
        """With `captures_output`, its standard output and error go through a pipe. See `redirect_output`."""
        self._captures_output = captures_output
        self._channel: _CallChannel | None = None
        self._output_pipe: _OutputPipe | None = None
        self._write_output: Callable[[str], object] = _write_to_stderr

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        """Schedule `function(*arguments)`. If the process dies meanwhile, the future raises BrokenExecutor."""
        if self._channel is None or self._channel.is_broken:
            self.kill()
            self._channel = self._start_process()
        return self._channel.submit(function, arguments)

    def kill(self) -> None:
        """Kill the process and its descendants, if it has started."""
        channel, self._channel = self._channel, None
        if channel:
            channel.close()

    @contextmanager
    def redirect_output(self, write: Callable[[str], object]) -> Iterator[None]:
        """Pass what the process prints within the block to `write`, and not to this process's standard error."""
        self._write_output = write
        try:
            yield
        finally:
            if self._output_pipe:
                self._output_pipe.drain()
            self._write_output = _write_to_stderr

    def measure_memory_bytes(self) -> int:
        """Return the resident memory of the running process and its descendants."""
        with suppress(psutil.NoSuchProcess):
            return (
                sum(member.memory_info().rss for member in self._channel.list_tree()) if self._channel else 0
            )
        return 0

    def dump_stack(self) -> str:
        """Return the Python stack of the running process, even if it is blocked in compiled code."""
        if self._channel and self._channel.process:
            with suppress(psutil.NoSuchProcess):
                self._channel.process.send_signal(signal.SIGUSR1)
        time.sleep(STACK_DUMP_SECONDS)
        return os.read(self._stack_reader.fileno(), _PIPE_BYTES).decode() if self._stack_reader.poll() else ""

    def _start_process(self) -> "_CallChannel":
        parent_end, child_end = multiprocessing.Pipe()
        output_reader, output_writer = multiprocessing.Pipe(duplex=False)
        self._stack_reader, stack_writer = multiprocessing.Pipe(duplex=False)
        with child_end, output_writer, stack_writer, Path(os.devnull).open("wb") as null_device:
            if self._captures_output:
                self._output_pipe = _OutputPipe(output_reader, lambda text: self._write_output(text))
                streams = [output_writer.fileno()] * 2
            else:
                streams = [1 if sys.__stdout__ else null_device.fileno()]
                streams += [2 if sys.__stderr__ else null_device.fileno()]
            request_fork([child_end.fileno(), stack_writer.fileno(), *streams])
        return _CallChannel(parent_end, self._captures_output)


class _CallChannel:
    """The parent's end of the connection to one forked process. A thread sends each call and waits for its reply."""

    def __init__(self, connection: Connection, captures_output: bool) -> None:
        self.process: psutil.Process | None = None
        """None until the fork server has started it."""
        self._connection, self._is_closed = connection, False
        self._thread = ThreadPoolExecutor(1)
        environment = os.environ | SINGLE_THREAD_ENVIRONMENT
        self._thread.submit(self._receive_pid)
        self.submit(_adopt_parent, (os.getpid(), environment, Path.cwd(), sys.path[:], captures_output))

    @property
    def is_broken(self) -> bool:
        return self._is_closed or (self.process is not None and not self.process.is_running())

    def submit(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Future[Any]:
        return self._thread.submit(self._call_function, function, arguments)

    def list_tree(self) -> list[psutil.Process]:
        """Return the process and its descendants, or an empty list if it is not running."""
        with suppress(psutil.NoSuchProcess):
            return [self.process, *self.process.children(recursive=True)] if self.process else []
        return []

    def close(self) -> None:
        """Kill the process and its descendants. Unfinished calls raise BrokenExecutor."""
        self._is_closed = True
        with suppress(OSError), socket.socket(fileno=os.dup(self._connection.fileno())) as duplicate:
            duplicate.shutdown(socket.SHUT_RD)  # This wakes the thread.
        self._thread.shutdown()
        tree = self.list_tree()
        for member in tree:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        psutil.wait_procs(tree[:1], KILL_TIMEOUT_SECONDS)
        self._connection.close()

    def _receive_pid(self) -> None:
        self.process = psutil.Process(self._connection.recv())

    def _call_function(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        request = cloudpickle.dumps((function, arguments))
        try:
            if self._is_closed:
                raise EOFError
            self._connection.send_bytes(request)
            reply = self._connection.recv_bytes()
        except (EOFError, OSError):
            self._is_closed = True
            raise BrokenExecutor("The child process has died.") from None
        result, error = pickle.loads(reply)
        if error is not None:
            raise error
        return result


class _OutputPipe:
    """Passes text from a pipe to a function, in a thread that ends when the pipe is closed."""

    def __init__(self, reader: Connection, write: Callable[[str], object]) -> None:
        self._reader, self._write = reader, write
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._lock = threading.Lock()
        threading.Thread(target=self._forward_until_closed, daemon=True).start()

    def drain(self) -> bool:
        """Forward what the pipe holds now. Return False if it is closed."""
        with self._lock:
            if not self._reader.poll():
                return True
            data = os.read(self._reader.fileno(), _PIPE_BYTES)
            # If the user's terminal or pager has gone, the process must still not block on a full pipe.
            with suppress(OSError, ValueError):
                self._write(self._decoder.decode(data))
            return bool(data)

    def _forward_until_closed(self) -> None:
        while self._reader.poll(None) and self.drain():
            pass


def _write_to_stderr(text: str) -> None:
    print(text, end="", file=sys.stderr, flush=True)


def serve_calls(connection_descriptor: int, stack_descriptor: int, stdout: int, stderr: int) -> None:
    """Run the calls of a `_CallChannel` in a new fork, until the parent closes the connection."""
    for descriptor, standard_descriptor in ((stdout, 1), (stderr, 2)):
        os.dup2(descriptor, standard_descriptor)
        os.close(descriptor)
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1, stack_descriptor, all_threads=True)
    connection = Connection(connection_descriptor)
    with suppress(EOFError, ConnectionError):
        connection.send(os.getpid())
        while True:
            connection.send_bytes(_execute_request(connection.recv_bytes()))
    terminate_children()


def _execute_request(request: bytes) -> bytes:
    """Return the pickled pair of a call's result and its exception."""
    try:
        function, arguments = pickle.loads(request)
        return cloudpickle.dumps((function(*arguments), None))
    except BaseException as error:
        child_traceback = f"In the child process:\n{traceback.format_exc()}"
        error.add_note(child_traceback)
        with suppress(Exception):
            return cloudpickle.dumps((None, error))
        return pickle.dumps((None, RuntimeError(child_traceback)))
    finally:
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError, AttributeError):
                stream.flush()


def _adopt_parent(
    parent_pid: int,
    environment: dict[str, str],
    directory: Path,
    import_paths: list[str],
    merges_output: bool,
) -> None:
    """Take over the state that the parent has now, which may differ from that when it started the fork server."""
    exit_with_parent(parent_pid)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(directory)
    sys.path[:] = import_paths
    importlib.invalidate_caches()
    if "numpy.random" in sys.modules:
        np.random.seed()  # noqa: NPY002 (Otherwise all forks would draw the same unseeded numbers.)
    if merges_output:
        sys.stdout = sys.stderr
    prepare_process()


def prepare_process() -> None:
    """Record the installed code, and let a plug-in start processes of its own."""
    REGISTRY.detect_upgrades()
    logging.getLogger("urllib3").setLevel(logging.ERROR)
    # Celery's pool marks its processes as daemons, which may have no children.
    current_process = multiprocessing.Process(daemon=False)
    current_process.authkey = bytes(current_process.authkey)
    multiprocessing.process._current_process = current_process  # type: ignore[attr-defined]
    multiprocessing.set_start_method(None, force=True)
    # A fork that outlived this process would hold its pipes open, and the pool would not detect its death.
    fork_arguments: dict[str, int] = {}
    os.register_at_fork(
        before=lambda: fork_arguments.update(parent_pid=os.getpid()),
        after_in_child=lambda: exit_with_parent(**fork_arguments),
    )


def exit_with_parent(parent_pid: int) -> None:
    """Start a thread that ends this process and its children when the parent exits, even by SIGKILL."""

    def wait_for_parent() -> None:
        # `getppid` cannot tell, because a fork server's children are not those of the process that asked for them.
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(parent_pid)
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(1)
        terminate_children()
        os._exit(1)

    threading.Thread(target=wait_for_parent, daemon=True).start()


def terminate_children() -> None:
    """Send SIGTERM to all descendants, such as the processes that joblib keeps for a plug-in's next call."""
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            child.terminate()


@contextmanager
def limit_threads() -> Iterator[None]:
    """Limit BLAS and OpenMP to one thread in this process, so that results equal a child process's bit for bit.

    threadpoolctl limits the libraries that are loaded, and the environment limits those that a job loads later.
    """
    # numba raises an error if its variable changes after it has started threads, and Paraph's kernels use none.
    names = SINGLE_THREAD_ENVIRONMENT.keys() - {"NUMBA_NUM_THREADS"}
    previous_values = {name: os.environ[name] for name in names if name in os.environ}
    os.environ.update({name: SINGLE_THREAD_ENVIRONMENT[name] for name in names})
    try:
        with threadpool_limits(1):
            yield
    finally:
        for name in names:
            os.environ.pop(name, None)
        os.environ.update(previous_values)
