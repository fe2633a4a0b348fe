"""Tracebacks, captured output, timeouts and the debugger, in local runs."""

import os
import shlex
import shutil
import subprocess
import time
from functools import partial

import psutil
import pytest

from paraph.orchestrator.execution.logs import LogReader
from paraph.orchestrator.execution.runs import open_run
from paraph.shared.errors import StepError
from paraph.shared.records.plan import Step
from paraph.shared.store import open_store
from paraph.shared.store.jobs import ArrayJob
from paraph.workers.runtime import tasks
from paraph.workers.runtime.context import open_context
from paraph.workers.runtime.output import HEAD_LENGTH, TAIL_LENGTH, TaskOutput
from paraph.workers.runtime.process import ChildProcess
from paraph.workers.runtime.supervision import NO_LIMITS, SupervisedTask
from tests.commands import Shell
from tests.plugins.projects import EXPERIMENT, write_files

CLASSIFIER = """
import os, time
import paraph
from my_maths import invert

class Failing(paraph.Classifier):
    def fit(self, vectors, genuine, seed):
        print("\\x1b[31m10%\\r100%\\x1b[0m fitting\\a", len(vectors))
        STATEMENT
        return {"scale": invert(0)}

    def decide(self, model, vectors):
        return vectors[:, 0]
"""


def write_project(directory, statement="pass"):
    files = {
        "experiment.toml": EXPERIMENT.replace('"bands"', '"hog"').replace('"ldf"', '"failing"'),
        "my plug-in.py": CLASSIFIER.replace("STATEMENT", statement),
        "my_maths.py": "def invert(divisor):\n    return 1 / divisor\n",
    }
    return Shell(write_files(directory, files))


def list_arguments(corpus):
    return ["run", "experiment.toml", "--plug-in", "my plug-in.py", "--corpus", corpus, "--name=mine"]


@pytest.fixture(scope="module")
def failed_project(tmp_path_factory, small_corpus):
    shell = write_project(tmp_path_factory.mktemp("failed"))
    stderr = shell.invoke(*list_arguments(small_corpus), "--store=my store", status=1).stderr
    assert "fitting" in stderr and "`paraph logs mine`" in stderr and "Traceback" not in stderr
    return shell


def test_logs_shows_the_output_as_text_and_one_traceback_through_the_users_frames(failed_project):
    output = failed_project.invoke("logs", "mine", "--store=my store").stdout
    assert output.count("\n100% fitting\\x07") == 3 and "\x1b" not in output
    assert output.count("Traceback") == 1
    assert 'File "my plug-in.py", line 10, in fit' in output
    assert 'File "my_maths.py", line 2, in invert\n    return 1 / divisor' in output
    assert all(f"train repetition=1 fold={fold} K=2" in output for fold in (1, 2, 3))


def test_status_ends_with_a_command_that_resubmits(failed_project):
    last_line = failed_project.invoke("status", "mine", "--store=my store").stdout.splitlines()[-1]
    program, *arguments = shlex.split(last_line)
    assert program == "paraph"
    assert "fitting" in failed_project.invoke(*arguments, status=1).stderr


def test_a_follower_gets_each_character_once_and_a_long_output_keeps_both_ends(failed_project):
    run = open_run(open_store(str(failed_project.directory / "my store")), "mine")
    reader = LogReader(run.store, run.name)
    assert reader.read_new_text() and not reader.read_new_text()
    output = TaskOutput(run.store, run.plan_id, Step.PREPARE, ArrayJob(computation=0, writer=0))
    for text in ("first", "x" * 10**6 + "second", "third"):
        output.write(text)
        output.save()
        new_text = reader.read_new_text().split("\n", 1)[1].strip()
        assert new_text == text or (
            new_text.endswith("xsecond") and len(new_text) < HEAD_LENGTH + TAIL_LENGTH + 50
        )
    assert output.get_text().startswith("firstx") and output.get_text().endswith("secondthird")


@pytest.mark.slow
def test_a_timeout_records_where_the_task_was_and_the_output_of_compiled_code(tmp_path, small_corpus):
    shell = write_project(tmp_path, "os.write(1, b'raw output'); time.sleep(600)")
    shell.invoke(*list_arguments(small_corpus), "--task-timeout=5", status=1)
    retry_options = ["--plug-in", "my plug-in.py", "--fold=1"]
    assert "timeout of 5 s" in shell.invoke("retry", "mine", *retry_options, status=1).stderr
    output = shell.invoke("logs", "mine").stdout
    assert (
        "raw output" in output
        and "timeout of 5 s" in output
        and 'File "my plug-in.py", line 9 in fit' in output
    )


@pytest.mark.slow
def test_a_worker_kills_the_hanging_task_of_a_cancelled_run(failed_project, tmp_path, monkeypatch):
    monkeypatch.setattr(tasks, "STORE_POLL_SECONDS", 0)
    monkeypatch.setattr(tasks, "CANCELLATION_GRACE_SECONDS", 0)
    store = open_store(str(shutil.copytree(failed_project.directory / "my store", tmp_path / "store")))
    run, job, process = open_run(store, "mine"), ArrayJob(computation=0, writer=0), ChildProcess()
    pid = process.submit(os.getpid).result()
    poller = tasks.RunPoller(open_context(store.location, run.plan_id), job)
    task = SupervisedTask(store, run.plan_id, Step.PREPARE, job, 1, NO_LIMITS)
    task.run(process, partial(time.sleep, 0.6), poller.poll)
    run.cancel()
    with pytest.raises(StepError, match="cancelled"):
        task.run(process, partial(time.sleep, 600), poller.poll)
    assert not psutil.pid_exists(pid)


@pytest.mark.slow
def test_pdb_stops_once_in_the_failing_frame_even_with_a_broker(tmp_path, small_corpus):
    shell = write_project(tmp_path)
    shell.env["PARAPH_BROKER"] = "not used"
    client = shell.start(*list_arguments(small_corpus), "--jobs=1", "--pdb", stdin=subprocess.PIPE)
    stdout, stderr = client.communicate("p f'divisor is {divisor}'\ncontinue\n", timeout=300)
    assert "divisor is 0" in stdout and stdout.count("-> return 1 / divisor") == 1
    assert client.returncode == 1 and "3 failed" in stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--pdb", "--jobs=2"], "Give --jobs 1"),
        (["--pdb", "--detach"], "only one of them"),
        (["--task-timeout=0"], "positive number"),
        (["--task-timeout=nan"], "positive number"),
    ],
)
def test_contradictory_options_are_refused(shell, options, message):
    assert message in shell.invoke("run", "radon-dtw", "--corpus=.", *options, status=2).stderr
