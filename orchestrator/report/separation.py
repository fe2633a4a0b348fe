"""The effect of each normalisation on the dissimilarity vectors, as in Figure 1 of Swanepoel and Coetzer."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from paraph.orchestrator.report.labels import LabelledCell
from paraph.shared.errors import ParaphError
from paraph.shared.records.base import Array
from paraph.shared.records.corpus import Label
from paraph.shared.records.pipeline import Role
from paraph.shared.store import bundle, paths
from paraph.workers.components import Normalisation, Prior
from paraph.workers.metrics import compute_eer
from paraph.workers.protocols.partitioning import draw_enrolment, find_eligible_writers
from paraph.workers.protocols.sampling import draw_permutation
from paraph.workers.registry import REGISTRY

_MAX_REFERENCES, _MAX_WRITERS = 10, 34
"""The sizes in the paper's figure."""
_NORMALISATION_TITLES = {"none": "No normalisation", "global": "Global", "writer": "Writer-specific"}


class SeparationUnavailableError(Exception):
    """The figure cannot be drawn. The message is a clause that gives the reason."""


@dataclass(frozen=True)
class PairScatter:
    """The pairs of a reference and a questioned signature under one normalisation, as points (n, 2)."""

    normalisation: str
    title: str
    genuine: Array
    forged: Array

    @property
    def overlap_pct(self) -> float:
        """The EER of single pairs, scored by the sum of their two coordinates."""
        return 100 * compute_eer(-self.genuine.sum(axis=1), -self.forged.sum(axis=1))


@dataclass(frozen=True)
class Separation:
    """The same pairs of one cell's system under each normalisation."""

    cell: LabelledCell
    axis_labels: tuple[str, str]
    reference_count: int
    writer_count: int
    scatters: list[PairScatter]


@dataclass(frozen=True)
class _WriterPairs:
    """Two dimensions of one writer's dissimilarities: (Q, K, 2) for each class, and (K, K, 2) among references."""

    genuine: Array
    forged: Array
    references: Array


def compute_separation(cells: Iterable[LabelledCell]) -> Separation | None:
    """Compute the figure for the best system that uses one of the paper's normalisations, if there is one.

    Raises SeparationUnavailableError if that system's dissimilarities cannot be read or drawn.
    """
    cell = min(filter(_has_paper_normalisation, cells), key=lambda cell: cell.rank, default=None)
    if cell is None:
        return None
    median_genuine_count = np.median(
        [writer.count_samples(Label.GENUINE) for writer in cell.results.plan.corpus.writers]
    )
    reference_count = max(min(_MAX_REFERENCES, int(median_genuine_count) - 2), 2)
    writers, dimension_count = _load_writer_pairs(cell, reference_count)
    genuine_points = _concatenate_points(writer.genuine for writer in writers)
    prior = Prior(genuine_points.mean(axis=0), genuine_points.std(axis=0))
    scatters = [_normalise_pairs(name, writers, prior) for name in _NORMALISATION_TITLES]

    def label_axis(dimension: int) -> str:
        if cell.columns.get("features") == "radon":
            return f"Dissimilarity at {180 * dimension / dimension_count:.3g}°"
        return f"Dissimilarity in dimension {dimension + 1}"

    axis_labels = label_axis(0), label_axis(dimension_count // 2)
    return Separation(cell, axis_labels, reference_count, len(writers), scatters)


def _has_paper_normalisation(cell: LabelledCell) -> bool:
    method = cell.results.plan.systems[cell.evaluation.system].method
    return cell.columns.get("normalisation") in _NORMALISATION_TITLES and not method.parts


def _load_writer_pairs(cell: LabelledCell, reference_count: int) -> tuple[list[_WriterPairs], int]:
    """Return the pairs of a sample of writers, and the number of dimensions of the stored vectors."""
    plan, store = cell.results.plan, cell.results.run.store
    computation = plan.get_input(0, cell.evaluation.system)
    eligible_writers = find_eligible_writers(reference_count, plan.corpus.writers)
    writers, dimension_count = [], 0
    for index in draw_permutation(len(eligible_writers), plan.seed, "separation")[:_MAX_WRITERS]:
        try:
            arrays = bundle.load_arrays(
                store, paths.get_arrays_key(plan, computation, eligible_writers[index])
            )
        except ParaphError:
            raise SeparationUnavailableError("the store no longer holds the dissimilarities") from None
        dimension_count = arrays["values"].shape[-1]
        if dimension_count < 2:
            raise SeparationUnavailableError("the dissimilarity vectors have only one dimension")
        table = arrays["values"][..., [0, dimension_count // 2]]
        references, genuine, forged = draw_enrolment(arrays["label"], reference_count, "separation")
        if len(genuine):
            pairs = (table[references, samples[:, None]] for samples in (genuine, forged, references))
            writers.append(_WriterPairs(*pairs))
    if not writers:
        raise SeparationUnavailableError("no writer has two references and a genuine signature to question")
    return writers, dimension_count


def _normalise_pairs(name: str, writers: list[_WriterPairs], prior: Prior) -> PairScatter:
    normalisation = REGISTRY.get_class(Role.NORMALISATION, name)()
    assert isinstance(normalisation, Normalisation)
    used_prior = prior if normalisation.needs_prior(len(writers[0].references)) else None
    genuine = (normalisation.apply(writer.genuine, writer.references, used_prior) for writer in writers)
    forged = (normalisation.apply(writer.forged, writer.references, used_prior) for writer in writers)
    return PairScatter(
        name, _NORMALISATION_TITLES[name], _concatenate_points(genuine), _concatenate_points(forged)
    )


def _concatenate_points(arrays: Iterable[Array]) -> Array:
    return np.concatenate([array.reshape(-1, 2) for array in arrays])
