import numpy as np
import pytest

from paraph.orchestrator.planning.task_graph import COMBINATION_VERSION
from paraph.shared.records.corpus import Corpus, Label, Sample, Writer
from paraph.workers.pipeline.combination import (
    fit_fusion_weights,
    select_best_candidate,
    select_target_classes,
)
from paraph.workers.protocols import PROTOCOLS
from paraph.workers.protocols.base import Dataset
from paraph.workers.protocols.inner_folds import generate_inner_folds, select_training_samples

SETTINGS = [
    ("writer-independent", {"references": [3], "random_forgeries": 4}),
    ("pairs", {}),
    ("dichotomy", {}),
    ("hafemann", {"compares": True}),
    ("hafemann", {"compares": False}),
    ("writer-dependent", {"setting": ["III"]}),
]


def create_dataset(seed):
    kinds = ["genuine"] * 24 + ["skilled"] * 30
    writers = (
        Writer(
            name=str(writer),
            samples=[
                Sample(path=f"{writer}/{index}", genuine=kind == "genuine", kind=kind)
                for index, kind in enumerate(kinds)
            ],
        )
        for writer in range(30)
    )
    return Dataset(Corpus(name="c", root="/c", layout="lab", writers=tuple(writers)), None, seed)


def list_claims(claim_sets):
    """Return (writer, *references, owner, sample) for each questioned signature."""
    return [
        (claims.writer, *claims.references, *sample_id)
        for claims in claim_sets
        for sample_id in zip(claims.owner, claims.sample, strict=True)
    ]


def collect_samples(claim_sets):
    """Return (writer, sample) for each reference and each questioned signature."""
    references = {(claims.writer, sample) for claims in claim_sets for sample in claims.references}
    return references | {claim[-2:] for claim in list_claims(claim_sets)}


@pytest.mark.parametrize(("seed", "setting"), list(enumerate(SETTINGS)))
def test_inner_folds_divide_the_training_claims_so_that_the_two_sides_share_nothing(seed, setting):
    protocol, dataset = PROTOCOLS[setting[0]](**setting[1]), create_dataset(seed)
    split_id = next(protocol.list_splits(dataset))
    outer = protocol.generate_split(dataset, split_id)
    outer_claims, held_out_claims = set(list_claims(outer.list_training_claims())), []
    outer_test_samples = {claim[-2:] for claim in list_claims(outer.testing)}
    for fold, inner in enumerate(generate_inner_folds(outer, 3, seed, split_id.repetition)):
        training_samples = collect_samples(inner.list_training_claims())
        test_samples = collect_samples(inner.testing)
        assert set(list_claims(inner.list_training_claims())) < outer_claims
        assert not training_samples & test_samples
        shared_writers = {writer for writer, _ in training_samples} & {writer for writer, _ in test_samples}
        assert shared_writers == (set() if protocol.has_references else {split_id.writer})
        held_out_claims += list_claims(inner.testing)

        samples_by_writer = select_training_samples(protocol, dataset, split_id, ((fold, 3),))
        fitted_samples = {
            (writer, sample) for writer, samples in samples_by_writer.items() for sample in samples
        }
        assert training_samples <= fitted_samples
        assert not fitted_samples & (test_samples | outer_test_samples)
    without_random_forgeries = {claim for claim in outer_claims if claim[0] == claim[-2]}
    assert len(held_out_claims) == len(set(held_out_claims))
    assert without_random_forgeries <= set(held_out_claims) <= outer_claims


def test_fusion_finds_the_likelihood_ratio_of_gaussians_whatever_the_class_sizes_and_scales():
    genuine = np.arange(44_000) < 4_000
    # For unit Gaussians whose means are m and 0, the log ratio is m x − m² / 2.
    means, scales = np.array([[2.0], [1.0], [0.0]]), np.array([[1e-10], [-50], [1]])
    scores = (np.random.default_rng(0).normal(size=(3, len(genuine))) + means * genuine) * scales
    weights, offset = fit_fusion_weights(scores, genuine)
    assert [*(weights * scales[:, 0]), offset] == pytest.approx([2, 1, 0, -2.5], abs=0.08)


def test_perfect_separation_gives_the_ratio_that_its_numbers_support_and_constant_scores_give_1():
    genuine = np.arange(400) < 12
    weights, offset = fit_fusion_weights(np.array([genuine, genuine, np.full(400, 0.1)], float), genuine)
    assert np.exp([weights[:2].sum() + offset, -offset]) == pytest.approx([13, 13], rel=0.02)
    assert (weights[0], weights[2]) == pytest.approx((weights[1], 0))
    assert fit_fusion_weights(np.ones((1, 400)), genuine)[1] == pytest.approx(0, abs=1e-6)


def test_tuning_takes_the_lowest_eer_on_skilled_forgeries_and_then_the_widest_separation():
    labels = np.array([Label.GENUINE] * 2 + [Label.FORGERY] * 2 + [Label.RANDOM] * 4)
    overlapping, narrow, wide = [9, 1, 2, 0, 0, 0, 0, 0], [4, 3, 2, 1, 0, 0, 0, 0], [9, 8, 2, 1, 9, 9, 9, 9]
    scores = np.array([overlapping, narrow, wide, wide], float)
    assert select_best_candidate(*select_target_classes(scores, labels)) == 2
    assert (
        select_best_candidate(
            *select_target_classes(scores[:, labels != Label.FORGERY], labels[labels != Label.FORGERY])
        )
        == 1
    )


def test_inner_folds_and_weights_change_only_with_their_version():
    """Keys hold the version. If this fails, raise it and record the new values here."""
    protocol, dataset = PROTOCOLS["pairs"](test_writers=24), create_dataset(0)
    folds = generate_inner_folds(
        protocol.generate_split(dataset, next(protocol.list_splits(dataset))), 3, 0, 1
    )
    weights, offset = fit_fusion_weights(np.array([[3.0, 1, 2, 0, -1]]), np.arange(5) < 2)
    actual = (
        [sorted({claims.writer for claims in fold.testing}) for fold in folds],
        round(weights[0], 3),
        round(offset, 3),
    )
    assert (COMBINATION_VERSION, *actual) == ("1", [[24, 29], [14, 19], [11, 27]], 0.441, -0.517)
