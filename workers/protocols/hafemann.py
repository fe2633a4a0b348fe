"""Writer-dependent verification with other writers as the negatives: the protocols `hafemann` and `utsig`.

They follow Hafemann, Sabourin and Oliveira (2018), and set-up 1 of Soleimani, Fouladi and Araabi (2017).
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Literal, Self

import numpy as np

from paraph.shared.errors import InputError
from paraph.shared.records.corpus import OPPOSITE_HAND, Label
from paraph.shared.records.plan import SplitId
from paraph.workers.protocols.base import AXIS, Claims, Count, Dataset, SampleId, Split
from paraph.workers.protocols.known_corpora import recognise_corpus
from paraph.workers.protocols.partitioning import (
    Enrolment,
    RandomForgeryProtocol,
    describe_reduced_references,
    draw_writer_enrolment,
    find_eligible_writers,
    get_default_reference_count,
    select_random_forgeries,
)
from paraph.workers.protocols.sampling import draw_permutation

GPDS_TEST_WRITERS = 300
MAX_IMPOSTOR_WRITERS = 721
"""Of one writer's classifier, as in GPDS-160. Without this limit, the work would be quadratic in the writers."""
MIN_REFERENCES_TO_COMPARE = 3
"""In training one reference is questioned, and two more are needed to estimate how references vary."""


