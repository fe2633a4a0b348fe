"""Another tool's scores in their stored form, which is three sorted arrays for each claimed writer."""

from collections.abc import Iterable, Mapping

import numpy as np

from paraph.shared.digests import compute_digest
from paraph.shared.records.base import Array, Arrays
from paraph.shared.records.plan import ImportedScores
from paraph.workers.plan import Plan
from paraph.workers.protocols.base import Claims

ScoreKey = tuple[int, int, int]
"""An enrolment code, and the owner and sample index of the questioned signature."""


def encode_enrolment(coordinates: Iterable[object], references: Iterable[int]) -> int:
    """Return a 60-bit code for a set of references in the splits that have these coordinates."""
    return int(compute_digest(list(map(str, coordinates)), sorted(references))[:15], 16)


def pack_scores(scores: Mapping[ScoreKey, float]) -> Arrays:
    """Return one writer's scores as the arrays that `look_up_scores` searches."""
    keys = sorted(scores)
    enrolments, owners, samples = np.array(keys, np.int64).reshape(-1, 3).T
    values = np.array([scores[key] for key in keys], np.float64)
    return {"enrolment": enrolments.copy(), "questioned": _encode_samples(owners, samples), "values": values}


def look_up_scores(method: ImportedScores, packed: Arrays, plan: Plan, split: int, claims: Claims) -> Array:
    """Return the scores (Q,) of `claims` in a split, with NaN where the file has none.

    A claim without a row of its own gets the mean score of its pairs, or the best if the protocol takes that.
    """
    coordinates = method.get_coordinates(plan.splits[split])
    sample_codes = _encode_samples(claims.owner, claims.sample)

    def search_rows(references: list[int]) -> Array:
        code = encode_enrolment(coordinates, references)
        rows = slice(*packed["enrolment"].searchsorted([code, code + 1]))
        # A sentinel row keeps the index valid for a code that is greater than all stored ones.
        stored_codes, values = np.append(packed["questioned"][rows], -1), np.append(packed["values"][rows], 0)
        indices = stored_codes[:-1].searchsorted(sample_codes)
        return np.where(stored_codes[indices] == sample_codes, values[indices], np.nan)

    references = claims.references.tolist() if method.by_references else []
    claim_scores = search_rows(references)
    if len(references) < 2 or not np.isnan(claim_scores).any():
        return claim_scores
    pair_scores = np.array([search_rows([reference]) for reference in references])
    pooled = pair_scores.max(axis=0) if plan.protocol.takes_best_reference else pair_scores.mean(axis=0)
    return np.where(np.isnan(claim_scores), pooled, claim_scores)


def _encode_samples(owners: Array, samples: Array) -> Array:
    return owners.astype(np.int64) << 32 | samples
