"""An edit of anything that a plug-in uses gives new results, and an edit of anything else reuses the old ones."""

import json
import shutil
import sys

import pytest

import paraph
from paraph.workers.registry import REGISTRY
from tests.commands import Shell, wait_for_exit, wait_until
from tests.plugins.projects import EDITS, EXPERIMENT, FILES, PLUGIN, edit_file, write_files


def run_experiment(shell, corpus, *options, status=0):
    """Return the scores, without the columns that name the run."""
    arguments = ["run", "experiment.toml", "--corpus", corpus, "--out", "out", "--no-html", "--scores"]
    shell.invoke(*arguments, *options, status=status)
    return read_scores(shell)


def read_scores(shell):
    (path,) = (shell.directory / "out").rglob("scores*.csv")
    return [float(row["score"]) for row in shell.read_rows(path)]


def count_pending_trials(shell, corpus, *options):
    output = shell.invoke("run", "experiment.toml", "--corpus", corpus, "--dry-run", *options).stdout
    (row,) = [line.split() for line in output.splitlines() if line.startswith("trials ")]
    return int(row[-1])


@pytest.fixture(scope="module")
def original(tmp_path_factory, small_corpus):
    """A project that has been run, its scores, and those of cubed features in a fresh store."""
    shell = Shell(write_files(tmp_path_factory.mktemp("original"), FILES))
    edited_shell = Shell(write_files(tmp_path_factory.mktemp("edited"), FILES | {"inner.py": "POWER = 3"}))
    scores, cubed_scores = (
        run_experiment(s, small_corpus, "--plug-in=mine.py") for s in (shell, edited_shell)
    )
    assert scores != pytest.approx(cubed_scores)
    return shell.directory, scores, cubed_scores


@pytest.fixture
def project(original, tmp_path):
    return Shell(shutil.copytree(original[0], tmp_path / "copy"))


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_plugin_gives_the_results_of_a_fresh_store(original, project, small_corpus, edit):
    edit_file(project.directory, *EDITS[edit])
    assert run_experiment(project, small_corpus, "--plug-in=mine.py") == pytest.approx(original[2], abs=1e-3)


def test_other_files_of_the_directory_cause_no_recomputation(project, small_corpus):
    shutil.copytree(small_corpus, project.directory / "another-corpus")
    shutil.copytree(project.directory / ".paraph", project.directory / "another-store")
    edit_file(project.directory, "experiment.toml", "[protocol]", "# A comment.\n[protocol]")
    names = [
        "paper.tex",
        "paper.pdf",
        "README.md",
        "nohup.out",
        "plot.py",
        "cluster.env",
        ".env",
        "cache/big.npy",
    ]
    write_files(project.directory, dict.fromkeys(names, "1") | {".gitignore": "cache/"})
    assert count_pending_trials(project, small_corpus, "--plug-in=mine.py") == 0


def test_a_file_outside_the_snapshot_is_tracked_and_reverting_it_restores_the_results(
    original, shell, small_corpus, tmp_path
):
    outside = write_files(tmp_path / "outside", {"power": "1", "library/far.py": "POWER = 1"})
    source = PLUGIN.replace(
        "import late",
        f"import sys; sys.path.append({str(outside / 'library')!r}); import far as late; "
        "del sys.modules['far'], sys.path[-1]",
    ).replace(
        'Path(__file__).parent / "tables" / f"power{table_number}"', f"Path({str(outside / 'power')!r})"
    )
    write_files(shell.directory, FILES | {"mine.py": source})
    assert run_experiment(shell, small_corpus, "--plug-in=mine.py") == original[1]
    assert count_pending_trials(shell, small_corpus, "--plug-in=mine.py") == 0
    edit_file(outside, "power", "1", "3")
    assert run_experiment(shell, small_corpus, "--plug-in=mine.py") == pytest.approx(original[2], abs=1e-3)
    assert count_pending_trials(shell, small_corpus, "--plug-in=mine.py") == 0
    edit_file(outside, "power", "3", "1")
    assert count_pending_trials(shell, small_corpus, "--plug-in=mine.py") == 0
    edit_file(outside, "library/far.py", "1", "3  # Another size, for Python's own cache.")
    assert count_pending_trials(shell, small_corpus, "--plug-in=mine.py") == 3


@pytest.mark.slow
def test_an_edit_during_a_run_changes_nothing(original, shell, small_corpus, tmp_path):
    started, resume = tmp_path / "started", tmp_path / "resume"
    pause = (
        f"Path({str(started)!r}).touch()\n        while not Path({str(resume)!r}).exists(): time.sleep(0.05)"
    )
    source = "import time\n" + PLUGIN.replace("import late", f"{pause}\n        import late")
    write_files(shell.directory, FILES | {"mine.py": source})
    options = ["--plug-in=mine.py", "--out=out", "--no-html", "--scores", "--jobs=2"]
    client = shell.start("run", "experiment.toml", "--corpus", small_corpus, *options)
    wait_until(started.exists)
    for edit in EDITS.values():
        edit_file(shell.directory, *edit)
    resume.touch()
    wait_for_exit(client)
    assert read_scores(shell) == original[1]


