import os
import signal
import sys
from concurrent.futures import BrokenExecutor
from contextlib import chdir
from pathlib import Path

import numpy as np
import psutil
import pytest
from threadpoolctl import threadpool_info

from paraph.shared.errors import InputError
from paraph.workers.runtime.process import ChildProcess
from tests.commands import Shell, wait_for_exit, wait_until

UNGUARDED_SCRIPT = """
import os, time
from paraph.workers.runtime.process import ChildProcess

print("main", flush=True)
process = ChildProcess()
print(*process.submit(lambda: (os.getpid(), os.getppid())).result(), flush=True)
process.submit(time.sleep, float(os.environ["SLEEP_SECONDS"])).result()
"""


@pytest.fixture
def process():
    child = ChildProcess()
    yield child
    child.kill()


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_child_has_the_libraries_but_no_thread_pool_and_no_openmp(process):
    modules, pools = process.submit(lambda: (set(sys.modules), threadpool_info())).result()
    assert "numba" in modules and modules.isdisjoint({"torch", "sklearn"})
    assert pools and all(pool["user_api"] == "blas" and pool["num_threads"] == 1 for pool in pools)


def test_child_has_the_current_state_of_its_parent(process, tmp_path, monkeypatch, capfd):
    process.submit(int).result()
    process.kill()
    (tmp_path / "late_module.py").write_text("VALUE = 7")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("LATE_VARIABLE", "set")

    def describe_state():
        print("from the child")
        return __import__("late_module").VALUE, os.environ["LATE_VARIABLE"], Path.cwd()

    with chdir(tmp_path):
        assert process.submit(describe_state).result() == (7, "set", tmp_path)
    assert capfd.readouterr().out == "from the child\n"


def test_children_draw_different_unseeded_numbers(process):
    def draw_number():
        return np.random.random()  # noqa: NPY002

    first = process.submit(draw_number).result()
    process.kill()
    assert process.submit(draw_number).result() != first


def test_error_reaches_the_parent_with_its_type_and_message(process):
    def raise_error():
        raise InputError("bad value")

    error = process.submit(raise_error).exception()
    assert type(error) is InputError and str(error) == "bad value"
    assert "raise_error" in error.__notes__[0]


def test_dead_child_and_dead_server_are_replaced(process):
    server_pid = process.submit(os.getppid).result()
    with pytest.raises(BrokenExecutor):
        process.submit(os._exit, 1).result()
    assert process.submit(os.getppid).result() == server_pid
    process.kill()
    os.kill(server_pid, signal.SIGKILL)
    wait_until(lambda: not is_running(server_pid))
    assert process.submit(os.getppid).result() != server_pid


def test_kill_ends_the_running_call_and_the_queued_ones(process):
    pid = process.submit(os.getpid).result()
    futures = [process.submit(signal.pause) for _ in range(2)]
    process.kill()
    assert all(isinstance(future.exception(), BrokenExecutor) for future in futures)
    assert not is_running(pid)


@pytest.mark.slow
@pytest.mark.parametrize("is_killed", [False, True])
def test_script_without_main_guard_runs_once_and_leaves_no_process(tmp_path, is_killed):
    (tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    script = Shell(tmp_path, {"SLEEP_SECONDS": "600" if is_killed else "0"}).start_python("script.py")
    assert script.stdout.readline() == "main\n"
    pids = list(map(int, script.stdout.readline().split()))
    if is_killed:
        script.kill()
    assert wait_for_exit(script, -signal.SIGKILL if is_killed else 0).stdout == ""
    assert len(pids) == 2
    wait_until(lambda: not any(map(is_running, pids)))
