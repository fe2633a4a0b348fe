"""Trainable components in every role, and matchers that compare only the pairs that a protocol needs."""

from collections import Counter

import numpy as np
import pytest
from PIL import Image

import paraph
from paraph.shared.records.plan import Step
from paraph.shared.store import bundle, paths
from paraph.workers.pipeline.sparse_table import compute_sparse_table, mark_needed_pairs
from paraph.workers.runtime import arrays, local_plugins

PROTOCOL = {"kind": "writer-independent", "repetitions": 1, "references": [1, 2]}
CELL = """
import numpy as np
import paraph

def measure_rows(mask):
    return np.array([band.mean() for band in np.array_split(mask, 6)])

def write_log(path, *values):
    with open(path, "a") as file:
        print(*values, file=file)

class Rows(paraph.Features):
    def extract(self, mask):
        return measure_rows(mask)

class MeanThreshold(paraph.Trainable, paraph.Preprocessing):
    def fit(self, scans, writers, genuine, seed):
        return {"level": np.mean([scan.grey[:, :100].mean() for scan in scans]) * 0.6}

    def prepare(self, scan):
        return paraph.Signature(scan.grey, scan.grey < self.model["level"])

class CentredRows(paraph.TrainableFeatures):
    def fit(self, masks, writers, genuine, seed):
        counts = [len(set(writers)), genuine.sum(), len(masks)]
        return {"mean": np.mean([measure_rows(mask) for mask in masks], axis=0), "counts": np.array(counts)}

    def extract(self, mask):
        return measure_rows(mask) / self.model["mean"]

class ScaledDistance(paraph.Trainable, paraph.Matcher):
    def fit(self, features, writers, genuine, seed):
        return {"scale": np.std(list(features), axis=0)}

    def compare(self, references, questioned):
        return np.abs(references[:, None] - questioned) / self.model["scale"]

class ScaledMean(paraph.Trainable, paraph.Normalisation):
    def fit(self, dissimilarities, writers, genuine, seed):
        return {"scale": np.concatenate(list(dissimilarities)).mean(axis=0)}

    def apply(self, questioned, among, prior):
        return questioned.mean(axis=1, keepdims=True) / self.model["scale"]

class DensePairs(paraph.TrainableFeatures, paraph.Matcher):
    log: str

    def fit(self, masks, writers, genuine, seed):
        write_log(self.log, "fit", 1)
        return {"mean": np.mean([measure_rows(mask) for mask in masks], axis=0)}

    def extract(self, mask):
        write_log(self.log, "encode", 1)
        return measure_rows(mask) / self.model["mean"]

    def compare(self, references, questioned):
        return np.abs(references[:, None] - questioned) * self.model["mean"]

class SparsePairs(DensePairs):
    pairs_per_batch = 4
    symmetric = True

    def compare_pairs(self, features, reference_indices, questioned_indices):
        write_log(self.log, "compare", len(reference_indices))
        return super().compare_pairs(features, reference_indices, questioned_indices)

class TrainableClassifier(paraph.Trainable, paraph.Classifier):
    def fit(self, vectors, genuine, seed):
        return {}

    def decide(self, model, vectors):
        return vectors[:, 0]
"""


@pytest.fixture
def cell():
    namespace = {"__name__": "__main__"}
    exec(CELL, namespace)
    yield namespace
    local_plugins.unload_components()


@pytest.fixture(scope="module")
def small_corpora(tmp_path_factory):
    """Six writers with four signatures of each kind, and the same with the first writer's scans upside down."""
    directories = [tmp_path_factory.mktemp(name) / "six" for name in ("original", "altered")]
    for directory in directories:
        paraph.draw_corpus(directory, writers=6, genuine=4, forgeries=4, size=(240, 110))
    for path in directories[1].glob("synthetic-001/*/*.png"):
        with Image.open(path) as image:
            image.rotate(180).save(path)
    return directories


def create_system(cell, log, **class_names):
    """Return a table with these classes of `cell`, by role, and quick components in the other roles."""
    system = {"preprocessing": "otsu", "classifier": "ldf", "ridge": 0.1}
    if class_names.get("matcher", "").endswith("Pairs"):
        system["log"] = log
    else:
        system["features"] = cell["Rows"]
    return system | {role: cell[name] for role, name in class_names.items()}


