"""The output directory, the cache of rendered reports, and the files of scores."""

import subprocess
import sys

import bob.measure
import bob.measure.load
import pytest

import paraph
from paraph.orchestrator.report import page, terminal_tables
from paraph.orchestrator.report.outputs import describe_runs
from paraph.shared.errors import StoreError
from tests.commands import Shell
from tests.report.conftest import GRID, UNUSUAL_WRITERS
from tests.report.readers import delete_splits, list_files, read_rows

TABLES = {"summary.csv", "trials.csv"}
MANIFEST = {".paraph-files"}


def list_modules_imported_by_report(store, directory, html):
    call = f"paraph.Lab({str(store)!r}).report('grid', out={str(directory)!r}, html={html}, scores={html})"
    command = [sys.executable, "-c", f"import paraph, sys; {call}; print(*sys.modules)"]
    return set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())


@pytest.fixture
def render_calls(monkeypatch):
    """Replaces the drawing with a stub, and records the number of finished trials at each call."""
    calls = []

    def render_documents(content, *_):
        calls.append(content.runs[0].status.trials.done)
        return {"report.html": b"page", "figures/det.pdf": b"figure", "tables/eer.tex": b"table"}

    monkeypatch.setattr(page, "render_documents", render_documents)
    return calls


@pytest.mark.slow
def test_report_without_html_has_two_files_and_imports_no_plotting(copied_store, tmp_path):
    assert not list_modules_imported_by_report(copied_store, tmp_path / "out", False) & {
        "matplotlib",
        "jinja2",
    }
    assert list_files(tmp_path / "out") == TABLES | MANIFEST


@pytest.mark.slow
def test_second_report_comes_from_the_cache_and_names_its_own_directory(workspace, grid_report, tmp_path):
    modules = list_modules_imported_by_report(workspace / "store", tmp_path, True)
    assert not modules & {"matplotlib", "scipy", "paraph.orchestrator.report.content"}
    for name in list_files(grid_report) - MANIFEST:
        expected = (grid_report / name).read_bytes().replace(bytes(grid_report), bytes(tmp_path))
        assert (tmp_path / name).read_bytes() == expected


def test_changed_results_or_a_damaged_cache_are_rendered_again(copied_store, grid, render_calls, tmp_path):
    lab, cache_directory = paraph.Lab(copied_store), copied_store / "reports" / grid.run.plan_id
    lab.report("grid", out=tmp_path)
    next(cache_directory.iterdir()).write_bytes(b"damaged")
    lab.report("grid", out=tmp_path)
    delete_splits(copied_store, grid.run, "r2-k3-f2")
    lab.report("grid", out=tmp_path)
    lab.report("grid", out=tmp_path)
    assert render_calls == [72, 72, 68]
    assert len(list_files(cache_directory)) == 1


def test_terminal_tables_are_cached_for_their_options(copied_store, grid, monkeypatch):
    lab, expected = paraph.Lab(copied_store), terminal_tables.describe_results(grid)
    assert describe_runs([lab.results("grid")]) == expected
    monkeypatch.setattr(terminal_tables, "describe_results", lambda _: "rendered again")
    assert describe_runs([lab.results("grid")]) == expected
    assert describe_runs([lab.results("grid")], along="K").startswith("rendered again")


def test_read_only_store_still_gives_a_report(copied_store, render_calls, monkeypatch, tmp_path):
    def raise_store_error(*_):
        raise StoreError("read-only")

    lab = paraph.Lab(copied_store)
    monkeypatch.setattr(lab.store, "put", raise_store_error)
    lab.report("grid", out=tmp_path)
    assert (tmp_path / "report.html").read_bytes() == b"page"


