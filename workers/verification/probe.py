"""Detects that a model's components no longer compute what they did in training, even under the same versions.

Training records the model's outputs for four synthetic curves, and loading the model computes them again.
Model files hold these outputs, so the curves must never change.
"""

from collections.abc import Mapping

import numpy as np

from paraph.shared.errors import ImageError
from paraph.shared.records.base import Arrays, add_prefix
from paraph.shared.records.images import Scan
from paraph.workers.pipeline.fitted import FittedSystem
from paraph.workers.verification.filters import blur_gaussian, compute_distances
from paraph.workers.verification.references import References
from paraph.workers.verification.scorer import Scorer

REFERENCE_COUNT = 3
_TOLERANCES = {"ink": (0.005, 0), "dissimilarities": (0.02, 1e-6), "scores": (0.02, 0.05)}
"""The relative and absolute tolerance of each output. They allow for rounding on other processors and libraries."""


def compute_outputs(systems: Mapping[int, FittedSystem]) -> Arrays:
    """Return the outputs of enough of a model's systems to run all its pipelines, each under the prefix K."""
    outputs: Arrays = {}
    probed_specs: set[str] = set()
    for count in (min(REFERENCE_COUNT, max(systems)), *systems):
        specs = {pipeline.spec.model_dump_json() for pipeline in systems[count].pipelines}
        if not specs <= probed_specs:
            probed_specs |= specs
            outputs |= add_prefix(str(count), _probe_system(systems[count], count))
    return outputs


def find_changed_output(recorded: Arrays, systems: Mapping[int, FittedSystem]) -> str | None:
    """Return the name of the first output that differs from the recorded one, or None."""
    outputs = compute_outputs(systems) if recorded else {}
    for key, expected in recorded.items():
        name = key.rpartition("/")[2]
        relative, absolute = _TOLERANCES[name]
        actual = outputs.get(key, np.empty(0))
        if actual.shape != expected.shape:
            return name
        if np.linalg.norm(actual - expected) > relative * np.linalg.norm(expected) + absolute:
            return name
    return None


def _probe_system(system: FittedSystem, reference_count: int) -> Arrays:
    """Score the last curve against the others. The result is empty if a plug-in finds no signature in them."""
    scorer = Scorer({reference_count: system})
    try:
        scans = [scorer.prepare_scan(_draw_curve(index)) for index in range(REFERENCE_COUNT + 1)]
        curves = References(scorer, scans)
        tables = {pipeline.comparison_key: curves.get_table(pipeline) for pipeline in system.pipelines}
    except ImageError:
        return {}
    references = np.resize(np.arange(REFERENCE_COUNT), max(reference_count, REFERENCE_COUNT))
    return {
        "ink": np.array([np.count_nonzero(prepared.signature.mask) for prepared in scans]),
        "dissimilarities": np.hstack([table[:-1, -1] for table in tables.values()]),
        "scores": scorer.score(curves.get_table, references, np.array([REFERENCE_COUNT])),
    }


def _draw_curve(index: int) -> Scan:
    """Draw soft-edged loops in ink that fades to the right, so that any other threshold gives another mask."""
    t = np.linspace(0, 1, 4000)
    x = 50 + (280 + 6 * index) * t + 24 * np.sin(37 * t + index / 5)
    y = 85 + (45 - 20 * t) * np.cos(37 * t) * np.cos((4 + index / 3) * t) + 9 * t
    is_paper = np.ones((170, 400), bool)
    is_paper[y.astype(int), x.astype(int)] = False
    distance = blur_gaussian(compute_distances(is_paper, limit=12), 0.7)
    grey = 245 - np.linspace(220, 170, 400) / (1 + np.exp(-2 * (2 + index / 8 - distance)))
    return Scan(f"curve {index}", np.rint(grey).astype(np.uint8), dpi=(300, 300))
