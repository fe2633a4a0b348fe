"""`train`: a model gives the scores of its experiment, whatever kind of system that is."""

import json
import re

import numpy as np
import pytest
from scipy.special import expit

from paraph import ImageError, InputError, Lab, Model, ParaphError, draw_corpus
from paraph.orchestrator.training.model_file import read_model
from paraph.workers.preprocessing.components import Clean
from paraph.workers.runtime import model_steps
from tests.verification.conftest import CASES, CLEAN, OTHER_WRITER, REFERENCES

PROTOCOL = {"kind": "writer-independent", "references": 2, "repetitions": 1, "folds": 2}
RADON = {"features": "radon", "angles": 6, "classifier": "ldf"}
PIXELS = {"features": "pixel-pca", "components": 4, "classifier": "ldf"}
SYSTEMS = {
    "recommended": [{"preset": "recommended"}],
    "trainable": [PIXELS],
    "tuned": [
        RADON
        | {"angles": [3, 6], "classifier": ["ldf", "qdf"], "tune": ["angles", "classifier"], "inner_folds": 2}
    ],
    "fused": [
        RADON | {"name": "radon", "angles": [3, 6], "tune": ["angles"], "inner_folds": 2},
        PIXELS | {"name": "pixels", "preprocessing": "otsu"},
        {"name": "fused", "fuse": ["radon", "pixels"], "inner_folds": 2},
    ],
}

pytestmark = pytest.mark.usefixtures("few_altered_scans")


@pytest.mark.slow
@pytest.mark.parametrize("name", SYSTEMS)
def test_a_scan_that_needs_no_adjustment_gets_the_experiments_score(
    lab, corpus, unseen_corpus, tmp_path, name
):
    experiment = {"protocol": PROTOCOL | {"references": [1, 2]}, "system": SYSTEMS[name]}
    lab.train(experiment, corpus).save(tmp_path / "model")
    model = Model.load(tmp_path / "model")
    assert {calibration.condition for calibration in model.card.adjusted} == {
        "tilt",
        "resolution",
        "pen",
        "coarse",
    }
    scores = lab.run(experiment, unseen_corpus, train_corpus=corpus).frames.scores()
    scores = scores[(scores.writer == "synthetic-001") & (scores.system == scores.system.iloc[-1])]
    assert set(scores.references) == {1, 2}
    for count, rows in scores.groupby("references"):
        writer = model.enrol(unseen_corpus / file for file in rows.reference_files.iloc[0])
        assert writer.expected.references == count
        verdicts = writer.verify_all(unseen_corpus / file for file in rows.file)
        is_plain = np.array([not verdict.adjustments for verdict in verdicts])
        assert is_plain.mean() >= 0.5
        verified_scores = np.array([verdict.score for verdict in verdicts])
        np.testing.assert_allclose(verified_scores[is_plain], expit(rows.score[is_plain]), atol=1e-5)
    writer = model.enrol(REFERENCES[:2])
    assert writer.verify(CASES / "broader-pen.png").score is not None
    assert writer.verify(CLEAN).score > writer.verify(OTHER_WRITER).score


@pytest.mark.slow
def test_training_again_computes_only_what_the_store_lacks(lab, corpus, tmp_path, monkeypatch):
    experiment = {"protocol": PROTOCOL, "system": [PIXELS]}
    lab.train(experiment, corpus, writers="1-2").save(tmp_path / "first")
    fit_names = {
        name.split("/")[1] for name in read_model(tmp_path / "first").arrays if name.startswith("fits/")
    }
    assert len(fit_names) == 1, "Trainable features are the same for every K, and are stored once."

    altered_writers, score_altered_scans = [], model_steps.score_altered_scans

    def record_call(context, computation, writer):
        altered_writers.append(writer)
        return score_altered_scans(context, computation, writer)

    monkeypatch.setattr(model_steps, "score_altered_scans", record_call)
    monkeypatch.setattr(model_steps, "fit_system", None)
    store = tmp_path / ".paraph"
    next(store.glob("alterations/*/*.npz")).unlink()
    Lab(store, jobs=1, progress=False).train(experiment, corpus, writers="1-2").save(tmp_path / "second")
    assert len(altered_writers) == 1
    assert (tmp_path / "second").read_bytes() == (tmp_path / "first").read_bytes()
    lab.delete(*lab.runs())
    assert not list(store.rglob("*.npz"))


def test_a_failure_on_altered_scans_is_reported_and_gives_no_model(lab, unseen_corpus, monkeypatch):
    def raise_error(*_):
        raise MemoryError("simulated")

    monkeypatch.setattr(model_steps, "score_altered_scans", raise_error)
    with pytest.raises(ParaphError, match=r"(?s)No model was made.*MemoryError: simulated"):
        lab.train({"protocol": PROTOCOL | {"references": 1}, "system": [RADON]}, unseen_corpus)


