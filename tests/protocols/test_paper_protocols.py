"""The protocols of the two papers that the presets reproduce, run on synthetic corpora."""

import shutil
import tomllib

import numpy as np
import pytest
from PIL import Image

from paraph import InputError, Lab, draw_corpus
from paraph.shared.records.corpus import Label
from paraph.workers.protocols.writer_dependent import SETTINGS, WriterDependent
from paraph.workers.protocols.writer_independent import WriterIndependent
from tests.protocols.datasets import build_dataset

GRID = {"protocol.repetitions": 1, "protocol.references": [1, 3], "system.angles": 6}
SMALL_SETTING = (
    '[{name = "few", train_genuine = 4, test_genuine = 4, train_forgeries = 2, test_forgeries = 4}]'
)


def list_paths(results, scores):
    return [
        results.plan.writers[writer_index].samples[sample_index].path
        for writer_index, sample_index in zip(scores.owner, scores.sample, strict=True)
    ]


def index_scores_by_path(results):
    return {
        (trial.split, trial.system, path): score
        for trial, scores in results.iter_scores()
        for path, score in zip(list_paths(results, scores), scores.score, strict=True)
    }


def test_uneven_writers_are_each_evaluated_once_or_counted_as_left_out(lab, own_corpus):
    shutil.rmtree(own_corpus / "synthetic-009")
    shutil.rmtree(own_corpus / "synthetic-008/forged")
    for number in range(4, 9):
        (own_corpus / f"synthetic-001/genuine/{number}.png").unlink()
        (own_corpus / f"synthetic-002/forged/{number}.png").unlink()
    results = lab.run("radon-dtw", own_corpus, overrides=GRID | {"system.classifier": "ldf"})
    assert [cell.untested_writers for cell in results.cells] == [
        ["synthetic-008"],
        ["synthetic-001", "synthetic-008"],
    ]
    assert [[len(t.claim_counts.writers) for t in cell.trials] for cell in results.cells] == [
        [3, 2, 2],
        [2, 2, 2],
    ]
    assert [sum(t.claim_counts.genuine for t in cell.trials) for cell in results.cells] == [6 * 7 + 2, 6 * 5]


def test_repeats_by_bytes_or_by_picture_change_nothing_and_are_counted(lab, corpus, own_corpus):
    genuine = own_corpus / "synthetic-003/genuine"
    shutil.copy(genuine / "1.png", genuine / "20.png")
    Image.open(genuine / "2.png").save(genuine / "21.bmp")
    repeated, clean = (lab.run("radon-dtw", directory, overrides=GRID) for directory in (own_corpus, corpus))
    assert repeated.trials == clean.trials
    assert [repeat.path.rpartition("/")[2] for repeat in repeated.repeats] == ["20.png", "21.bmp"]


@pytest.mark.parametrize(
    "system",
    [
        {},
        {"system.normalisation": "global", "system.classifier": "logistic", "system.pca": 3},
        {"system.features": ["radon", "pixel-pca"], "system.matcher": "euclidean", "system.components": 5},
    ],
)
def test_an_evaluation_writers_signatures_reach_no_other_score_and_no_threshold(
    lab, own_corpus, tmp_path, system
):
    before = lab.run("radon-dtw", own_corpus, overrides=GRID | system)
    writer = before.plan.writers[before.plan.generate_split(0).testing[0].writer].name
    draw_corpus(tmp_path / "other", writers=1, genuine=8, forgeries=8, seed=5)
    shutil.copytree(tmp_path / "other/synthetic-001", own_corpus / writer, dirs_exist_ok=True)
    after = lab.run("radon-dtw", own_corpus, overrides=GRID | system)

    old, new = index_scores_by_path(before), index_scores_by_path(after)
    for (split, system_index, path), score in old.items():
        untouched = before.plan.splits[split].fold == 1 and writer not in path
        assert (new[split, system_index, path] == pytest.approx(score, abs=1e-9)) or not untouched
    for old_trial, new_trial in zip(before.trials, after.trials, strict=True):
        assert (old_trial["threshold"] == new_trial["threshold"]) == (old_trial["fold"] == 1)


