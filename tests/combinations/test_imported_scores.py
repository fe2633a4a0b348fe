import csv
import itertools

import numpy as np
import pytest

from paraph import InputError
from paraph.orchestrator.planning.score_file import read_scores
from paraph.shared.files import FileContent
from paraph.shared.records.corpus import Label
from paraph.workers.metrics import compute_eer

IMPORTED_SYSTEM = 'name = "imported"; scores = "scores.csv"; lower_is_genuine = true'
RADON_SYSTEM = (
    'name = "radon"; features = "radon"; angles = 6; length = 32; matcher = "euclidean"; classifier = "ldf"'
)
NO_RANDOM_FORGERIES = {"protocol.random_forgeries": 0}
FIRST, SECOND = "synthetic-001/genuine/1.png", "synthetic-001/genuine/2.png"


def write_distances(corpus, file):
    """Each genuine pair once, and each genuine signature with each forgery."""
    rng, distances = np.random.default_rng(0), {}
    for writer in sorted(corpus.glob("synthetic-*")):
        genuine, forged = (
            [path.relative_to(corpus).as_posix() for path in sorted(writer.glob(f"{kind}/*"))]
            for kind in ("genuine", "forged")
        )
        distances |= {pair: rng.normal(3) for pair in itertools.combinations(genuine, 2)}
        distances |= {pair: rng.normal(4) for pair in itertools.product(genuine, forged)}
    with file.open("w", newline="") as stream:
        rows = ([*pair, distance] for pair, distance in distances.items())
        csv.writer(stream).writerows([["reference", "questioned", "score"], *rows])
    return distances


@pytest.fixture
def distances(corpus, tmp_path):
    return write_distances(corpus, tmp_path / "scores.csv")


@pytest.fixture(scope="module")
def dataset(lab, corpus):
    grid = {"protocol.repetitions": 1, "protocol.references": 3, "system.angles": 2}
    return lab.run("radon-dtw", corpus, overrides=grid).plan.dataset


@pytest.mark.slow
def test_claim_gets_the_mean_of_its_pairs_and_a_threshold_from_training(lab, corpus, experiment, distances):
    given = IMPORTED_SYSTEM.replace('"imported"', '"given"') + "; threshold = 3.5"
    file = experiment(IMPORTED_SYSTEM, given, RADON_SYSTEM, 'fuse = ["imported", "radon"]')
    results = lab.run(file, corpus, overrides=NO_RANDOM_FORGERIES)
    assert results.complete
    assert [system.sees_grey for system in results.plan.systems] == [True, True, False, True]

    def compute_expected(all_claims):
        for claims in all_claims:
            paths = [sample.path for sample in results.plan.writers[claims.writer].samples]
            for sample, label in zip(claims.sample, claims.label, strict=True):
                pairs = [(paths[reference], paths[sample]) for reference in claims.references]
                yield -np.mean([distances.get(pair) or distances[pair[::-1]] for pair in pairs]), label

    for trial, scores in (item for item in results.iter_scores() if item[0].system < 2):
        split = results.plan.generate_split(trial.split)
        assert scores.score == pytest.approx([score for score, _ in compute_expected(split.testing)])
        training_scores, labels = np.array(list(compute_expected(sum(split.training, ())))).T
        genuine, forged = training_scores[labels == Label.GENUINE], training_scores[labels == Label.FORGERY]
        errors = ((genuine < trial.threshold).mean() + (forged >= trial.threshold).mean()) / 2
        assert (
            trial.threshold == -3.5 if trial.system else errors == pytest.approx(compute_eer(genuine, forged))
        )


def test_key_depends_on_scores_and_not_on_their_spelling(dataset, tmp_path):
    def compute_content_digest(text):
        (file := tmp_path / "scores.csv").write_text(text)
        return read_scores(FileContent(file, file.read_bytes()), dataset, False).content

    expected = compute_content_digest(f"reference,questioned,score\n{FIRST},{SECOND},-0.25\n")
    windows_path = "C:\\scans\\" + SECOND.replace("/", "\\")
    assert (
        compute_content_digest(f"Score;Questioned;References\n−2,5E-1;{windows_path};{FIRST}\n") == expected
    )
    assert compute_content_digest(f"reference,questioned,score\n{FIRST},{SECOND},-0.26\n") != expected


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([f"{FIRST};{SECOND};nan"], "line 2: the score 'nan' must be a plain finite number"),
        ([f"{FIRST};{SECOND};1,250"], "line 2 has the score '1,250', whose comma may or may not be"),
        ([f"{FIRST};{SECOND};1", f"{FIRST};{SECOND};2"], "line 3: an earlier row gives this claim another"),
        ([f"{FIRST};{SECOND};1", f";{SECOND};2"], "line 3: fill in each of reference"),
        ([f"{FIRST} | synthetic-002/genuine/1.png;{SECOND};1"], "belong to 2 writers"),
        ([], "lists no scores"),
    ],
)
def test_error_names_the_invalid_row(dataset, tmp_path, rows, message):
    (file := tmp_path / "scores.csv").write_text("\n".join(["reference;questioned;score", *rows]))
    with pytest.raises(InputError, match=message):
        read_scores(FileContent(file, file.read_bytes()), dataset, False)


def test_missing_scores_are_refused_before_any_work(lab, corpus, experiment, distances, tmp_path):
    with pytest.raises(InputError, match="All are random forgeries"):
        lab.preview(experiment(IMPORTED_SYSTEM, RADON_SYSTEM), corpus)
    file = tmp_path / "scores.csv"
    file.write_text(file.read_text().replace("synthetic-004/forged/2.png", "synthetic-004/forged/two.png"))
    with pytest.raises(
        InputError, match=r"no score for 1 of the 39 test.*forged/2.png against.*two.png is not"
    ):
        lab.preview(experiment(IMPORTED_SYSTEM, RADON_SYSTEM), corpus, overrides=NO_RANDOM_FORGERIES)
    file.write_text(f"questioned,score\n{FIRST},1\n")
    with pytest.raises(InputError, match="names no references, and this protocol tests writer"):
        lab.preview(
            experiment(IMPORTED_SYSTEM, RADON_SYSTEM), corpus, overrides={"protocol.references": [1, 3]}
        )
