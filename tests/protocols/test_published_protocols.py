"""The published counts, on corpora that have the published shapes and no images."""

from collections import Counter

import numpy as np
import pytest

from paraph.orchestrator.corpus.listing import build_sample
from paraph.shared.errors import InputError
from paraph.shared.records.corpus import Corpus, Label, Writer
from paraph.workers.protocols import PROTOCOLS
from paraph.workers.protocols.base import Dataset

G, F, OTHER = Label.GENUINE, Label.FORGERY, Label.OTHER
SHAPES = {
    "CEDAR": (55, [("original_{}_{}.png", 24, G, ""), ("forgeries_{}_{}.png", 24, F, "")]),
    "Hindi": (160, [("H-S-{}-G-{}.tif", 24, G, ""), ("H-S-{}-F-{}.tif", 30, F, "")]),
    "Bengali": (100, [("B-S-{}-G-{}.tif", 24, G, ""), ("B-S-{}-F-{}.tif", 30, F, "")]),
    "MCYT": (75, [("{:04}v{}.bmp", 15, G, ""), ("0003_{:04}f{}.bmp", 15, F, "")]),
    "GPDS": (881, [("c-{}-{}.png", 24, G, ""), ("cf-{}-{}.png", 2, F, "")]),
    "UTSig": (
        115,
        [
            ("Genuine/{}/{}.tif", 27, G, ""),
            ("Forgery/Opposite Hand/{}/{}.tif", 3, OTHER, "opposite-hand"),
            ("Forgery/Simple/{}/{}.tif", 36, F, "simple"),
            ("Forgery/Skilled/{}/{}.tif", 6, F, "skilled"),
        ],
    ),
}


def prepare_protocol(kind, name, writers=None, **options):
    count, kinds = SHAPES[name]
    all_writers = [
        Writer(
            name=str(w),
            samples=[
                build_sample(path.format(w, n), *label_and_kind)
                for path, sample_count, *label_and_kind in kinds
                for n in range(sample_count)
            ],
        )
        for w in range(1, (writers or count) + 1)
    ]
    protocol = PROTOCOLS[kind](**options)
    dataset = Dataset(
        protocol.relabel_corpus(Corpus(name=name, root="/c", layout="", writers=all_writers)), None, 0
    )
    return protocol, dataset, list(protocol.list_splits(dataset))


def list_pairs(all_claims):
    return [
        (claims.writer, reference, *questioned)
        for claims in all_claims
        for reference in claims.references
        for questioned in zip(claims.owner, claims.sample, claims.label, strict=True)
    ]


def count_labels(all_claims):
    return Counter(Label(label) for claims in all_claims for label in claims.label)


@pytest.mark.parametrize(
    ("name", "splits", "train", "test", "scores"),
    [
        ("CEDAR", 11, 50, 5, 4_260),
        ("Hindi", 5, 100, 60, 59_760),
        ("Bengali", 5, 50, 50, 49_800),
        ("UTSig", 5, 60, 55, 86_130),
    ],
)
def test_pairs_scores_every_pair_of_the_published_number_of_writers(name, splits, train, test, scores):
    protocol, dataset, split_ids = prepare_protocol("pairs", name)
    split = protocol.generate_split(dataset, split_ids[-1])
    trained, tested = (
        {claims.writer for claims in part} for part in (split.list_training_claims(), split.testing)
    )
    assert (len(split_ids), len(trained), len(tested), trained & tested) == (splits, train, test, set())
    pairs = list_pairs(split.testing)
    assert len(pairs) == len({(w, frozenset([r, n])) for w, r, _, n, _ in pairs if r != n}) == scores
    assert set(count_labels(split.testing)) == {G, F}
    assert protocol.match_published_corpus(dataset) == name


def test_the_folds_of_cedar_test_each_writer_once():
    protocol, dataset, splits = prepare_protocol("pairs", "CEDAR")
    tested = [
        w for split in splits for w in {c.writer for c in protocol.generate_split(dataset, split).testing}
    ]
    assert sorted(tested) == list(range(55))


@pytest.mark.parametrize(
    ("kind", "name", "changes", "expected"),
    [
        ("pairs", "Hindi", {"writers": 100}, None),
        ("pairs", "CEDAR", {"repetitions": 2}, None),
        ("pairs", "CEDAR", {"test_writers": 5}, None),
        ("pairs", "CEDAR", {"folds": 11, "skilled": "skilled"}, "CEDAR"),
        ("pairs", "UTSig", {"skilled": ["skilled", "simple"]}, None),
        ("pairs", "MCYT", {}, None),
        ("hafemann", "CEDAR", {}, "CEDAR"),
        ("hafemann", "CEDAR", {"references": 5}, None),
        ("hafemann", "MCYT", {}, "MCYT"),
        ("hafemann", "Bengali", {}, None),
        ("utsig", "UTSig", {}, "UTSig"),
        ("utsig", "UTSig", {"skilled": "Opposite Hand"}, None),
        ("utsig", "CEDAR", {}, None),
    ],
)
def test_published_figures_apply_only_to_a_whole_corpus_at_its_published_sizes(kind, name, changes, expected):
    protocol, dataset, _ = prepare_protocol(kind, name, **changes)
    assert protocol.match_published_corpus(dataset) == expected