@pytest.mark.slow
def test_shuffled_labels_give_chance(lab, tmp_path):
    draw_corpus(tmp_path / "c", writers=18, genuine=12, forgeries=12, size=(240, 110))
    rng, lines = np.random.default_rng(0), ["path,writer,label"]
    for writer in sorted((tmp_path / "c").glob("synthetic-*")):
        labels = rng.permutation(["genuine", "forgery"] * 12)
        lines += [
            f"{scan_path},{writer.name},{label}"
            for scan_path, label in zip(sorted(writer.rglob("*.png")), labels, strict=True)
        ]
    manifest = tmp_path / "shuffled.csv"
    manifest.write_text("\n".join(lines))
    grid = GRID | {"protocol.repetitions": 4, "protocol.references": 5, "system.classifier": "ldf"}
    assert 43 < lab.run("radon-dtw", manifest, overrides=grid).summary[0]["eer_pct"] < 57
    assert 1 < lab.run("radon-dtw", tmp_path / "c", overrides=grid).summary[0]["eer_pct"] < 30


@pytest.mark.slow
def test_a_nested_t_gives_what_it_gives_alone(lab, corpus, tmp_path):
    separate_trials = lab.run("radon-dtw", corpus, overrides=GRID).trials
    empty_lab = Lab(tmp_path, jobs=1, progress=False)
    nested = empty_lab.run("radon-dtw", corpus, overrides=GRID | {"system.angles": [6, 12]})
    assert len(nested.plan.computations) == 3
    assert [row for row in nested.trials if row["angles"] == 6] == [
        pytest.approx(row, abs=1e-4) for row in separate_trials
    ]


@pytest.mark.slow
def test_nested_mdf_features_give_what_they_give_alone(lab, corpus, tmp_path):
    def run_features(lab, features):
        system = {"features": features, "classifier": "rbf-net", "bands": 4}
        protocol = tomllib.loads(f"kind = 'writer-dependent'\nsetting = {SMALL_SETTING}")
        return lab.run({"protocol": protocol, "system": [system]}, corpus)

    nested_results = run_features(Lab(tmp_path, jobs=1, progress=False), ["mdf", "emdf", "mdf-r"])
    assert [computation.component.name for computation in nested_results.plan.computations] == [
        "clean",
        "emdf",
    ]
    for row in nested_results.summary:
        assert run_features(lab, row["features"]).summary == [pytest.approx(row)]


def test_random_forgeries_come_from_other_evaluation_writers_and_leave_the_eer_alone(lab, corpus):
    baseline = lab.run("radon-dtw", corpus, overrides=GRID)
    results = lab.run("radon-dtw", corpus, overrides=GRID | {"protocol.random_forgeries": 8})
    for trial, scores in results.iter_scores():
        random = scores.has_label(Label.RANDOM)
        assert random.sum() == 3 * 2
        assert (scores.owner != scores.writer).tolist() == random.tolist()
        assert set(scores.owner) == trial.claim_counts.writers
    assert [row["eer_pct"] for row in results.trials] == [row["eer_pct"] for row in baseline.trials]
    assert all(row["farr_pct"] < row["farg_pct"] for row in results.summary)


def test_another_corpus_can_supply_all_training_writers_but_not_the_same_ones(
    lab, corpus, own_corpus, tmp_path
):
    draw_corpus(tmp_path / "other", writers=5, genuine=6, forgeries=6, seed=3)
    results = lab.run("radon-dtw", corpus, overrides=GRID, train_corpus=tmp_path / "other")
    assert {(row["fold"], row["writers"]) for row in results.trials} == {(1, 9)}
    with pytest.raises(InputError, match=r"is also .* of the training corpus"):
        lab.preview("radon-dtw", corpus, overrides=GRID, train_corpus=own_corpus)


