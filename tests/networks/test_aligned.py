"""Pair networks in runs and models: `aligned`, the files that ship for it, and the manual's plug-in."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.numpy import load_file

from benchmarks.pretrained import weights as pretraining
from paraph import Model, draw_corpus
from paraph.workers.matchers.aligned import Aligned, flip_inputs
from paraph.workers.networks.alignment import KEY_SIZE, Keypoints, align_keypoints
from paraph.workers.networks.base import PRETRAINED_DIRECTORY
from paraph.workers.networks.devices import to_tensors
from tests.commands import write_listed_files

pytestmark = pytest.mark.slow
MANUAL = Path(__file__).parents[2] / "docs"
CASES = Path(__file__).parents[1] / "cases"


@pytest.fixture(scope="module")
def frozen_network():
    return Aligned(steps=0).with_model(load_file(PRETRAINED_DIRECTORY / "model.safetensors"))


def test_the_flow_finds_the_partners_of_keypoints_that_look_alike():
    """Every second keypoint has the same key, so only its neighbours' displacement identifies its partner."""
    torch.manual_seed(0)
    positions = torch.column_stack([0.2 * torch.arange(20.0), torch.zeros(20)])[None]
    keys = 0.2 * torch.randn(1, 20, KEY_SIZE) * (torch.arange(20) % 2)[:, None]
    order = torch.randperm(20)
    target = Keypoints((positions + torch.tensor([0.4, 0]))[:, order], None, keys[:, order], None)
    # The displacement equals the distance between two equal keys, so the first pairing of those is wrong.
    keys[:, ::2, 0] += 0.6
    partner_indices, _ = align_keypoints(Keypoints(positions, None, keys, None), target)
    assert order[partner_indices[0]].tolist() == list(range(20))


def test_scores_are_symmetric_and_do_not_depend_on_the_batch(frozen_network, examples):
    masks = examples[0][::7]
    features = frozen_network.extract_batch(masks)
    table = frozen_network.compare(features, features)
    assert table == pytest.approx(table.transpose(1, 0, 2) * [1, 1, 1, -1], abs=1e-3)
    single_pair = frozen_network.compare(
        frozen_network.extract(masks[1])[None], frozen_network.extract(masks[5])[None]
    )
    assert single_pair[0, 0] == pytest.approx(table[1, 5], abs=0.02)


@pytest.mark.parametrize(("flip", "axes"), [(1, 1), (2, 0), (3, (0, 1))])
def test_flipped_inputs_are_those_of_the_flipped_mask(frozen_network, examples, flip, axes):
    mask = examples[0][0]
    inputs, expected = (
        to_tensors(frozen_network.inputs([image], None)) for image in (mask, np.flip(mask, axes).copy())
    )
    positions, _, shapes, _ = flip_inputs(inputs, torch.tensor([flip]))
    expected_shapes = expected[2][0, torch.cdist(positions, expected[0])[0].argmin(dim=1)]
    # The keypoints of the flipped mask lie at slightly different points of the strokes.
    assert (shapes - expected_shapes).abs().mean() < 0.25 * (inputs[2] - expected_shapes).abs().mean()


def test_only_the_size_cues_notice_another_resolution(frozen_network, examples):
    mask, other_signature = examples[0][8:10]
    features = frozen_network.extract_batch([mask, mask.repeat(2, axis=0).repeat(2, axis=1), other_signature])
    enlarged_cues, other_cues = frozen_network.compare(features[:1], features[1:])[0]
    assert enlarged_cues[0] < other_cues[0]
    assert enlarged_cues[1:].tolist() == [0.5, 0.5, 0.5]


@pytest.mark.parametrize("shape", [(1, 1), (1, 300), (40, 40)])
def test_a_degenerate_mask_gets_a_finite_score(frozen_network, examples, shape):
    features = frozen_network.extract_batch([examples[0][0], np.ones(shape, bool)])
    assert np.isfinite(frozen_network.compare(features, features)).all()


