"""The steps that `train` adds to a run: fit the system on one split, and score a held-out writer's altered scans."""

import math
from contextlib import suppress
from functools import lru_cache
from itertools import chain, zip_longest

import numpy as np

from paraph.shared.errors import ImageError
from paraph.shared.records.base import Arrays, add_prefix, select_prefix
from paraph.shared.records.corpus import Label
from paraph.shared.records.images import Scan
from paraph.shared.records.plan import Computation
from paraph.shared.store.jobs import ArrayJob
from paraph.shared.store.scans import read_writer_scans
from paraph.workers.pipeline.fitted import FittedPipeline, FittedSystem
from paraph.workers.plan import Plan
from paraph.workers.protocols.base import Claims, Split
from paraph.workers.protocols.sampling import draw_permutation
from paraph.workers.runtime.arrays import load_fitted_models, load_or_compute
from paraph.workers.runtime.combinations import SplitRunner
from paraph.workers.runtime.context import Context
from paraph.workers.runtime.identification import decode_sample
from paraph.workers.verification.altered_scans import AlteredScores, ScoreRow, score_alterations
from paraph.workers.verification.references import References
from paraph.workers.verification.scorer import Scorer

MAX_ALTERED_WRITERS = 60
ALTERED_SIGNATURE_COUNT = 250
"""The number of genuine signatures, and of forgeries, that are altered for each condition."""


def select_altered_writers(plan: Plan) -> list[int]:
    """Return the writers whose scans are altered, taken in turn from each fold of the first repetition."""
    folds = [
        [claims.writer for claims in plan.generate_split(index).testing]
        for index, split_id in enumerate(plan.splits)
        if split_id.repetition == 1 and split_id.references == 1
    ]
    return [writer for writer in chain(*zip_longest(*folds)) if writer is not None][:MAX_ALTERED_WRITERS]


def compute_model_arrays(context: Context, job: ArrayJob) -> Arrays:
    """Run a `model` or an `alterations` job, store its arrays and return them."""
    computation = context.plan.computations[job.computation]
    if job.writer is None:
        arrays = fit_system(context, computation)
    else:
        arrays = score_altered_scans(context, computation, job.writer)
    context.save_bundle(job.get_key(context.plan), None, arrays)
    return arrays


def fit_system(context: Context, computation: Computation) -> Arrays:
    """Train the plan's one system on a split as its trial does, and return the arrays that `load_system` reads."""
    assert computation.split is not None
    (system,) = context.plan.systems
    training_only = Split(context.plan.generate_split(computation.split).training, [])
    fitted = SplitRunner(context, computation.split).run_system(system, (), training_only).fitted
    assert fitted, "Imported scores cannot be a model."
    leaf_specs = [leaf.pipeline for leaf in system.leaves]
    arrays = {
        "leaves": np.array([leaf_specs.index(pipeline.spec) for pipeline in fitted.pipelines]),
        "weights": np.array(fitted.weights),
        "offset": np.array(fitted.offset),
    }
    for index, pipeline in enumerate(fitted.pipelines):
        arrays |= add_prefix(str(index), pipeline.to_arrays())
    return arrays


def load_system(context: Context, computation: int) -> FittedSystem:
    """Return the system of a `model` computation, with the models of its trainable components."""
    plan, arrays = context.plan, load_or_compute(context, computation, None, compute=compute_model_arrays)
    split = plan.computations[computation].split
    assert split is not None
    leaves = plan.systems[0].leaves
    pipelines = []
    for index, leaf_index in enumerate(arrays["leaves"].tolist()):
        leaf = leaves[leaf_index]
        component_models = load_fitted_models(context, plan.get_leaf_input(leaf, split))
        pipelines.append(
            FittedPipeline.from_arrays(leaf.pipeline, select_prefix(str(index), arrays), component_models)
        )
    return FittedSystem(tuple(pipelines), tuple(arrays["weights"].tolist()), arrays["offset"].item())


def score_altered_scans(context: Context, computation: Computation, writer: int) -> Arrays:
    """Score some of a writer's scans under every condition, with the systems of the folds that test the writer.

    Returns
    -------
    sample, condition : (N,) the index of each scored scan, and that of the `Condition` that was simulated.
    scores : (N, K, `ScoreRow`), against 1, 2, … K references.
    fold : (K,) the fold that tests the writer with each number of references.
    """
    plan = context.plan
    tests = _find_test_claims(plan, computation, writer)
    scorer = _load_scorer(context, tuple(tests))
    files = list(read_writer_scans(context.store, plan, writer, context.is_local))

    def load_scan(sample: int) -> Scan:
        return decode_sample(files[sample], plan.writers[writer].samples[sample])

    # A larger K only adds references, so the claims of the largest serve every K.
    claims = list(tests.values())[-1]
    altered_writers = select_altered_writers(plan)
    variant, count = altered_writers.index(writer), math.ceil(ALTERED_SIGNATURE_COUNT / len(altered_writers))
    samples = np.array(_select_samples(plan, claims, count), int)
    scores = AlteredScores(np.empty(0, int), np.empty(0, int), np.empty((0, len(tests), len(ScoreRow))))
    # `verify` may refuse a reference that a run accepts. It would then give this writer no score either.
    with suppress(ImageError):
        reference_scans = [scorer.prepare_scan(load_scan(sample)) for sample in claims.references]
        references = References(scorer, reference_scans).unify_resolution()
        scores = score_alterations(references, map(load_scan, samples), variant)
    return {
        "sample": samples[scores.scan_indices],
        "condition": scores.conditions,
        "scores": scores.values,
        "fold": np.array([plan.get_training_split(plan.computations[model]).fold for model in tests]),
    }


def _find_test_claims(plan: Plan, computation: Computation, writer: int) -> dict[int, Claims]:
    """Return the writer's test claims for K = 1, 2, …, by the `model` computation of the split that has them."""
    tests = {}
    for model in computation.inputs:
        split = plan.computations[model].split
        assert split is not None
        for claims in plan.generate_split(split).testing:
            if claims.writer == writer:
                tests[model] = claims
    return tests


@lru_cache(4)
def _load_scorer(context: Context, models: tuple[int, ...]) -> Scorer:
    """The writers of a fold share one scorer, so that its network is loaded once."""
    return Scorer({count: load_system(context, model) for count, model in enumerate(models, 1)})


def _select_samples(plan: Plan, claims: Claims, count: int) -> list[int]:
    """Return `count` random genuine signatures among the claims, and as many skilled forgeries."""
    order = draw_permutation(len(claims.label), plan.seed, plan.writers[claims.writer].name, "altered")
    samples, labels = claims.sample[order], claims.label[order]
    return [
        *samples[labels == Label.GENUINE][:count].tolist(),
        *samples[labels == Label.FORGERY][:count].tolist(),
    ]
