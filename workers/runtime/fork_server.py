"""A server process that imports Paraph's libraries once, and forks every child process from that state.

The server is a new interpreter that runs no job, so no thread, OpenMP pool, CUDA context or plug-in exists at a fork.
Unlike the fork server of `multiprocessing`, it never imports `__main__`, so a user's script needs no main guard.

This module imports only the standard library, so that a command can start the server before its own imports.
"""

import atexit
import gc
import importlib
import os
import signal
import socket
import subprocess
import sys
import threading
import traceback
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

_PRELOADED_MODULES = (
    "paraph.workers.runtime.local_plugins",
    "paraph.workers.runtime.process",
    "paraph.workers.runtime.steps",
    "paraph.workers.io.png",
    "paraph.workers.preprocessing.cleaning",
    "paraph.workers.preprocessing.measurement",
)
"""What nearly every run needs. None of them may start a thread, or import PyTorch or scikit-learn (OpenMP)."""
_MAX_DESCRIPTORS = 8
_BOOTSTRAP = (
    f"import sys; modules, sys.path[:] = sys.argv[1].split(), sys.argv[2:]; import {__name__} as server; "
    "server.serve_forks(modules)"
)

_lock = threading.Lock()
_server_socket: socket.socket | None = None
"""Forks of this process, such as those of Celery's pool, inherit it and share the server."""


def start_fork_server(extra_modules: Sequence[str] = ()) -> socket.socket:
    """Start this process's fork server unless it has one, and return its socket. This does not wait for it.

    A new server also preloads `extra_modules`.
    """
    global _server_socket
    with _lock:
        if _server_socket is None:
            client_end, server_end = socket.socketpair()
            with server_end:
                command = [sys.executable, "-c", _BOOTSTRAP, " ".join(extra_modules), *sys.path]
                server = subprocess.Popen(command, stdin=server_end.fileno(), stdout=subprocess.DEVNULL)
            atexit.register(_stop_server, server, owner_pid=os.getpid())
            _server_socket = client_end
        return _server_socket


def request_fork(descriptors: Sequence[int]) -> None:
    """Ask for a process that calls `process.serve_calls` with copies of these file descriptors."""
    global _server_socket
    try:
        socket.send_fds(start_fork_server(), [b"f"], descriptors)
    except ConnectionError:  # The server was killed.
        _server_socket = None
        socket.send_fds(start_fork_server(), [b"f"], descriptors)


def _stop_server(server: subprocess.Popen[bytes], owner_pid: int) -> None:
    """Waiting for the server adds its children's CPU time to this process's, as `time` reports it."""
    if os.getpid() == owner_pid:
        server.kill()
        server.wait()


def serve_forks(extra_modules: Sequence[str]) -> None:
    """Run the server, whose standard input is its socket, until every client has closed that."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The client handles Ctrl-C.
    signal.signal(signal.SIGCHLD, _reap_children)
    requests = socket.socket(fileno=os.dup(0))
    with open(os.devnull, "rb") as null_device:  # noqa: PTH123
        os.dup2(null_device.fileno(), 0)
    preload_modules(extra_modules)
    while descriptors := socket.recv_fds(requests, 1, _MAX_DESCRIPTORS)[1]:
        if os.fork() == 0:
            requests.close()
            _run_child(descriptors)
        for descriptor in descriptors:
            os.close(descriptor)


def preload_modules(extra_modules: Sequence[str] = ()) -> None:
    """Import what jobs need, in a process that will be forked."""
    gc.disable()  # Importing allocates many objects and no garbage.
    from paraph.shared.settings import SINGLE_THREAD_ENVIRONMENT

    os.environ.update(SINGLE_THREAD_ENVIRONMENT)  # BLAS reads it when numpy is imported.
    from paraph.workers.registry import REGISTRY

    REGISTRY.detect_upgrades()  # This records the code from which later upgrades are detected.
    for name in (*_PRELOADED_MODULES, *extra_modules):
        importlib.import_module(name)
    from paraph.workers.jit import initialise_runtime

    initialise_runtime()
    gc.freeze()  # A child's collector then leaves these objects alone, so their pages stay shared.
    gc.set_threshold(20_000)
    gc.enable()


def _reap_children(*_: object) -> None:
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _run_child(descriptors: Sequence[int]) -> NoReturn:
    from paraph.workers.runtime.process import serve_calls

    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    try:
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        serve_calls(*descriptors)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)