def test_pretraining_resumes_from_its_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(pretraining, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(pretraining, "_PROJECTION_WRITERS", 1)
    network, step_counts = Aligned(steps=3, writers_per_step=1, signatures=2), []

    def interrupt_once(losses):
        step_counts.append(len(losses))
        if step_counts == [1, 2]:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        pretraining.pretrain_weights(network, tmp_path / "resumed", 0, interrupt_once)
    pretraining.pretrain_weights(network, tmp_path / "resumed", 0, interrupt_once)
    pretraining.pretrain_weights(network, tmp_path / "whole", 0, lambda losses: None)
    assert step_counts == [1, 2, 3]
    assert (tmp_path / "resumed").read_bytes() == (tmp_path / "whole").read_bytes()
    assert len(list(tmp_path.iterdir())) == 2


def test_the_preset_fine_tunes_a_network_for_each_fold(lab, corpus):
    overrides = {"system.steps": 2, "system.writers_per_step": 2, "protocol.references": 3}
    results = lab.run("aligned", corpus, overrides=overrides)
    assert results.complete
    assert len(lab.status(results.name).training) == 3
    assert results.summary[0]["eer_pct"] < 15


def test_shuffled_labels_give_chance(lab, corpus):
    """If a test writer's labels reached the network or the classifier, the EER would be far below 50%."""
    rng, rows = np.random.default_rng(0), []
    for directory in sorted(corpus.glob("*/")):
        paths = rng.permutation(sorted(directory.glob("*/*.png")))
        rows += zip(paths, [directory.name] * 16, ["genuine", "forgery"] * 8, strict=True)
    manifest = pd.DataFrame(rows, columns=["path", "writer", "label"])
    overrides = {
        "system.steps": 10,
        "system.writers_per_step": 1,
        "protocol.references": 3,
        "protocol.folds": 2,
    }
    assert lab.run("aligned", manifest, overrides=overrides).summary[0]["eer_pct"] == pytest.approx(
        50, abs=12
    )


def test_a_frozen_network_scores_each_writers_pairs_once_for_all_folds(lab, corpus):
    stages = lab.preview("aligned", corpus, overrides={"system.steps": 0, "protocol.references": 3}).stages
    assert (stages["fit"].waiting, stages["dissimilarities"].waiting) == (1, 9)


def test_the_shipped_files_are_small():
    assert sum(file.stat().st_size for file in PRETRAINED_DIRECTORY.iterdir()) < 6e6


def test_the_shipped_model_holds_the_shipped_weights_and_a_band_for_each_k(frozen_network):
    model = Model.load("pretrained")
    with np.load(PRETRAINED_DIRECTORY / "aligned.model") as stored:
        (key_weights,) = (stored[name] for name in stored if name.endswith("/key.weight"))
    assert np.array_equal(key_weights, frozen_network.model["key.weight"])
    assert all(calibration.reject_below < calibration.threshold for calibration in model.card.calibrations)


def test_the_shipped_model_verifies_without_a_corpus(shell):
    questioned = [CASES / "clean.png", CASES / "another-writer.png"]
    output = shell.invoke(
        "verify", "pretrained", *questioned, "--reference", *CASES.glob("reference-*"), "--json"
    )
    assert [verdict["decision"] for verdict in json.loads(output.stdout)["verdicts"]] == [
        "accepted",
        "rejected",
    ]


def test_a_users_own_file_named_pretrained_takes_precedence(tmp_path, monkeypatch):
    shutil.copy(Path(__file__).parents[1] / "product/format-2/recommended.model", tmp_path / "pretrained")
    monkeypatch.chdir(tmp_path)
    assert "aligned" not in [spec.name for spec in Model.load("pretrained").card.components]


@pytest.mark.usefixtures("few_altered_scans")
def test_the_manuals_pair_network_trains_and_verifies(shell, tmp_path):
    draw_corpus(corpus := tmp_path / "six", writers=6, genuine=3, forgeries=1)
    write_listed_files((MANUAL / "plug-ins.md").read_text(), shell.directory)
    (shell.directory / "pair.toml").write_text(
        '[protocol]\nkind = "writer-independent"\nrepetitions = 1\nfolds = 2\nreferences = 2\n'
        '[[system]]\nmatcher = "pair-net"\nweights = "none"\nsteps = 1\nmatcher_signatures = 2\n'
        'classifier = "logistic"\n'
    )
    plugin = ("--plug-in", "pair_net.py")
    shell.invoke("train", "pair.toml", *plugin, "--corpus", corpus, "--out", "pair.model")
    questioned, *references = sorted(corpus.glob("*6/genuine/*"))[:3]
    output = shell.invoke("verify", "pair.model", questioned, *plugin, "--reference", *references, "--json")
    (verdict,) = json.loads(output.stdout)["verdicts"]
    assert 0 <= verdict["score"] <= 1
