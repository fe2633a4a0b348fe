"""One classifier, trained on some writers and tested on the others (Swanepoel and Coetzer, sections 4 to 6)."""

import itertools
from collections.abc import Iterator
from functools import lru_cache
from typing import Annotated, Literal

from pydantic import Field

from paraph.shared.errors import InputError
from paraph.shared.records.plan import SplitId
from paraph.workers.protocols.base import AXIS, Claims, Count, Dataset, Split
from paraph.workers.protocols.partitioning import (
    RandomForgeryProtocol,
    WriterGroups,
    build_balanced_claims,
    draw_writer_enrolment,
    find_eligible_writers,
    format_group_sizes,
    get_predefined_groups,
    partition_writers,
    resample_references,
)


class WriterIndependent(RandomForgeryProtocol):
    """Cross-validation over writers, with K random references for each writer (Swanepoel and Coetzer)."""

    kind: Literal["writer-independent"] = "writer-independent"
    folds: Annotated[Count, Field(ge=2)] = 3
    """Groups of writers. Each is tested in turn by a classifier that is trained on the others."""
    repetitions: Count = 10
    """Each draws the folds and the references again."""
    references: Annotated[list[Count], *AXIS]
    """K, the number of references of each writer, or a list of such numbers."""
    train_draws: Annotated[Count, Field(le=100)] = 1
    """The sets of references that each training writer contributes. The paper has one."""

    axes = {"repetitions", "references"}  # noqa: RUF012

    def list_splits(self, dataset: Dataset) -> Iterator[SplitId]:
        predefined_groups = get_predefined_groups(dataset)
        if predefined_groups:
            fold_count = len(predefined_groups) - 1
            for group in filter(None, predefined_groups):
                self._check_group(dataset, group, 1)
        else:
            fold_count = self.folds
            self._check_group(dataset, list(range(len(dataset.writers))), fold_count)
        for repetition, k, fold in itertools.product(
            range(1, self.repetitions + 1), self.references, range(1, fold_count + 1)
        ):
            yield SplitId(repetition=repetition, references=k, fold=fold, key=f"r{repetition}-k{k}-f{fold}")

    def generate_split(self, dataset: Dataset, split_id: SplitId) -> Split:
        """A split with no fold trains on every writer."""
        groups = _build_training_groups(
            dataset, self.folds, split_id.repetition, split_id.references, self.train_draws
        )
        test_group = groups[split_id.fold - 1] if split_id.fold else ()
        first_references = {claims.writer: claims.references for claims in reversed(test_group)}
        testing = [
            dataset.build_claims(writer, first_references[writer]) for writer in sorted(first_references)
        ]
        training = [group for group in groups if group and group is not test_group]
        return Split(training, self.add_random_forgeries(dataset, testing))

    def describe_splits(self, dataset: Dataset) -> Iterator[str]:
        for k in self.references:
            yield f"K = {k}: {format_group_sizes(dataset, _group_writers(dataset, self.folds, 1, k))}"

    def list_notes(self, dataset: Dataset) -> list[str]:
        if get_predefined_groups(dataset) and not dataset.training:
            return ["The corpus's roles and folds divide the writers, so protocol.folds is not used."]
        return []

    def _check_group(self, dataset: Dataset, group: list[int], fold_count: int) -> None:
        """Raise an InputError unless these writers can fill `fold_count` folds at every K."""
        writers = [dataset.writers[index] for index in group]
        corpus = dataset.get_corpus(group[0]) if group else dataset.corpus
        name = corpus.name
        if len(writers) < len(corpus.writers):
            name = f"the role or fold of writer {writers[0].name} in {name}"
        capacities = sorted(writers[index].max_references for index in find_eligible_writers(1, writers))
        if len(capacities) < fold_count:
            raise InputError(
                f"{fold_count} fold(s) need as many writers with two genuine signatures and a forgery, and "
                f"{name} has {len(capacities)}. Lower protocol.folds, or see `paraph check`."
            )
        max_references = capacities[-fold_count]
        if max(self.references) > max_references:
            raise InputError(
                f"protocol.references = {max(self.references)} is impossible on {name}: each fold needs a writer "
                f"with a forgery and more than K genuine signatures. The largest possible K is {max_references}."
            )


def _group_writers(dataset: Dataset, fold_count: int, repetition: int, reference_count: int) -> WriterGroups:
    eligible_writers = find_eligible_writers(reference_count, dataset.writers)
    return partition_writers(dataset, eligible_writers, repetition, fold_count)


@lru_cache(4)
def _build_training_groups(
    dataset: Dataset, fold_count: int, repetition: int, reference_count: int, draw_count: int
) -> list[tuple[Claims, ...]]:
    def iter_claims(writers: list[int]) -> Iterator[Claims]:
        for writer in writers:
            enrolment = draw_writer_enrolment(dataset, writer, reference_count, repetition)
            yield from resample_references(build_balanced_claims(dataset, writer, enrolment), draw_count)

    return [
        tuple(iter_claims(group))
        for group in _group_writers(dataset, fold_count, repetition, reference_count)
    ]
