"""The base classes of protocols, and the dataset, claims and splits that they take and return."""

import reprlib
from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field

from paraph.shared.errors import InputError, suggest_choice
from paraph.shared.records.base import Array
from paraph.shared.records.corpus import (
    OTHER_KINDS,
    SIMPLE,
    SKILLED,
    Corpus,
    Label,
    Sample,
    SampleRole,
    Writer,
    normalise_kind,
)
from paraph.shared.records.pipeline import ComponentSpec
from paraph.shared.records.plan import SplitId
from paraph.workers.components import Component

Count = Annotated[int, Field(ge=1, le=10_000)]

SampleId = tuple[int, int]
"""The index of a writer in the dataset, and an index into that writer's samples."""


def _check_distinct(values: list[Any]) -> list[Any]:
    names = [getattr(value, "name", value) for value in values]
    if not names or len(set(names)) < len(names):
        raise ValueError("List at least one value, and each only once.")
    return values


AXIS = (
    BeforeValidator(lambda value: value if isinstance(value, list) else [value]),
    AfterValidator(_check_distinct),
)
"""Annotates a field that takes one value or a list of distinct values."""


@dataclass(frozen=True, eq=False)
class Claims:
    """Q questioned signatures that claim to be one writer's, and that share the same K references."""

    writer: int
    references: Array
    """(K,) indices into the writer's samples. It is empty if the writer has a classifier instead of references."""
    owner: Array
    """(Q,) the writer among whose samples each questioned signature is. It differs only for a random forgery."""
    sample: Array
    """(Q,) each questioned signature's index into its owner's samples."""
    label: Array
    """(Q,) values of `Label`."""

    def add_random_forgeries(self, sample_ids: Sequence[SampleId]) -> Self:
        """Return a copy that also questions these samples of other writers, each given as (writer, sample)."""
        if not len(sample_ids):
            return self
        owners, samples = np.array(sample_ids).T
        labels = np.full(len(owners), Label.RANDOM, np.uint8)
        return type(self)(
            self.writer,
            self.references,
            np.append(self.owner, owners),
            np.append(self.sample, samples),
            np.append(self.label, labels),
        )

    def select_questioned(self, mask: Array) -> Self:
        """Keep the questioned signatures in `mask` (Q,). A full mask returns `self`, whose vectors may be cached."""
        if mask.all():
            return self
        return replace(self, owner=self.owner[mask], sample=self.sample[mask], label=self.label[mask])

    def list_questioned(self) -> list[SampleId]:
        """Return each questioned signature as (writer, sample)."""
        return list(zip(self.owner.tolist(), self.sample.tolist(), strict=True))


@dataclass(frozen=True, eq=False)
class Dataset:
    """The writers that a protocol draws from. A writer is an index into `writers`."""

    corpus: Corpus
    training: Corpus | None
    """A second corpus that supplies all the training writers."""
    seed: int
    """The experiment's seed, from which a protocol derives every random choice."""

    @cached_property
    def writers(self) -> tuple[Writer, ...]:
        """The writers of `corpus`, and then those of `training`."""
        return self.corpus.writers + (self.training.writers if self.training else ())

    @cached_property
    def labels(self) -> list[Array]:
        """For each writer, the `Label` of each sample."""
        return [np.array([sample.label for sample in writer.samples], np.uint8) for writer in self.writers]

    @cached_property
    def writers_with_genuine(self) -> Array:
        """The indices of the writers who have a genuine signature."""
        return np.flatnonzero([writer.count_samples(Label.GENUINE) for writer in self.writers])

    @cached_property
    def max_genuine_count(self) -> int:
        return max(writer.count_samples(Label.GENUINE) for writer in self.writers)

    def get_corpus(self, writer: int) -> Corpus:
        """Return the corpus that a writer belongs to."""
        return self.training if self.training and writer >= len(self.corpus.writers) else self.corpus

    def describe_unused_writers(self, used_count: int) -> str:
        """Return a phrase such as "37 left out", which also counts the writers that the user did not select."""
        corpora = list(filter(None, (self.corpus, self.training)))
        count = len(self.writers) - used_count + sum(corpus.omitted_writer_count for corpus in corpora)
        is_total_unknown = any(corpus.unchosen and not corpus.total_writer_count for corpus in corpora)
        return f"{count:,} of the selected writers left out" if is_total_unknown else f"{count:,} left out"

    def list_genuine(self, writer: int) -> Array:
        """Return the indices of a writer's genuine signatures, in the natural order of their paths."""
        return np.flatnonzero(self.labels[writer] == Label.GENUINE)

    def list_forgeries(self, writer: int) -> Array:
        """Return the indices of a writer's forgeries that count as skilled, in the natural order of their paths."""
        return np.flatnonzero(self.labels[writer] == Label.FORGERY)

    def build_claims(
        self,
        writer: int,
        references: Sequence[int] | Array = (),
        questioned: Sequence[int] | Array | None = None,
    ) -> Claims:
        """Return the claims that compare some of a writer's samples with that writer's references.

        Parameters
        ----------
        writer : an index into `writers`.
        references : indices of the writer's genuine samples.
        questioned : indices of the writer's samples. By default it is all that are neither in `references` nor
            marked as references by the corpus.
        """
        try:
            references = _as_indices(references)
            if questioned is None:
                samples = self.writers[writer].samples
                is_questioned = np.array([sample.role is not SampleRole.REFERENCE for sample in samples])
                is_questioned[references] = False
                questioned = is_questioned.nonzero()[0]
            questioned = _as_indices(questioned)
            labels = self.labels[writer][questioned]
        except (IndexError, TypeError) as error:
            raise InputError(
                f"build_claims(writer={reprlib.repr(writer)}): {error}. writer must be an index into dataset.writers, "
                "and references and questioned must be lists of indices into that writer's samples."
            ) from None
        return Claims(writer, references, np.full(len(questioned), writer), questioned, labels)