def load_models(results):
    """Return the arrays of every fit, by the fold that it was fitted for."""
    plan, models = results.plan, {}
    for index, computation in enumerate(plan.computations):
        if computation.step is Step.FIT:
            arrays = bundle.load_arrays(results.run.store, paths.get_arrays_key(plan, index, None))
            model = {name: array.tolist() for name, array in arrays.items()}
            models.setdefault(plan.splits[computation.split].fold, []).append(model)
    return models


def read_log(path):
    calls = [line.split() for line in path.read_text().splitlines()]
    return [(event, int(size)) for event, size in calls]


@pytest.mark.parametrize(
    "class_names",
    [
        {"preprocessing": "MeanThreshold"},
        {"features": "CentredRows"},
        {"matcher": "ScaledDistance"},
        {"matcher": "SparsePairs"},
        {"normalisation": "ScaledMean"},
        {"features": "CentredRows", "matcher": "ScaledDistance", "normalisation": "ScaledMean"},
    ],
    ids=lambda class_names: "+".join(class_names.values()),
)
def test_model_is_fitted_once_per_fold_and_ignores_its_test_writers(
    cell, small_corpora, tmp_path, class_names
):
    experiment = {"protocol": PROTOCOL, "system": create_system(cell, tmp_path / "log", **class_names)}
    # Separate stores make sure that both runs really fit every model.
    original, altered = (
        paraph.Lab(tmp_path / f"store-{index}", jobs=1, progress=False).run(experiment, corpus)
        for index, corpus in enumerate(small_corpora)
    )
    assert original.complete and altered.complete
    plan = original.plan
    (test_fold,) = {
        split_id.fold
        for index, split_id in enumerate(plan.splits)
        if any(claims.writer == 0 for claims in plan.generate_split(index).testing)
    }
    original_models, altered_models = load_models(original), load_models(altered)
    assert [len(models) for models in original_models.values()] == [len(class_names)] * 3
    assert [fold for fold in (1, 2, 3) if original_models[fold] == altered_models[fold]] == [test_fold]


def test_fit_receives_every_signature_of_the_training_writers(lab, cell, small_corpora):
    experiment = {"protocol": PROTOCOL, "system": create_system(cell, None, features="CentredRows")}
    results = lab.run(experiment, small_corpora[0])
    assert [model["counts"] for (model,) in load_models(results).values()] == [[4, 16, 32]] * 3
    assert list(results.status.stages) == ["prepare", "fit", "features", "dissimilarities", "trials"]


def test_every_job_runs_after_its_inputs(lab, cell, small_corpora, monkeypatch):
    load_or_compute = arrays.load_or_compute

    def load_existing(context, computation, writer, keep=True):
        assert context.store.exists(paths.get_arrays_key(context.plan, computation, writer))
        return load_or_compute(context, computation, writer, keep)

    monkeypatch.setattr(arrays, "load_or_compute", load_existing)
    class_names = {
        "preprocessing": "MeanThreshold",
        "matcher": "ScaledDistance",
        "normalisation": "ScaledMean",
    }
    system = create_system(cell, None, features="CentredRows", **class_names)
    assert lab.run({"protocol": PROTOCOL, "system": system}, small_corpora[0]).complete


def test_encoder_runs_once_per_signature_and_only_needed_pairs_are_compared(
    lab, cell, small_corpora, tmp_path
):
    log = tmp_path / "log"
    protocol = PROTOCOL | {"references": 1, "train_draws": 1}
    results = lab.run(
        {"protocol": protocol, "system": create_system(cell, log, matcher="SparsePairs")}, small_corpora[0]
    )
    assert results.complete
    totals = Counter()
    for event, size in read_log(log):
        totals[event] += size
    # In each of 3 folds, 2 test writers question 7 signatures, and 4 training writers 3 of each class.
    # Each reference is also compared with itself. A complete table would have 4 × 8 pairs for each writer.
    assert totals == {"fit": 3, "encode": 3 * 48, "compare": 3 * (2 * 8 + 4 * 7)}
    assert max(size for _, size in read_log(log)) == 4


