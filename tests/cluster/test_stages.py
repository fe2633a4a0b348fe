"""Every kind of stage, on a worker whose processes are spawned as on macOS."""

import shutil

import numpy as np
import pytest

import paraph
from tests.commands import Shell

pytestmark = pytest.mark.slow

EXPERIMENT = """
[protocol]
kind = "writer-independent"
repetitions = 1
references = 3
random_forgeries = 6

[[system]]
name = "computed"
preprocessing = ["otsu", "threshold"]
features = ["hog", "pixel-pca"]
cells = 2
components = 5
classifier = "ldf"

[[system]]
name = "supplied"
features = "precomputed"
vectors = "vectors.npz"
classifier = "ldf"
"""


def test_stages_run_without_a_client_and_match_a_local_run(cluster, own_corpus, tmp_path):
    generator = np.random.default_rng(0)
    vectors = {
        file.relative_to(own_corpus): generator.random(4) for file in sorted(own_corpus.rglob("*.png"))
    }
    paraph.save_vectors(tmp_path / "vectors.npz", vectors, own_corpus)
    experiment = tmp_path / "all.toml"
    experiment.write_text(EXPERIMENT)
    local = Shell(tmp_path, cluster.fault.env)
    local.invoke("run", experiment, "--corpus", own_corpus, "--out", "local", "--no-html")
    assert cluster.run("--detach", corpus=own_corpus, experiment=experiment).stdout == "mine\n"
    shutil.rmtree(own_corpus)
    (tmp_path / "vectors.npz").unlink()

    cluster.start_worker(spawning=True)
    del cluster.shell.env["PARAPH_BROKER"]
    cluster.wait_until_idle()
    stages = cluster.shell.get_status("mine")["stages"]
    assert list(stages) == ["prepare", "fit", "features", "dissimilarities", "trials"]
    assert stages["fit"]["done"] == 2 * 3
    assert cluster.collect_tables() == local.read_tables("local")
    assert [bool(row["farr_pct"]) for row in cluster.shell.read_rows("mine/summary.csv")] == [True] * 5