def _as_indices(indices: Sequence[int] | Array) -> Array:
    """numpy gives an empty sequence the dtype float. Other dtypes are not cast, since that would hide a mistake."""
    return np.asarray(indices) if len(indices) else np.empty(0, int)


@dataclass(frozen=True)
class Fold:
    """What `Protocol.generate_folds` yields: the claims that train one classifier, and those that test it."""

    training: Iterable[Claims]
    testing: Iterable[Claims]
    repetition: int = 1
    """From 1. The scores of a repetition's folds are pooled, and its rates are averaged over repetitions."""
    setting: str | None = None
    """The column of the tables that the fold belongs to. By default it is K, the most references of a test claim."""


@dataclass(frozen=True)
class Split:
    """The claims of a fold, in the form that trials use."""

    training: list[tuple[Claims, ...]]
    """In groups, whose vectors are computed once for all the splits that share them. Genuine samples come first."""
    testing: list[Claims]

    def list_training_claims(self) -> list[Claims]:
        """Return the training claims of all groups."""
        return [claims for group in self.training for claims in group]

    def select_training_samples(self, dataset: Dataset) -> dict[int, list[int]]:
        """Return, by writer, the indices of the samples that a trainable component may learn from.

        These are the samples in the training claims. A training writer who has no part in testing also contributes
        all other genuine signatures and, if any skilled forgery is in a training claim, all skilled forgeries.
        """
        training_claims = self.list_training_claims()
        test_writers = {
            writer for claims in self.testing for writer in {claims.writer, *claims.owner.tolist()}
        }
        untested_writers = {claims.writer for claims in training_claims} - test_writers
        labels = [Label.GENUINE]
        if any(Label.FORGERY in claims.label for claims in training_claims):
            labels.append(Label.FORGERY)
        samples_by_writer: dict[int, set[int]] = {}
        for claims in training_claims:
            samples_by_writer.setdefault(claims.writer, set()).update(claims.references.tolist())
            for owner, sample in claims.list_questioned():
                samples_by_writer.setdefault(owner, set()).add(sample)
        for writer in untested_writers:
            samples_by_writer[writer] = set(np.flatnonzero(np.isin(dataset.labels[writer], labels)).tolist())
        return {writer: sorted(samples_by_writer[writer]) for writer in sorted(samples_by_writer)}

    def find_leaked_samples(self) -> set[SampleId]:
        """Return the samples that a test claim questions and that a training claim uses in any way."""
        training_claims = self.list_training_claims()
        references = {
            (claims.writer, index) for claims in training_claims for index in claims.references.tolist()
        }
        return (collect_questioned(training_claims) | references) & collect_questioned(self.testing)

    def find_shared_writers(self) -> set[int]:
        """Return the tested writers who have any sample in a training claim."""
        training_claims = self.list_training_claims()
        training_writers = {
            writer for claims in training_claims for writer in {claims.writer, *claims.owner.tolist()}
        }
        return training_writers & {claims.writer for claims in self.testing}


def collect_questioned(all_claims: Iterable[Claims]) -> set[SampleId]:
    """Return the samples that any of the claims question."""
    return {sample_id for claims in all_claims for sample_id in claims.list_questioned()}


def has_both_classes(all_claims: Iterable[Claims]) -> bool:
    """Return whether the claims question both a genuine signature and one that is not genuine."""
    return len({label == Label.GENUINE for claims in all_claims for label in set(claims.label.tolist())}) == 2


