"""Which files a snapshot holds."""

import logging
import os
import sys

import pytest

from paraph import InputError
from paraph.shared.records.pipeline import Role
from paraph.shared.store import open_store
from paraph.workers.plugins.snapshot import DIRECTORY_PREFIX, MAX_SNAPSHOT_BYTES, Snapshot, snapshot_file
from paraph.workers.registry import REGISTRY
from paraph.workers.runtime import local_plugins
from tests.plugins.projects import EXPERIMENT, FILES, write_files

READS_FILES = "from pathlib import Path\nHERE = Path(__file__).parent\n"
COMPONENT = "import paraph\nclass {}(paraph.Features):\n    def extract(self, mask):\n        return [1]\n"


def list_snapshot(directory, source, files):
    write_files(directory, {"mine.py": source} | files)
    return set(snapshot_file(directory / "mine.py").contents) - {"mine.py"}


def test_code_that_reads_no_file_takes_only_its_imports(tmp_path):
    files = {
        "used.py": "from package import a",
        "package/a.py": "",
        "unused.py": "",
        "table.npy": "",
        "data/x": "",
    }
    assert list_snapshot(tmp_path, "def f():\n    import used", files) == {"used.py", "package/a.py"}


def test_code_that_reads_files_takes_the_data_and_not_the_documents(tmp_path):
    data = {
        "table.npy": "",
        "deep/er/config.toml": "size = 1",
        "weights/a.csv": "1,2",
        "lib/x.py": "import used",
    }
    others = {
        "grid.toml": EXPERIMENT,
        "corpus.csv": "file,writer,label",
        "paper.tex": "",
        "c/1/a.png": "",
        "plot.py": "",
    }
    others |= {
        "env/pyvenv.cfg": "",
        "env/lib/big.so": "",
        "cluster/cluster.env": "",
        "cluster/redis.conf": "",
    }
    assert list_snapshot(tmp_path, READS_FILES, data | others | {"used.py": ""}) == {*data, "used.py"}


@pytest.mark.parametrize(
    ("expression", "name"),
    [
        ('"notes.md"', "notes.md"),
        ('f"stamp{1 + len(HERE.name)}.png"', "stamp1.png"),
        ('HERE.glob("t*.tif")', "t1.tif"),
        ('(HERE / "stamps").iterdir()', "stamps/1.png"),
        ('__import__("dyn" + HERE.name)', "dynamic.py"),
    ],
)
def test_a_document_an_image_or_a_script_that_the_code_names_is_taken(tmp_path, expression, name):
    assert list_snapshot(tmp_path, f"{READS_FILES}x = {expression}", {name: "", "c/1/a.png": ""}) == {name}


@pytest.mark.parametrize(
    "name", [".env", "cluster.env", "prod.ENV", "tls.key", "id_rsa", "secrets/token", "link"]
)
def test_a_secret_is_never_taken_even_if_it_is_named_and_included(tmp_path, caplog, name):
    write_files(tmp_path, {".env" if name == "link" else name: "PASSWORD=1"})
    if name == "link":
        (tmp_path / name).symlink_to(tmp_path / ".env")
    assert not list_snapshot(tmp_path, f"{READS_FILES}open({name!r})", {".paraphignore": f"!{name}"})
    assert "may hold a secret" in caplog.text


def test_ignore_files_apply_from_the_repository_down_and_paraphignore_overrides_them(tmp_path, caplog):
    write_files(
        tmp_path, {".git/HEAD": "", ".gitignore": "\ufeff*.npy\r\n!\r\n/project/big/\r\n_version.py\r\n"}
    )
    files = dict.fromkeys(["a.npy", "b.npy", "big/x", "sub/y", "sub/z", "w", "_version.py"], "")
    files |= {"sub/.gitignore": "y", ".paraphignore": "!b.npy\nw"}
    with caplog.at_level(logging.WARNING):
        selected = list_snapshot(tmp_path / "project", f"{READS_FILES}import _version\nopen('a.npy')", files)
    assert selected == {"b.npy", "sub/z", "_version.py"}
    assert "add the line !a.npy to .paraphignore" in caplog.text


def test_a_plugin_in_an_ignored_directory_keeps_its_data(tmp_path):
    write_files(tmp_path, {".git/HEAD": "", ".gitignore": "scratch/"})
    assert list_snapshot(tmp_path / "scratch", READS_FILES, {"table.npy": ""}) == {"table.npy"}


def test_a_named_directory_of_many_images_is_a_corpus(tmp_path, caplog):
    files = {f"data/{index}.png": "" for index in range(21)} | {"data/table.npy": ""}
    assert list_snapshot(tmp_path, f"{READS_FILES}x = HERE / 'data'", files) == {"data/table.npy"}
    assert "looks like a corpus" in caplog.text


