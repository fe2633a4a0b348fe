"""Divides a split's training writers between a network and the components that are trained on its output.

A network scores the writers that it was trained on too well. A classifier or a threshold that was fitted on
those scores would be too optimistic for new writers, so some training writers are held out from the network.
"""

from collections import Counter
from collections.abc import Collection

import numpy as np

from paraph.shared.errors import InputError
from paraph.shared.records.corpus import Label
from paraph.shared.records.plan import InnerFoldPath, SplitId
from paraph.workers.components import NetworkFeatures
from paraph.workers.protocols.base import Dataset, IndexedProtocol, Split
from paraph.workers.protocols.inner_folds import generate_inner_split, select_training_samples
from paraph.workers.protocols.partitioning import resample_references
from paraph.workers.protocols.sampling import derive_seed

MAX_REFERENCE_SETS = 16
"""The held-out writers are few, so each contributes up to this many reference sets to the classifier."""


def select_network_samples(
    network: NetworkFeatures,
    protocol: IndexedProtocol,
    dataset: Dataset,
    split_id: SplitId,
    path: InnerFoldPath,
) -> dict[int, list[int]]:
    """Return the indices of the samples that a network is trained on, by writer. A frozen network has none."""
    if not network.steps:
        return {}
    split = generate_inner_split(protocol, dataset, split_id, path)
    test_writers = {claims.writer for claims in split.testing}
    training_writers = {claims.writer for group in split.training for claims in group} - test_writers
    if not training_writers:
        return _select_training_corpus(dataset)
    # The order depends only on the names, so all splits with these training writers share one network.
    shuffled = sorted(
        training_writers, key=lambda index: derive_seed(dataset.seed, dataset.writers[index].name)
    )
    held_out_count = max(round(network.held_out * len(shuffled)), 1)
    network_writers = shuffled[held_out_count:]
    if len(network_writers) < 2:
        raise InputError(
            f"A network needs two training writers, and the classifier one more. With held_out = {network.held_out}, "
            f"{len(shuffled)} training writer(s) do not give that. Train on more writers, or give --train-corpus."
        )
    samples = select_training_samples(protocol, dataset, split_id, path)
    return {writer: samples[writer] for writer in sorted(network_writers)}


def _select_training_corpus(dataset: Dataset) -> dict[int, list[int]]:
    if not dataset.training:
        raise InputError(
            "This protocol tests the writers that it trains on, so it has none for a network. Give --train-corpus "
            "to train the network on other writers, or set steps = 0 to use the initial weights as they are."
        )
    return {
        writer: np.flatnonzero(dataset.labels[writer] != Label.OTHER).tolist()
        for writer in range(len(dataset.corpus.writers), len(dataset.writers))
    }


def select_classifier_claims(split: Split, seen: Collection[int], reference_sets: int) -> Split:
    """Return the split with only the training claims that a classifier may learn from.

    Parameters
    ----------
    seen : the writers that a network was trained on. Their claims are removed.
    reference_sets : the maximum number of reference sets for each remaining writer. If any claim was removed,
        it is `MAX_REFERENCE_SETS`.
    """
    all_claims = [claims for group in split.training for claims in group]
    unseen_claims = [claims for claims in all_claims if claims.writer not in seen]
    if len(unseen_claims) < len(all_claims):
        reference_sets = MAX_REFERENCE_SETS
    if reference_sets == 1:
        return split
    claim_counts = Counter(claims.writer for claims in unseen_claims)
    resampled_claims = tuple(
        resampled
        for claims in unseen_claims
        for resampled in resample_references(claims, max(reference_sets // claim_counts[claims.writer], 1))
    )
    return Split([resampled_claims], split.testing)
