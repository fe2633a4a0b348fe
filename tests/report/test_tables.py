"""Tables in the terminal, in CSV files and in LaTeX."""

import shutil
import subprocess
from collections import Counter
from itertools import product

import pytest

from paraph.orchestrator.report import pivot
from paraph.orchestrator.report.content import ReportContent
from paraph.orchestrator.report.latex import escape_text, render_table
from paraph.orchestrator.report.pivot import build_pivot
from paraph.orchestrator.report.tables import Table, TableCell
from paraph.orchestrator.report.terminal_tables import describe_report_content, describe_results
from tests.report.conftest import GRID, ONE_CELL, PROTOCOL, RUN_FIXTURES
from tests.report.readers import read_page_text, read_rows

needs_latex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")


def describe_runs(*runs):
    return list(describe_report_content(ReportContent.from_runs(runs)))


def get_main_tables(*runs):
    return {
        table.name: table for table, is_main in ReportContent.from_runs(runs).iter_latex_tables() if is_main
    }


def compile_latex(body, directory, font_size="10pt"):
    """Return pdflatex's log."""
    preamble = rf"\documentclass[twocolumn,{font_size}]{{article}}\usepackage{{booktabs,graphicx}}"
    (directory / "paper.tex").write_text("\n".join([preamble, r"\begin{document}", *body, r"\end{document}"]))
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    process = subprocess.run(command, cwd=directory, capture_output=True, text=True, errors="replace")
    assert process.returncode == 0, process.stdout[-2000:]
    return process.stdout


def test_terminal_shows_a_k_by_t_table_for_each_classifier(grid):
    blocks = describe_results(grid).split("\n\n")
    for block, classifier in zip(blocks[1:3], ("ldf", "qdf"), strict=True):
        title, header, *lines = block.splitlines()
        assert title == f"radon-dtw, {classifier.upper()}: EER (%)"
        assert " ".join(header.split()) == "T K = 1 K = 3 K = 5"
        for line, angles in zip(lines, (2, 30), strict=True):
            rows = [row for row in grid.summary if (row["classifier"], row["angles"]) == (classifier, angles)]
            assert line.split() == [str(angles), *(f"{row['eer_pct']:.2f}" for row in rows)]


def test_terminal_counts_duplicates_and_untested_writers(grid):
    text = describe_results(grid)
    assert "Repeated files, used only once: 1." in text
    assert "too few signatures: 1 at K = 5." in text
    assert "synthetic" in text


def test_terminal_shows_four_rates_by_setting_and_names_skipped_settings(settings):
    text = describe_results(settings)
    for rate in ("DER", "FRR", "FARG", "FARR"):
        assert f"mdf: {rate} (%)\nclassifier  setting few  setting many\nsvm-rbf" in text
    assert "Setting IV is skipped" in text


def test_systems_without_lists_share_one_grid(unusual):
    assert [(grid.row_axis, len(grid.rows)) for grid in build_pivot([unusual]).grids] == [
        ("angles", 2),
        ("system", 3),
    ]


def test_three_systems_give_three_main_tables_and_one_compares_them(lab, workspace, grid):
    systems = [{"name": name, "features": "radon", "angles": 2, "classifier": "ldf"} for name in "abc"]
    results = lab.run(
        {"protocol": PROTOCOL | {"references": [1, 3]}, "system": systems}, workspace / "corpus"
    )
    tables = get_main_tables(results)
    assert [name.partition("-")[0] for name in tables] == ["systems", "measures", "paired"]
    assert [label for label, _ in tables["systems-eer"].rows] == ["a", "b", "c"]


def test_system_with_a_grid_is_compared_by_the_row_of_its_best_cell(lab, workspace, grid):
    protocol = PROTOCOL | {"references": GRID["protocol.references"]}
    system = {"name": "mine", "features": "radon", "angles": 2, "classifier": "ldf"}
    other_run = lab.run({"protocol": protocol, "system": system}, workspace / "corpus")
    best = min(grid.summary, key=lambda row: row["eer_pct"])
    best_rows = [
        row
        for row in grid.summary
        if (row["classifier"], row["angles"]) == (best["classifier"], best["angles"])
    ]
    table = get_main_tables(grid, other_run)["systems-eer"]
    assert [(label, [cell.text for cell in cells]) for label, cells in table.rows] == [
        (
            f"radon-dtw, {best['classifier'].upper()}, T = {best['angles']}",
            [f"{row['eer_pct']:.2f}" for row in best_rows],
        ),
        ("mine", [f"{row['eer_pct']:.2f}" for row in other_run.summary]),
    ]
    assert "optimistic" in table.notes
    assert describe_runs(grid, other_run)[0].startswith("Systems side by side")


def test_large_grid_keeps_its_best_cell_and_says_that_it_is_truncated(grid, monkeypatch):
    (best_cell,) = build_pivot([grid]).best_cells
    monkeypatch.setattr(pivot, "MAX_GRIDS", 1)
    monkeypatch.setattr(pivot, "MAX_ROWS", 1)
    assert build_pivot([grid]).best_cells[0].evaluation is best_cell.evaluation
    assert "Only 3 of 12 cells are shown" in describe_results(grid)


@pytest.mark.parametrize(
    ("text", "expected"),
    [("a_b%", r"a\_b\%"), ("$x$", r"\$x\$"), ("é--\n[1]", r"\'{e}-{}- {[}1{]}"), ("\x1b", "{[U+001B]}")],
)
def test_latex_reads_a_name_as_text(text, expected):
    assert escape_text(text) == expected