@pytest.mark.parametrize("directory", ["cedar/full_org/", ""])
def test_a_pattern_never_takes_a_corpus_and_a_literal_name_takes_one_image(tmp_path, caplog, directory):
    files = {f"{directory}{index}.png": "" for index in range(21)}
    source = f"{READS_FILES}scans = HERE.glob('{directory}*.png')\nstamp = HERE / '{directory}7.png'"
    assert list_snapshot(tmp_path, source, files) == {f"{directory}7.png"}
    assert "looks like a corpus" in caplog.text


def test_words_that_only_resemble_file_access_take_no_data(tmp_path):
    source = "def f(self):\n    return self.directions, self.spread, self.threads, self.global_scale"
    assert not list_snapshot(tmp_path, source, {"table.npy": ""})


def test_links_pipes_and_odd_names_are_handled(tmp_path):
    project = write_files(tmp_path / "project", {"données 1.txt": "", "broken.py": "def"})
    (project / "loop").symlink_to(project)
    (project / "dangling").symlink_to(tmp_path / "nothing")
    (project / "linked").symlink_to(write_files(tmp_path / "elsewhere", {"table": ""}))
    os.mkfifo(project / "pipe")
    (project / os.fsdecode(b"latin-\xe9")).touch()
    selected = list_snapshot(project, f"{READS_FILES}import broken", {})
    assert selected == {"données 1.txt", "broken.py", "linked/table"}


def test_a_module_from_pythonpath_is_taken_and_a_library_is_known_by_its_version(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(write_files(tmp_path / "lab", {"lablib/__init__.py": "import psutil, json"}))
    write_files(tmp_path / "project", {"mine.py": "import lablib, numpy, no_such_module"})
    manifest = snapshot_file(tmp_path / "project/mine.py").manifest
    assert set(manifest.files) == {"mine.py", "lablib/__init__.py"}
    assert list(manifest.libraries) == ["psutil"] and not manifest.list_library_differences()
    other = manifest.model_copy(update={"libraries": {"psutil": "0.1", "absent": "1"}})
    (difference,) = other.list_library_differences()
    assert difference.startswith("psutil is ") and difference.endswith("the run has 0.1")


def test_a_snapshot_over_the_limit_is_refused_with_its_largest_files(tmp_path):
    write_files(tmp_path, {"mine.py": READS_FILES, "small.npy": "1"})
    with (tmp_path / "huge.npy").open("wb") as file:
        file.truncate(MAX_SNAPSHOT_BYTES + 1)
    with pytest.raises(InputError, match=r"256 MiB\. The largest are huge\.npy \(256\.0 MiB\), mine\.py"):
        snapshot_file(tmp_path / "mine.py")


def test_a_stored_snapshot_has_the_same_files_and_no_path_may_leave_it(tmp_path):
    local_plugins.load_plugin_file(write_files(tmp_path / "project", FILES) / "mine.py")
    spec, store = REGISTRY.get_spec(Role.FEATURES, "bands"), open_store(str(tmp_path))
    local_plugins.save_snapshots(store, [spec])
    snapshot = local_plugins.load_snapshot(store, spec.code.snapshot)
    assert snapshot == snapshot_file(tmp_path / "project/mine.py")
    with pytest.raises(InputError, match="leaves it"):
        Snapshot(snapshot.manifest, {"../outside": b""}).extract_files(tmp_path)


def test_two_plugins_may_share_a_helper_but_not_its_name(tmp_path):
    files = {f"{name}.py": "import shared_helper\n" + COMPONENT.format(name) for name in ("A", "B", "C")}
    write_files(tmp_path / "first", files | {"shared_helper.py": "X = 1"})
    write_files(tmp_path / "second", files | {"shared_helper.py": "X = 2"})
    local_plugins.load_plugin_file(tmp_path / "first/A.py")
    local_plugins.load_plugin_file(tmp_path / "first/B.py")
    assert DIRECTORY_PREFIX in sys.modules["shared_helper"].__file__
    with pytest.raises(InputError, match="another module of that name"):
        local_plugins.load_plugin_file(tmp_path / "second/C.py")


@pytest.mark.parametrize(
    ("name", "source", "message"),
    [
        ("mine.py", "1 / 0", "ZeroDivisionError: division by zero (mine.py, line 1)"),
        ("mine.py", "\ndef", "SyntaxError: invalid syntax (mine.py, line 2)"),
        ("mine.py", "import no_such.module", "Install the package that provides 'no_such' on "),
        ("mine.py", "import sys; sys.exit(0)", "SystemExit"),
        ("mine.py", "", "defines no component"),
        (
            "mine.py",
            "import paraph\nclass A(paraph.Features): pass",
            "A is not a complete component: it lacks extract",
        ),
        ("mine.txt", "", "must be a Python file"),
        ("other.py", None, "does not exist"),
    ],
)
def test_a_bad_plugin_file_gets_a_message(shell, name, source, message):
    if source is not None:
        write_files(shell.directory, {name: source})
    assert message in shell.invoke("run", "radon-dtw", "--corpus=.", "--plug-in", name, status=2).stderr
