import re
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest

from paraph import InputError, TrainableFeatures, draw_corpus
from paraph.orchestrator.planning.experiment import parse_experiment
from paraph.orchestrator.planning.grid import expand_grid
from paraph.shared.store.results import list_results, load_results

RADON = 'features = "radon"; length = 32; matcher = "euclidean"'
TUNED = (
    f'name = "tuned"; {RADON}; angles = [2, 6]; classifier = ["ldf", "qdf"]; tune = ["angles", "classifier"]'
)
GRID = f'name = "grid"; {RADON}; angles = [2, 6]; classifier = ["ldf", "qdf"]'
LEARNED = 'name = "learned"; features = "pixel-pca"; components = 5; classifier = "ldf"'
BOTH = 'name = "both"; fuse = ["tuned", "learned"]; inner_folds = 2'
CALIBRATED = f'name = "calibrated"; {RADON}; angles = 6; classifier = "ldf"; calibrate = true'
SYSTEMS = (BOTH, TUNED, GRID, LEARNED, CALIBRATED)


def load_trial_results(results):
    """Return the choice, the threshold and the scores, by split and system. A grid point is named by its values."""
    assert results.complete, results.status.failures
    plan, store, trial_results = results.plan, results.run.store, {}
    for listed in list_results(store, plan):
        header, scores = load_results(store, plan, listed.key)[plan.splits[listed.split].key]
        for system in (plan.systems[index] for index in listed.systems):
            name = system.columns["system"]
            if name == "grid":
                name = "angles = {angles}, classifier = {classifier}".format(**system.columns)
            trial_results[listed.split, name] = (
                header.chosen.get(system.key),
                header.thresholds[system.key],
                scores.select_systems(list(header.thresholds).index(system.key)),
            )
    return trial_results


@pytest.mark.slow
def test_a_combination_scores_as_its_reported_choice_says_and_shares_the_grids_arrays(
    lab, corpus, experiment
):
    results = lab.run(experiment(*SYSTEMS), corpus)
    trial_results = load_trial_results(results)
    for split in range(3):
        score = {
            name: scores.score
            for (split_index, name), (*_, scores) in trial_results.items()
            if split_index == split
        }
        choice, threshold, _ = trial_results[split, "tuned"]
        assert threshold == pytest.approx(trial_results[split, choice][1])
        assert score["tuned"] == pytest.approx(score[choice])
        first, second, offset = re.fullmatch(
            rf"weights = (\S+) \({choice}\), (\S+); offset = (\S+)", trial_results[split, "both"][0]
        ).groups()
        expected = float(first) * score["tuned"] + float(second) * score["learned"] + float(offset)
        assert score["both"] == pytest.approx(expected, rel=2e-3, abs=2e-2)
        assert np.corrcoef(score["calibrated"], score["angles = 6, classifier = ldf"])[0, 1] == pytest.approx(
            1
        )
    radon_nodes = [node for node in results.plan.computations if node.component.name == "radon"]
    assert len(radon_nodes) == 1


@pytest.mark.slow
def test_an_evaluation_writer_changes_no_choice_weight_threshold_or_other_score(
    lab, own_corpus, experiment, tmp_path
):
    before = lab.run(experiment(*SYSTEMS), own_corpus)
    writer = before.plan.generate_split(0).testing[0].writer
    draw_corpus(tmp_path / "other", writers=1, genuine=8, forgeries=8, seed=5)
    directory = own_corpus / before.plan.writers[writer].name
    shutil.copytree(tmp_path / "other/synthetic-001", directory, dirs_exist_ok=True)
    old, new = load_trial_results(before), load_trial_results(lab.run(experiment(*SYSTEMS), own_corpus))
    for (split, name), (choice, threshold, scores) in old.items():
        if split:
            assert new[split, name][1] != threshold, "In the other splits, that writer trains."
            continue
        assert new[split, name][:2] == (choice, threshold)
        assert ((new[split, name][2].score == scores.score) == (scores.writer != writer)).all()


