"""The steps whose arrays many trials share: prepare, fit, features and dissimilarities."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
from cachetools import RRCache

from paraph.shared.errors import MissingError
from paraph.shared.records.base import Array, Arrays
from paraph.shared.records.corpus import Label
from paraph.shared.records.images import Scan
from paraph.shared.records.pipeline import Role
from paraph.shared.records.plan import Computation, Step
from paraph.shared.settings import Settings
from paraph.shared.store import bundle, paths
from paraph.shared.store.jobs import ArrayJob
from paraph.shared.store.scans import pack_signatures, read_writer_scans, unpack_mask, unpack_signature
from paraph.workers.components import Component, Features, Matcher, Preprocessing, Trainable
from paraph.workers.networks.base import Network
from paraph.workers.pipeline import outputs
from paraph.workers.pipeline.sparse_table import compute_sparse_table, mark_needed_pairs
from paraph.workers.pipeline.training_writers import select_classifier_claims, select_network_samples
from paraph.workers.protocols.base import Claims
from paraph.workers.protocols.inner_folds import generate_inner_split, select_training_samples
from paraph.workers.protocols.sampling import derive_seed
from paraph.workers.registry import REGISTRY, ComponentT
from paraph.workers.runtime.checkpoints import StoreCallback
from paraph.workers.runtime.context import Context
from paraph.workers.runtime.errors import COMPONENT_ERRORS
from paraph.workers.runtime.identification import decode_sample
from paraph.workers.verification.resolution import unify_resolution

_CACHE_ENTRY_OVERHEAD_BYTES = 4096

SamplesByWriter = dict[int, list[int]]


def compute_arrays(context: Context, job: ArrayJob) -> Arrays:
    """Run a job, store its arrays and return them."""
    computation = context.plan.computations[job.computation]
    arrays = _STEP_FUNCTIONS[computation.step](context, computation, job.writer)
    key = job.get_key(context.plan)
    context.save_bundle(key, None, arrays)
    if computation.step is Step.FIT:
        context.store.delete(paths.get_checkpoint_key(context.plan, job.computation))
    else:
        for array in arrays.values():
            array.flags.writeable = False
        _get_latest_outputs()[computation.step] = {key: arrays}
    return arrays


def precompute_features(context: Context, job: ArrayJob) -> None:
    """If `job` is the first of several joint jobs, extract and store the missing features of all of them.

    Errors are suppressed here. Each writer's own job then runs alone, and reports them.
    """
    plan, joint_jobs = context.plan, job.list_joint_jobs(context.plan)
    if len(joint_jobs) == 1 or joint_jobs[0] != job:
        return
    keys = {
        joint_job.writer: joint_job.get_key(plan) for joint_job in joint_jobs if joint_job.writer is not None
    }
    writers = [writer for writer, key in keys.items() if not context.store.exists(key)]
    if len(writers) > 1:
        with suppress(*COMPONENT_ERRORS):
            features = _extract_writers(context, plan.computations[job.computation], writers)
            for writer, arrays in zip(writers, features, strict=True):
                context.save_bundle(keys[writer], None, arrays)


def load_or_compute(
    context: Context,
    computation: int,
    writer: int | None,
    keep: bool = True,
    compute: Callable[[Context, ArrayJob], Arrays] = compute_arrays,
) -> Arrays:
    """Return a computation's arrays for a writer. If they are missing or damaged, run `compute` again.

    With `keep`, they stay in this process's memory cache for later steps.
    """
    memory_cache = _get_memory_cache()
    key = paths.get_arrays_key(context.plan, computation, writer)
    arrays = memory_cache.get(key)
    if arrays is None:
        latest_output = _get_latest_outputs().get(context.plan.computations[computation].step, {})
        try:
            arrays = latest_output.get(key) or bundle.load_arrays(context.cached_store or context.store, key)
        except MissingError:
            arrays = compute(context, ArrayJob(computation=computation, writer=writer))
        if keep and memory_cache.getsizeof(arrays) <= memory_cache.maxsize:
            memory_cache[key] = arrays
    return arrays


def load_fitted_models(context: Context, computation: int) -> dict[Role, Arrays]:
    """Return the models of all the trainable components that a computation depends on, by their role."""
    node = context.plan.computations[computation]
    models = {
        role: model for index in node.inputs for role, model in load_fitted_models(context, index).items()
    }
    if node.step is Step.FIT:
        models[node.component.role] = load_or_compute(context, computation, None, keep=False)
    return models


@lru_cache(2)
def load_fitted_component(context: Context, fit: int) -> Component:
    """Return the component of a `fit` computation, with its model."""
    component = REGISTRY.build_component(context.plan.computations[fit].component, Trainable)
    return component.with_model(load_or_compute(context, fit, None, keep=False))


@cache
def _get_memory_cache() -> RRCache[str, Arrays]:
    # Trials read the writers cyclically. If they do not all fit, LRU eviction would make every read a miss.
    return RRCache(
        Settings.from_environment().cache_mib * 2**20,
        getsizeof=lambda arrays: sum(array.nbytes for array in arrays.values()) + _CACHE_ENTRY_OVERHEAD_BYTES,
    )


@cache
def _get_latest_outputs() -> dict[Step, dict[str, Arrays]]:
    """Return the arrays that each step has computed last, by their key. A batch's next job usually reads them."""
    return {}


