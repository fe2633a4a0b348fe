"""Warnings accompany the figures in every output."""

import re
from dataclasses import replace

import pytest
from PIL import Image

import paraph
from paraph.orchestrator.evaluation.diagnosis import diagnose_cell
from paraph.orchestrator.report.content import ReportContent
from paraph.orchestrator.report.terminal_tables import describe_report_content, describe_results
from paraph.shared.records.measures import Measure
from tests.report.conftest import ONE_CELL, PROTOCOL
from tests.report.readers import read_compact_text, read_page_text, read_rows

UNREADABLE_FILE = "synthetic-003/forged/2.png"


@pytest.fixture(scope="module")
def leaky_runs(lab, tmp_path_factory):
    """Runs on five of the six writers of two leaking corpora, each with an unreadable file, trained on a third."""
    directory = tmp_path_factory.mktemp("leaky")
    paraph.draw_corpus(directory / "teachers", writers=4, genuine=5, forgeries=4, size=(200, 100), seed=5)
    for seed, name in enumerate(("east", "west"), 6):
        paraph.draw_corpus(directory / name, writers=6, genuine=5, forgeries=4, size=(200, 100), seed=seed)
    for path in directory.glob("*/*/forged/*"):
        Image.open(path).point(lambda level: min(level, 200)).save(path)
    corpora = [directory / "east", directory / "west"]
    for corpus in corpora:
        (corpus / UNREADABLE_FILE).write_bytes((corpus / UNREADABLE_FILE).read_bytes()[:300])
    systems = [
        {"name": "grey", "features": "hog", "classifier": "ldf"},
        {"name": "binary", "features": "radon", "angles": 2, "classifier": "ldf"},
    ]
    experiment = {"protocol": PROTOCOL | {"repetitions": 1}, "system": systems}
    return lab.run(experiment, corpora, train_corpus=directory / "teachers", writers="1-5")


@pytest.fixture(scope="module")
def leaky_report(lab, leaky_runs, tmp_path_factory):
    directory = tmp_path_factory.mktemp("leaky_report")
    lab.report(*leaky_runs, out=directory, scores=True, baseline="binary")
    return directory


@pytest.fixture(scope="module")
def extreme_scores(lab, second_corpus, second_claims, tmp_path_factory):
    """Imported scores that are all equal, that are perfect at two scales, and that are perfect distances."""
    directory, claims, systems = tmp_path_factory.mktemp("scores"), read_rows(second_claims), []
    for name, scale in {"tied": 0, "tiny": 1e-10, "huge": 1e100, "distances": -1}.items():
        scores = {"genuine": scale, "forgery": -scale}
        lines = {f"{claim['references']},{claim['questioned']},{scores[claim['label']]}" for claim in claims}
        (directory / f"{name}.csv").write_text("\n".join(["references,questioned,score", *lines]))
        systems.append({"name": name, "scores": directory / f"{name}.csv"})
    return lab.run({"protocol": PROTOCOL | {"random_forgeries": 0}, "system": systems}, second_corpus)


@pytest.mark.slow
def test_every_output_names_the_selection_the_training_corpus_the_unreadable_file_and_the_leak(
    leaky_runs, leaky_report
):
    paths = [path for suffix in ("csv", "html", "tex", "pdf") for path in leaky_report.rglob(f"*.{suffix}")]
    texts = {path.name: read_compact_text(path) for path in paths}
    assert {
        "corpora.csv",
        "matrix.csv",
        "paired.csv",
        "errors.csv",
        "scores.csv",
        "corpora-eer.tex",
    } <= texts.keys()
    blocks = [
        *map(describe_results, leaky_runs),
        *describe_report_content(ReportContent.from_runs(leaky_runs, "binary")),
    ]
    texts |= {block[:60]: block.replace(" ", "") for block in blocks}
    for name, text in texts.items():
        assert "5of6writers" in text, name
        assert "teachers" in text, name
        assert UNREADABLE_FILE in text, name
        assert "leaksthelabel" in text or "grey" not in text, name


