"""Local runs: determinism, resuming, failures, cancelling and deleting."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from tests.commands import SMALL_GRID_OPTIONS, restore_sigint, wait_for_exit, wait_until

TINY_GRID = {"protocol.repetitions": 1, "protocol.references": 3, "system.angles": 2}


def get_modified_times(shell, *prefixes):
    files = (file for prefix in prefixes for file in (shell.directory / ".paraph" / prefix).rglob("*.npz"))
    return {file: file.stat().st_mtime_ns for file in files}


def list_files(directory):
    return {path for path in directory.rglob("*") if path.is_file()}


def is_alive(process):
    return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


@pytest.mark.slow
def test_tables_do_not_depend_on_the_executor_or_on_how_the_grid_grew(shell, corpus):
    run = ["run", "radon-dtw", "--corpus", corpus, *SMALL_GRID_OPTIONS, "--no-html"]
    shell.invoke(*run, "--out", "in-process", "--store", "first")
    shell.invoke(*run, "--out", "pool", "--jobs", 2, "--store", "second")
    shell.invoke(*run, "--set", "protocol.references=3", "--set", "system.classifier=qdf")
    before = get_modified_times(shell, "features", "dissimilarities", "results")
    assert "trials 48 12 36" in " ".join(shell.invoke(*run, "--dry-run").stdout.split())
    shell.invoke(*run, "--out", "grown")
    assert before.items() < get_modified_times(shell, "features", "dissimilarities", "results").items()
    assert shell.read_tables("in-process") == shell.read_tables("pool") == shell.read_tables("grown")
    summary = shell.read_rows("pool/summary.csv")
    assert (len(shell.read_rows("pool/trials.csv")), len(summary)) == (48, 8)
    assert {row["farr_pct"] for row in summary} == {""}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("signal_number", "jobs", "status"),
    [(signal.SIGINT, 1, 130), (signal.SIGINT, 2, 130), (signal.SIGKILL, 2, -signal.SIGKILL)],
)
def test_interrupted_run_leaves_no_process_and_resumes(shell, corpus, fault, signal_number, jobs, status):
    run = ["run", fault.write_experiment(alone=True), "--corpus", corpus, "--no-html"]
    shell.invoke(*run, "--out", "expected", "--store", "elsewhere")
    fault.inject("fit waits")
    client = shell.start(*run, "--jobs", jobs, start_new_session=True, preexec_fn=restore_sigint)
    wait_until(lambda: fault.list_caller_pids("fit"))
    descendants = psutil.Process(client.pid).children(recursive=True)
    (os.killpg if signal_number == signal.SIGINT else os.kill)(client.pid, signal_number)
    wait_for_exit(client, status)
    wait_until(lambda: not any(map(is_alive, descendants)), seconds=20)
    fault.inject("nothing")
    shell.invoke(*run, "--out", "resumed")
    assert not fault.list_caller_pids("extract")
    assert shell.read_tables("resumed") == shell.read_tables("expected")


@pytest.mark.parametrize(
    ("cue", "jobs", "attempts"),
    [("fit raises", 1, 1), pytest.param("fit kills", 2, 3, marks=pytest.mark.slow)],
)
def test_failed_trial_spares_the_others_and_is_retried_by_fold(shell, corpus, fault, cue, jobs, attempts):
    fault.inject(cue)
    run = ["run", fault.write_experiment(), "--corpus", corpus, "--name", "mine", "--out", "out", "--no-html"]
    (shell.invoke if jobs == 1 else shell)(*run, "--jobs", jobs, status=1)
    status = shell.get_status("mine")
    assert (status["trials"]["done"], status["trials"]["failed"]) == (6, 3)
    failures = {(failure["trial"]["fold"], failure["attempts"]) for failure in status["failures"]}
    assert failures == {(fold, attempts) for fold in (1, 2, 3)}
    assert [row["complete"] for row in shell.read_rows("out/summary.csv")] == ["false", "true", "true"]
    fault.inject("nothing")
    shell.invoke("retry", "mine", "--fold", 2, status=1)
    assert len(fault.list_caller_pids("fit")) == 1
    assert [fold["trials"]["failed"] for fold in shell.get_status("mine")["folds"]] == [1, 0, 1]
    shell.invoke("retry", "mine")


def test_failed_trial_is_retried_by_writer(shell, corpus, fault):
    setting = '{name = "few", train_genuine = 4, test_genuine = 4, test_forgeries = 4}'
    fault.inject("fit raises")
    experiment = fault.write_experiment(f'kind = "writer-dependent"\nsetting = ["IV", {setting}]')
    failed = shell.invoke("run", experiment, "--corpus", corpus, "--name", "mine", status=1)
    assert "Setting IV is skipped: it needs 24 genuine signatures and 30 forgeries" in failed.stderr
    fault.clear_fault()
    assert "no fold 1" in shell.invoke("retry", "mine", "--fold", 1, status=2).stderr
    shell.invoke("retry", "mine", "--writer", "synthetic-002", status=1)
    expected = {"total": 27, "done": 19, "failed": 8, "blocked": 0, "waiting": 0}
    assert shell.get_status("mine")["trials"] == expected


def test_damaged_objects_are_detected_and_recomputed(shell, corpus):
    run = ["run", "radon-dtw", "--corpus", corpus, "--writers", "1-4", *SMALL_GRID_OPTIONS, "--no-html"]
    shell.invoke(*run, "--out", "before")
    files = sorted(get_modified_times(shell, "features", "dissimilarities", "results", "plans"))
    for index, file in enumerate(files):
        data = bytearray(file.read_bytes())
        data[len(data) // 2] ^= 1
        file.write_bytes(data[:-9] if index % 2 else data)
    shell.invoke(*run, "--out", "after")
    assert shell.read_tables("after") == shell.read_tables("before")


@pytest.mark.slow
def test_cancelled_run_stops_and_retry_finishes_it(shell, corpus, fault):
    fault.inject("fit waits")
    experiment = fault.write_experiment(alone=True)
    client = shell.start("run", experiment, "--corpus", corpus, "--name", "mine", "--jobs", 2)
    wait_until(lambda: fault.list_caller_pids("fit"))
    assert len(shell.get_status("mine")["workers"]) == 1
    shell.invoke("cancel", "mine")
    wait_for_exit(client, status=1)
    assert "cancelled" in shell.invoke("status").stdout
    fault.clear_fault()
    shell.invoke("retry", "mine")


def test_delete_frees_only_what_no_other_run_uses(lab, corpus, tmp_path):
    store = tmp_path / ".paraph"
    lab.run("radon-dtw", corpus, writers="1-4", overrides=TINY_GRID | {"system.angles": 4}, name="kept")
    user_file = store / "models/mine.npz"
    user_file.parent.mkdir()
    user_file.write_bytes(b"a user's own")
    expected_files = list_files(store)
    overrides = TINY_GRID | {"system.angles": [4, 5], "protocol.repetitions": 2}
    lab.run("radon-dtw", corpus, writers="1-4", overrides=overrides, name="deleted")
    assert lab.delete("deleted").bytes > 0
    assert list_files(store) == expected_files
    assert lab.results("kept").complete
    lab.delete("kept")
    assert list_files(store) == {user_file}


def test_reusing_a_name_keeps_the_earlier_run(lab, corpus):
    first = lab.run("radon-dtw", corpus, writers="1-4", overrides=TINY_GRID, name="mine")
    lab.run("radon-dtw", corpus, writers="1-4", overrides=TINY_GRID | {"seed": 1}, name="mine")
    (archived_name,) = set(lab.runs()) - {"mine"}
    assert lab.results(archived_name).trials == first.trials != lab.results("mine").trials


@pytest.mark.slow
def test_new_plug_in_version_invalidates_only_its_own_results(shell, corpus, fault):
    run = ["run", fault.write_experiment(), "--corpus", corpus]
    shell.invoke(*run)
    shell.env = fault.install("1.1")
    assert "trials 9 3 6" in " ".join(shell.invoke(*run, "--dry-run").stdout.split())


@pytest.mark.slow
def test_script_needs_no_main_guard_and_its_summary_loads_in_pandas(corpus, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import numpy, pandas, paraph\n"
        "grid = {'protocol.repetitions': 1, 'protocol.references': numpy.arange(1, 3), 'system.angles': 2}\n"
        f"table = pandas.DataFrame(paraph.Lab(jobs=2).run('radon-dtw', {str(corpus)!r}, overrides=grid).summary)\n"
        "print(len(table), table.eer_pct.dtype)\n"
    )
    assert subprocess.check_output([sys.executable, script], cwd=tmp_path, text=True) == "4 float64\n"
