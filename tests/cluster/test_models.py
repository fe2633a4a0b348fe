"""`paraph train` on a cluster."""

import pytest

from paraph import Lab
from paraph.orchestrator.training.model_file import read_model
from paraph.workers.runtime import model_steps

pytestmark = pytest.mark.slow

EXPERIMENT = """
protocol = {kind = "writer-independent", references = 1, repetitions = 1, folds = 2}
system = [{features = "radon", angles = 4, classifier = "ldf"}]
"""


def test_workers_compute_the_model_of_a_local_run_even_if_its_trials_are_stored(
    running_cluster, corpus, tmp_path, monkeypatch
):
    experiment = tmp_path / "radon.toml"
    experiment.write_text(EXPERIMENT)
    expected = Lab(tmp_path / "local", jobs=1, progress=False).train(experiment, corpus, writers="1-2").card

    # The client would compute whatever the workers had not, so its own steps are removed.
    monkeypatch.delattr(model_steps, "fit_system")
    monkeypatch.delattr(model_steps, "score_altered_scans")
    options = [experiment, "--corpus", corpus, "--writers", "1-2"]
    running_cluster.shell.invoke("run", *options, "--no-html", "--out", "report")
    running_cluster.shell.invoke("train", *options, "--out", tmp_path / "model")
    assert read_model(tmp_path / "model").header == expected