@pytest.mark.slow
def test_frames_have_the_same_caveats(leaky_runs):
    frames = leaky_runs[0].frames
    for frame in (frames.summary(), frames.trials(), frames.intervals(), frames.scores()):
        assert (set(frame.train_corpus), set(frame.unreadable_files)) == ({"teachers"}, {UNREADABLE_FILE})
        assert set(frame.writers_selected) == {"5 of 6 writers"}
        assert (frame.leak_audit.notna() == (frame.system == "grey")).all()


@pytest.mark.slow
def test_system_that_may_exploit_a_leak_is_never_called_best_or_better(leaky_runs, leaky_report):
    assert [cell.system for cell in ReportContent.from_runs(leaky_runs).pivot.best_cells] == ["binary"] * 2
    assert not re.search(r"textbf\{[\d.]+\\ddag", (leaky_report / "tables/corpora-eer.tex").read_text())
    assert "better" not in {row["verdict"] for row in read_rows(leaky_report / "paired.csv")}
    assert (leaky_report / "tables/corpora-random-eer.tex").exists()


def test_unselected_writers_count_as_left_out(lab, workspace, grid):
    results = lab.run("radon-dtw", workspace / "corpus", overrides=ONE_CELL, writers="2-5")
    assert {(row["writers"], row["writers_left_out"]) for row in results.summary} == {(4, 8)}
    assert "radon-dtw on corpus (4 of 12 writers)" in describe_results(results)
    assert next(results.plan.protocol.describe_splits(results.plan.dataset)).endswith("; 8 left out")
    assert (results.status.corpus, results.summary[0]["corpus"]) == ("corpus (4 of 12 writers)", "corpus")
    assert "writers_selected" not in grid.summary[0]


def test_selection_in_an_older_plan_is_named_without_a_total(grid):
    corpus = grid.plan.corpus.replace_fields(total_writer_count=None, unchosen=("other/1.png",))
    assert corpus.display_name == "corpus (12 selected writers)"


def test_eer_at_or_beyond_chance_gets_its_likely_cause(extreme_scores, grid):
    summary = {row["system"]: row for row in extreme_scores.summary}
    assert [(row["eer_pct"], row["auc_pct"]) for row in summary.values()] == [
        (50, 50),
        (0, 100),
        (0, 100),
        (100, 0),
    ]
    assert "may be constant" in summary["tied"]["diagnosis"]
    assert "if they are distances, set lower_is_genuine = true" in summary["distances"]["diagnosis"]
    assert summary["tiny"]["diagnosis"] is None
    assert f"“distances, K = 3”: {summary['distances']['diagnosis']}" in describe_results(extreme_scores)
    assert "diagnosis" not in grid.summary[0]


def test_network_at_chance_is_said_to_have_collapsed(grid):
    system = grid.plan.systems[0]
    network = system.map_components(lambda spec: spec.model_copy(update={"torch": True}))
    cell = replace(grid.cells[0], rates={Measure.EER: 50.0})
    assert "collapsed" in diagnose_cell(grid.plan.model_copy(update={"systems": (network,)}), cell)
    assert "features may be constant" in diagnose_cell(grid.plan, cell)


def test_det_curve_outside_the_axes_is_explained(extreme_scores):
    text = " ".join(text.get_text() for text in extreme_scores.det_figure().texts)
    hidden = re.findall(r"No curve is visible for (\w+), K = 3: .*? is (\w+)", text)
    assert hidden == [("tiny", "below"), ("huge", "below"), ("distances", "above")]


@pytest.mark.slow
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_extreme_scores_give_a_page_with_their_diagnosis(lab, extreme_scores, tmp_path):
    lab.report(extreme_scores, out=tmp_path, images=True)
    text = read_page_text(tmp_path)
    assert not re.search(r"\b(nan|inf)\b", text, re.IGNORECASE)
    assert "No curve is visible for distances" in text
    assert "lower_is_genuine = true" in text
    assert r"lower\_is\_genuine" in (tmp_path / "tables/systems-eer.tex").read_text()
