"""Builds a model from the finished run of a model's plan: its final systems, calibrated on held-out writers."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from importlib.metadata import version

import numpy as np
from threadpoolctl import threadpool_limits

from paraph.orchestrator.evaluation.results import RunResults
from paraph.orchestrator.training.calibration import (
    Repetitions,
    calibrate_adjusted,
    calibrate_plain,
    find_outlier_threshold,
    rebalance,
)
from paraph.orchestrator.training.model_file import pack_systems
from paraph.shared.errors import InputError, StepError
from paraph.shared.records.base import add_prefix
from paraph.shared.records.model import Calibration, Condition, ModelCard
from paraph.shared.records.scores import Scores
from paraph.shared.store.bundle import Bundle
from paraph.shared.store.jobs import ArrayJob
from paraph.workers.pipeline.fitted import FittedSystem
from paraph.workers.runtime.arrays import load_or_compute
from paraph.workers.runtime.context import Context
from paraph.workers.runtime.model_steps import compute_model_arrays, load_system
from paraph.workers.verification import probe
from paraph.workers.verification.alterations import ALTERATIONS

_CALIBRATION_FOLD_COUNT = 3


def build_model(results: RunResults) -> Bundle[ModelCard]:
    """Return the model of a run whose plan came from `add_model_computations`."""
    if not results.complete or results.status.failures:
        errors = dict.fromkeys(failure.error for failure in results.status.failures)
        raise StepError(
            "\n".join([f"No model was made, because the run {results.name} is partial.", *errors])
        )
    plan = results.plan
    context = Context(results.run.store, results.run.plan_id, plan, [], True)
    *final_models, alterations = plan.for_model
    with threadpool_limits(1):
        held_out_scores = collect_held_out_scores(results)
        altered_scores = collect_altered_scores(context, alterations)
        calibrations, adjusted = [], []
        for count, repetitions in held_out_scores.items():
            plain = calibrate_plain(count, repetitions)
            candidates = (
                calibrate_adjusted(plain, condition, altered_scores[count, condition])
                for condition in ALTERATIONS
            )
            conditions = [calibration for calibration in candidates if calibration]
            calibrations.append(rebalance(plain, conditions, altered_scores[count, Condition.PLAIN]))
            adjusted += conditions
        return assemble_model(
            {count: load_system(context, model) for count, model in enumerate(final_models, 1)},
            calibrations,
            adjusted,
            unlike_below=[find_outlier_threshold(repetitions) for repetitions in held_out_scores.values()],
            corpus=plan.corpus.name,
            writer_count=results.cells[0].writer_count,
            fingerprint=plan.corpus.fingerprint,
        )


def assemble_model(
    systems: Mapping[int, FittedSystem],
    calibrations: Sequence[Calibration],
    adjusted: Sequence[Calibration],
    *,
    unlike_below: Sequence[float],
    corpus: str,
    writer_count: int,
    fingerprint: str,
) -> Bundle[ModelCard]:
    """Return the model of the systems for 1, 2, … references. The other parameters are fields of `ModelCard`."""
    records, arrays = pack_systems(systems)
    card = ModelCard(
        systems=records,
        corpus=corpus,
        writers=writer_count,
        fingerprint=fingerprint,
        paraph=version("paraph"),
        calibrations=tuple(calibrations),
        adjusted=tuple(adjusted),
        unlike_below=tuple(unlike_below),
    )
    return Bundle(card, arrays | add_prefix("probe", probe.compute_outputs(systems)))


def collect_held_out_scores(results: RunResults) -> dict[int, Repetitions]:
    """Return the test scores of the run's one system, by the number of references."""
    folds: dict[int, dict[int, list[Scores]]] = defaultdict(lambda: defaultdict(list))
    for trial, scores in results.iter_scores():
        split_id = results.plan.splits[trial.split]
        folds[split_id.references or 0][split_id.repetition].append(scores)
    repetitions = {count: list(map(_ensure_several_folds, folds[count].values())) for count in sorted(folds)}
    for count, (first_repetition, *_) in repetitions.items():
        if len(first_repetition) < 2:
            raise InputError(
                f"{results.plan.corpus.name} has one test writer for {count} reference(s), and a model's error rates "
                "need two. Give more writers the role `test`, or lower protocol.references."
            )
    return dict(repetitions)


def collect_altered_scores(context: Context, alterations: int) -> dict[tuple[int, Condition], list[Scores]]:
    """Return each fold's scores with the rows of `ScoreRow`, by the number of references and the condition."""
    parts: dict[tuple[int, Condition], dict[int, list[Scores]]] = defaultdict(lambda: defaultdict(list))
    for job in ArrayJob.list_for_computation(context.plan, alterations):
        assert job.writer is not None
        arrays = load_or_compute(context, alterations, job.writer, keep=False, compute=compute_model_arrays)
        for condition_index, condition in enumerate(Condition):
            rows = arrays["condition"] == condition_index
            samples = arrays["sample"][rows]
            writers, labels = (
                np.full(len(samples), job.writer),
                context.plan.dataset.labels[job.writer][samples],
            )
            for index, fold in enumerate(arrays["fold"].tolist()):
                scores = Scores(writers, writers, samples, labels, arrays["scores"][rows, index].T)
                parts[index + 1, condition][fold].append(scores)
    folds = {key: list(map(Scores.concatenate, by_fold.values())) for key, by_fold in parts.items()}
    return defaultdict(list, {key: _ensure_several_folds(scores) for key, scores in folds.items()})


def _ensure_several_folds(folds: list[Scores]) -> list[Scores]:
    """Calibration cross-validates over folds, so the one test group of a corpus with roles is divided by writer."""
    if len(folds) > 1:
        return folds
    (scores,) = folds
    groups = np.unique(scores.writer, return_inverse=True)[1] % _CALIBRATION_FOLD_COUNT
    return [
        Scores(*(field[..., groups == group] for field in vars(scores).values()))
        for group in np.unique(groups)
    ]