@pytest.mark.parametrize("name", SETTINGS)
def test_the_papers_settings_draw_the_papers_counts_from_separate_signatures(name):
    dataset = build_dataset(160)
    protocol, setting = WriterDependent(setting=name), SETTINGS[name]
    split = protocol.generate_split(dataset, next(protocol.list_splits(dataset)))
    ((training,),), (testing,) = split.training, split.testing
    assert np.bincount(training.label).tolist() == [setting.train_genuine, setting.train_forgeries, 400]
    assert np.bincount(testing.label).tolist() == [setting.test_genuine, setting.test_forgeries, 59]
    training_samples, test_samples = (
        {*zip(claims.owner, claims.sample, strict=True)} for claims in (training, testing)
    )
    assert (len(training_samples), len(test_samples)) == (len(training.label), len(testing.label))
    fitted_samples = {
        (writer_index, sample_index)
        for writer_index, samples in split.select_training_samples(dataset).items()
        for sample_index in samples
    }
    assert training_samples <= fitted_samples and not fitted_samples & test_samples
    assert (len(set(training.owner)), {*training.owner, *testing.owner}) == (101, set(range(160)))


def test_the_two_papers_features_and_protocols_mix(lab, corpus, tmp_path):
    text = '[protocol]\nkind = "writer-independent"\nrepetitions = 1\nreferences = 3\n[[system]]\nfeatures = "emdf"\n'
    path = tmp_path / "mixed.toml"
    path.write_text(text + 'classifier = ["ldf", "svm-rbf"]\npca = 8')
    independent = lab.run(path, corpus)
    changes = [
        f"protocol.setting={SMALL_SETTING}",
        "system.features=radon",
        "system.angles=4",
        "system.classifier=svm-rbf",
    ]
    dependent = lab.run("mdf", corpus, overrides=changes)
    assert independent.complete
    assert [row["random_forgeries"] for row in dependent.trials] == [3] * 9
    eers = [row["eer_pct"] for row in independent.summary + dependent.summary]
    assert eers == pytest.approx([11.1, 8.6, 8.3], abs=2)


def test_precomputed_vectors_need_no_code_and_their_change_is_noticed(lab, corpus, tmp_path):
    rng = np.random.default_rng(0)
    paths = [str(path.relative_to(corpus)) for path in corpus.rglob("*.png")]
    path = tmp_path / "cnn.toml"
    path.write_text(
        '[protocol]\nkind = "writer-independent"\nrepetitions = 1\nreferences = 3\n'
        '[[system]]\nfeatures = "precomputed"\nvectors = "cnn.npz"\nclassifier = "ldf"'
    )
    for gap, expected in ((50, (0, 0)), (0, (35, 65))):
        np.savez(
            tmp_path / "cnn.npz",
            **{
                scan_path.replace("/", "\\"): rng.normal(gap * ("forged" in scan_path), 1, 5)
                for scan_path in paths
            },
        )
        assert expected[0] <= lab.run(path, corpus).summary[0]["eer_pct"] <= expected[1]
    np.savez(tmp_path / "cnn.npz", **{scan_path: np.ones(5) for scan_path in paths[1:]})
    with pytest.raises(InputError, match=f"no vector for {paths[0]}"):
        lab.run(path, corpus)


@pytest.mark.parametrize("references", [1, 4])
def test_more_training_draws_change_no_test_claim(references):
    dataset = build_dataset(6, genuine_count=8, forgery_count=6)
    single_draw, triple_draw = (
        WriterIndependent(references=[references], train_draws=count) for count in (1, 3)
    )
    for split_id in single_draw.list_splits(dataset):
        expected, actual = (
            single_draw.generate_split(dataset, split_id),
            triple_draw.generate_split(dataset, split_id),
        )
        assert [(claims.writer, *claims.references, *claims.sample) for claims in actual.testing] == [
            (claims.writer, *claims.references, *claims.sample) for claims in expected.testing
        ]
        assert not actual.find_shared_writers()
        training = actual.list_training_claims()
        assert len({(claims.writer, *claims.references) for claims in training}) == 3 * 4
        for claims in training:
            assert not {*claims.references} & {*claims.sample}
            assert (dataset.labels[claims.writer][claims.sample] == claims.label).all()