def test_retry_without_the_file_gives_the_command_and_with_it_uses_the_edit(original, shell, small_corpus):
    write_files(shell.directory, FILES | {"late.py": "POWER = 1 / 0"})
    shell.invoke(
        "run", "experiment.toml", "--corpus", small_corpus, "--plug-in=mine.py", "--name=mine", status=1
    )
    edit_file(shell.directory, "late.py", "1 / 0", "3")
    command = shell.invoke("retry", "mine", status=2).stderr.strip().partition("again: paraph ")[2].split()
    assert command == ["retry", "mine", "--plug-in", str(shell.directory / "mine.py")]
    shell.invoke(*command)
    shell.invoke("report", "mine", "--out=out", "--no-html", "--scores")
    assert read_scores(shell) == pytest.approx(original[2], abs=1e-3)


def test_deleting_the_last_run_frees_its_snapshot(project):
    (name,) = [run["name"] for run in json.loads(project.invoke("status", "--json").stdout)]
    project.invoke("delete", "--unused")
    assert len(list(project.directory.glob(".paraph/snapshots/*/*"))) == 1
    project.invoke("delete", name)
    assert not list(project.directory.glob(".paraph/snapshots/*/*"))


def install_project(directory, kind):
    """Lay out the files as pip does for a wheel or an editable install. Return the import root and PYTHONPATH."""
    site, code_files = (
        directory / "site",
        {name: text for name, text in FILES.items() if name != "experiment.toml"},
    )
    root = write_files(directory / "checkout" if kind == "editable" else site, code_files)
    metadata = {
        "METADATA": "Metadata-Version: 2.1\nName: bands\nVersion: 1.0\n",
        "entry_points.txt": "[paraph.features]\nbands = mine:Bands\n",
    }
    if kind == "wheel":
        metadata["RECORD"] = "".join(f"{name},,\n" for name in code_files)
    if kind == "editable":
        metadata["RECORD"] = "bands.pth,,\n"
        metadata["direct_url.json"] = json.dumps({"url": root.as_uri(), "dir_info": {"editable": True}})
    write_files(site / "bands-1.0.dist-info", metadata)
    return root, f"{site}:{root}"


@pytest.mark.parametrize("kind", ["wheel", "editable", "no record"])
def test_an_installed_plugin_is_identified_by_all_its_files(tmp_path, monkeypatch, kind):
    root, python_path = install_project(tmp_path, kind)
    for directory in python_path.split(":"):
        monkeypatch.syspath_prepend(directory)

    def get_version():
        return REGISTRY.describe_installation().plug_ins["features bands"]

    original_version = get_version()
    for name, old, new in EDITS.values():
        edit_file(root, name, old, f"{new} ")
        assert get_version().source != original_version.source, name
        write_files(root, {name: FILES[name], "notes.md": name})
        assert get_version() == original_version
    assert "mine" not in sys.modules


def test_an_edited_installed_plugin_gives_the_results_of_a_fresh_store(
    original, shell, small_corpus, tmp_path
):
    root, shell.env["PYTHONPATH"] = install_project(tmp_path, "wheel")
    write_files(shell.directory, {"experiment.toml": EXPERIMENT})
    assert run_experiment(shell, small_corpus) == original[1]
    edit_file(root, "inner.py", "1", "3  # Another size, for Python's own cache.")
    assert run_experiment(shell, small_corpus) == original[2]


def test_an_installed_plugin_that_is_edited_under_a_notebook_is_refused(small_corpus, tmp_path, monkeypatch):
    root, python_path = install_project(tmp_path, "editable")
    for directory in python_path.split(":"):
        monkeypatch.syspath_prepend(directory)
    experiment = write_files(tmp_path, {"experiment.toml": EXPERIMENT}) / "experiment.toml"
    lab = paraph.Lab(tmp_path / "store", jobs=1, progress=False)
    try:
        assert lab.run(experiment, small_corpus).complete
        edit_file(root, *EDITS["helper of a helper"])
        with pytest.raises(paraph.InputError, match="bands changed after this process imported it"):
            lab.run(experiment, small_corpus)
        built_in = {"system.features": "hog"}
        assert lab.run(experiment, small_corpus, overrides=built_in).complete
    finally:
        REGISTRY.reset()
        Shell(tmp_path, {"PYTHONPATH": python_path}).unload_modules()
