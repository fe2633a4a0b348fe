"""What was stored in format 1 opens, whole, in every later version. Never regenerate these files.

They come from synthetic writers: a run under each protocol, a failed run, an unfinished run, and two models.
"""

import csv
import json
import shutil
from pathlib import Path

import pytest
from scipy.special import expit

from paraph import InputError, Lab, Model

FIXTURES = Path(__file__).with_name("format-1")
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())


@pytest.fixture
def lab(tmp_path):
    return Lab(shutil.copytree(FIXTURES / "store", tmp_path / "store"), jobs=1, progress=False)


@pytest.mark.slow
@pytest.mark.parametrize("run", ["independent", "dependent"])
def test_run_keeps_its_trials_and_scores(lab, run, tmp_path):
    (results,) = lab.report(run, out=tmp_path / "out", scores=True)
    assert results.complete
    for trial, expected in zip(results.trials, EXPECTED[run]["trials"], strict=True):
        assert expected.items() <= trial.items()
    with (tmp_path / "out/scores.csv").open(newline="") as file:
        assert [[row["file"], float(row["score"])] for row in csv.DictReader(file)] == EXPECTED[run]["scores"]


def test_failed_run_keeps_its_failure(lab):
    status = lab.status("failed")
    assert (status.trials.blocked, [failure.trial["writer"] for failure in status.failures]) == (
        2,
        ["synthetic-002"],
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["radon-dtw", "recommended"])
def test_model_keeps_its_score(name):
    *references, questioned = sorted(FIXTURES.glob("synthetic-*.png"))
    writer = Model.load(FIXTURES / f"{name}.model").enrol(references)
    assert writer.verify(questioned).score == pytest.approx(EXPECTED[name], abs=1e-3)


def test_retry_finishes_a_run_from_the_scans_in_its_store(tmp_path):
    lab = Lab(shutil.copytree(FIXTURES / "unfinished-store", tmp_path / "store"), jobs=1, progress=False)
    assert lab.status("unfinished").trials.waiting == 2
    trials = lab.retry("unfinished").trials
    for trial, expected in zip(trials, json.loads((FIXTURES / "unfinished.json").read_text()), strict=True):
        trial["threshold"] = expit(trial["threshold"])
        assert {column: trial[column] for column in expected} == pytest.approx(expected, abs=1e-4)
    assert (lab.runs(), trials[0]["preprocessing"]) == (["unfinished"], "otsu")


def test_refused_retry_keeps_the_failure(lab):
    with pytest.raises(InputError, match="does not exist"):
        lab.retry("failed")
    assert len(lab.status("failed").failures) == 1


def test_deleting_one_run_keeps_the_others_whole_and_deleting_all_leaves_nothing(lab, tmp_path):
    before = lab.results("independent").trials
    lab.delete("dependent", "failed")
    assert lab.results("independent").trials == before
    lab.delete("independent")
    assert not list(tmp_path.rglob("*.npz"))