@pytest.mark.slow
@pytest.mark.parametrize(
    "protocol",
    [PROTOCOL | {"random_forgeries": 2, "repetitions": 2}, {"kind": "pairs", "folds": 2}],
    ids=["writer-independent", "pairs"],
)
def test_sparse_table_gives_the_scores_of_a_complete_one_also_in_a_fusion(
    lab, cell, small_corpora, tmp_path, protocol
):
    systems = [create_system(cell, None) | {"name": "rows"}]
    for name in ("DensePairs", "SparsePairs"):
        systems.append(create_system(cell, tmp_path / "log", matcher=name) | {"name": name})
        systems.append({"name": f"{name} fused", "fuse": [name, "rows"], "inner_folds": 2})
    results = lab.run({"protocol": protocol, "system": systems}, small_corpora[0])
    assert results.complete
    scores = {index: [] for index in range(len(systems))}
    for trial, trial_scores in results.iter_scores():
        scores[trial.system] += [trial.threshold, *trial_scores.score]
    assert scores[1] == scores[3] != scores[2] == scores[4]


def test_sparse_table_holds_exactly_the_needed_pairs_of_an_asymmetric_matcher():
    class Difference(paraph.Matcher):
        pairs_per_batch = 3

        def compare(self, references, questioned):
            return references[:, None] - 2 * questioned

    random = np.random.default_rng(0)
    for _ in range(20):
        features = random.normal(size=(7, 2)).astype(np.float32)
        references, questioned = random.permutation(4)[: random.integers(1, 4)], random.permutation(7)[:3]
        needed_pairs = mark_needed_pairs((4, 7), [(references, questioned)])
        expected = np.full((4, 7, 2), np.nan)
        entries = np.ix_(references, [*references, *questioned])
        expected[entries] = Difference().compute_table(features, 4)[entries]
        np.testing.assert_array_equal(compute_sparse_table(Difference(), features, needed_pairs), expected)


def test_encoding_matcher_shares_a_grid_with_other_matchers(lab, cell, small_corpora, tmp_path):
    system = {
        "features": ["hog", "pixel-pca"],
        "matcher": ["euclidean", cell["SparsePairs"]],
        "classifier": "ldf",
    }
    experiment = {"protocol": PROTOCOL, "system": system | {"log": tmp_path / "log"}}
    assert lab.preview(experiment, small_corpora[0]).systems == 3


@pytest.mark.parametrize(
    ("class_names", "message"),
    [
        ({"features": "Rows", "matcher": "SparsePairs"}, "reads the images itself. Remove the key features"),
        ({"classifier": "TrainableClassifier"}, "every trial already trains its classifier"),
    ],
)
def test_misplaced_component_is_refused(lab, cell, small_corpora, class_names, message):
    with pytest.raises(paraph.InputError, match=message):
        lab.preview(
            {"protocol": PROTOCOL, "system": create_system(cell, "log", **class_names)}, small_corpora[0]
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    "class_names",
    [
        {"matcher": "SparsePairs"},
        {"preprocessing": "MeanThreshold", "matcher": "ScaledDistance", "normalisation": "ScaledMean"},
    ],
    ids=["pair matcher", "three fits"],
)
@pytest.mark.usefixtures("few_altered_scans")
def test_model_file_gives_the_scores_of_a_trial(lab, cell, small_corpora, tmp_path, class_names):
    unseen_corpus = tmp_path / "unseen"
    paraph.draw_corpus(unseen_corpus, writers=1, genuine=3, forgeries=2, seed=7, size=(240, 110))
    system = create_system(cell, tmp_path / "log", **class_names)
    experiment = {"protocol": PROTOCOL | {"references": 1, "folds": 2}, "system": system}
    lab.train(experiment, small_corpora[0], writers="1-4").save(tmp_path / "model")
    results = lab.run(experiment, unseen_corpus, train_corpus=small_corpora[0], train_writers="1-4")
    scores = results.frames.scores()
    writer = paraph.Model.load(tmp_path / "model").enrol(
        unseen_corpus / file for file in scores.reference_files[0]
    )
    verified_scores = [writer.verify(unseen_corpus / file).score for file in scores.file]
    np.testing.assert_allclose(verified_scores, 1 / (1 + np.exp(-scores.score)), atol=1e-4)