@pytest.mark.parametrize(
    ("kind", "name", "training", "testing"),
    [
        ("hafemann", "CEDAR", (12, 12 * 54), {G: 10, F: 24}),
        ("hafemann", "MCYT", (10, 10 * 74), {G: 5, F: 15}),
        ("utsig", "UTSig", (12, 12 * 114), {G: 15, F: 42, OTHER: 3}),
    ],
)
def test_a_writers_own_classifier_trains_on_references_alone(kind, name, training, testing):
    protocol, dataset, splits = prepare_protocol(kind, name)
    split, next_split = (protocol.generate_split(dataset, split) for split in splits[:2])
    assert len(splits) == 10 * len(dataset.writers)
    assert count_labels(split.list_training_claims()) == {G: training[0], Label.RANDOM: training[1]}
    assert count_labels(split.testing) == testing
    assert split.select_training_samples(dataset) == next_split.select_training_samples(dataset)


def test_gpds_tests_its_first_writers_and_takes_negatives_from_the_others():
    protocol, dataset, splits = prepare_protocol("hafemann", "GPDS")
    ((training,),) = protocol.generate_split(dataset, splits[0]).training
    assert ({split.writer for split in splits}, set(training.owner)) == (
        set(range(300)),
        {0, *range(300, 881)},
    )
    assert protocol.match_published_corpus(dataset) == "GPDS-300"


def test_dichotomy_has_66_pairs_of_each_class_for_a_training_writer():
    protocol, dataset, splits = prepare_protocol("dichotomy", "CEDAR")
    split = protocol.generate_split(dataset, splits[0])
    counts = Counter((writer, label) for writer, *_, label in list_pairs(split.list_training_claims()))
    assert (len(splits), len(counts), set(counts.values())) == (10, 2 * 28, {66})
    assert {len(set(claims.owner)) for claims in split.list_training_claims()} == {1 + 6}
    assert {len(claims.references) for claims in split.testing} == {12}


@pytest.mark.parametrize("writers", [4, 13])
@pytest.mark.parametrize(
    ("kind", "options"),
    [("pairs", {}), ("dichotomy", {}), ("sigcomp2011", {}), ("hafemann", {"compares": True}), ("utsig", {})],
)
def test_no_questioned_signature_trains_and_every_random_forgery_is_in_the_table(kind, options, writers):
    protocol, dataset, splits = prepare_protocol(kind, "CEDAR", writers, random_forgeries=15, **options)
    for split_id in splits[:12]:
        split = protocol.generate_split(dataset, split_id)
        fitted = split.select_training_samples(dataset)
        assert Label.RANDOM in count_labels(split.testing)
        assert (F in count_labels(split.list_training_claims())) == (kind in ("pairs", "sigcomp2011"))
        assert any(max(samples) >= 24 for samples in fitted.values()) == (kind in ("pairs", "sigcomp2011"))
        for claims in split.testing:
            assert not any(n in fitted.get(w, ()) for w, n in zip(claims.owner, claims.sample, strict=True))
        for claims in (*split.list_training_claims(), *split.testing) if protocol.has_references else ():
            is_random = claims.owner != claims.writer
            assert not np.isin(claims.sample[~is_random], claims.references).any()
            table_forgeries = protocol.list_random_forgeries(dataset, claims.writer)
            assert set(zip(claims.owner[is_random], claims.sample[is_random], strict=True)) <= set(
                table_forgeries
            )


@pytest.mark.parametrize("kind", ["pairs", "hafemann", "dichotomy", "utsig", "sigcomp2011"])
def test_one_writer_is_too_few(kind):
    with pytest.raises(InputError, match=f"{kind} needs"):
        prepare_protocol(kind, "CEDAR", 1)


def test_skilled_chooses_kinds_and_refuses_one_that_is_not_there():
    protocol, dataset, _ = prepare_protocol("utsig", "UTSig", 3, skilled=["skilled", "Opposite Hand"])
    assert np.bincount(dataset.labels[0]).tolist() == [27, 9, 0, 36]
    assert protocol.relabel_corpus(dataset.corpus) == dataset.corpus
    with pytest.raises(InputError, match=r"kind 'simpel'\. Did you mean 'simple'"):
        prepare_protocol("utsig", "UTSig", 3, skilled=["skilled", "simpel"])
