"""Code travels with its run, and harms no other run."""

import os
import socket

import pytest

import paraph
from paraph.shared.store import paths
from paraph.workers.runtime import local_plugins
from tests.commands import Shell, wait_until
from tests.plugins.projects import EDITS, EXPERIMENT, FILES, PLUGIN, edit_file, write_files
from tests.plugins.test_notebook_classes import CELL, compute_scores, run_cell

pytestmark = pytest.mark.slow


@pytest.fixture
def create_project(user_code_cluster, tmp_path, timeout):
    def create(name, files=None):
        return Shell(write_files(tmp_path / name, FILES | (files or {})), user_code_cluster.shell.env)

    return create


def run_project(shell, corpus, *options, status=0):
    arguments = [
        "run",
        "experiment.toml",
        "--plug-in=mine.py",
        "--corpus",
        corpus,
        "--name",
        shell.directory.name,
    ]
    return shell.invoke(*arguments, "--out=out", "--no-html", *options, status=status)


def compute_local_tables(shell, corpus):
    local_shell = Shell(shell.directory)
    run_project(local_shell, corpus, "--out=local")
    return local_shell.read_tables("local")


def insert_statement(statement):
    return {"mine.py": PLUGIN.replace("import late", f"import late\n        {statement}")}


def test_a_helper_is_edited_between_two_submissions(create_project, corpus):
    shell = create_project("edited")
    run_project(shell, corpus)
    first_tables = shell.read_tables("out")
    assert first_tables == compute_local_tables(shell, corpus)
    edit_file(shell.directory, *EDITS["helper of a helper"])
    run_project(shell, corpus)
    assert first_tables != shell.read_tables("out") == compute_local_tables(shell, corpus)


def test_two_versions_of_one_module_run_side_by_side_in_reused_processes(create_project, corpus):
    print_pid = insert_statement("import os; print('pid', os.getpid(), 'power', helper.get_power())")
    shells = [
        create_project(f"student{power}", print_pid | {"inner.py": f"POWER = {power}"}) for power in (2, 4)
    ]
    for shell in shells:
        run_project(shell, corpus, "--detach")
    printed_lines = []
    for shell in shells:
        name = shell.directory.name
        output = shell.invoke("logs", name, "--follow").stdout
        printed_lines.append({line for line in output.splitlines() if line.startswith("pid")})
        shell.invoke("report", name, "--out=out", "--no-html")
        assert shell.read_tables("out") == compute_local_tables(shell, corpus)
    (first_line,), (second_line,) = printed_lines
    assert first_line.endswith("power 2") and second_line.endswith("power 4")
    assert first_line.split()[1] != second_line.split()[1]


def test_a_notebook_class_runs_with_its_data_file(user_code_cluster, corpus, tmp_path, monkeypatch, timeout):
    monkeypatch.chdir(write_files(tmp_path, {"power.txt": "3"}))
    component = run_cell(CELL.replace("values**POWER", "values ** np.loadtxt('power.txt')"))["Bands"]
    try:
        expected_scores = compute_scores(paraph.Lab(jobs=1, progress=False), corpus, component)
        for name, value in user_code_cluster.shell.env.items():
            monkeypatch.setenv(name, value)
        assert compute_scores(paraph.Lab(jobs=1, progress=False), corpus, component) == expected_scores
    finally:
        local_plugins.unload_components()


def test_a_missing_library_is_named_with_its_host_and_retry_needs_no_file(create_project, corpus, tmp_path):
    library = tmp_path / "site-packages"
    shell = create_project(
        "missing", insert_statement(f"import sys; sys.path.append({str(library)!r}); import rare")
    )
    library.mkdir()
    stderr = run_project(shell, corpus, status=1).stderr
    assert f"Install the package that provides 'rare' on {socket.gethostname()}" in stderr
    assert 'File "mine.py", line' in shell.invoke("logs", "missing").stdout
    write_files(library, {"rare.py": ""})
    (shell.directory / "mine.py").write_text("raise SystemExit")
    assert "keeps its stored code" in shell.invoke("retry", "missing").stderr


@pytest.mark.parametrize(
    ("statement", "timeout_seconds", "expected_error", "expected_log"),
    [
        ("import time; time.sleep(600)", 2, "timeout of 2 s", 'File "mine.py", line'),
        ("while True: print('x' * 99)", 2, "timeout of 2 s", "characters omitted"),
        ("import time; kept = b'x' * 2**30; time.sleep(600)", 600, "more than 900 MiB", "in extract"),
        ("import ctypes; print('last words'); ctypes.string_at(1)", 600, "process died", "last words"),
    ],
    ids=["hangs", "prints without end", "exhausts memory", "crashes"],
)
def test_a_harmful_plugin_fails_only_its_own_run(
    create_project,
    user_code_cluster,
    corpus,
    tmp_path,
    statement,
    timeout_seconds,
    expected_error,
    expected_log,
):
    # Only the task of the first writer misbehaves.
    marker = tmp_path / "first-mask"
    guard = (
        f"marker = Path({str(marker)!r}); marker.exists() or marker.write_text(str(mask.sum()))"
        f"\n        if marker.read_text() == str(mask.sum()):\n            {statement}"
    )
    shell = create_project("harmful", insert_statement(guard))
    run_project(shell, corpus, "--detach", f"--task-timeout={timeout_seconds}")
    wait_until(marker.exists)
    other_shell = create_project(
        "other", {"experiment.toml": f"seed = {hash(statement) % 1000}\n{EXPERIMENT}"}
    )
    run_project(other_shell, corpus)
    assert expected_log in shell.invoke("logs", "harmful", "--follow").stdout
    status = shell.get_status("harmful")
    assert status["failures"] and all(expected_error in failure["error"] for failure in status["failures"])
    assert all(info.size_bytes < 64_000 for info in user_code_cluster.store.list(paths.LOGS).values())


def test_without_the_option_the_client_says_so_at_once_and_no_worker_runs_the_code(cluster, corpus, tmp_path):
    marker = tmp_path / "executed"
    source = f"import os\nwith open({str(marker)!r}, 'a') as file: print(os.getpid(), file=file)\n{PLUGIN}"
    shell = Shell(write_files(tmp_path / "refused", FILES | {"mine.py": source}), cluster.shell.env)
    assert "`paraph worker --allow-user-code`" in run_project(shell, corpus, "--detach").stderr
    cluster.start_worker()
    wait_until(lambda: shell.get_status("refused")["failures"])
    assert "needs --allow-user-code" in shell.get_status("refused")["failures"][0]["error"]
    assert "Start the workers with --allow-user-code" in run_project(shell, corpus, status=2).stderr
    assert set(marker.read_text().split()) == {str(os.getpid())}
