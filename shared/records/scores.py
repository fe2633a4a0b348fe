"""The scores of a list of claims, and those of a split."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from paraph.shared.records.base import Array
from paraph.shared.records.corpus import Label


@dataclass(frozen=True)
class Scores:
    """N questioned signatures and their scores. The first four fields, each (N,), are those of `Claims`."""

    writer: Array
    owner: Array
    sample: Array
    label: Array
    score: Array
    """(systems, N), or (N,) for one system. A higher score means more genuine."""

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Join the claims of several `Scores` of the same systems."""
        fields = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*(np.concatenate(arrays, axis=-1) for arrays in fields))

    def has_label(self, label: Label) -> Array:
        """Return a boolean mask (N,) of the claims that have `label`."""
        return self.label == label.value

    def select_systems(self, rows: int | list[int]) -> Self:
        """Keep some rows of `score`. An integer gives scores of the shape (N,)."""
        if rows == list(range(len(self.score))):
            return self
        return replace(self, score=self.score[rows])


@dataclass(frozen=True)
class SplitScores:
    """The scores of some systems on one split. The last three fields have a row for each of `systems`."""

    split: int
    systems: tuple[int, ...]
    scores: Scores
    thresholds: Array
    chosen: tuple[str | None, ...]


def pool_scores(parts: Sequence[SplitScores]) -> Iterator[tuple[tuple[int, ...], Scores]]:
    """Concatenate the scores of several splits, for each group of systems that have finished the same splits."""
    rows_by_system: dict[int, dict[int, int]] = defaultdict(dict)
    for part_index, part in enumerate(parts):
        for row, system in enumerate(part.systems):
            rows_by_system[system][part_index] = row
    systems_by_parts = defaultdict(list)
    for system, rows in rows_by_system.items():
        systems_by_parts[tuple(rows)].append(system)
    for part_indices, systems in systems_by_parts.items():
        selected = [
            parts[index].scores.select_systems([rows_by_system[system][index] for system in systems])
            for index in part_indices
        ]
        scores = Scores.concatenate(selected)
        if len(scores.label):
            yield tuple(systems), scores