class Hafemann(RandomForgeryProtocol):
    """A classifier for each writer, with the writer's references as positives and other writers' as negatives.

    Only references train, so no skilled forgery and no questioned signature of a repetition does.
    """

    kind: Literal["hafemann"] = "hafemann"
    repetitions: Count = 10
    """Each draws the references again."""
    references: Annotated[list[Count], *AXIS] | None = None
    """K, or a list. The default is 12, or two thirds of the median writer's genuine signatures if that is fewer."""
    test_genuine: Count = 10
    """The maximum number of a writer's genuine signatures that are questioned."""
    test_writers: Count | None = None
    """This many writers at the start are tested, and the others supply the negatives. The default is all."""
    compares: bool | None = None
    """Whether the systems compare with references. They then share one classifier among all writers."""

    axes = {"repetitions", "references"}  # noqa: RUF012

    @property
    def has_references(self) -> bool:  # type: ignore[override]
        return bool(self.compares)

    def resolve_compares(self, compares: bool) -> Self:
        return self.model_copy(update={"compares": compares}) if self.compares is None else self

    def list_splits(self, dataset: Dataset) -> Iterator[SplitId]:
        for repetition, k in itertools.product(
            range(1, self.repetitions + 1), self._list_reference_counts(dataset)
        ):
            draw = _draw_references(dataset, repetition, k, self.test_writers)
            if not any(draw.impostor_writers - {writer} for writer in draw.test_writers):
                raise InputError(
                    f"{self.kind} needs a writer with a forgery and more than {k} genuine signatures, and another "
                    f"writer to supply negatives. {dataset.corpus.name} does not have them. Lower "
                    "protocol.references, or see `paraph check`."
                )
            if self.compares and k < MIN_REFERENCES_TO_COMPARE:
                raise InputError(
                    f"Under {self.kind}, a system with a matcher learns from comparing references with each other, "
                    f"so it needs {MIN_REFERENCES_TO_COMPARE} and has {k}. Raise protocol.references, or use "
                    "--protocol pairs."
                )
            key = f"r{repetition}-k{k}"
            if self.compares:
                yield SplitId(repetition=repetition, references=k, key=key)
            else:
                for writer in sorted(draw.test_writers):
                    yield SplitId(repetition=repetition, references=k, writer=writer, key=f"{key}-w{writer}")

    def generate_split(self, dataset: Dataset, split_id: SplitId) -> Split:
        assert split_id.references
        draw = _draw_references(dataset, split_id.repetition, split_id.references, self.test_writers)
        if split_id.writer is None:
            writers = sorted(draw.test_writers)
            training = tuple(
                claims for writer in writers for claims in draw.iter_leave_one_out_claims(writer)
            )
        else:
            writers = [split_id.writer]
            training = (draw.build_classifier_claims(split_id.writer),)
        return Split([training], [self._build_test_claims(draw, writer) for writer in writers])

    def list_random_forgeries(self, dataset: Dataset, writer: int) -> list[SampleId]:
        if not self.compares:
            return []
        draws = tuple(
            _draw_references(dataset, repetition, k, self.test_writers)
            for repetition in range(1, self.repetitions + 1)
            for k in self._list_reference_counts(dataset)
        )
        return _collect_random_forgeries(draws, writer, self.random_forgeries or 0)

    def describe_splits(self, dataset: Dataset) -> Iterator[str]:
        for k in self._list_reference_counts(dataset):
            draw = _draw_references(dataset, 1, k, self.test_writers)
            yield (
                f"K = {k}: {len(draw.test_writers)} writers are tested on up to {self.test_genuine} genuine "
                f"signatures and every forgery, and {len(draw.impostor_writers)} supply negatives; "
                f"{dataset.describe_unused_writers(len(draw.impostor_writers | draw.test_writers))}"
            )

    def list_notes(self, dataset: Dataset) -> list[str]:
        notes = [
            "The protocol trains a classifier for each writer. These systems compare signatures with references, so "
            "one classifier serves all writers. It learns to tell each reference from another writer's, by comparing "
            "both with the remaining references."
            if self.compares
            else "Each writer's classifier is the system's own, with its own parameters.",
            "No skilled forgery trains the classifier or sets its threshold, so expect a high FARG. Compare EERs.",
        ]
        if not self.references:
            notes += describe_reduced_references(dataset)
        draw = _draw_references(dataset, 1, self._list_reference_counts(dataset)[0], self.test_writers)
        if not self.compares and len(draw.impostor_writers) > MAX_IMPOSTOR_WRITERS:
            notes.append(
                f"Each classifier's negatives come from {MAX_IMPOSTOR_WRITERS} writers, drawn at random."
            )
        return notes

    def match_published_corpus(self, dataset: Dataset) -> str | None:
        if not self._has_published_settings(dataset):
            return None
        name = recognise_corpus(dataset.corpus, require_complete=True)
        test_count = self.test_writers or GPDS_TEST_WRITERS
        if name == "GPDS" and test_count in (160, 300):
            return f"GPDS-{test_count}"
        return name if name in ("CEDAR", "MCYT") and not self.test_writers else None

    def _has_published_settings(self, dataset: Dataset) -> bool:
        published = type(self)()
        return (
            (self.repetitions, self.test_genuine) == (published.repetitions, published.test_genuine)
            and self._list_reference_counts(dataset) == published._list_reference_counts(dataset)
            and self.has_same_skilled_kinds(published, dataset.corpus)
            and not dataset.training
            and not any(writer.is_training_only or writer.reference_indices for writer in dataset.writers)
        )

    def _list_reference_counts(self, dataset: Dataset) -> list[int]:
        return self.references or [get_default_reference_count(dataset)]

    def _build_test_claims(self, draw: "_ReferenceDraw", writer: int) -> Claims:
        references, genuine, _ = draw.enrolments[writer]
        non_genuine = np.flatnonzero(draw.dataset.labels[writer] != Label.GENUINE)
        questioned = np.concatenate([np.sort(genuine[: self.test_genuine]), non_genuine])
        claims = draw.dataset.build_claims(writer, references if self.compares else (), questioned)
        return claims.add_random_forgeries(draw.select_test_forgeries(writer, self.random_forgeries or 0))


class Utsig(Hafemann):
    """Set-up 1 of UTSig's authors: `hafemann`, with all 15 remaining genuine signatures of a writer questioned."""

    kind: Literal["utsig"] = "utsig"  # type: ignore[assignment]
    test_genuine: Count = 15
    """The maximum number of a writer's genuine signatures that are questioned."""

    def list_notes(self, dataset: Dataset) -> list[str]:
        return [
            *super().list_notes(dataset),
            "The test signatures, the number of negatives and the ten repetitions of this protocol are not confirmed. "
            "Its authors may also count opposite-hand signatures as forgeries, which --skilled can do.",
        ]

    def match_published_corpus(self, dataset: Dataset) -> str | None:
        is_published = (
            recognise_corpus(dataset.corpus, require_complete=True) == "UTSig"
            and not self.test_writers
            and OPPOSITE_HAND in dataset.corpus.kinds
            and self._has_published_settings(dataset)
        )
        return "UTSig" if is_published else None


