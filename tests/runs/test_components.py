"""Preprocessing, features and classifiers as a researcher's own classes, with no package."""

import json
import os
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import paraph
from paraph.shared.store import bundle, paths
from paraph.shared.store.scans import unpack_mask
from paraph.workers.runtime import local_plugins
from tests.commands import SMALL_GRID_OPTIONS, Shell

PROTOCOL = {"kind": "writer-independent", "repetitions": 1, "references": [1, 3]}
CELL = """
import functools, os
import numpy as np
import paraph

def write_log(log, *words):
    with open(log, "a") as file:
        print(*words, file=file)

def measure_rows(mask):
    return np.array([band.mean() for band in np.array_split(mask, 6)])

class FixedThreshold(paraph.Preprocessing):
    log: str

    def prepare(self, scan):
        write_log(self.log, "prepare", scan.name)
        return paraph.Signature(scan.grey, scan.grey < 128)

class InkRows(paraph.Features):
    log_file: str
    images_per_batch = 5
    shift: int = 0

    @functools.cached_property
    def loaded_state(self):
        write_log(self.log_file, "load", os.getpid())

    def extract(self, mask):
        return measure_rows(mask) + self.shift

    def extract_batch(self, masks):
        self.loaded_state
        write_log(self.log_file, "batch", len(masks))
        return [self.extract(mask) for mask in masks]

class LargeBatches(InkRows):
    images_per_batch = 70
    refused_area: int = 0

    def extract(self, mask):
        assert mask.size != self.refused_area
        return measure_rows(mask)

class Paper(paraph.Features):
    needs = "signature"

    def extract(self, signature):
        return [signature.grey.max(), signature.grey.min() / 255]

class Probabilities(paraph.EstimatorClassifier):
    def estimator(self, seed):
        from sklearn.naive_bayes import GaussianNB
        return GaussianNB()
"""


@pytest.fixture(autouse=True)
def unload_components():
    yield
    local_plugins.unload_components()


@pytest.fixture
def cell():
    """The classes of `CELL`, which have no file, as in a notebook."""
    namespace = {"__name__": "__main__"}
    exec(CELL, namespace)
    return namespace


@pytest.mark.slow
def test_each_image_is_prepared_once_and_extracted_once_for_each_setting(lab, corpus, cell, tmp_path):
    log = tmp_path / "log"
    system = {
        "preprocessing": cell["FixedThreshold"],
        "log": log,
        "features": cell["InkRows"],
        "log_file": log,
        "shift": [0, 1],
    }
    results = lab.run(
        {"protocol": PROTOCOL | {"random_forgeries": 8}, "system": system | {"classifier": "ldf"}}, corpus
    )
    lines = [line.split() for line in log.read_text().splitlines()]
    assert results.complete
    assert list(Counter(name for event, name in lines if event == "prepare").values()) == [1] * 144
    assert Counter(size for event, size in lines if event == "batch") == {"5": 2 * 27, "1": 2 * 9}
    assert sum(event == "load" for event, _ in lines) == 2


def test_batch_holds_several_writers_and_an_error_fails_only_its_own_writer(lab, corpus, cell, tmp_path):
    log = tmp_path / "log"
    system = {"preprocessing": "otsu", "log_file": log, "classifier": "ldf"}
    batched = lab.run({"protocol": PROTOCOL, "system": system | {"features": cell["LargeBatches"]}}, corpus)
    assert [line for line in log.read_text().splitlines() if "batch" in line] == ["batch 64"] * 2 + [
        "batch 16"
    ]
    unbatched = lab.run({"protocol": PROTOCOL, "system": system | {"features": cell["InkRows"]}}, corpus)
    assert [trial["threshold"] for trial in batched.trials] == [
        trial["threshold"] for trial in unbatched.trials
    ]

    signatures = bundle.load_arrays(lab.store, paths.get_arrays_key(batched.plan, 0, 1))
    refusing_system = {"features": cell["LargeBatches"], "refused_area": unpack_mask(signatures, 0).size}
    status = lab.run({"protocol": PROTOCOL, "system": system | refusing_system}, corpus).status
    assert [failure.trial["writer"] for failure in status.failures] == ["synthetic-002"]
    assert status.stages["features"].done == 8


