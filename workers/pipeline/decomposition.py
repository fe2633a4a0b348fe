"""Replaces a pipeline with the parts that its matcher asks to have trained separately and averaged.

`learned` is such a system. Its stroke cues are weighted on all training writers, and its network's cue only on
the writers that the network has not seen.
"""

from paraph.shared.records.pipeline import ComponentSpec, Pipeline, Role
from paraph.shared.records.plan import Average, System
from paraph.workers.components import ComponentChoice, Features, Matcher, Normalisation
from paraph.workers.pipeline.training_writers import MAX_REFERENCE_SETS
from paraph.workers.registry import REGISTRY


def decompose_pipeline(pipeline: Pipeline) -> list[Pipeline]:
    """Return the pipelines whose mean score is the score of `pipeline`. Usually that is only `pipeline` itself."""
    if not (pipeline.matcher and pipeline.normalisation):
        return [pipeline]
    parts = REGISTRY.build_component(pipeline.matcher, Matcher).list_averaged_parts(
        REGISTRY.build_component(pipeline.features, Features),
        REGISTRY.build_component(pipeline.normalisation, Normalisation),
    )
    resampled = pipeline.model_copy(update={"reference_sets": MAX_REFERENCE_SETS})
    return [
        resampled.model_copy(update={role.value: _build_spec(role, choice) for role, choice in part.items()})
        for part in parts
    ] or [pipeline]


def decompose_system(system: System) -> System:
    """Return `system` with an `Average` in place of each pipeline that has parts."""

    def decompose_leaf(leaf: System) -> System:
        if not leaf.method.components:
            return leaf
        pipelines = decompose_pipeline(leaf.pipeline)
        if pipelines == [leaf.pipeline]:
            return leaf
        parts = tuple(leaf.model_copy(update={"method": pipeline}) for pipeline in pipelines)
        return System(columns=leaf.columns, method=Average(parts=parts), sees_grey=leaf.sees_grey)

    return system.map_leaves(decompose_leaf)


def _build_spec(role: Role, choice: ComponentChoice) -> ComponentSpec:
    component = REGISTRY.get_class(role, choice.name).model_validate(choice.parameters)
    return REGISTRY.get_spec(role, choice.name, component)
