"""The protocol of a user's file of claims: its stored form, and the matching of its names with a dataset."""

import base64
import json
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from statistics import mode
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from paraph.shared.errors import InputError
from paraph.shared.records.base import Record
from paraph.shared.records.corpus import Corpus, Label
from paraph.shared.records.plan import SplitId
from paraph.workers.protocols.base import (
    Claims,
    Dataset,
    IndexedProtocol,
    SampleId,
    Split,
    collect_questioned,
    has_both_classes,
)
from paraph.workers.protocols.file_names import FileNameIndex, list_file_names
from paraph.workers.protocols.partitioning import (
    build_balanced_claims,
    draw_enrolment,
    find_eligible_writers,
    partition_writers,
)

FALLBACK_FOLDS = 3
MIN_TRAINING_WRITERS = 10
SHARED_WRITERS_NOTE = (
    "Some writers are in both training and testing, so the figures do not hold for new writers."
)

_GENUINE, _RANDOM, _OTHER = map(int, (Label.GENUINE, Label.RANDOM, Label.OTHER))
_LABELS_BY_NAME = {str(label): int(label) for label in Label}


def pack_json(value: object) -> str:
    """Return a JSON value as compressed text, in which form a plan stores claims."""
    return base64.b64encode(zlib.compress(json.dumps(value, separators=(",", ":")).encode())).decode()


def unpack_json(packed: str) -> Any:
    """Return the value that `pack_json` was given."""
    return json.loads(zlib.decompress(base64.b64decode(packed)))


class ClaimBlock(NamedTuple):
    """Rows that differ only in the questioned signature. Numbers are indices into `ListedClaims.words`."""

    group: int | None
    """The training group, or None for test claims."""
    writer: int
    references: list[int]
    questioned: list[int]
    labels: list[int]


class ListedSplit(Record):
    """The rows of one split."""

    split: SplitId
    trains: bool
    """Whether the file has training rows for it."""
    packed: str

    @classmethod
    def from_blocks(cls, split_id: SplitId, blocks: Sequence[ClaimBlock]) -> Self:
        trains = any(block.group is not None for block in blocks)
        return cls(split=split_id, trains=trains, packed=pack_json(blocks))

    def unpack_blocks(self) -> list[ClaimBlock]:
        return [ClaimBlock(*block) for block in unpack_json(self.packed)]