def _build_component(context: Context, computation: Computation, base: type[ComponentT]) -> ComponentT:
    fit = context.plan.find_fit(computation)
    if fit is None:
        return REGISTRY.build_component(computation.component, base)
    component = load_fitted_component(context, fit)
    assert isinstance(component, base)
    return component


def _prepare_signatures(context: Context, computation: Computation, writer: int) -> Arrays:
    prepare = partial(outputs.prepare_signature, _build_component(context, computation, Preprocessing))
    samples = context.plan.writers[writer].samples
    files = list(read_writer_scans(context.store, context.plan, writer, context.is_local))
    signatures = [prepare(scan) for scan in map(decode_sample, files, samples)]
    signatures = unify_resolution(
        signatures, lambda index: decode_sample(files[index], samples[index]), prepare
    )
    return pack_signatures(signatures, computation.keeps_grey)


def _fit_component(context: Context, computation: Computation, _writer: None) -> Arrays:
    plan = context.plan
    component = REGISTRY.build_component(computation.component, Trainable)
    split_id = plan.get_training_split(computation)
    if isinstance(component, Network):
        samples = select_network_samples(
            component, plan.protocol, plan.dataset, split_id, computation.nesting
        )
        callback = StoreCallback(context, plan.computations.index(computation), component.steps)
        fit = partial(component.fit, callback=callback)
    else:
        samples = select_training_samples(plan.protocol, plan.dataset, split_id, computation.nesting)
        samples = {writer: indices for writer, indices in samples.items() if writer not in computation.seen}
        fit = partial(component.fit)
    inputs = _LazyInputs(_make_input_loader(context, computation, samples), samples)
    writer_numbers = np.array(
        [number for number, indices in enumerate(samples.values()) for _ in indices], int
    )
    labels = np.array([plan.dataset.labels[writer][index] for writer, index in inputs.sample_ids], np.uint8)
    seed = derive_seed(plan.seed, [plan.contents[writer] for writer in samples])
    return outputs.validate_model(fit(inputs, writer_numbers, labels == Label.GENUINE, seed))


def _make_input_loader(
    context: Context, fit: Computation, samples: SamplesByWriter
) -> Callable[[int, int], Any]:
    """Return a function that gives the input of `Trainable.fit` for a writer and a sample index."""
    plan = context.plan

    @lru_cache(4)
    def read_files(writer: int) -> list[bytes]:
        return list(read_writer_scans(context.store, plan, writer, context.is_local))

    def load_scan(writer: int, sample: int) -> Scan:
        return decode_sample(read_files(writer)[sample], plan.writers[writer].samples[sample])

    def load_image(writer: int, sample: int) -> Any:
        features = REGISTRY.build_component(fit.component, Features)
        return _unpack_image(features, load_or_compute(context, fit.inputs[0], writer), sample)

    def load_features(writer: int, sample: int) -> Array:
        return load_or_compute(context, fit.inputs[0], writer)["values"][sample].copy()

    def load_dissimilarities(writer: int, sample: int) -> Array:
        labels = plan.dataset.labels[writer]
        rows = [row for row in samples[writer] if row != sample and labels[row] == Label.GENUINE]
        return load_or_compute(context, fit.inputs[0], writer)["values"][rows, sample]

    if not fit.inputs:
        return load_scan
    loaders = {
        Step.PREPARE: load_image,
        Step.FEATURES: load_features,
        Step.DISSIMILARITIES: load_dissimilarities,
    }
    return loaders[plan.computations[fit.inputs[0]].step]


