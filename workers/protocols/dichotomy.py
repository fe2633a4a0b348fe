"""The dichotomy transformation: one classifier of pairs (after Souza, Oliveira, Cruz and Sabourin)."""

import itertools
from collections.abc import Iterator
from functools import lru_cache
from typing import Annotated, Literal

from paraph.shared.errors import InputError
from paraph.shared.records.corpus import Label
from paraph.shared.records.plan import SplitId
from paraph.workers.protocols.base import AXIS, Claims, Count, Dataset, SampleId, Split
from paraph.workers.protocols.partitioning import (
    RandomForgeryProtocol,
    WriterGroups,
    describe_reduced_references,
    draw_writer_enrolment,
    find_eligible_writers,
    format_group_sizes,
    get_default_reference_count,
    partition_writers,
    select_random_forgeries,
)
from paraph.workers.protocols.sampling import shuffle_samples

TRAINING_SIGNATURES = 12


class Dichotomy(RandomForgeryProtocol):
    """One classifier of pairs, trained without skilled forgeries. The best reference gives the score."""

    kind: Literal["dichotomy"] = "dichotomy"
    repetitions: Count = 10
    """Each draws the test writers and the references again."""
    references: Annotated[list[Count], *AXIS] | None = None
    """K, or a list. The default is 12, or two thirds of the median writer's genuine signatures if that is fewer."""
    test_writers: Count | None = None
    """The number of test writers. The default is half."""

    axes = {"repetitions", "references"}  # noqa: RUF012
    takes_best_reference = True

    def list_splits(self, dataset: Dataset) -> Iterator[SplitId]:
        for repetition, k in itertools.product(
            range(1, self.repetitions + 1), self._list_reference_counts(dataset)
        ):
            groups = _group_writers(dataset, repetition, self.test_writers)
            for fold, group in enumerate(groups[:-1], 1):
                training_count = sum(map(len, groups)) - len(group)
                if training_count < 2 or not _select_test_writers(dataset, group, k):
                    raise InputError(
                        f"dichotomy needs two training writers, and a test writer with a forgery and more than {k} "
                        f"genuine signatures. In {dataset.corpus.name}, {format_group_sizes(dataset, groups)}. "
                        "Add writers, or lower protocol.references or protocol.test_writers."
                    )
                yield SplitId(
                    repetition=repetition, references=k, fold=fold, key=f"r{repetition}-k{k}-f{fold}"
                )

    def generate_split(self, dataset: Dataset, split_id: SplitId) -> Split:
        assert split_id.fold and split_id.references
        repetition, k, fold_index = split_id.repetition, split_id.references, split_id.fold - 1
        test_group = _group_writers(dataset, repetition, self.test_writers)[fold_index]
        testing = [
            dataset.build_claims(writer, draw_writer_enrolment(dataset, writer, k, repetition).references)
            for writer in _select_test_writers(dataset, test_group, k)
        ]
        training_writers = _list_training_writers(dataset, repetition, self.test_writers)[fold_index]
        training = tuple(
            claims
            for writer in sorted(training_writers)
            for claims in _iter_training_pairs(dataset, writer, repetition, training_writers)
        )
        return Split([training], self.add_random_forgeries(dataset, testing))

    def list_random_forgeries(self, dataset: Dataset, writer: int) -> list[SampleId]:
        negatives = _collect_negatives(dataset, writer, self.repetitions, self.test_writers)
        return sorted(negatives.union(super().list_random_forgeries(dataset, writer)))

    def describe_splits(self, dataset: Dataset) -> Iterator[str]:
        *test_groups, training_group = _group_writers(dataset, 1, self.test_writers)
        for k in self._list_reference_counts(dataset):
            groups = [*(_select_test_writers(dataset, group, k) for group in test_groups), training_group]
            yield f"K = {k}, scored by the best reference: {format_group_sizes(dataset, groups)}"

    def list_notes(self, dataset: Dataset) -> list[str]:
        return [
            "This protocol is known second-hand, and no published division of the writers is followed. A pair is what "
            "the system's matcher and normalisation make of it, and the classifier is the system's own.",
            "No skilled forgery trains the classifier or sets its threshold, so expect a high FARG. Compare EERs.",
            *([] if self.references else describe_reduced_references(dataset)),
        ]

    def _list_reference_counts(self, dataset: Dataset) -> list[int]:
        return self.references or [get_default_reference_count(dataset)]


def _group_writers(dataset: Dataset, repetition: int, test_count: int | None) -> WriterGroups:
    eligible_writers = [
        index for index, writer in enumerate(dataset.writers) if writer.count_samples(Label.GENUINE) > 1
    ]
    return partition_writers(
        dataset, eligible_writers, repetition, 1, test_count or len(eligible_writers) // 2
    )


def _select_test_writers(dataset: Dataset, group: list[int], reference_count: int) -> list[int]:
    return sorted(set(group).intersection(find_eligible_writers(reference_count, dataset.writers)))


@lru_cache(256)
def _list_training_writers(dataset: Dataset, repetition: int, test_count: int | None) -> list[frozenset[int]]:
    """Return the training writers of each fold."""
    groups = _group_writers(dataset, repetition, test_count)
    return [frozenset().union(*groups).difference(group) for group in groups[:-1]]


def _select_negatives(dataset: Dataset, writer: int, training_writers: frozenset[int]) -> list[SampleId]:
    """Half as many negatives as training signatures give as many negative pairs as positive ones."""
    count = min(dataset.writers[writer].count_samples(Label.GENUINE), TRAINING_SIGNATURES) // 2
    return select_random_forgeries(dataset, writer, count, lambda owner, _: owner in training_writers)


def _iter_training_pairs(
    dataset: Dataset, writer: int, repetition: int, training_writers: frozenset[int]
) -> Iterator[Claims]:
    coordinates = (dataset.seed, repetition, dataset.writers[writer].name)
    genuine = shuffle_samples(dataset.labels[writer], Label.GENUINE, *coordinates)[:TRAINING_SIGNATURES]
    negatives = _select_negatives(dataset, writer, training_writers)
    for index in range(1, len(genuine)):
        claims = dataset.build_claims(writer, genuine[index - 1 : index], genuine[index:])
        yield claims.add_random_forgeries(negatives)


@lru_cache(2**15)
def _collect_negatives(
    dataset: Dataset, writer: int, repetitions: int, test_count: int | None
) -> frozenset[SampleId]:
    """Return the writer's negatives in all repetitions and folds."""
    negatives: set[SampleId] = set()
    for repetition in range(1, repetitions + 1):
        for training_writers in _list_training_writers(dataset, repetition, test_count):
            if writer in training_writers:
                negatives.update(_select_negatives(dataset, writer, training_writers))
    return frozenset(negatives)
