"""`paraph export` and `paraph import`."""

import json
import shutil
import zipfile
from pathlib import Path

import pytest

from paraph import InputError, Lab
from paraph.orchestrator.execution import archive
from paraph.shared.digests import hash_bytes
from paraph.shared.store import bundle
from tests.commands import Shell

GRID = {"protocol.repetitions": 1, "protocol.references": 3, "system.angles": 2}
PRODUCT_DIRECTORY = Path(__file__).parents[1] / "product"
PLUGIN = """
from pathlib import Path

import numpy as np

import paraph

Path({marker!r}).touch()


class Bands(paraph.Features):
    def extract(self, mask):
        return np.array([band.mean() for band in np.array_split(mask, 6)])
"""
PLUGIN_EXPERIMENT = """
protocol = { kind = "writer-independent", repetitions = 1, references = 3 }
system = [{ features = "bands", classifier = "ldf" }]
"""


@pytest.fixture(scope="module")
def source(tmp_path_factory, corpus):
    """A store with the runs "first" and "second". `source.archive_path` is an export of "first"."""
    directory = tmp_path_factory.mktemp("source")
    lab = Lab(directory / "store", jobs=1, progress=False)
    for seed, name in enumerate(("first", "second")):
        lab.run("radon-dtw", corpus, overrides=GRID | {"seed": seed}, name=name)
    lab.archive_path = directory / "first.zip"
    lab.export_runs("first", out=lab.archive_path)
    return lab


def read_members(path):
    with zipfile.ZipFile(path) as file:
        return {name: file.read(name) for name in file.namelist()}


def write_members(path, members):
    with zipfile.ZipFile(path, "w") as file:
        for name, data in members.items():
            file.writestr(name, data)
    return path


def update_manifest(members):
    """Return the members with a manifest that matches them, so that only their content can be refused."""
    digests = {key: hash_bytes(data) for key, data in members.items() if key != archive.MANIFEST_NAME}
    manifest = json.loads(members[archive.MANIFEST_NAME]) | {"objects": digests}
    return members | {archive.MANIFEST_NAME: json.dumps(manifest)}


def write_csv_files(lab, output_directory, *names):
    lab.report(*names, out=output_directory, html=False, scores=True)
    return {file.name: file.read_bytes() for file in output_directory.glob("*.csv")}


def list_prefixes(keys):
    return {key.partition("/")[0] for key in keys}


def test_import_into_an_empty_store_gives_equal_csv_files(source, lab, shell, tmp_path):
    shell.invoke("export", "first", "second", "--out", "both.zip", "--store", source.store.location)
    assert shell.invoke("import", "both.zip").stdout == "first\nsecond\n"
    expected = write_csv_files(source, tmp_path / "expected", "first", "second")
    assert {"summary.csv", "trials.csv", "scores.csv"} <= set(expected)
    assert write_csv_files(lab, tmp_path / "imported", "first", "second") == expected
    assert lab.status("first").state == "done"


@pytest.mark.slow
def test_archive_holds_nothing_derived_from_scans_by_default_and_still_gives_a_report(source, lab, tmp_path):
    assert list_prefixes(read_members(source.archive_path)) == {
        archive.MANIFEST_NAME,
        "runs",
        "plans",
        "results",
    }
    lab.import_runs(source.archive_path)
    lab.report("first", out=tmp_path / "out")
    assert "first" in (tmp_path / "out/report.html").read_text()


def test_archive_with_scans_can_be_computed_again_without_the_corpus(lab, own_corpus, tmp_path):
    expected = lab.run("radon-dtw", own_corpus, overrides=GRID, name="mine").trials
    lab.export_runs("mine", out=tmp_path / "all.zip", with_scans=True)
    shutil.rmtree(own_corpus)
    with pytest.raises(InputError, match="does not exist"):
        lab.export_runs("mine", out=tmp_path / "failed.zip", with_scans=True)
    assert not (tmp_path / "failed.zip").exists()

    other = Lab(tmp_path / "other", jobs=1, progress=False)
    other.import_runs(tmp_path / "all.zip")
    assert {"scans", "signatures", "dissimilarities"} <= list_prefixes(other.store.list(""))
    for prefix in ("results", "signatures", "features", "dissimilarities"):
        shutil.rmtree(tmp_path / "other" / prefix, ignore_errors=True)
    assert other.retry("mine").trials == expected


