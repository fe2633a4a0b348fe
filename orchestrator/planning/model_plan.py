"""Turns an experiment into the plan of a model: its trials, and the computations that only `train` needs."""

from collections.abc import Sequence
from pathlib import Path

from paraph.orchestrator.planning.build import assemble_plan
from paraph.orchestrator.planning.experiment import Experiment, parse_experiment
from paraph.orchestrator.planning.grid import expand_grid
from paraph.orchestrator.planning.overrides import format_overrides
from paraph.shared.digests import compute_digest
from paraph.shared.errors import InputError
from paraph.shared.records.model import MAX_REFERENCES
from paraph.shared.records.pipeline import CPU_QUEUE
from paraph.shared.records.plan import Computation, Step, System
from paraph.workers.components import Features
from paraph.workers.plan import Plan
from paraph.workers.protocols.writer_independent import WriterIndependent
from paraph.workers.registry import REGISTRY
from paraph.workers.runtime.model_steps import select_altered_writers

ALTERATION_VERSION = "1"
"""Increase it when the alterations, or the adjustments that undo them, give another result."""


def prepare_experiment(experiment: Experiment) -> Experiment:
    """Return the experiment with every K up to its largest, since users come with any number of references."""
    if not isinstance(experiment.protocol, WriterIndependent):
        raise InputError(
            f"{experiment.name} has the protocol {experiment.protocol.kind!r}. "
            "A model needs the writer-independent protocol."
        )
    select_system(experiment.name, expand_grid(experiment))
    max_references = max(experiment.protocol.references)
    if max_references > MAX_REFERENCES:
        raise InputError(
            f"protocol.references = {max_references}: a model takes at most {MAX_REFERENCES} references."
        )
    overrides = [*experiment.overrides, f"protocol.references={list(range(1, max_references + 1))}"]
    return parse_experiment(experiment.name, experiment.text, overrides, experiment.directory)


def select_system(experiment_name: str, systems: Sequence[System]) -> System:
    """Return the one system that is not a part of another. Raise an InputError unless it can be a model."""
    part_names = {
        part.columns["system"]
        for system in systems
        for part in _list_descendants(system)
        if part.columns["system"] != system.columns["system"]
    }
    candidates = [system for system in systems if system.columns["system"] not in part_names]
    system = candidates[0]
    if len(candidates) > 1:
        keys = dict.fromkeys(key for candidate in candidates for key in candidate.columns)
        key = next(
            key
            for key in keys
            if any(candidate.columns.get(key) != system.columns.get(key) for candidate in candidates)
        )
        if key == "system":
            remedy = "Keep one [[system]] table, or add one that has `fuse`."
        else:
            (override,) = format_overrides({f"system.{key}": system.columns.get(key)})
            remedy = f"Choose one value for each list, as in --set {override}, or use `tune`."
        raise InputError(f"{experiment_name} has {len(candidates)} systems, and a model is one. {remedy}")
    for leaf in system.leaves:
        prefix = (
            f"{experiment_name}, system {leaf.columns['system']!r}: a model reads images, and this system"
        )
        if not leaf.method.components:
            raise InputError(f"{prefix} is another tool's scores. Choose a system with features.")
        if REGISTRY.build_component(leaf.pipeline.features, Features).supplied:
            raise InputError(f"{prefix} has precomputed vectors. Choose other features.")
    return system


def add_model_computations(plan: Plan) -> Plan:
    """Return the plan of the model's system alone, with a final split for each K, in which every writer trains.

    It gains a `model` computation for each final split and each split of the first repetition, and one
    `alterations` computation, which scores held-out writers with the latter.
    """
    system = select_system(plan.experiment, plan.systems)
    first_repetition = [index for index, split_id in enumerate(plan.splits) if split_id.repetition == 1]
    final_splits = tuple(
        split_id.model_copy(update={"fold": None, "key": f"r1-k{split_id.references}-all"})
        for split_id in plan.splits
        if split_id.repetition == split_id.fold == 1
    )
    graph = assemble_plan(
        Experiment.from_plan(plan, Path()), [system], plan.dataset, [*plan.splits, *final_splits]
    )
    fields = {field: getattr(graph, field) for field in ("computations", "systems", "training_sets")}
    plan = plan.model_copy(update=fields | {"final_splits": final_splits})

    fold_models = [_create_model_node(plan, split) for split in first_repetition]
    final_models = [_create_model_node(plan, split) for split in range(len(plan.splits), len(graph.splits))]
    alterations = _create_alterations_node(plan, fold_models)
    computations = (*plan.computations, *fold_models, *final_models, alterations)
    for_model = tuple(range(len(plan.computations) + len(fold_models), len(computations)))
    return plan.model_copy(update={"computations": computations, "for_model": for_model})


def _list_descendants(system: System) -> list[System]:
    return [descendant for part in system.method.parts for descendant in (part, *_list_descendants(part))]


def _create_model_node(plan: Plan, split: int) -> Computation:
    (system,) = plan.systems
    return Computation(
        step=Step.MODEL,
        component=system.leaves[0].pipeline.classifier,
        inputs=tuple(sorted(plan.get_all_inputs(split, 0))),
        key=compute_digest(Step.MODEL, plan.study, system.key, plan.get_split_id(split).key),
        queue=system.queue,
        split=split,
    )


def _create_alterations_node(plan: Plan, fold_models: list[Computation]) -> Computation:
    """The node's inputs are `fold_models`, which must be the next nodes of the plan. It runs every component."""
    queues = (computation.queue for computation in (*plan.computations, *fold_models))
    return Computation(
        step=Step.ALTERATIONS,
        component=fold_models[0].component,
        inputs=tuple(range(len(plan.computations), len(plan.computations) + len(fold_models))),
        key=compute_digest(ALTERATION_VERSION, [model.key for model in fold_models]),
        queue=next((queue for queue in queues if queue != CPU_QUEUE), CPU_QUEUE),
        skipped=tuple(sorted(set(range(len(plan.writers))).difference(select_altered_writers(plan)))),
    )
