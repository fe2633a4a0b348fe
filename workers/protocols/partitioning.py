"""The steps that protocols share: grouping writers, enrolling references, and selecting random forgeries."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from statistics import median_low
from typing import Annotated, NamedTuple, Self

import numpy as np
from pydantic import Field

from paraph.shared.records.base import Array
from paraph.shared.records.corpus import Label, Writer
from paraph.workers.protocols.base import Claims, Dataset, IndexedProtocol, SampleId
from paraph.workers.protocols.sampling import derive_seed, draw_permutation, shuffle_samples

PUBLISHED_REFERENCES = 12
RANDOM_FORGERIES_FOR_GREY = 15

WriterGroups = list[list[int]]
"""Fold f tests the writers of group f − 1 and trains on all the others. The last group is never tested."""


def find_eligible_writers(reference_count: int, writers: Sequence[Writer]) -> list[int]:
    """Return the indices of the writers who have K references, and both classes of signature left to question."""
    return [
        index
        for index, writer in enumerate(writers)
        if writer.max_references >= reference_count and writer.count_samples(Label.FORGERY)
    ]


def get_predefined_groups(dataset: Dataset) -> WriterGroups | None:
    """Return the groups that a training corpus, or the corpus's own roles and folds, define. Otherwise return None."""
    writers = dataset.corpus.writers
    training_writers = [index for index, writer in enumerate(writers) if writer.is_training_only]
    test_writers = [index for index, writer in enumerate(writers) if not writer.is_training_only]
    if dataset.training:
        return [test_writers or training_writers, list(range(len(writers), len(dataset.writers)))]
    writers_by_fold: dict[int, list[int]] = {}
    for index in test_writers:
        writers_by_fold.setdefault(writers[index].fold or 0, []).append(index)
    if len(writers_by_fold) + bool(training_writers) < 2:
        return None
    return [*(writers_by_fold[fold] for fold in sorted(writers_by_fold)), training_writers]


def partition_writers(
    dataset: Dataset, eligible_writers: Collection[int], repetition: int, fold_count: int, test_count: int = 0
) -> WriterGroups:
    """Shuffle the eligible writers into `fold_count` nearly equal groups, or into one test group of `test_count`.

    The dataset's predefined groups take precedence over both.
    """
    order = draw_permutation(len(dataset.writers), dataset.seed, repetition, "folds")
    order = order[np.isin(order, list(eligible_writers))]
    predefined_groups = get_predefined_groups(dataset)
    if predefined_groups:
        return [order[np.isin(order, group)].tolist() for group in predefined_groups]
    if test_count:
        return [order[:test_count].tolist(), order[test_count:].tolist()]
    return [*(order[fold::fold_count].tolist() for fold in range(fold_count)), []]


def format_group_sizes(dataset: Dataset, groups: WriterGroups) -> str:
    """Return a phrase such as "36/37/37 writers train and 19/18/18 are evaluated; 0 left out"."""
    total = sum(map(len, groups))
    test_sizes = [len(group) for group in groups[:-1]]
    if len(test_sizes) > 5:
        test_sizes = sorted(set(test_sizes))
    return (
        f"{'/'.join(str(total - size) for size in test_sizes)} writers train and "
        f"{'/'.join(map(str, test_sizes))} are evaluated; {dataset.describe_unused_writers(total)}"
    )


class Enrolment(NamedTuple):
    """The indices of one writer's samples, each array in random order."""

    references: Array
    genuine: Array
    """The genuine signatures that may be questioned."""
    forgeries: Array


def draw_enrolment(labels: Array, reference_count: int, *coordinates: object) -> Enrolment:
    """Draw K references from a writer's samples with these labels. A larger K keeps the references of a smaller one."""
    genuine, forgeries = (
        shuffle_samples(labels, label, *coordinates) for label in (Label.GENUINE, Label.FORGERY)
    )
    return Enrolment(genuine[:reference_count], genuine[reference_count:], forgeries)


def draw_writer_enrolment(dataset: Dataset, writer: int, reference_count: int, repetition: int) -> Enrolment:
    """Draw K references of a writer, from those that the corpus marks as references if it marks any."""
    coordinates = dataset.seed, repetition, dataset.writers[writer].name
    marked_references = dataset.writers[writer].reference_indices
    if not marked_references:
        return draw_enrolment(dataset.labels[writer], reference_count, *coordinates)
    _, genuine, forgeries = draw_enrolment(dataset.labels[writer], 0, *coordinates)
    is_marked = np.isin(genuine, marked_references)
    return Enrolment(genuine[is_marked][:reference_count], genuine[~is_marked], forgeries)