class ListedClaims(IndexedProtocol):
    """The claims that a CSV file lists."""

    kind: Literal["claims"] = "claims"
    file: str
    """The CSV file, relative to the experiment file."""
    words: tuple[str, ...]
    """Every name of a file or a writer, and every label. The first is empty."""
    listed: tuple[ListedSplit, ...]
    compares: bool
    best_reference: bool = False
    forged_kinds: tuple[str, ...] = ()
    """The kinds of the signatures that the file labels as forgeries, if it gives kinds."""
    drops_repeated_rows: bool = False
    """Whether a test row that repeats another counts once. Plans of earlier versions counted it again."""

    axes = {"file"}  # noqa: RUF012

    @property
    def has_references(self) -> bool:  # type: ignore[override]
        return self.compares

    @property
    def takes_best_reference(self) -> bool:  # type: ignore[override]
        return self.best_reference

    def get_skilled_kinds(self, corpus: Corpus) -> list[str] | None:
        return self.skilled or sorted(corpus.kinds.intersection(self.forged_kinds)) or None

    def list_splits(self, dataset: Dataset) -> Iterator[SplitId]:
        try:
            matched = self._match_dataset(dataset)
            if not matched.splits:
                raise InputError(
                    "none of its test claims is left. Choose other writers, or exclude fewer files."
                )
            for split_id, _ in matched.splits.values():
                matched.check_split(split_id, self.generate_split(dataset, split_id))
        except InputError as error:
            raise InputError(f"{self.file}: {error}") from None
        return (split_id for split_id, _ in matched.splits.values())

    def generate_split(self, dataset: Dataset, split_id: SplitId) -> Split:
        _, split = self._match_dataset(dataset).splits[split_id.key]
        if split.training:
            return split
        return Split([_draw_training_claims(dataset, split_id.repetition, split.testing)], split.testing)

    def list_random_forgeries(self, dataset: Dataset, writer: int) -> list[SampleId]:
        return self._match_dataset(dataset).random_forgeries.get(writer, []) if self.compares else []

    def describe_splits(self, dataset: Dataset) -> Iterator[str]:
        splits = self._match_dataset(dataset).splits.values()
        claim_count = sum(len(claims.label) for _, split in splits for claims in split.testing)
        yield f"{self.file}: {claim_count:,} test claims in {len(splits):,} split(s)"

    def list_notes(self, dataset: Dataset) -> list[str]:
        matched = self._match_dataset(dataset)
        notes = []
        if matched.dropped_count or matched.shortened_count:
            notes.append(
                f"{matched.dropped_count:,} of its claims are left out, and {matched.shortened_count:,} have fewer "
                "references, because they name a file that is repeated, unreadable or not chosen."
            )
        if matched.repeated_test_count:
            notes.append(
                f"{matched.repeated_test_count:,} of its test rows repeat an earlier claim of their split, and "
                + ("are left out." if self.drops_repeated_rows else "count again.")
            )
        if matched.repeated_training_count:
            notes.append(
                f"{matched.repeated_training_count:,} of its training rows repeat an earlier claim of their split, "
                "which gives that claim more weight."
            )
        if matched.uncounted_count:
            notes.append(
                f"{matched.uncounted_count:,} of its training claims are left out, because their kind does not count "
                "as skilled."
            )
        if not all(listed_split.trains for listed_split in self.listed):
            notes.append(
                "Where it lists no training claims, they are drawn from the writers that the split does not test."
            )
        if matched.is_cross_validated:
            notes.append(
                f"It leaves too few writers to train on, so its own are divided into up to {FALLBACK_FOLDS} folds."
            )
        if self.compares and any(split.find_shared_writers() for _, split in matched.splits.values()):
            notes.append(SHARED_WRITERS_NOTE)
        return [f"{self.file}: {note}" for note in notes]

    def _match_dataset(self, dataset: Dataset) -> "_MatchedClaims":
        if dataset not in self._matches:
            self._matches[dataset] = _MatchedClaims(dataset, self)
        return self._matches[dataset]

    @cached_property
    def _matches(self) -> "dict[Dataset, _MatchedClaims]":
        return {}


