"""The worst errors, and their images."""

import base64
import io
import re
import shutil

import numpy as np
import pytest
from PIL import Image

import paraph
from paraph.orchestrator.report.content import ReportContent
from tests.commands import Shell
from tests.report.conftest import ONE_CELL, omit_pdf_figures
from tests.report.readers import list_files, read_page_text, read_rows


def read_thumbnails(directory):
    page = (directory / "report.html").read_text("utf-8")
    matches = re.findall(r'<img alt="(\w+): ([^"]+)" src="data:image/png;base64,([^"]+)"', page)
    return [(role, file, Image.open(io.BytesIO(base64.b64decode(png)))) for role, file, png in matches]


@pytest.mark.parametrize("run", ["grid", "settings", "tuned"])
def test_worst_errors_are_the_files_furthest_on_the_wrong_side(run, request):
    results = request.getfixturevalue(run)
    misclassifications = ReportContent.from_runs([results]).misclassifications
    assert len(misclassifications) == len(results.plan.systems)
    for cell_errors in (misclassifications[0], misclassifications[-1]):
        columns = cell_errors.cell.evaluation.columns
        scores = results.frames.scores(
            **{column: value for column, value in columns.items() if value is not None}
        )
        all_rows = list(cell_errors.iter_rows())
        assert all_rows
        for label in ("genuine", "forgery", "random"):
            claims = scores[scores.label == label]
            errors = claims[(claims.score >= claims.threshold) != (label == "genuine")]
            errors = errors.iloc[np.argsort(-abs(errors.score - errors.threshold).to_numpy(), kind="stable")]
            rows = [row for row in all_rows if row["label"] == label]
            for row, claim in zip(rows, errors.drop_duplicates("file")[:10].itertuples(), strict=True):
                assert (row["file"], row["writer"]) == (claim.file, claim.writer)
                assert (row["score"], row["threshold"]) == (claim.score, claim.threshold)
                assert (row["wrong"], row["claims"]) == (
                    sum(errors.file == claim.file),
                    sum(claims.file == claim.file),
                )
                references = row["reference_files"].split("; ")
                assert all(f"{claim.writer}/genuine/" in file for file in references)
                assert not claim.reference_files or tuple(references) == claim.reference_files


@pytest.mark.slow
def test_each_error_is_shown_with_its_mask_and_references(workspace, images_report, tuned_report):
    expected = []
    for row in read_rows(images_report / "errors.csv"):
        expected += [("Questioned", row["file"]), ("Mask", row["file"])]
        expected += [("Reference", file) for file in row["reference_files"].split("; ")]
        assert row["file"] in read_page_text(tuned_report)
    thumbnails = read_thumbnails(images_report)
    assert [(role, file) for role, file, _ in thumbnails] == expected
    (_, file, scan), (_, _, mask) = thumbnails[:2]
    original = np.array(Image.open(workspace / file).convert("L"), float)
    assert np.abs(np.array(scan.convert("L")) - original).max() <= 9
    assert np.sum(np.array(mask.convert("L")) < 128) == pytest.approx(np.sum(original < 160), rel=0.4)
    assert not read_thumbnails(tuned_report)


@pytest.mark.slow
@omit_pdf_figures()
def test_images_are_never_stored_and_a_missing_corpus_is_no_error(second_corpus, tmp_path):
    shutil.copytree(second_corpus, tmp_path / "moved")
    overrides = [word for key, value in ONE_CELL.items() for word in ("--set", f"{key}={value}")]
    run = ["run", "radon-dtw", "--corpus", "moved", *overrides, "--name", "moved"]
    Shell(tmp_path).invoke(*run, "--out", "out", "--images", "--scores")
    assert {role for role, *_ in read_thumbnails(tmp_path / "out")} == {"Questioned", "Mask", "Reference"}
    assert "scores.csv" in list_files(tmp_path / "out")
    assert [path.name for path in tmp_path.glob(".paraph/reports/*/*")] == ["terminal.npz"]
    shutil.rmtree(tmp_path / "moved")
    paraph.Lab(tmp_path / ".paraph").report("moved", out=tmp_path / "out", images=True)
    assert {role for role, *_ in read_thumbnails(tmp_path / "out")} == {"Mask"}
    assert "Neither the corpus’s directory nor the store has this image" in read_page_text(tmp_path / "out")
