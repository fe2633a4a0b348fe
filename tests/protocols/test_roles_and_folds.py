import shutil

import pandas as pd
import pytest

from paraph import InputError
from paraph.shared.records.corpus import Label

RADON = {"system.angles": 6, "system.classifier": "ldf"}
INDEPENDENT = RADON | {"protocol.repetitions": 2, "protocol.references": 2}


@pytest.fixture
def frame(corpus):
    rows = [(p, int(p.parts[-3][-1]), p.parts[-2], int(p.stem)) for p in corpus.rglob("*.png")]
    return pd.DataFrame(rows, columns=["path", "writer", "label", "number"])


def list_split_writers(plan):
    """Return the numbers of each split's training writers and test writers."""
    splits = map(plan.generate_split, range(len(plan.splits)))
    return [
        tuple(
            {claims.writer + 1 for claims in part} for part in (split.list_training_claims(), split.testing)
        )
        for split in splits
    ]


@pytest.mark.parametrize("protocol", [None, "pairs", "dichotomy", "sigcomp2011"])
def test_a_manifests_folds_and_training_writers_replace_the_protocols_own(lab, frame, protocol):
    frame["role"] = frame.writer.map(lambda writer: "Train" if writer > 5 else None)
    frame["fold"] = frame.writer.map({1: 0, 2: 0, 3: 0, 4: 1, 5: 1})
    plan = lab.run("radon-dtw", frame, protocol=protocol, overrides=RADON if protocol else INDEPENDENT).plan
    assert list_split_writers(plan)[:2] == [({4, 5, 6, 7, 8, 9}, {1, 2, 3}), ({1, 2, 3, 6, 7, 8, 9}, {4, 5})]


def test_references_are_drawn_from_the_marked_ones_which_are_never_questioned(lab, frame):
    frame.loc[(frame.label == "genuine") & (frame.number > 5), "role"] = "reference"
    plan = lab.run("radon-dtw", frame, overrides=INDEPENDENT).plan
    for claims in plan.generate_split(0).testing:
        assert set(claims.references) < {5, 6, 7}
        assert claims.sample[claims.label == Label.GENUINE].tolist() == [0, 1, 2, 3, 4]
    with pytest.raises(InputError, match="largest possible K is 3"):
        lab.run("radon-dtw", frame, overrides=INDEPENDENT | {"protocol.references": 4})


def test_sigcomp2011_uses_its_official_directories_with_each_writers_own_number_of_references(
    lab, frame, tmp_path
):
    for path, writer, label, n in frame.itertuples(index=False):
        signer = f"{'0113' * (label == 'forged')}{writer:03}"
        if writer <= 4:
            kind = "Forgeries" if label == "forged" else "Genuine"
            name = f"train/Dutch/TrainingSet/Offline {kind}/{signer}_{n:02}.png"
        elif label == "genuine" and n <= (4 if writer < 9 else 1):
            name = f"test/Dutch/Reference(646)/{writer:03}/{signer}_{n:02}.PNG"
        else:
            name = f"test/Dutch/Questioned(1287)/{writer:03}/{n:02}_{signer}.png"
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, tmp_path / name)
    results = lab.run("radon-dtw", tmp_path, protocol="sigcomp2011", overrides=RADON)
    assert list_split_writers(results.plan) == [({1, 2, 3, 4}, {5, 6, 7, 8, 9})]
    assert [len(claims.references) for claims in results.plan.generate_split(0).testing] == [4, 4, 4, 4, 1]
    assert [(row["references"], row["genuine"], row["forgeries"]) for row in results.trials] == [(4, 23, 40)]


def test_features_that_need_a_matcher_are_refused_without_one(lab, corpus):
    experiment = {"system": [{"features": "strokes", "classifier": "logistic"}]}
    with pytest.raises(InputError, match="Add matcher = 'keypoints'"):
        lab.preview(experiment, corpus, protocol="hafemann")