class _MatchedClaims:
    """The rows of a file of claims, resolved to the samples of a dataset.

    The corpus decides what is genuine. Unless the protocol has `skilled`, a row's label decides whether a forgery
    counts as skilled.
    """

    def __init__(self, dataset: Dataset, protocol: ListedClaims) -> None:
        self._dataset, self._words, self._use_labels = dataset, protocol.words, not protocol.skilled
        self._drops_repeated_rows = protocol.drops_repeated_rows
        self._names = list_file_names(dataset)
        self._labels = [labels.tolist() for labels in dataset.labels]
        name_index = FileNameIndex(dataset)
        self._find_sample = cache(lambda word_index: name_index.find_sample(protocol.words[word_index]))
        self._means_genuine = {name: label == _GENUINE for name, label in _LABELS_BY_NAME.items()}
        self._random_forgeries: dict[int, set[SampleId]] = defaultdict(set)
        self.dropped_count = self.shortened_count = self.uncounted_count = 0
        self.repeated_test_count = self.repeated_training_count = 0
        self.is_cross_validated = False
        self.splits = {
            split_id.key: (split_id, split)
            for listed_split in protocol.listed
            for split_id, split in self._build_splits(listed_split)
        }
        self.random_forgeries = {writer: sorted(ids) for writer, ids in self._random_forgeries.items()}

    def check_split(self, split_id: SplitId, split: Split) -> None:
        """Raise an InputError if a questioned test signature also trains, or if training lacks a class."""
        location = ", ".join(
            f"{name} {value}" for name, value in split_id if value and name not in ("key", "writer")
        )
        leaked_samples = split.find_leaked_samples()
        if leaked_samples:
            owner, sample = min(leaked_samples)
            raise InputError(
                f"{self._names[owner][sample]} is questioned in testing and also trains ({location}), which would "
                f"make the result look better than it is. Take all {len(leaked_samples):,} such file(s) out of the "
                "training rows."
            )
        if not has_both_classes(split.list_training_claims()):
            raise InputError(
                f"training needs genuine signatures and forgeries, and lacks one of them ({location}). Add rows with "
                "the role train, leave some writers out of the test rows, or give --train-corpus."
            )
        for claims in split.testing:
            if claims.writer >= len(self._dataset.corpus.writers):
                name = self._names[claims.owner[0]][claims.sample[0]]
                raise InputError(
                    f"the test claim of {name} is for a writer of the training corpus. Remove it."
                )

    def _build_splits(self, listed_split: ListedSplit) -> list[tuple[SplitId, Split]]:
        """Return no split if no test claim is left, several if it must be cross-validated, and otherwise one."""
        claims_by_group: dict[int | None, list[Claims]] = defaultdict(list)
        earlier_samples: dict[object, set[SampleId]] = defaultdict(set)
        for block in listed_split.unpack_blocks():
            claims = self._build_claims(block)
            if claims:
                is_test = block.group is None
                key = is_test, claims.writer, frozenset(claims.references.tolist())
                claims = self._handle_repeats(claims, earlier_samples[key], is_test)
            if claims:
                claims_by_group[block.group].append(claims)
        split_id, testing = listed_split.split, claims_by_group.pop(None, [])
        if not testing:
            return []
        if not len(testing[0].references):
            split_id = split_id.model_copy(update={"writer": testing[0].writer})
        if listed_split.trains:
            # If all training claims were dropped, the empty group keeps `generate_split` from drawing others.
            return [(split_id, Split(list(map(tuple, claims_by_group.values())) or [()], testing))]
        if split_id.fold or not _needs_cross_validation(self._dataset, testing):
            return [(split_id, Split([], testing))]
        self.is_cross_validated = True
        return list(_iter_writer_folds(self._dataset, split_id, testing))

    def _build_claims(self, block: ClaimBlock) -> Claims | None:
        references = list(filter(None, map(self._find_sample, block.references)))
        sample_ids = map(self._find_sample, block.questioned)
        questioned = [
            (sample_id, word) for sample_id, word in zip(sample_ids, block.labels, strict=True) if sample_id
        ]
        writer = self._find_writer(block, references)
        if writer is None:
            self.dropped_count += len(block.questioned)
            return None
        self.dropped_count += len(block.questioned) - len(questioned)
        if len(references) < len(block.references):
            self.shortened_count += len(questioned)
        for owner, sample in set(references).intersection(sample_id for sample_id, _ in questioned):
            raise InputError(f"{self._names[owner][sample]} is questioned against itself. Remove that row.")

        rows = [
            (*sample_id, self._resolve_label(writer, *sample_id, self._words[word]))
            for sample_id, word in questioned
        ]
        if block.group is not None:
            rows = sorted((row for row in rows if row[2] != _OTHER), key=lambda row: row[2] != _GENUINE)
            self.uncounted_count += len(questioned) - len(rows)
        if not rows:
            return None
        self._random_forgeries[writer].update((owner, sample) for owner, sample, _ in rows if owner != writer)
        owners, samples, labels = np.array(rows, np.int32).T
        reference_indices = np.array([sample for _, sample in references], int)
        return Claims(writer, reference_indices, owners, samples, labels.astype(np.uint8))

    def _handle_repeats(self, claims: Claims, earlier_samples: set[SampleId], is_test: bool) -> Claims | None:
        """Count the samples that were already questioned against these references, and drop them from a test.

        Training keeps them, because a protocol may draw a claim twice and its exported file must give the same scores.
        """
        is_new = np.empty(len(claims.sample), bool)
        for index, sample_id in enumerate(claims.list_questioned()):
            is_new[index] = sample_id not in earlier_samples
            earlier_samples.add(sample_id)
        repeat_count = int(np.count_nonzero(~is_new))
        if not is_test:
            self.repeated_training_count += repeat_count
            return claims
        self.repeated_test_count += repeat_count
        if not self._drops_repeated_rows:
            return claims
        return claims.select_questioned(is_new) if is_new.any() else None

    def _find_writer(self, block: ClaimBlock, references: list[SampleId]) -> int | None:
        """Return the claimed writer, or None if the run uses none of the references, or not this writer."""
        if not block.references:
            writer_name = self._words[block.writer]
            for index, writer in enumerate(self._dataset.writers):
                if writer.name == writer_name:
                    return index
            if not self._dataset.corpus.unchosen:
                raise InputError(f"the corpus has no writer {writer_name!r}. See `paraph check`.")
            return None
        for owner, sample in references:
            name = self._names[owner][sample]
            if self._labels[owner][sample] != _GENUINE:
                raise InputError(f"the reference {name} is not a genuine signature. Are two columns swapped?")
            if owner != references[0][0] or references.count((owner, sample)) > 1:
                raise InputError(
                    f"the references beside {name} must be different files of one writer. Fix that row."
                )
        return references[0][0] if references else None

    def _resolve_label(self, writer: int, owner: int, sample: int, word: str) -> int:
        """Files use 0 and 1 with either meaning, so any word is accepted that always denotes the same class."""
        label: int = self._labels[owner][sample] if owner == writer else _RANDOM
        is_genuine = label == _GENUINE
        if word and self._means_genuine.setdefault(word, is_genuine) != is_genuine:
            raise InputError(
                f"{self._names[owner][sample]} has the label {word!r}, which stands for a "
                f"{'forgery' if is_genuine else 'genuine signature'}, and the corpus says that it is "
                f"{'' if is_genuine else 'not '}a genuine signature of writer {self._dataset.writers[writer].name}. "
                "Fix the label, or the corpus."
            )
        if self._use_labels and word in ("forgery", "other") and label not in (_GENUINE, _RANDOM):
            return _LABELS_BY_NAME[word]
        return label