def test_previous_report_is_removed_and_user_files_are_kept(copied_store, render_calls, tmp_path):
    lab, directory = paraph.Lab(copied_store), tmp_path / "out"
    lab.report("grid", out=directory, scores=True)
    user_files = {"notes.txt", "figures/mine.pdf", "tables/eer.tex"}
    for name in user_files:
        (directory / name).write_text("mine")
    lab.report("grid", out=directory)
    assert (directory / "tables/eer.new.tex").read_text() == "table"
    lab.report("grid", out=directory, html=False)
    assert list_files(directory) == TABLES | MANIFEST | user_files
    assert not (directory / "scores").exists()
    assert all((directory / name).read_text() == "mine" for name in user_files)


def test_terminal_names_a_file_that_was_written_under_another_name(copied_store, tmp_path):
    (tmp_path / "paired.csv").write_text("mine")
    report = ["report", "grid", "--store", copied_store, "--out", ".", "--no-html", "--along", "T"]
    assert "paired.new.csv" in Shell(tmp_path).invoke(*report).stderr
    assert (tmp_path / "paired.csv").read_text() == "mine"


def test_equal_results_give_equal_bytes_under_any_name(lab, workspace, grid_tables, tmp_path):
    lab.report(
        lab.run("radon-dtw", workspace / "corpus", overrides=GRID, name="again"), out=tmp_path, html=False
    )
    assert all((tmp_path / name).read_bytes() == (grid_tables / name).read_bytes() for name in TABLES)


def test_repeated_run_is_refused_before_anything_is_written(lab, grid, tmp_path):
    with pytest.raises(paraph.InputError, match="named twice"):
        lab.report(grid, grid, out=tmp_path)
    assert not list_files(tmp_path)


def test_file_as_output_directory_is_refused_by_name(lab, grid, tmp_path):
    (tmp_path / "taken").touch()
    with pytest.raises(paraph.InputError, match="taken cannot be written"):
        lab.report(grid, out=tmp_path / "taken")


def test_names_are_not_spreadsheet_formulas(unusual_tables):
    expected_writers = {*UNUSUAL_WRITERS, "'=1+1"} - {"=1+1"}
    assert {row["writer"] for row in read_rows(unusual_tables / "scores.csv")} == expected_writers
    for table in (*TABLES, "scores.csv", "scores/index.csv"):
        assert "'=1+1" in {row["system"] for row in read_rows(unusual_tables / table)}


@pytest.mark.parametrize("run", ["grid", "settings"])
def test_every_score_is_listed_exactly_with_its_writer_and_file(run, request):
    rows = read_rows(request.getfixturevalue(f"{run}_tables") / "scores.csv")
    stored = [
        score for _, scores in request.getfixturevalue(run).iter_scores() for score in scores.score.tolist()
    ]
    assert sorted(float(row["score"]) for row in rows) == sorted(stored)
    for row in rows:
        owner, directory, _ = row["file"].split("/")
        assert (owner != row["writer"]) == (row["label"] == "random")
        assert (directory == "forged") == (row["label"] == "forgery")


@pytest.mark.parametrize(("run", "table"), [("grid", "trials.csv"), ("settings", "summary.csv")])
def test_bob_measure_computes_the_same_eer_from_the_score_files(run, table, request):
    directory = request.getfixturevalue(f"{run}_tables")
    index, rows = read_rows(directory / "scores/index.csv"), read_rows(directory / table)
    assert len(index) == len(rows)
    for listed in index[::5]:
        (row,) = (
            row for row in rows if all(row[column] == listed[column] for column in row.keys() & listed.keys())
        )
        expected = bob.measure.eer(*bob.measure.load.split(str(directory / listed["bob"])))
        assert float(row["eer_pct"]) == pytest.approx(100 * expected, abs=1e-6)


def test_pyeer_files_hold_the_same_scores(grid_tables):
    listed = read_rows(grid_tables / "scores/index.csv")[0]
    genuine, impostor, bob_lines = (
        (grid_tables / listed[column]).read_text().splitlines()
        for column in ("pyeer_genuine", "pyeer_impostor", "bob")
    )
    assert [*(f"1 {score}" for score in genuine), *(f"-1 {score}" for score in impostor)] == bob_lines