class Protocol(Component):
    """Divides a dataset into the claims that train a system and the claims that test it.

    A subclass declares its parameters as fields, and implements `generate_folds`. That runs once, when a run is
    planned. The run stores the claims, so neither workers nor reports need the class.
    """

    skilled: Annotated[list[Annotated[str, AfterValidator(normalise_kind)]], *AXIS] | None = None
    """The kinds of forgery that count in training and in the main error rates. By default the corpus decides."""

    takes_best_reference: ClassVar[bool] = False
    """Whether each reference is compared separately, and a signature gets the highest of those scores."""
    has_references: ClassVar[bool] = True
    """If false, claims have no references, and each fold trains and tests the classifier of one writer."""
    shares_writers: ClassVar[bool] = False
    """Whether a fold with references may train on samples of the writers that it tests. Reports then say so."""

    @abstractmethod
    def generate_folds(self, dataset: Dataset) -> Iterable[Fold]:
        """Yield each fold's training claims and test claims. Derive any random choice from `dataset.seed`."""


class IndexedProtocol(Protocol):
    """A protocol that a plan can hold: it lists its splits, and any process can generate any one of them."""

    kind: str

    axes: ClassVar[set[str]]
    """The fields that do not affect the claims of a split with a given key. A change to them keeps stored results."""

    @property
    def components(self) -> list[ComponentSpec]:
        """The plug-ins that are needed to apply this protocol to another dataset."""
        return []

    @abstractmethod
    def list_splits(self, dataset: Dataset) -> Iterator[SplitId]:
        """Yield the identifier of each split, or raise an InputError if the dataset cannot supply any."""

    @abstractmethod
    def generate_split(self, dataset: Dataset, split_id: SplitId) -> Split:
        """Return the claims of one split. They depend on nothing but the fields and the arguments."""

    @abstractmethod
    def describe_splits(self, dataset: Dataset) -> Iterator[str]:
        """Yield, for each K or setting, a sentence on how the writers and their signatures are divided."""

    def generate_folds(self, dataset: Dataset) -> Iterator[Fold]:
        for split_id in self.list_splits(dataset):
            split = self.generate_split(dataset, split_id)
            yield Fold(split.list_training_claims(), split.testing, split_id.repetition, split_id.setting)

    def list_notes(self, dataset: Dataset) -> list[str]:
        """Return a sentence for each part of the protocol that is approximated, or that the corpus cannot supply."""
        return []

    def match_published_corpus(self, dataset: Dataset) -> str | None:
        """Return the name of the known corpus, if all of it is run with the published sizes and kinds."""
        return None

    def list_random_forgeries(self, dataset: Dataset, writer: int) -> list[SampleId]:
        """Return the samples of other writers that any split compares with this writer's references."""
        return []

    def relabel_corpus(self, corpus: Corpus) -> Corpus:
        """Return the corpus with this protocol's kinds of skilled forgery. It need not be identified yet."""
        skilled_kinds = self.get_skilled_kinds(corpus)
        if not skilled_kinds or not corpus.writers:
            return corpus
        missing_kinds = set(skilled_kinds) - corpus.kinds
        if corpus.kinds.intersection(skilled_kinds):
            # One list may serve several corpora, so a standard kind need not occur in each.
            missing_kinds -= {SKILLED, *OTHER_KINDS}
        if missing_kinds and self.skilled:
            kind = min(missing_kinds)
            hint = suggest_choice(kind, corpus.kinds) if corpus.kinds else "It has only genuine signatures."
            raise InputError(f"--skilled: {corpus.name} has no forgery of the kind {kind!r}. {hint}")
        return _mark_skilled_forgeries(corpus, skilled_kinds)

    def get_skilled_kinds(self, corpus: Corpus) -> list[str] | None:
        """Return the kinds that count as skilled forgeries, or None if the corpus decides."""
        return self.skilled

    def has_same_skilled_kinds(self, protocol: "IndexedProtocol", corpus: Corpus) -> bool:
        """Return whether both protocols count the same signatures of the corpus as skilled forgeries."""
        first_kinds, second_kinds = (
            corpus.kinds.intersection(candidate.get_skilled_kinds(corpus) or [SKILLED, SIMPLE])
            for candidate in (self, protocol)
        )
        return first_kinds == second_kinds

    def resolve_compares(self, compares: bool) -> Self:
        """Fill in the defaults that depend on whether any system names a matcher or a normalisation."""
        return self

    def resolve_random_forgeries(self, sees_grey: bool) -> Self:
        """Fill in the defaults that depend on whether any system sees more than the mask."""
        return self


def _mark_skilled_forgeries(corpus: Corpus, skilled_kinds: Collection[str]) -> Corpus:
    def mark_sample(sample: Sample) -> Sample:
        is_skilled = sample.kind in skilled_kinds
        if sample.label is Label.GENUINE or sample.counted == is_skilled:
            return sample
        return replace(sample, counted=is_skilled)

    writers = [
        Writer(name=writer.name, samples=tuple(map(mark_sample, writer.samples))) for writer in corpus.writers
    ]
    return corpus.replace_fields(writers=tuple(writers))