def build_balanced_claims(dataset: Dataset, writer: int, enrolment: Enrolment) -> Claims:
    """Return training claims that question as many genuine signatures as forgeries."""
    references, genuine, forgeries = enrolment
    count = min(len(genuine), len(forgeries))
    return dataset.build_claims(writer, references, np.concatenate([genuine[:count], forgeries[:count]]))


def resample_references(claims: Claims, draw_count: int) -> Iterator[Claims]:
    """Yield the training claims, and then up to `draw_count` − 1 copies with other genuine signatures as references."""
    reference_count = len(claims.references)
    genuine_count = np.count_nonzero(claims.label == Label.GENUINE.value)
    genuine = np.concatenate([claims.references, claims.sample[:genuine_count]])
    yield claims
    shifts = {draw * len(genuine) // draw_count for draw in range(draw_count)}
    for shift in sorted(shifts - {0}):
        rotated = np.concatenate([genuine[-shift:], genuine[:-shift], claims.sample[genuine_count:]])
        yield replace(claims, references=rotated[:reference_count], sample=rotated[reference_count:])


@lru_cache(8)
def get_default_reference_count(dataset: Dataset) -> int:
    """Return 12, or two thirds of the median writer's genuine signatures if that is fewer, such as MCYT's 10."""
    counts = [
        len(writer.reference_indices) or 2 * writer.count_samples(Label.GENUINE) // 3
        for writer in dataset.corpus.writers
    ]
    return max(1, min(PUBLISHED_REFERENCES, median_low(counts)))


def describe_reduced_references(dataset: Dataset) -> list[str]:
    """Return one note if the default K is less than the published one, and otherwise none."""
    count = get_default_reference_count(dataset)
    if count == PUBLISHED_REFERENCES:
        return []
    return [f"K is {count}, because the writers have too few genuine signatures for {PUBLISHED_REFERENCES}."]


class RandomForgeryProtocol(IndexedProtocol):
    """A protocol that can also question other writers' genuine signatures, as random forgeries.

    A writer's dissimilarity table is computed once, and holds every random forgery that any split needs. So they
    change little between repetitions.
    """

    random_forgeries: Annotated[int, Field(ge=0, le=1000)] | None = None
    """How many other writers' signatures are compared with each writer's. Those of training writers are not scored."""

    def resolve_random_forgeries(self, sees_grey: bool) -> Self:
        # Paper and ink can reveal a skilled forgery, but not a random one, which is the scan of a genuine signature.
        if self.random_forgeries is not None:
            return self
        return self.model_copy(update={"random_forgeries": RANDOM_FORGERIES_FOR_GREY if sees_grey else 0})

    def list_random_forgeries(self, dataset: Dataset, writer: int) -> list[SampleId]:
        return _select_test_forgeries(dataset, writer, self.random_forgeries)

    def add_random_forgeries(self, dataset: Dataset, testing: Sequence[Claims]) -> list[Claims]:
        """Return the test claims with those random forgeries whose owners are tested too."""
        test_writers = {claims.writer for claims in testing}
        extended = []
        for claims in testing:
            candidates = _select_test_forgeries(dataset, claims.writer, self.random_forgeries)
            sample_ids = [(owner, sample) for owner, sample in candidates if owner in test_writers]
            extended.append(claims.add_random_forgeries(sample_ids))
        return extended


def select_random_forgeries(
    dataset: Dataset, writer: int, count: int, is_allowed: Callable[[int, int], bool]
) -> list[SampleId]:
    """Return the first `count` samples for which `is_allowed(owner, sample)` holds, round-robin over other writers."""

    def iter_candidates() -> Iterator[SampleId]:
        for offset in range(dataset.max_genuine_count):
            for owner, first_sample in _iter_impostors(dataset.writers, writer, dataset.seed):
                genuine_count = dataset.writers[owner].count_samples(Label.GENUINE)
                if offset < genuine_count:
                    yield owner, (first_sample + offset) % genuine_count

    return list(islice((sample_id for sample_id in iter_candidates() if is_allowed(*sample_id)), count))


@lru_cache(2**15)
def _select_test_forgeries(dataset: Dataset, writer: int, count: int | None) -> list[SampleId]:
    writers = dataset.corpus.writers
    if not count or writer >= len(writers):
        return []
    return list(islice(_iter_impostors(writers, writer, dataset.seed), count))


def _iter_impostors(writers: Sequence[Writer], writer: int, seed: int) -> Iterator[SampleId]:
    """Yield one genuine signature of each other writer, in random order."""
    name = writers[writer].name
    # The string is part of the hash, so changing it would change every draw.
    for owner in map(int, draw_permutation(len(writers), seed, name, "lenders")):
        genuine_count = writers[owner].count_samples(Label.GENUINE)
        if owner != writer and genuine_count:
            yield owner, derive_seed(seed, name, owner) % genuine_count
