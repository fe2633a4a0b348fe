"""The off-line task of SigComp 2011: a few training writers, and fixed references for the others."""

from collections.abc import Iterator
from statistics import mode
from typing import Literal

from paraph.shared.errors import InputError
from paraph.shared.records.corpus import Label
from paraph.shared.records.plan import SplitId
from paraph.workers.protocols.base import Claims, Count, Dataset, Split
from paraph.workers.protocols.partitioning import (
    RandomForgeryProtocol,
    WriterGroups,
    build_balanced_claims,
    draw_writer_enrolment,
    find_eligible_writers,
    format_group_sizes,
    get_default_reference_count,
    get_predefined_groups,
    partition_writers,
)

TRAINING_DRAWS = 4
"""Ten writers give few training vectors, so each is enrolled several times."""


class Sigcomp2011(RandomForgeryProtocol):
    """The off-line task of SigComp 2011: ten training writers, and fixed references for the test writers."""

    kind: Literal["sigcomp2011"] = "sigcomp2011"
    train_writers: Count = 10
    """The number of training writers, if the corpus does not name them. At most half of the writers train."""

    axes = set()  # noqa: RUF012

    def list_splits(self, dataset: Dataset) -> Iterator[SplitId]:
        corpus = dataset.corpus
        if "SigComp 2011" in corpus.layout and not any(writer.reference_indices for writer in corpus.writers):
            raise InputError(
                f"{corpus.name} has no directory of references, which sigcomp2011 needs. The Kaggle copy lacks them. "
                "Name a directory that holds the official training and test sets, or use another protocol."
            )
        groups = self._group_writers(dataset)
        trainable_writers = set(find_eligible_writers(1, dataset.writers)) & set().union(*groups)
        for fold, test_group in enumerate(groups[:-1], 1):
            if not test_group or not trainable_writers.difference(test_group):
                raise InputError(
                    "sigcomp2011 needs a test writer with references and questioned signatures, and a training "
                    f"writer with two genuine signatures and a forgery. In {corpus.name}, "
                    f"{format_group_sizes(dataset, groups)}. Add writers, or give --train-corpus."
                )
            yield SplitId(
                repetition=1, references=_get_modal_reference_count(dataset), fold=fold, key=f"r1-f{fold}"
            )

    def generate_split(self, dataset: Dataset, split_id: SplitId) -> Split:
        assert split_id.fold
        groups = self._group_writers(dataset)
        test_writers = sorted(groups.pop(split_id.fold - 1))
        testing = [dataset.build_claims(writer, _list_references(dataset, writer)) for writer in test_writers]
        training = tuple(
            claims
            for group in groups
            for writer in group
            for claims in _iter_training_claims(dataset, writer)
        )
        return Split([training], self.add_random_forgeries(dataset, testing))

    def describe_splits(self, dataset: Dataset) -> Iterator[str]:
        sizes = format_group_sizes(dataset, self._group_writers(dataset))
        yield f"Fixed references, {_get_modal_reference_count(dataset)} for most writers: {sizes}"

    def list_notes(self, dataset: Dataset) -> list[str]:
        notes = [
            "The competition left training to its entrants. Here references are drawn for the training writers."
        ]
        if not get_predefined_groups(dataset):
            notes.append("The corpus does not say which writers train, so they are drawn at random.")
        if not any(writer.reference_indices for writer in dataset.corpus.writers):
            count = get_default_reference_count(dataset)
            notes.append(
                f"The corpus marks no references, so each writer's first {count} genuine signatures serve."
            )
        return notes

    def _group_writers(self, dataset: Dataset) -> WriterGroups:
        trainable = set(find_eligible_writers(1, dataset.writers))
        testable = {
            index
            for index, writer in enumerate(dataset.writers)
            if 0 < len(_list_references(dataset, index)) < len(writer.samples)
        }
        if get_predefined_groups(dataset):
            *test_groups, training_group = partition_writers(dataset, trainable | testable, 1, 1)
            return [
                *([writer for writer in group if writer in testable] for group in test_groups),
                [writer for writer in training_group if writer in trainable],
            ]
        eligible_writers = trainable & testable
        training_count = min(self.train_writers, len(eligible_writers) // 2)
        return partition_writers(dataset, eligible_writers, 1, 1, len(eligible_writers) - training_count)


def _get_modal_reference_count(dataset: Dataset) -> int:
    counts = [len(writer.reference_indices) for writer in dataset.corpus.writers if writer.reference_indices]
    return mode(counts) if counts else get_default_reference_count(dataset)


def _list_references(dataset: Dataset, index: int) -> list[int]:
    writer = dataset.writers[index]
    return writer.reference_indices or list(
        range(min(get_default_reference_count(dataset), writer.max_references))
    )


def _iter_training_claims(dataset: Dataset, index: int) -> Iterator[Claims]:
    writer = dataset.writers[index]
    if not find_eligible_writers(1, [writer]):
        return
    available_count = len(writer.reference_indices) or 2 * writer.count_samples(Label.GENUINE) // 3
    reference_count = min(_get_modal_reference_count(dataset), available_count)
    for draw in range(1, TRAINING_DRAWS + 1):
        yield build_balanced_claims(
            dataset, index, draw_writer_enrolment(dataset, index, reference_count, draw)
        )
