"""The claims of a plug-in protocol, validated and stored in the plan, so that its code runs only once."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from numbers import Integral
from typing import NamedTuple, Self

import numpy as np

from paraph.shared.digests import compute_digest
from paraph.shared.errors import InputError
from paraph.shared.records.base import Array
from paraph.shared.records.corpus import Label
from paraph.shared.records.pipeline import ComponentSpec
from paraph.shared.records.plan import SplitId
from paraph.workers.protocols.base import (
    Claims,
    Dataset,
    Fold,
    IndexedProtocol,
    Protocol,
    SampleId,
    Split,
    has_both_classes,
)
from paraph.workers.protocols.claims_file import SHARED_WRITERS_NOTE, pack_json, unpack_json
from paraph.workers.protocols.file_names import list_file_names

MAX_FOLDS = 200_000
MAX_STORED_ENTRIES = 20_000_000
"""An entry is a questioned signature of a distinct `Claims`, or a use of a `Claims` in a fold."""


class _StoredSplit(NamedTuple):
    """Numbers are indices into the list of distinct claims."""

    split_id: SplitId
    training: list[list[int]]
    testing: list[int]


class FrozenProtocol(IndexedProtocol):
    """What a plan holds for a plug-in protocol. `kind` is the plug-in's name.

    It has no splits until `freeze_folds` has been called. The keys of results depend on the claims, which are the
    plug-in's whole output, so any change in its code or data that matters gives new keys.
    """

    component: ComponentSpec
    """The plug-in, its parameters and its code version."""
    compares: bool
    best_reference: bool
    dataset_digest: str = ""
    """Identifies the dataset whose samples the claims index."""
    packed: str = pack_json([[], []])
    has_shared_writers: bool = False

    axes = {"component", "dataset_digest"}  # noqa: RUF012

    @classmethod
    def from_plugin(cls, spec: ComponentSpec, plugin: Protocol) -> Self:
        """Return the record for a plug-in whose folds have not been generated yet."""
        return cls(
            kind=spec.name,
            skilled=plugin.skilled,
            component=spec,
            compares=plugin.has_references,
            best_reference=plugin.takes_best_reference,
        )

    @property
    def has_references(self) -> bool:  # type: ignore[override]
        return self.compares

    @property
    def takes_best_reference(self) -> bool:  # type: ignore[override]
        return self.best_reference

    @property
    def components(self) -> list[ComponentSpec]:
        return [self.component]

    def is_frozen_for(self, dataset: Dataset) -> bool:
        """Return whether the stored claims were generated from this dataset."""
        return self.dataset_digest == _hash_dataset(dataset)

    def freeze_folds(self, plugin: Protocol, dataset: Dataset) -> Self:
        """Run the plug-in, and return a copy that holds its claims. A malformed or leaking fold is an InputError."""
        collector = _FoldCollector(plugin, dataset, default_setting=self.kind)
        for number, fold in enumerate(plugin.generate_folds(dataset), 1):
            try:
                collector.add_fold(fold)
            except InputError as error:
                raise InputError(f"protocol {self.kind!r}, fold {number:,}: {error}") from None
        if not collector.splits:
            raise InputError(
                f"protocol {self.kind!r}: generate_folds yields no fold for {dataset.corpus.name}."
            )
        changes = {
            "dataset_digest": _hash_dataset(dataset),
            "packed": collector.pack_splits(),
            "has_shared_writers": collector.has_shared_writers,
        }
        # model_copy would also copy the cached properties.
        return self.model_validate(self.model_dump() | changes)

    def list_splits(self, dataset: Dataset) -> Iterator[SplitId]:
        _, splits = self._unpacked
        return (split.split_id for split in splits.values())

    def generate_split(self, dataset: Dataset, split_id: SplitId) -> Split:
        all_claims, splits = self._unpacked
        _, training, testing = splits[split_id.key]
        groups = [tuple(all_claims[index] for index in group) for group in training]
        return Split(groups, [all_claims[index] for index in testing])

    def list_random_forgeries(self, dataset: Dataset, writer: int) -> list[SampleId]:
        return self._random_forgeries.get(writer, []) if self.compares else []

    def describe_splits(self, dataset: Dataset) -> Iterator[str]:
        all_claims, splits = self._unpacked
        splits_by_column = defaultdict(list)
        for split in splits.values():
            setting = split.split_id.setting
            splits_by_column[f"Setting {setting}" if setting else f"K = {split.split_id.references}"].append(
                split
            )
        for column, column_splits in splits_by_column.items():
            testing = [all_claims[index] for split in column_splits for index in split.testing]
            writer_count = len({claims.writer for claims in testing})
            untested_count = len(dataset.corpus.writers) + dataset.corpus.omitted_writer_count - writer_count
            yield (
                f"{column}: {sum(len(claims.sample) for claims in testing):,} test claims of {writer_count:,} "
                f"writers, in {len(column_splits):,} split(s); {untested_count:,} never tested"
            )

    def list_notes(self, dataset: Dataset) -> list[str]:
        parameters = [
            f"{name} = {value!r}" for name, value in self.component.parameters.items() if value is not None
        ]
        notes = [
            f"The protocol is the plug-in {self.kind}{' with ' if parameters else ''}{', '.join(parameters)}."
        ]
        return [*notes, SHARED_WRITERS_NOTE] if self.has_shared_writers else notes

    @cached_property
    def _unpacked(self) -> tuple[list[Claims], dict[str, _StoredSplit]]:
        claim_rows, split_rows = unpack_json(self.packed)
        all_claims = [
            Claims(
                writer,
                np.array(references, int),
                np.array(owners),
                np.array(samples),
                np.array(labels, np.uint8),
            )
            for writer, references, owners, samples, labels in claim_rows
        ]
        splits = (
            _StoredSplit(SplitId(**fields), training, testing) for fields, training, testing in split_rows
        )
        return all_claims, {split.split_id.key: split for split in splits}

    @cached_property
    def _random_forgeries(self) -> dict[int, list[SampleId]]:
        all_claims, _ = self._unpacked
        sample_ids: dict[int, set[SampleId]] = defaultdict(set)
        for claims in all_claims:
            sample_ids[claims.writer].update(
                pair for pair in claims.list_questioned() if pair[0] != claims.writer
            )
        return {writer: sorted(pairs) for writer, pairs in sample_ids.items()}


def _hash_dataset(dataset: Dataset) -> str:
    corpora = filter(None, (dataset.corpus, dataset.training))
    return compute_digest(dataset.seed, [corpus.fingerprint for corpus in corpora])


class _FoldCollector:
    """Validates a plug-in's folds, names them, and keeps one copy of the claims that they have in common."""

    def __init__(self, plugin: Protocol, dataset: Dataset, default_setting: str) -> None:
        self._plugin, self._dataset, self._default_setting = plugin, dataset, default_setting
        self._names = list_file_names(dataset)
        self._claims: list[Claims] = []
        self._indices_by_content: dict[tuple[object, ...], int | None] = {}
        self._fold_counts: Counter[str] = Counter()
        self._entry_count = 0
        self.splits: list[_StoredSplit] = []
        self.has_shared_writers = False

    def add_fold(self, fold: Fold) -> None:
        if not isinstance(fold, Fold):
            raise InputError(f"generate_folds must yield paraph.Fold objects, not {type(fold).__name__}.")
        training = self._add_all_claims(fold.training, is_training=True)
        testing = self._add_all_claims(fold.testing, is_training=False)
        self._entry_count += len(training) + len(testing)
        if len(self.splits) == MAX_FOLDS or self._entry_count > MAX_STORED_ENTRIES:
            raise InputError(
                f"the limits are {MAX_FOLDS:,} folds and {MAX_STORED_ENTRIES:,} claims. Yield fewer folds."
            )
        split = Split(
            [tuple(self._claims[index] for index in training)], [self._claims[index] for index in testing]
        )
        self._check_split(split)
        self.splits.append(_StoredSplit(self._build_split_id(fold, split), [training], testing))

    def pack_splits(self) -> str:
        """Return the claims and the splits in the form that `FrozenProtocol.packed` holds.

        Training claims that occur in the same folds of a repetition form a group, whose vectors are computed once.
        """
        folds_by_claims = defaultdict(list)
        for split_id, (training,), _ in self.splits:
            for index in training:
                folds_by_claims[_get_pool(split_id), index].append(split_id.fold)
        group_numbers: dict[tuple[int | None, ...], int] = {}
        groups_by_claims = {
            key: group_numbers.setdefault(tuple(folds), len(group_numbers))
            for key, folds in folds_by_claims.items()
        }
        split_rows = []
        for split_id, (training,), testing in self.splits:
            groups = defaultdict(list)
            for index in training:
                groups[groups_by_claims[_get_pool(split_id), index]].append(index)
            split_rows.append([split_id.model_dump(), list(groups.values()), testing])
        claim_rows = [
            [
                claims.writer,
                *(array.tolist() for array in (claims.references, claims.owner, claims.sample, claims.label)),
            ]
            for claims in self._claims
        ]
        return pack_json([claim_rows, split_rows])

    def _add_all_claims(self, all_claims: Iterable[Claims], is_training: bool) -> list[int]:
        """Return the index of each of the claims among the distinct ones, less those that question nothing."""
        part = "training" if is_training else "testing"
        if not isinstance(all_claims, Iterable):
            raise InputError(f"{part} must be a list of claims, not {type(all_claims).__name__}.")
        indices = []
        for claims in all_claims:
            if not isinstance(claims, Claims):
                raise InputError(
                    f"{part} must hold what dataset.build_claims returns, not {type(claims).__name__}."
                )
            arrays = [np.asarray(array) for array in (claims.references, claims.owner, claims.sample)]
            content = (
                is_training,
                claims.writer,
                *((array.dtype, array.shape, array.tobytes()) for array in arrays),
            )
            if content not in self._indices_by_content:
                self._indices_by_content[content] = self._add_claims(
                    claims.writer, *arrays, is_training=is_training
                )
            indices.append(self._indices_by_content[content])
        return [index for index in indices if index is not None]

    def _add_claims(
        self, writer: int, references: Array, owners: Array, samples: Array, *, is_training: bool
    ) -> int | None:
        """Validate and copy one writer's claims. Their labels come from the dataset, whatever the plug-in says."""
        all_labels = self._dataset.labels
        _check_indices(np.array([writer]), len(all_labels), "writer")
        _check_indices(owners, len(all_labels), "the writer of a random forgery")
        _check_indices(references, len(all_labels[writer]), f"a reference of writer {writer}")
        if owners.shape != samples.shape:
            raise InputError(
                f"the claims of writer {writer} have {owners.size} owners and {samples.size} samples."
            )
        labels = np.empty(len(samples), np.uint8)
        for owner in set(owners.tolist()):
            owned_samples = samples[owners == owner]
            _check_indices(owned_samples, len(all_labels[owner]), f"a questioned sample of writer {owner}")
            labels[owners == owner] = all_labels[owner][owned_samples] if owner == writer else Label.RANDOM
        self._check_references(writer, references, samples[owners == writer])

        order = np.arange(len(labels))
        if is_training:
            order = np.concatenate(
                [order[labels == Label.GENUINE], order[np.isin(labels, (Label.FORGERY, Label.RANDOM))]]
            )
        if not len(order):
            return None
        self._entry_count += len(order)
        self._claims.append(
            Claims(int(writer), references.astype(int), owners[order], samples[order], labels[order])
        )
        return len(self._claims) - 1

    def _check_references(self, writer: int, references: Array, questioned: Array) -> None:
        writer_name = self._dataset.writers[writer].name
        if self._plugin.has_references and not len(references):
            raise InputError(
                f"the claims of writer {writer_name} have no references. Give some, or set has_references = False "
                "in the class to train a classifier for each writer."
            )
        if len(references) and not self._plugin.has_references:
            raise InputError(
                f"the claims of writer {writer_name} have references, but has_references is False."
            )
        for reference, count in Counter(references.tolist()).items():
            name = self._names[writer][reference]
            if self._dataset.labels[writer][reference] != Label.GENUINE:
                raise InputError(
                    f"the reference {name} is not genuine. Choose from dataset.list_genuine(writer)."
                )
            if count > 1:
                raise InputError(f"the reference {name} is listed {count} times. List it once.")
            if reference in questioned:
                raise InputError(
                    f"{name} is questioned against itself. Take the references out of questioned."
                )

    def _check_split(self, split: Split) -> None:
        training_claims, writers = split.list_training_claims(), self._dataset.writers
        if not split.testing:
            raise InputError("testing questions no signature. Skip this fold.")
        if not has_both_classes(training_claims):
            raise InputError(
                "training must question both genuine signatures and forgeries, and lacks one of them."
            )
        last_test_writer = max(claims.writer for claims in split.testing)
        if last_test_writer >= len(self._dataset.corpus.writers):
            raise InputError(
                f"writer {writers[last_test_writer].name} of the training corpus is tested. Test only the writers in "
                "range(len(dataset.corpus.writers))."
            )
        if (
            not self._plugin.has_references
            and len({claims.writer for claims in training_claims + split.testing}) > 1
        ):
            raise InputError(
                "with has_references = False, all claims of a fold must be one writer's. Add other writers' "
                "signatures with add_random_forgeries."
            )
        self._check_distinct(split.testing)
        leaked_samples = split.find_leaked_samples()
        if leaked_samples:
            owner, sample = min(leaked_samples)
            raise InputError(
                f"{self._names[owner][sample]} is questioned in testing and also trains, which would make the result "
                f"look better than it is. Take all {len(leaked_samples):,} such file(s) out of training."
            )
        shared_writers = split.find_shared_writers() if self._plugin.has_references else set()
        if shared_writers and not self._plugin.shares_writers:
            raise InputError(
                f"writer {writers[min(shared_writers)].name} is tested and also has signatures in training, so the "
                f"result would not hold for new writers. Take all {len(shared_writers):,} such writer(s) out of "
                "training or, if this is intended, set shares_writers = True in the class."
            )
        self.has_shared_writers |= bool(shared_writers)

    def _check_distinct(self, testing: list[Claims]) -> None:
        questioned_by_references: dict[object, Counter[SampleId]] = defaultdict(Counter)
        for claims in testing:
            key = claims.writer, frozenset(claims.references.tolist())
            questioned_by_references[key].update(claims.list_questioned())
        for counts in questioned_by_references.values():
            (owner, sample), count = counts.most_common(1)[0]
            if count > 1:
                raise InputError(
                    f"testing questions {self._names[owner][sample]} {count} times against the same references, "
                    "which would count one decision as several. List each claim once."
                )

    def _build_split_id(self, fold: Fold, split: Split) -> SplitId:
        repetition, setting = fold.repetition, fold.setting
        if not isinstance(repetition, Integral) or repetition < 1:
            raise InputError(f"repetition must be an integer from 1, not {repetition!r}.")
        if setting is not None and not (isinstance(setting, str) and setting.strip()):
            raise InputError(f"setting must be a non-empty string or None, not {setting!r}.")
        writer = None if self._plugin.has_references else split.testing[0].writer
        if writer is not None:
            setting = setting or self._default_setting
        if self.splits and (setting is None) != (self.splits[0].split_id.setting is None):
            raise InputError("give a setting to every fold or to none.")
        reference_count = None if setting else max(len(claims.references) for claims in split.testing)

        key = (
            f"r{int(repetition)}-s{compute_digest(setting)[:12]}"
            if setting
            else f"r{int(repetition)}-k{reference_count}"
        )
        if writer is not None:
            key += f"-w{writer}"
        self._fold_counts[key] += 1
        fold_number = self._fold_counts[key]
        return SplitId(
            repetition=int(repetition),
            fold=fold_number,
            references=reference_count,
            writer=writer,
            setting=setting,
            key=f"{key}-f{fold_number}",
        )


def _get_pool(split_id: SplitId) -> str:
    """Return the part of a split's key that all folds of its repetition and column have in common."""
    return split_id.key.rpartition("-f")[0]


def _check_indices(indices: Array, count: int, description: str) -> None:
    if indices.ndim != 1 or (indices.size and indices.dtype.kind not in "iu"):
        raise InputError(
            f"{description} must be an integer index, but got {indices.dtype} of shape {indices.shape}."
        )
    invalid = indices[(indices < 0) | (indices >= count)]
    if invalid.size:
        raise InputError(f"{description} must be an index from 0 to {count - 1}, not {invalid[0]}.")
