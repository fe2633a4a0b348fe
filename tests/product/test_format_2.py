"""Stores and model files of format 2 open, and give the same rates and scores, in every later version.

Never regenerate these files. They come from synthetic writers, and the network started from random weights.
`store` and `finished-store` have no arrays. `unfinished-store` has the latter's runs, with only plans and scans.
"""

import json
import shutil
from pathlib import Path

import pytest

from paraph import Lab, Model
from tests.commands import Shell

FIXTURES = Path(__file__).with_name("format-2")
EXPECTED = json.loads((FIXTURES / "finished.json").read_text())
EXPECTED_RUNS = json.loads((FIXTURES / "runs.json").read_text())
EXPECTED_VERDICTS = json.loads((FIXTURES / "expected.json").read_text())
CASES = Path(__file__).parents[1] / "cases"


def open_copy(store_name, directory):
    return Lab(shutil.copytree(FIXTURES / store_name, directory / "store"), jobs=1, progress=False)


def assert_matches_expected(results, run):
    assert results.complete
    for trial, expected in zip(results.trials, EXPECTED[run]["trials"], strict=True):
        assert {column: trial[column] for column in expected} == pytest.approx(expected, abs=1e-3)
    # The order of the trials' scores follows their store keys, which an upgrade changes.
    all_scores = sorted(scores.score.tolist() for _, scores in results.iter_scores())
    for scores, expected in zip(all_scores, sorted(EXPECTED[run]["scores"]), strict=True):
        assert scores == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("run", EXPECTED_RUNS)
def test_run_keeps_every_column_of_its_trials(run, tmp_path):
    (results,) = open_copy("store", tmp_path).report(run, out=tmp_path / "out", html=False)
    assert results.complete
    for trial, expected in zip(results.trials, EXPECTED_RUNS[run]["trials"], strict=True):
        assert {column: trial[column] for column in expected} == pytest.approx(expected)
    score_sums = [scores.score.sum() for _, scores in results.iter_scores()]
    assert score_sums == pytest.approx(EXPECTED_RUNS[run]["scores"], abs=1e-3)
    assert len(results.status.training) == (2 if run == "network" else 0)


@pytest.mark.parametrize("run", EXPECTED)
def test_finished_run_keeps_its_rates_and_scores(run, tmp_path):
    (results,) = open_copy("finished-store", tmp_path).report(run, out=tmp_path / "out", html=False)
    assert_matches_expected(results, run)


@pytest.mark.slow
@pytest.mark.parametrize("run", ["learned", "fused"])
def test_retry_finishes_a_run_with_the_scores_of_its_own_release(run, tmp_path):
    lab = open_copy("unfinished-store", tmp_path)
    assert lab.status(run).trials.done == 0
    assert_matches_expected(lab.retry(run), run)


def test_retry_finishes_a_plug_in_run(tmp_path):
    lab = open_copy("unfinished-store", tmp_path)
    (tmp_path / "plug-in").mkdir()
    plugin_file = shutil.copy(FIXTURES / "ink_bands.py", tmp_path / "plug-in")
    Shell(tmp_path).invoke("retry", "plug-in", "--plug-in", plugin_file, "--store", "store")
    assert_matches_expected(lab.results("plug-in"), "plug-in")


@pytest.mark.slow
@pytest.mark.parametrize("name", EXPECTED_VERDICTS)
def test_model_keeps_its_verdicts(name):
    model = Model.load(FIXTURES / name)
    assert model.card.systems[0].parts[0].pipeline.preprocessing.name == "clean"
    enrolled = model.enrol(sorted(CASES.glob("reference-*.png")))
    for case, expected in EXPECTED_VERDICTS[name].items():
        verdict = enrolled.verify(CASES / case)
        fields = verdict.model_dump() | verdict.expected.model_dump()
        assert {field: fields[field] for field in expected} == pytest.approx(expected, abs=0.01), case