@pytest.mark.slow
def test_archive_holds_the_plugin_and_neither_import_nor_report_runs_it(shell, corpus, tmp_path):
    marker = tmp_path / "plugin-was-run"
    (tmp_path / "code").mkdir()
    (tmp_path / "code/bands.py").write_text(PLUGIN.format(marker=str(marker)))
    (tmp_path / "bands.toml").write_text(PLUGIN_EXPERIMENT)
    options = ("--corpus", corpus, "--plug-in", "code/bands.py", "--name", "mine", "--no-html")
    shell.invoke("run", "bands.toml", *options, "--out", "before")
    marker.unlink()
    shell.invoke("export", "mine", "--out", "mine.zip")
    members = read_members(tmp_path / "mine.zip")
    assert any(b"class Bands" in data for key, data in members.items() if key.startswith("snapshots/"))

    shell.invoke("import", "mine.zip", "--store", "other")
    shell.invoke("status", "mine", "--store", "other")
    shell.invoke("report", "mine", "--store", "other", "--out", "after")
    assert shell.read_tables("after") == shell.read_tables("before")
    assert not marker.exists()


def test_scan_inside_a_code_snapshot_is_exported_only_on_request(shell, corpus, tmp_path):
    (tmp_path / "code").mkdir()
    shutil.copy(corpus / "synthetic-002/genuine/1.png", tmp_path / "code/example.png")
    (tmp_path / "code/bands.py").write_text(
        PLUGIN.format(marker=str(tmp_path / "marker")) + "EXAMPLE = 'example.png'"
    )
    (tmp_path / "bands.toml").write_text(PLUGIN_EXPERIMENT)
    shell.invoke("run", "bands.toml", "--corpus", corpus, "--plug-in", "code/bands.py", "--name", "mine")
    assert (
        "names the scan example.png" in shell.invoke("export", "mine", "--out", "mine.zip", status=2).stderr
    )
    shell.invoke("export", "mine", "--out", "mine.zip", "--with-scans")


def test_failures_are_archived(shell, corpus, fault):
    fault.inject("fit raises")
    shell.invoke("run", fault.write_experiment(alone=True), "--corpus", corpus, "--name", "mine", status=1)
    assert "mine is partial" in shell.invoke("export", "mine", "--out", "mine.zip").stderr
    other = Shell(shell.directory, {"PARAPH_STORE": "other"})
    other.invoke("import", "mine.zip")
    assert other.get_status("mine")["failures"] == shell.get_status("mine")["failures"] != []


@pytest.mark.slow
@pytest.mark.parametrize("store_path", ["format-1/store", "format-2/store"])
def test_runs_of_earlier_versions_round_trip(lab, tmp_path, store_path):
    earlier = Lab(shutil.copytree(PRODUCT_DIRECTORY / store_path, tmp_path / "earlier"), progress=False)
    earlier.export_runs(*earlier.runs(), out=tmp_path / "all.zip")
    assert lab.import_runs(tmp_path / "all.zip") == earlier.runs()
    for name in earlier.runs():
        assert lab.results(name).trials == earlier.results(name).trials


def test_import_is_idempotent_and_never_replaces_another_run(source, lab, corpus):
    mine = lab.run("radon-dtw", corpus, overrides=GRID | {"seed": 5}, name="first")
    (name,) = lab.import_runs(source.archive_path)
    assert name == f"first.{source.results('first').run.plan_id[:6]}"
    listing = lab.store.list("")
    assert lab.import_runs(source.archive_path) == [name]
    assert lab.store.list("") == listing
    assert lab.results("first").trials == mine.trials
    assert lab.results(name).trials == source.results("first").trials


def test_importer_owns_the_run_and_the_submitter_stays_on_record(source, lab, monkeypatch):
    submitter = source.status("first").owner
    monkeypatch.setenv("PARAPH_USER", "a reviewer")
    lab.import_runs(source.archive_path)
    assert lab.status("first").owner == "a reviewer"
    assert lab.results("first").run.record.origin.user == submitter
    lab.delete("first")
    assert not lab.store.list("")


def test_export_overwrites_no_file_and_names_an_unknown_run(source, tmp_path):
    (tmp_path / "thesis.zip").write_text("mine")
    with pytest.raises(InputError, match=r"thesis.zip exists"):
        source.export_runs("first", out=tmp_path / "thesis.zip")
    with pytest.raises(InputError, match=r"has no run 'frist'. Did you mean 'first'"):
        source.export_runs("frist", out=tmp_path / "new.zip")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("thesis.zip", "mine")]


