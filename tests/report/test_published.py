"""Published figures beside a run's own."""

import pytest

from paraph.orchestrator.report.caveats import SEPARATE_THRESHOLDS
from paraph.orchestrator.report.content import ReportContent
from paraph.orchestrator.report.terminal_tables import describe_report_content, describe_results
from tests.report.conftest import omit_pdf_figures
from tests.report.readers import read_page_text, read_rows

SYSTEM = {"system.angles": 30, "system.classifier": "ldf"}


@pytest.fixture(scope="module")
def pairs_run(lab, workspace):
    return lab.run("radon-dtw", workspace / "corpus", protocol="pairs", overrides=SYSTEM)


def patch_published_corpus(monkeypatch, results, name):
    monkeypatch.setattr(type(results.plan.protocol), "match_published_corpus", lambda *_: name)


def test_other_corpus_or_protocol_gets_no_published_figure(pairs_run, grid, monkeypatch):
    assert ReportContent.from_runs([pairs_run]).published == []
    patch_published_corpus(monkeypatch, grid, "Hindi")
    assert ReportContent.from_runs([grid]).published == []


@pytest.mark.slow
@omit_pdf_figures()
def test_published_figures_have_their_source_and_the_approximations(lab, pairs_run, monkeypatch, tmp_path):
    patch_published_corpus(monkeypatch, pairs_run, "Hindi")
    lab.report(pairs_run, out=tmp_path)
    run_row, *published_rows = read_rows(tmp_path / "published.csv")
    assert float(run_row["value_pct"]) == pytest.approx(pairs_run.summary[0]["eer_pct"])
    expected = [(15.36, "true"), (4.63, "true"), (3.13, "false")]
    assert [(float(row["value_pct"]), row["second_hand"]) for row in published_rows] == expected
    terminal_text = "".join(describe_report_content(ReportContent.from_runs([pairs_run])))
    for text in (terminal_text, read_page_text(tmp_path), (tmp_path / "tables/published.tex").read_text()):
        assert all(part in text for part in ("15.36", "0.33", "2611.07810", "Second-hand", "interpolated"))
        assert "does not say which writers each split tests" in text


@pytest.mark.parametrize(
    ("corpus", "expected"),
    [
        ("CEDAR", [(4.63, "2017, arXiv:1705.05787"), (2.33, "2018, arXiv:1804.00448")]),
        ("MCYT", [(2.87, "2017, arXiv:1705.05787")]),
        ("GPDS-300", [(1.69, "2017, arXiv:1705.05787")]),
    ],
)
def test_hafemann_rates_cite_the_paper_that_reports_them(lab, second_corpus, monkeypatch, corpus, expected):
    system = {"features": "mdf-r", "classifier": "svm-rbf"}
    protocol = {"kind": "hafemann", "repetitions": 1, "references": 3}
    results = lab.run({"protocol": protocol, "system": system}, second_corpus)
    patch_published_corpus(monkeypatch, results, corpus)
    _, *rows = ReportContent.from_runs([results]).published[0].rows
    assert [(row["value_pct"], row["source"][-22:]) for row in rows] == expected


def test_repetitions_that_test_different_writers_are_said_to_have_separate_thresholds(pairs_run, grid):
    assert SEPARATE_THRESHOLDS in describe_results(pairs_run)
    tables = [table for table, _ in ReportContent.from_runs([pairs_run]).iter_latex_tables()]
    assert all(SEPARATE_THRESHOLDS in table.notes for table in tables)
    assert "Fold EER" not in describe_results(pairs_run)
    assert SEPARATE_THRESHOLDS not in describe_results(grid)