@pytest.mark.parametrize(
    ("systems", "message"),
    [
        ([TUNED.replace('["angles"', '["angels"')], "tune names 'angels'.*Did you mean 'angles'"),
        ([TUNED.replace("[2, 6]", "2")], "tune names 'angles', so give it a list"),
        ([TUNED + "; inner_folds = 1"], "inner_folds = 1"),
        ([BOTH, TUNED], "fuse names 'learned', which is not a system"),
        ([GRID, LEARNED, 'fuse = ["grid", "learned"]'], "'grid', whose lists make 4 systems"),
        ([LEARNED, 'fuse = "learned"'], "two or more"),
        ([LEARNED, 'name = "self"; fuse = ["learned", "self"]'], "fuse names 'self'"),
        ([TUNED, LEARNED, BOTH + "; C = 1"], "C is not a key of a fusion"),
        ([LEARNED + '; calibrate = "yes"'], "calibrate = .yes."),
        (['preset = "recomended"'], "Did you mean 'recommended'"),
    ],
)
def test_a_mistake_is_named(lab, corpus, experiment, systems, message):
    with pytest.raises(InputError, match=message):
        lab.preview(experiment(*systems), corpus)


def test_too_few_training_writers_are_refused_before_any_work(lab, corpus, experiment):
    with pytest.raises(InputError, match="1 training writer"):
        lab.preview(experiment(TUNED), corpus, writers="1-2", overrides={"protocol.folds": 2})


@pytest.mark.slow
def test_with_shuffled_labels_the_best_of_many_candidates_and_a_fusion_are_at_chance(
    lab, corpus, experiment, tmp_path
):
    random, lines = np.random.default_rng(0), ["path,writer,label"]
    for writer in sorted(corpus.glob("synthetic-*")):
        labels = random.permutation(["genuine", "forgery"] * 8)
        files = zip(sorted(writer.rglob("*.png")), labels, strict=True)
        lines += [f"{path},{writer.name},{label}" for path, label in files]
    (manifest := tmp_path / "shuffled.csv").write_text("\n".join(lines))
    tuned = TUNED.replace("[2, 6]", "[1, 2, 3, 4, 6, 12]")
    fused = 'fuse = ["tuned", "calibrated"]; inner_folds = 2'
    results = lab.run(experiment(tuned, CALIBRATED, fused), manifest, overrides={"protocol.repetitions": 4})
    assert [row["eer_pct"] for row in results.summary] == pytest.approx([50] * 3, abs=8)


def test_lists_that_are_not_tuned_stay_axes_and_a_preset_supplies_its_system():
    table = """
        preset = "recommended"
        classifier = ["ldf", "svm-rbf"]
        gamma = [1, 2]
        pca = ["none", 3]
        tune = ["classifier", "pca"]
        [[system]]
        preset = "recommended"
        classifier = "qdf"
    """
    text = f'[protocol]\nkind = "pairs"\n[[system]]{table}'
    *tuned, plain = expand_grid(parse_experiment("e", text, (), Path()))
    labels = {f"classifier = {name}, pca = {pca}" for name in ("ldf", "svm-rbf") for pca in ("none", 3)}
    assert [(system.columns["gamma"], set(system.method.labels)) for system in tuned] == [
        (1, labels),
        (2, labels),
    ]
    assert [plain.columns[key] for key in ("system", "features", "classifier")] == [
        "recommended",
        "strokes",
        "qdf",
    ]


def test_a_presets_table_gets_references_and_overrides_as_if_it_were_written_out():
    text = (
        '[protocol]\nkind = "hafemann"\n[[system]]\npreset = "recommended"\n[[system]]\npreset = "radon-dtw"'
    )
    changes = ["system.recommended.C=3", "system.radon-dtw.angles=6", "system.2.classifier=qdf"]
    experiment = parse_experiment("e", text, changes, Path())
    first, second = (system.columns for system in expand_grid(experiment))
    assert experiment.protocol.has_references
    assert (first["C"], first["matcher"], second["angles"], second["classifier"]) == (
        3,
        "keypoints",
        6,
        "qdf",
    )


class MemorisingFeatures(TrainableFeatures):
    """Perfect on the signatures that it was fitted to, and noise on all others."""

    def fit(self, images, writers, genuine, seed):
        return {"codes": np.array([zlib.crc32(image.tobytes()) for image in images]), "genuine": genuine}

    def extract(self, mask):
        code = zlib.crc32(mask.tobytes())
        labels = self.model["genuine"][self.model["codes"] == code]
        return [code / 2**32 + (100 * (not labels[0]) if len(labels) else 0)]


@pytest.mark.slow
def test_features_that_memorise_their_training_writers_are_not_chosen(lab, corpus):
    system = {"features": [MemorisingFeatures, "radon"], "angles": 6, "length": 32, "matcher": "euclidean"}
    system |= {"classifier": "ldf", "tune": "features", "inner_folds": 3}
    protocol = {"kind": "writer-independent", "repetitions": 1, "references": 3}
    trials = lab.run({"protocol": protocol, "system": [system]}, corpus).trials
    assert [trial["chosen"] for trial in trials] == ["features = radon"] * 3