def test_archive_that_was_unpacked_and_zipped_again_is_imported(source, lab, shell, tmp_path):
    members = {f"first/{name}": data for name, data in read_members(source.archive_path).items()}
    extras = {
        "first/": b"",
        "first/.DS_Store": b"x",
        "__MACOSX/first/._paraph-archive.json": b"x",
        "NOTES.txt": b"x",
    }
    write_members(tmp_path / "again.zip", members | extras)
    assert "are ignored: NOTES.txt." in shell.invoke("import", "again.zip").stderr
    assert lab.results("first").trials == source.results("first").trials


def test_truncated_or_altered_archive_is_refused_or_gives_the_same_objects(source, tmp_path):
    """Some bytes of a zip file, such as its dates, carry no content."""
    data, members = source.archive_path.read_bytes(), read_members(source.archive_path)
    variants = []
    for offset in range(0, len(data), len(data) // 60):
        variants += [data[:offset], data[:offset] + bytes([data[offset] ^ 16]) + data[offset + 1 :]]
    refused_count = 0
    for index, variant in enumerate(variants):
        (tmp_path / "damaged.zip").write_bytes(variant)
        lab = Lab(tmp_path / str(index), progress=False)
        try:
            lab.import_runs(tmp_path / "damaged.zip")
        except InputError:
            refused_count += 1
            assert not lab.store.list("")
        else:
            assert all(lab.store.get(key) == data for key, data in members.items() if key.endswith(".npz"))
    assert refused_count > 0.9 * len(variants)


@pytest.mark.parametrize(
    ("prefix", "change", "message"),
    [
        ("results/", lambda data: None, "is missing"),
        ("results/", lambda data: data + b" ", "has changed since the export"),
        ("runs/", lambda data: data.replace(b"radon", b"other"), "has changed since the export"),
        (archive.MANIFEST_NAME, lambda data: None, "has 0 files called paraph-archive.json"),
        (archive.MANIFEST_NAME, lambda data: b"[" * 100_000, "cannot be parsed"),
        (archive.MANIFEST_NAME, lambda data: b'{"format": 2}', "newer version of Paraph"),
    ],
)
def test_missing_or_edited_member_is_named(source, lab, tmp_path, prefix, change, message):
    members = read_members(source.archive_path)
    name = next(name for name in members if name.startswith(prefix))
    members[name] = change(members[name])
    path = write_members(tmp_path / "edited.zip", {name: data for name, data in members.items() if data})
    with pytest.raises(InputError, match=message):
        lab.import_runs(path)
    assert not lab.store.list("")


@pytest.mark.parametrize(
    "name", ["../outside", "results/../../outside", "/outside", "..\\outside", "C:/outside"]
)
def test_path_that_leaves_the_archive_is_refused(source, lab, tmp_path, name):
    members = update_manifest(read_members(source.archive_path) | {name: b"data"})
    with pytest.raises(InputError, match="leaves the archive"):
        lab.import_runs(write_members(tmp_path / "unsafe.zip", members))
    assert [file.name for file in tmp_path.iterdir()] == ["unsafe.zip"]


@pytest.mark.parametrize("change", [{"study": "../.."}, {"measurements": ("../outside.npz",)}])
def test_plan_whose_keys_leave_the_store_is_refused(source, lab, tmp_path, change):
    run = source.results("first").run
    key = f"plans/{run.plan_id}.npz"
    members = read_members(source.archive_path) | {
        key: bundle.encode(key, run.plan.model_copy(update=change), {})
    }
    with pytest.raises(InputError, match="could leave the store"):
        lab.import_runs(write_members(tmp_path / "unsafe.zip", update_manifest(members)))
    assert not lab.store.list("")


def test_object_that_no_run_uses_is_not_imported(source, lab, shell, tmp_path):
    key = f"features/{'a' * 32}/{'b' * 32}.npz"
    members = read_members(source.archive_path) | {key: bundle.encode(key, None, {})}
    write_members(tmp_path / "extra.zip", update_manifest(members))
    assert f"are ignored: {key}." in shell.invoke("import", "extra.zip").stderr
    assert not lab.store.exists(key)


def test_object_over_the_size_limit_is_refused(source, lab, monkeypatch):
    monkeypatch.setattr(archive, "MAX_OBJECT_BYTES", 5_000)
    with pytest.raises(InputError, match="bytes, and the limit is"):
        lab.import_runs(source.archive_path)