@pytest.mark.slow
@pytest.mark.usefixtures("few_altered_scans")
def test_model_file_holds_its_fitted_features(lab, corpus, tmp_path):
    unseen_corpus = tmp_path / "unseen"
    paraph.draw_corpus(unseen_corpus, writers=1, genuine=4, forgeries=2, seed=7)
    experiment = {
        "protocol": PROTOCOL | {"references": 3},
        "system": {"features": "pixel-pca", "classifier": "ldf"},
    }
    lab.train(experiment, corpus).save(tmp_path / "model")
    scores = lab.run(experiment, unseen_corpus, train_corpus=corpus).frames.scores()
    writer = paraph.Model.load(tmp_path / "model").enrol(
        unseen_corpus / file for file in scores.reference_files[0]
    )
    assert not writer.unlike
    verified_scores = [writer.verify(unseen_corpus / file).score for file in scores.file]
    np.testing.assert_allclose(verified_scores, 1 / (1 + np.exp(-scores.score)), atol=1e-4)


@pytest.mark.slow
def test_system_that_reads_the_paper_is_audited_and_is_not_the_best(lab, own_corpus, cell, tmp_path):
    for path in own_corpus.glob("*/forged/*"):
        Image.open(path).point(lambda level: min(level, 200)).save(path)
    systems = [
        {"name": "paper", "preprocessing": "otsu", "features": cell["Paper"], "classifier": "ldf"}
        | {"normalisation": "none"},
        {"name": "honest", "features": "radon", "angles": 2, "classifier": "ldf"},
    ]
    results = lab.run({"protocol": PROTOCOL | {"references": 3}, "system": systems}, own_corpus, name="leak")
    paper_row, honest_row = results.summary
    assert paper_row["eer_pct"] < 1 < honest_row["eer_pct"]
    assert paper_row["eer_random_pct"] > 25
    assert "paper brightness alone gives an EER of 0.0%" in paper_row["leak_audit"]
    assert honest_row["leak_audit"] is None
    output = Shell(tmp_path).invoke("report", "leak", "--out", "out").stdout
    assert "Best: honest" in output
    files = [*(tmp_path / "out").glob("*.[ch]*"), *(tmp_path / "out").glob("tables/*")]
    assert all("leaks the label" in text for text in [output, *(file.read_text() for file in files)])


@pytest.mark.slow
def test_probabilities_become_log_odds(cell):
    genuine, classifier = np.arange(200) % 2 == 0, cell["Probabilities"]()
    vectors = np.random.default_rng(0).normal(size=(200, 1)) + 4 * genuine[:, None]
    scores = classifier.decide(
        classifier.fit(vectors, genuine, 0), np.array([[-12.0], [2.0], [14.0], [16.0]])
    )
    assert scores[0] < -20 and abs(scores[1]) < 2 and 20 < scores[2] < scores[3]


@pytest.mark.slow
def test_one_file_is_a_plug_in_on_the_command_line(shell, corpus, tmp_path):
    (tmp_path / "mine.py").write_text(CELL)
    system = ["--set", "system.features=ink-rows,radon", "--set", f"system.log_file={os.devnull}"]
    run = [
        "run",
        "radon-dtw",
        "--corpus",
        corpus,
        *SMALL_GRID_OPTIONS,
        *system,
        "--set",
        "system.matcher=euclidean",
    ]
    assert "'ink-rows' is not installed" in shell.invoke(*run, status=2).stderr
    shell.invoke(*run, "--plug-in", "mine.py", "--name", "mine")
    command = json.loads((tmp_path / ".paraph/runs/mine.json").read_text())["command"]
    assert "trials 72 72 0" in " ".join(shell.invoke(*command[1:], "--dry-run").stdout.split())
    (tmp_path / "mine.py").write_text("1 / 0")
    assert (
        "ZeroDivisionError: division by zero (mine.py, line 1)"
        in shell.invoke(*run, "--plug-in", "mine.py", status=2).stderr
    )


@pytest.mark.slow
def test_keys_depend_on_library_versions_and_not_on_paraphs_source(shell, corpus, tmp_path):
    run = ["run", "radon-dtw", "--corpus", corpus, *SMALL_GRID_OPTIONS]
    shell.invoke(*run)
    edited_package = shutil.copytree(Path(paraph.__file__).parent, tmp_path / "edited/paraph")
    with (edited_package / "workers/matchers/dtw.py").open("a") as source:
        source.write("# A comment.\n")
    (tmp_path / "newer/numpy-9.0.dist-info").mkdir(parents=True)
    (tmp_path / "newer/numpy-9.0.dist-info/METADATA").write_text(
        "Metadata-Version: 2.1\nName: numpy\nVersion: 9.0\n"
    )
    for directory, counts in (("edited", "trials 48 48 0"), ("newer", "trials 48 0 48")):
        other_shell = Shell(tmp_path, {"PYTHONPATH": str(tmp_path / directory)})
        output = other_shell(*run, "--dry-run", "--jobs=1").stdout
        assert counts in " ".join(output.split())
