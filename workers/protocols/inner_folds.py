"""Inner folds: a split's training claims, divided again so that a system can be tuned without the test claims."""

from collections.abc import Iterable

import numpy as np

from paraph.shared.errors import InputError
from paraph.shared.records.base import Array
from paraph.shared.records.corpus import Label
from paraph.shared.records.plan import InnerFoldPath, SplitId
from paraph.workers.protocols.base import Claims, Dataset, IndexedProtocol, Split, has_both_classes
from paraph.workers.protocols.sampling import draw_permutation


def generate_inner_split(
    protocol: IndexedProtocol, dataset: Dataset, split_id: SplitId, path: InnerFoldPath
) -> Split:
    """Return the claims of the inner fold at `path` within a split. The empty path gives the split itself."""
    split = protocol.generate_split(dataset, split_id)
    for fold, fold_count in path:
        split = generate_inner_folds(split, fold_count, dataset.seed, split_id.repetition)[fold]
    return split


def select_training_samples(
    protocol: IndexedProtocol, dataset: Dataset, split_id: SplitId, path: InnerFoldPath
) -> dict[int, list[int]]:
    """Return, by writer, the samples that a trainable component may learn from: a subset of the outer fold's."""
    samples_by_writer = generate_inner_split(protocol, dataset, split_id, path).select_training_samples(
        dataset
    )
    if not path:
        return samples_by_writer
    outer_samples = select_training_samples(protocol, dataset, split_id, path[:-1])
    return {
        writer: sorted(set(samples).intersection(outer_samples[writer]))
        for writer, samples in samples_by_writer.items()
    }


def generate_inner_folds(split: Split, fold_count: int, *coordinates: object) -> list[Split]:
    """Divide the training claims into folds that each hold out different writers. Some may have no test claims.

    A claim that involves a training writer and a held-out writer is in neither part. A writer who has a classifier
    instead of references cannot be held out, so that writer's signatures are divided instead.
    """
    all_claims = split.list_training_claims()
    claimed_writers = {claims.writer for claims in all_claims}
    impostor_writers = {owner for claims in all_claims for owner in claims.owner.tolist()} - claimed_writers
    writer_folds = _assign_folds(claimed_writers, fold_count, *coordinates)
    writer_folds |= _assign_folds(impostor_writers, fold_count, *coordinates)

    # The fold of the claimed writer, which is None without references, and the fold of each questioned signature.
    assignments: list[tuple[Claims, int | None, Array]] = []
    for claims in all_claims:
        questioned_folds = np.array([writer_folds[owner] for owner in claims.owner.tolist()], int)
        if len(claims.references):
            assignments.append((claims, writer_folds[claims.writer], questioned_folds))
            continue
        for label in (Label.GENUINE, Label.FORGERY):
            has_label = claims.label == label
            samples = claims.sample[has_label].tolist()
            sample_folds = _assign_folds(samples, fold_count, *coordinates, str(label))
            questioned_folds[has_label] = [sample_folds[sample] for sample in samples]
        assignments.append((claims, None, questioned_folds))

    inner_splits = []
    for fold in range(fold_count):
        training_groups: dict[int | None, list[Claims]] = {}
        testing = []
        for claims, writer_fold, questioned_folds in assignments:
            is_held_out = questioned_folds == fold
            if writer_fold != fold and not is_held_out.all():
                training_groups.setdefault(writer_fold, []).append(claims.select_questioned(~is_held_out))
            if writer_fold in (fold, None) and is_held_out.any():
                testing.append(claims.select_questioned(is_held_out))
        inner_splits.append(Split(list(map(tuple, training_groups.values())), testing))
    _check_classes(inner_splits, len(claimed_writers) if len(all_claims[0].references) else None)
    return inner_splits


def _assign_folds(indices: Iterable[int], fold_count: int, *coordinates: object) -> dict[int, int]:
    sorted_indices = sorted(set(indices))
    folds = draw_permutation(len(sorted_indices), *coordinates, "inner") % fold_count
    return dict(zip(sorted_indices, folds.tolist(), strict=True))


def _check_classes(inner_splits: list[Split], writer_count: int | None) -> None:
    """Each fold's training claims, and all folds' test claims together, must have both classes."""
    parts = [split.list_training_claims() for split in inner_splits]
    parts.append([claims for split in inner_splits for claims in split.testing])
    if not all(map(has_both_classes, parts)):
        source = (
            "a writer's training signatures" if writer_count is None else f"{writer_count} training writer(s)"
        )
        raise InputError(
            f"Tuning, fusion and calibration need genuine signatures and forgeries on both sides of their "
            f"inner folds, and {len(inner_splits)} folds of {source} do not give that. "
            "Train on more, or change inner_folds."
        )