def test_writers_whose_references_verify_would_refuse_do_not_stop_training(lab, unseen_corpus, monkeypatch):
    prepare = Clean.prepare

    def refuse_corpus_scans(self, scan):
        if "synthetic" in scan.name:
            raise ImageError(f"{scan.name} is a whole page.")
        return prepare(self, scan)

    monkeypatch.setattr(Clean, "prepare", refuse_corpus_scans)
    experiment = {"protocol": PROTOCOL | {"references": 1}, "system": [RADON | {"preprocessing": "otsu"}]}
    card = lab.train(experiment, unseen_corpus).card
    assert (len(card.calibrations), card.adjusted) == (1, ())


@pytest.mark.slow
def test_a_corpus_with_training_and_test_writers_gives_a_model(lab, tmp_path):
    draw_corpus(tmp_path / "scans", writers=5, genuine=4, forgeries=3)
    rows = ["path,writer,label,role"]
    for path in sorted(tmp_path.glob("scans/*/*/*.png")):
        writer, label = path.parts[-3:-1]
        rows.append(
            f"{path.relative_to(tmp_path)},{writer},{label},{'train' if writer[-1] in '12' else 'test'}"
        )
    (tmp_path / "roles.csv").write_text("\n".join(rows))
    card = lab.train({"protocol": PROTOCOL, "system": [RADON]}, tmp_path / "roles.csv").card
    assert (card.writers, len(card.calibrations), len(card.adjusted)) == (3, 2, 8)


@pytest.mark.parametrize(
    ("experiment", "message"),
    [
        ("radon-dtw", "12 systems, and a model is one.* --set system.angles=2"),
        ({"protocol": PROTOCOL, "system": RADON | {"pca": ["none", 4]}}, '--set system.pca="none"'),
        (
            {"protocol": PROTOCOL, "system": RADON | {"calibrate": [False, True]}},
            "--set system.calibrate=false",
        ),
        ({"protocol": PROTOCOL, "system": [RADON, PIXELS]}, "2 systems, and a model is one. Keep one"),
        (
            {"protocol": PROTOCOL, "system": [{"scores": "theirs.csv"}]},
            "this system is another tool's scores",
        ),
        ({"protocol": PROTOCOL | {"references": 101}, "system": [RADON]}, "at most 100 references"),
        ({"protocol": {"kind": "pairs"}, "system": [RADON]}, "needs the writer-independent protocol"),
    ],
)
def test_an_experiment_that_cannot_be_a_model_is_refused_before_any_work(lab, corpus, experiment, message):
    with pytest.raises(InputError, match=message):
        lab.train(experiment, corpus)
    assert not lab.runs()


ZONES_SOURCE = """
import numpy as np
import paraph

class Zones(paraph.Features):
    def extract(self, mask):
        return np.histogram2d(*np.nonzero(mask), bins=4)[0].ravel() / mask.sum()
"""


@pytest.mark.slow
def test_train_and_verify_take_a_plug_in_file(shell, corpus):
    (shell.directory / "mine.py").write_text(ZONES_SOURCE)
    (shell.directory / "zones.toml").write_text(
        'protocol = {kind = "writer-independent", references = 2, repetitions = 1}\n'
        'system = [{features = "zones", classifier = "ldf"}]'
    )
    plugin, selection = ["--plug-in", "mine.py"], ["--writers", "1-7", "--exclude", "synthetic-002"]
    output = shell.invoke(
        "train", "zones.toml", "--corpus", corpus, "--out", "zones.model", *plugin, *selection
    )
    assert len(re.findall(r"\d% \([\d.]+–[\d.]+\)", output.stdout)) == 4
    assert read_model(shell.directory / "zones.model").header.writers == 6

    verify = [
        "verify",
        "zones.model",
        CASES / "clean.png",
        CASES / "another-writer.png",
        "--reference",
        *REFERENCES[:2],
    ]
    genuine, other_writer = json.loads(shell.invoke(*verify, *plugin, "--json").stdout)["verdicts"]
    assert genuine["score"] > other_writer["score"]
    shell.invoke(*verify, *plugin, "--out", "batch", "--jobs", 2)
    assert float(shell.read_rows("batch/verdicts.csv")[0]["score"]) == genuine["score"]
    assert "Give its file with --plug-in" in shell.invoke(*verify, status=2).stderr
    (shell.directory / "mine.py").write_text(ZONES_SOURCE.replace("mask.sum()", "mask.size"))
    assert "no longer gets the dissimilarities" in shell.invoke(*verify, *plugin, status=2).stderr


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ("thesis.tex", "is not a model"),
        (".", "is not a model"),
        ("thesis.tex/new.model", "cannot be written"),
    ],
)
def test_train_refuses_a_foreign_or_unwritable_file_before_any_work(shell, corpus, out, message):
    (shell.directory / "thesis.tex").write_text("Four years of work")
    assert message in shell.invoke("train", "--corpus", corpus, "--out", out, status=2).stderr
    assert (shell.directory / "thesis.tex").read_text() == "Four years of work"
    assert not (shell.directory / ".paraph").exists()