def test_systems_by_corpus_has_the_figures_of_each_run(corpora, corpora_tables):
    rows = read_rows(corpora_tables / "corpora.csv")
    latex = render_table(get_main_tables(*corpora)["corpora-eer"])
    for cell in (cell for results in corpora for cell in results.summary):
        key = "eer_pct", f"radon-dtw, {cell['classifier'].upper()}", cell["train_corpus"] or ""
        (row,) = (row for row in rows if (row["measure"], row["system"], row["train_corpus"]) == key)
        assert float(row[cell["corpus"]]) == pytest.approx(cell["eer_pct"], abs=1e-6)
        assert f"{cell['eer_pct']:.2f}" in latex


def test_matrix_has_a_row_for_each_training_corpus_and_a_column_for_each_test_corpus(corpora, corpora_tables):
    first_rows = [results.summary[0] for results in corpora]
    eers = {(row["train_corpus"] or row["corpus"], row["corpus"]): row["eer_pct"] for row in first_rows}
    names = ["corpus", "second"]
    table = next(text for text in describe_runs(*corpora) if text.startswith("radon-dtw, LDF"))
    assert [line.split() for line in table.splitlines()[1:4]] == [
        ["trained", "on", *names],
        *([training, *(f"{eers[training, test]:.2f}" for test in names)] for training in names),
    ]
    assert [
        (row["train_corpus"], float(row["second"])) for row in read_rows(corpora_tables / "matrix.csv")[:2]
    ] == [(training, pytest.approx(eers[training, "second"], abs=1e-6)) for training in names]


def test_parts_of_a_corpus_get_a_column_each(lab, workspace, grid):
    parts = [
        lab.run("radon-dtw", workspace / "corpus", overrides=ONE_CELL, writers=part)
        for part in ("2-4", "5-7")
    ]
    assert "corpus  corpus (3 of 12 writers)" in "".join(describe_runs(grid, parts[0]))
    expected = [f"corpus (3 of 12 writers, {part.plan.corpus.fingerprint[:6]})" for part in parts]
    assert [benchmark.corpus for benchmark in build_pivot(parts).benchmarks] == expected


def test_two_claims_files_on_one_corpus_are_not_ranked_together(lab, second_corpus, second_claims, tmp_path):
    (tmp_path / "fewer.csv").write_text("\n".join(second_claims.read_text().splitlines()[:-5]))
    system = {"system.angles": 30, "system.classifier": "ldf"}
    paths = second_claims, tmp_path / "fewer.csv"
    runs = [lab.run("radon-dtw", second_corpus, protocol=path, overrides=system) for path in paths]
    expected = ["claims of claims.csv", "claims of fewer.csv"]
    assert [benchmark.label for benchmark in build_pivot(runs).benchmarks] == expected


@pytest.mark.slow
def test_each_kind_of_forgery_has_its_rates_in_every_output(tuned, tuned_report):
    latex = (tuned_report / "tables/kinds-eer.tex").read_text()
    for text in ("".join(describe_runs(tuned)), read_page_text(tuned_report), latex):
        assert "disguised" in text
        assert all(f"{row['eer_pct']:.2f}" in text for row in tuned.kinds)


@pytest.mark.slow
def test_choice_of_each_split_is_shown(tuned, tuned_report):
    trials, text = [row for row in tuned.trials if row["system"] == "tuned"], read_page_text(tuned_report)
    assert len(trials) == 6
    assert all(
        f"repetition {row['repetition']}, fold {row['fold']} {row['chosen']}" in text for row in trials
    )
    ((choice, count),) = Counter(row["chosen"] for row in trials).most_common(1)
    assert f"tuned, K = 3: {choice} in {count} of 6 splits" in "".join(describe_runs(tuned))


@pytest.mark.slow
@needs_latex
def test_tables_and_figures_compile_and_fit_a_two_column_paper(request, tmp_path):
    body = []
    for run in RUN_FIXTURES:
        directory = request.getfixturevalue(f"{run}_report")
        body += [rf"\input{{{path}}}\clearpage" for path in directory.glob("tables/*.tex")]
        body += [
            rf"\noindent\includegraphics[width=\linewidth]{{{path}}}\par"
            for path in directory.glob("figures/*")
        ]
    assert "Overfull \\hbox" not in compile_latex(body, tmp_path)


@pytest.mark.slow
@needs_latex
@pytest.mark.parametrize("font_size", ["10pt", "11pt"])
def test_tables_of_any_shape_and_with_any_names_fit(font_size, tmp_path):
    names = ["T", "bhsig260-hindi", "W" * 40, "a system with a long name, C = 0.1", "हस्ताक्षर", "a/b_c" * 20]
    names += ["GPDS-300", "MCYT", "BHSIG260", "recommended"]
    cell = TableCell("100.00*‡", "10.11–100.00", bold=True)
    tables = [
        Table(
            "name", name * 3, name, name, [name] * column_count, [(name, [cell] * column_count)] * row_count
        )
        for name, (column_count, row_count) in product(names, [(1, 1), (2, 2), (3, 2), (8, 2), (13, 9)])
    ]
    body = [render_table(table) + r"\clearpage" for table in tables]
    assert "Overfull \\hbox" not in compile_latex(body, tmp_path, font_size)
    assert [r"\begin{table*}" in source for source in body[:5]] == [False] * 4 + [True]