def _unpack_image(features: Features, signatures: Arrays, sample: int) -> Any:
    return (unpack_mask if features.needs == "mask" else unpack_signature)(signatures, sample)


def _extract_features(context: Context, computation: Computation, writer: int) -> Arrays:
    if computation.supplied:
        raise MissingError("Imported vectors or scores are missing from the store. Run the experiment again.")
    return _extract_writers(context, computation, [writer])[0]


def _extract_writers(context: Context, computation: Computation, writers: list[int]) -> list[Arrays]:
    features = _build_component(context, computation, Features)
    signatures = {
        writer: load_or_compute(context, computation.inputs[0], writer, keep=False) for writer in writers
    }
    samples = {writer: list(range(len(context.plan.writers[writer].samples))) for writer in writers}
    images = _LazyInputs(lambda writer, sample: _unpack_image(features, signatures[writer], sample), samples)
    names = [context.plan.writers[writer].samples[sample].name for writer, sample in images.sample_ids]
    boundaries = np.cumsum([len(indices) for indices in samples.values()])[:-1]
    return [
        {"values": values}
        for values in np.split(outputs.extract_features(features, images, names), boundaries)
    ]


def _compare_features(context: Context, computation: Computation, writer: int) -> Arrays:
    """The table's columns are the writer's own signatures, and then the random forgeries."""
    plan, source = context.plan, computation.inputs[0]
    random_forgeries = plan.protocol.list_random_forgeries(plan.dataset, writer)
    features = load_or_compute(context, source, writer, keep=bool(random_forgeries))["values"]
    if random_forgeries:
        impostor_features = [
            load_or_compute(context, source, owner)["values"][sample].copy()
            for owner, sample in random_forgeries
        ]
        features = np.concatenate([features, impostor_features])
    features.flags.writeable = False

    matcher = _build_component(context, computation, Matcher)
    genuine_count = plan.writers[writer].count_samples(Label.GENUINE)
    if computation.readers:
        writer_claims = _group_reader_claims(context, plan.computations.index(computation)).get(writer, [])
        enrolments = [(claims.references, plan.find_table_columns(claims)) for claims in writer_claims]
        needed = mark_needed_pairs((genuine_count, len(features)), enrolments)
        table = compute_sparse_table(matcher, features, needed)
    else:
        table = outputs.compute_dissimilarities(matcher, features, genuine_count)
    random_labels = np.full(len(random_forgeries), Label.RANDOM, np.uint8)
    return {"values": table, "label": np.append(plan.dataset.labels[writer], random_labels)}


@lru_cache(2)
def _group_reader_claims(context: Context, computation: int) -> dict[int, list[Claims]]:
    """Return the training and test claims of all the trials that read a sparse table, by claimed writer."""
    plan, node = context.plan, context.plan.computations[computation]
    claims_by_writer = defaultdict(list)
    for split_index, path in node.readers:
        split = generate_inner_split(plan.protocol, plan.dataset, plan.get_split_id(split_index), path)
        split = select_classifier_claims(split, node.seen, node.reference_sets)
        for group in (*split.training, split.testing):
            for claims in group:
                claims_by_writer[claims.writer].append(claims)
    return claims_by_writer


_STEP_FUNCTIONS: dict[Step, Callable[[Context, Computation, Any], Arrays]] = {
    Step.PREPARE: _prepare_signatures,
    Step.FIT: _fit_component,
    Step.FEATURES: _extract_features,
    Step.DISSIMILARITIES: _compare_features,
}


class _LazyInputs(Sequence[Any]):
    """A sequence with one item for each sample, which is loaded on access."""

    def __init__(self, load_item: Callable[[int, int], Any], samples: SamplesByWriter) -> None:
        self._load_item = load_item
        self.sample_ids = [(writer, index) for writer, indices in samples.items() for index in indices]

    def __len__(self) -> int:
        return len(self.sample_ids)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self._load_item(*sample_id) for sample_id in self.sample_ids[index]]
        return self._load_item(*self.sample_ids[index])