@dataclass(frozen=True, eq=False)
class _ReferenceDraw:
    """The references of all writers, for one repetition and one K."""

    dataset: Dataset
    enrolments: list[Enrolment]
    test_writers: set[int]
    impostor_writers: set[int]
    """The writers whose references are the negatives."""
    shuffled_impostors: list[int]

    def build_classifier_claims(self, writer: int) -> Claims:
        """Return the training claims of one writer's classifier."""
        impostors = (impostor for impostor in self.shuffled_impostors if impostor != writer)
        negatives = [
            (impostor, sample)
            for impostor in sorted(itertools.islice(impostors, MAX_IMPOSTOR_WRITERS))
            for sample in self.enrolments[impostor].references.tolist()
        ]
        claims = self.dataset.build_claims(writer, questioned=self.enrolments[writer].references)
        return claims.add_random_forgeries(negatives)

    def iter_leave_one_out_claims(self, writer: int) -> Iterator[Claims]:
        """Yield training claims that compare each reference, and one negative, with the remaining references."""
        references, negatives = self.enrolments[writer].references, self.select_negatives(writer)
        for index in range(len(references)):
            claims = self.dataset.build_claims(
                writer, np.delete(references, index), references[index : index + 1]
            )
            yield claims.add_random_forgeries(negatives[index : index + 1])

    def select_negatives(self, writer: int) -> list[SampleId]:
        """Return one reference of an impostor for each of the writer's references."""

        def is_impostor_reference(owner: int, sample: int) -> bool:
            return owner in self.impostor_writers and sample in self.enrolments[owner].references

        count = len(self.enrolments[writer].references)
        return select_random_forgeries(self.dataset, writer, count, is_impostor_reference)

    def select_test_forgeries(self, writer: int, count: int) -> list[SampleId]:
        """Return up to `count` genuine signatures of other test writers that are not references."""

        def is_test_sample(owner: int, sample: int) -> bool:
            return owner in self.test_writers and sample in self.enrolments[owner].genuine

        return select_random_forgeries(
            self.dataset, writer, min(count, len(self.test_writers) - 1), is_test_sample
        )


@lru_cache(256)
def _draw_references(
    dataset: Dataset, repetition: int, reference_count: int, test_count: int | None
) -> _ReferenceDraw:
    writers, corpus_size = dataset.writers, len(dataset.corpus.writers)
    if test_count is None:
        test_count = GPDS_TEST_WRITERS if recognise_corpus(dataset.corpus) == "GPDS" else corpus_size
    all_writers = set(dataset.writers_with_genuine.tolist())
    development_writers = {
        index
        for index in all_writers
        if index >= min(corpus_size, test_count) or writers[index].is_training_only
    }
    impostor_writers = development_writers or all_writers
    order = draw_permutation(len(writers), dataset.seed, repetition, "suppliers").tolist()
    return _ReferenceDraw(
        dataset,
        enrolments=[
            draw_writer_enrolment(dataset, index, reference_count, repetition)
            for index in range(len(writers))
        ],
        test_writers=set(find_eligible_writers(reference_count, writers)) - development_writers,
        impostor_writers=impostor_writers,
        shuffled_impostors=[index for index in order if index in impostor_writers],
    )


@lru_cache(2**15)
def _collect_random_forgeries(
    draws: tuple[_ReferenceDraw, ...], writer: int, test_count: int
) -> list[SampleId]:
    sample_ids: set[SampleId] = set()
    for draw in draws:
        if writer in draw.test_writers:
            sample_ids.update(draw.select_negatives(writer), draw.select_test_forgeries(writer, test_count))
    return sorted(sample_ids)
