"""Every pair of each test writer, with one reference (Zhang et al., 2026, after Dey et al., 2017)."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from paraph.shared.errors import InputError
from paraph.shared.records.corpus import OPPOSITE_HAND, SIMPLE, SKILLED, Corpus, Label
from paraph.shared.records.plan import SplitId
from paraph.workers.protocols.base import Claims, Count, Dataset, Split
from paraph.workers.protocols.known_corpora import has_known_file_names, recognise_corpus
from paraph.workers.protocols.partitioning import (
    Enrolment,
    RandomForgeryProtocol,
    WriterGroups,
    build_balanced_claims,
    format_group_sizes,
    get_predefined_groups,
    partition_writers,
)
from paraph.workers.protocols.sampling import shuffle_samples

CEDAR_FOLDS = 11
RANDOM_SPLITS = 5
TEST_WRITER_COUNTS = {"Hindi": 60, "Bengali": 50, "UTSig": 55}


class Pairs(RandomForgeryProtocol):
    """Every pair of each test writer's signatures, with one reference (Zhang et al.).

    The published figure is a mean over splits, so every split is a repetition, even if it is a fold too.
    """

    kind: Literal["pairs"] = "pairs"
    repetitions: Count | None = None
    """The number of splits. The default is the published one."""
    folds: Annotated[Count, Field(ge=2)] | None = None
    """Divide the writers into this many folds, instead of the published division."""
    test_writers: Count | None = None
    """Test this many random writers in each split, instead of the published division."""
    train_references: Count = 4
    """The number of genuine signatures of each training writer that serve as the reference, one at a time."""

    axes = {"repetitions"}  # noqa: RUF012

    def get_skilled_kinds(self, corpus: Corpus) -> list[str] | None:
        if not self.skilled and has_known_file_names(corpus, "UTSig"):
            # The published pairs of UTSig have 45 forgeries for each writer.
            return [SKILLED, SIMPLE, OPPOSITE_HAND]
        return self.skilled

    def list_splits(self, dataset: Dataset) -> Iterator[SplitId]:
        if self.folds and self.test_writers:
            raise InputError(
                "protocol.folds and protocol.test_writers both divide the writers. Give only one."
            )
        groups = self._group_writers(dataset, 1)
        test_groups = groups[:-1]
        if not all(0 < len(group) < sum(map(len, groups)) for group in test_groups):
            raise InputError(
                f"Each split of pairs needs a training writer and a test writer, each with two genuine signatures "
                f"and a forgery. In {dataset.corpus.name}, {format_group_sizes(dataset, groups)}. "
                "Add writers, or lower protocol.folds or protocol.test_writers."
            )
        fold_count = len(test_groups)
        default_count = fold_count if fold_count > 1 or get_predefined_groups(dataset) else RANDOM_SPLITS
        for repetition in range(1, (self.repetitions or default_count) + 1):
            fold = (repetition - 1) % fold_count + 1
            yield SplitId(repetition=repetition, fold=fold, references=1, key=f"r{repetition}")

    def generate_split(self, dataset: Dataset, split_id: SplitId) -> Split:
        assert split_id.fold
        # The writers are shuffled again once every fold has been tested.
        fold_count = len(self._group_writers(dataset, 1)) - 1
        shuffle_number = (split_id.repetition - 1) // fold_count + 1
        groups = self._group_writers(dataset, shuffle_number)
        test_writers = sorted(groups.pop(split_id.fold - 1))
        testing = [claims for writer in test_writers for claims in _iter_test_pairs(dataset, writer)]
        training = [
            _build_training_pairs(dataset, tuple(group), shuffle_number, self.train_references)
            for group in groups
            if group
        ]
        return Split(training, self.add_random_forgeries(dataset, testing))

    def describe_splits(self, dataset: Dataset) -> Iterator[str]:
        split_count = len(list(self.list_splits(dataset)))
        sizes = format_group_sizes(dataset, self._group_writers(dataset, 1))
        yield f"K = 1, every pair, in {split_count} split(s): {sizes}"

    def list_notes(self, dataset: Dataset) -> list[str]:
        notes = [
            "The protocol does not say which writers each split tests, or which pairs train. Here "
            f"{self.train_references} references of each training writer are paired with as many forgeries as "
            "genuine signatures. Repeated files are used once."
        ]
        if not self.match_published_corpus(dataset):
            notes.append(
                "This is not a whole corpus at its published sizes, so published figures do not apply."
            )
        samples = (sample for writer in dataset.corpus.writers for sample in writer.samples)
        if any(sample.kind == OPPOSITE_HAND and sample.counted for sample in samples):
            notes.append(
                "Opposite-hand signatures count as forgeries, as they do in the published pairs of UTSig."
            )
        return notes

    def match_published_corpus(self, dataset: Dataset) -> str | None:
        name, published = recognise_corpus(dataset.corpus, require_complete=True), Pairs()
        is_published = (
            name in ("CEDAR", *TEST_WRITER_COUNTS)
            and not get_predefined_groups(dataset)
            and self.has_same_skilled_kinds(published, dataset.corpus)
            and published._group_writers(dataset, 1) == self._group_writers(dataset, 1)
            and list(published.list_splits(dataset)) == list(self.list_splits(dataset))
        )
        return name if is_published else None

    def _group_writers(self, dataset: Dataset, shuffle_number: int) -> WriterGroups:
        eligible_writers = [
            index
            for index, writer in enumerate(dataset.writers)
            if writer.count_samples(Label.GENUINE) > 1 and writer.count_samples(Label.FORGERY)
        ]
        name = recognise_corpus(dataset.corpus) or ""
        if self.folds or (name == "CEDAR" and not self.test_writers):
            return partition_writers(dataset, eligible_writers, shuffle_number, self.folds or CEDAR_FOLDS)
        test_count = self.test_writers or TEST_WRITER_COUNTS.get(name, len(eligible_writers) // 2)
        return partition_writers(dataset, eligible_writers, shuffle_number, 1, test_count)


def _iter_test_pairs(dataset: Dataset, writer: int) -> Iterator[Claims]:
    """Genuine samples come first, so the samples after each reference give every genuine pair and every forgery."""
    samples = np.arange(len(dataset.labels[writer]))
    for reference in range(dataset.writers[writer].count_samples(Label.GENUINE)):
        yield dataset.build_claims(writer, samples[reference : reference + 1], samples[reference + 1 :])


@lru_cache(32)
def _build_training_pairs(
    dataset: Dataset, writers: tuple[int, ...], shuffle_number: int, reference_count: int
) -> tuple[Claims, ...]:
    all_claims = []
    for writer in writers:
        labels = dataset.labels[writer]
        coordinates = dataset.seed, shuffle_number, dataset.writers[writer].name
        genuine = shuffle_samples(labels, Label.GENUINE, *coordinates)
        for index in range(min(reference_count, len(genuine) - 1)):
            forgeries = shuffle_samples(labels, Label.FORGERY, *coordinates, index)
            enrolment = Enrolment(genuine[index : index + 1], genuine[index + 1 :], forgeries)
            all_claims.append(build_balanced_claims(dataset, writer, enrolment))
    return tuple(all_claims)