def _list_untested_writers(dataset: Dataset, testing: list[Claims]) -> list[int]:
    """Return the writers who can train. If there is a training corpus, all of them come from it."""
    first_writer = len(dataset.corpus.writers) if dataset.training else 0
    test_writers = {claims.writer for claims in testing}
    return [
        writer
        for writer in find_eligible_writers(1, dataset.writers)
        if writer >= first_writer and writer not in test_writers
    ]


def _needs_cross_validation(dataset: Dataset, testing: list[Claims]) -> bool:
    """Return whether the test claims leave too few writers to train on."""
    test_count = len({claims.writer for claims in testing})
    if dataset.training or test_count == 1:
        return False
    return len(_list_untested_writers(dataset, testing)) < min(test_count, MIN_TRAINING_WRITERS)


def _iter_writer_folds(
    dataset: Dataset, split_id: SplitId, testing: list[Claims]
) -> Iterator[tuple[SplitId, Split]]:
    groups = partition_writers(
        dataset, {claims.writer for claims in testing}, split_id.repetition, FALLBACK_FOLDS
    )
    for fold, group in enumerate(filter(None, groups), 1):
        fold_id = split_id.model_copy(update={"fold": fold, "key": f"{split_id.key}-f{fold}"})
        yield fold_id, Split([], [claims for claims in testing if claims.writer in group])


def _draw_training_claims(dataset: Dataset, repetition: int, testing: list[Claims]) -> tuple[Claims, ...]:
    """Draw as `writer-independent` does, but without the signatures that are tested as random forgeries."""
    reference_count = mode(len(claims.references) for claims in testing)
    labels_by_writer = {
        writer: dataset.labels[writer].copy() for writer in _list_untested_writers(dataset, testing)
    }
    for owner, sample in collect_questioned(testing):
        if owner in labels_by_writer:
            labels_by_writer[owner][sample] = Label.OTHER
    training = []
    for writer, labels in labels_by_writer.items():
        enrolment = draw_enrolment(
            labels, reference_count, dataset.seed, repetition, dataset.writers[writer].name
        )
        training.append(build_balanced_claims(dataset, writer, enrolment))
    return tuple(claims for claims in training if len(claims.label))
