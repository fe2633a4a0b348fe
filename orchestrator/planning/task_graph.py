"""Builds the graph of the computations that systems need. Systems share every node that has the same key.

A key is a digest of what determines the arrays: the key of the input, the component's name, version and
parameters and, for a trainable component, its training signatures.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import singledispatchmethod
from typing import Any, NamedTuple

from paraph.shared.digests import compute_digest
from paraph.shared.records.pipeline import CPU_QUEUE, CodeVersion, ComponentSpec, Pipeline, Role
from paraph.shared.records.plan import (
    Average,
    Computation,
    Fusion,
    ImportedScores,
    InnerFoldPath,
    SplitId,
    Step,
    System,
    Tuning,
    format_inner_fold_name,
    list_pipeline_systems,
)
from paraph.workers.components import (
    Classifier,
    Component,
    Features,
    Matcher,
    NetworkFeatures,
    Normalisation,
    Trainable,
)
from paraph.workers.pipeline.training_writers import select_network_samples
from paraph.workers.protocols.base import Dataset, IndexedProtocol
from paraph.workers.protocols.inner_folds import select_training_samples
from paraph.workers.registry import REGISTRY

ENGINE_VERSION = "2"
"""Increase it when decoding, a protocol, training or Eq. 5 gives another result for the same input."""
COMBINATION_VERSION = "1"
"""Increase it when inner folds, tuning, fusion or imported scores give another result."""

Reader = tuple[int, InnerFoldPath]
"""A split's index, and an inner fold of it."""


def compute_root_key() -> str:
    """Return the digest that every key depends on: that of the engine's and the numerical libraries' versions."""
    return compute_digest(ENGINE_VERSION, REGISTRY.library_versions)


def list_preparations(systems: Sequence[System]) -> list[Computation]:
    """Return the `prepare` nodes that need no `fit`. Identification runs them before the plan exists."""
    keeps_grey: dict[str, bool] = defaultdict(bool)
    specs = {}
    for system in list_pipeline_systems(systems):
        spec = system.pipeline.preprocessing
        if not _build_features(system.pipeline.features).supplied and not _is_trainable(spec):
            key = compute_digest(compute_root_key(), spec.model_dump())
            specs[key] = spec
            keeps_grey[key] |= system.sees_grey
    return [
        _create_node(Step.PREPARE, spec, compute_digest(key, keeps_grey[key]), keeps_grey=keeps_grey[key])
        for key, spec in specs.items()
    ]


class TrainingData(NamedTuple):
    """The signatures that a trainable component learns from in one split."""

    digest: str
    seen: tuple[int, ...] = ()
    """The writers that a network is trained on."""
    unused: tuple[int, ...] = ()
    """Those of them that supply no random forgery, so that their features are never read."""


class TrainingSets:
    """Identifies the training signatures of each split, so that splits with the same ones share one fit."""

    def __init__(self, protocol: IndexedProtocol, dataset: Dataset, split_ids: Sequence[SplitId]) -> None:
        self._protocol, self._dataset, self._split_ids = protocol, dataset, split_ids
        self._data: dict[tuple[Reader, str], TrainingData] = {}
        self._groups: dict[InnerFoldPath, list[list[int]]] = {}

    def group_splits(self, path: InnerFoldPath) -> list[list[int]]:
        """Return the indices of the splits, grouped by the training signatures of their inner fold `path`."""
        if path not in self._groups:
            groups = defaultdict(list)
            for split in range(len(self._split_ids)):
                groups[self.describe_data((split, path), None).digest].append(split)
            self._groups[path] = list(groups.values())
        return self._groups[path]

    def describe_data(self, reader: Reader, network: NetworkFeatures | None) -> TrainingData:
        """Return what `network`, or with None any other trainable component, learns from."""
        cache_key = reader, network.model_dump_json(include={"steps", "held_out"}) if network else ""
        if cache_key not in self._data:
            self._data[cache_key] = self._select_data(reader, network)
        return self._data[cache_key]

    def _select_data(self, reader: Reader, network: NetworkFeatures | None) -> TrainingData:
        protocol, dataset = self._protocol, self._dataset
        split_id, path = self._split_ids[reader[0]], reader[1]
        if network:
            samples = select_network_samples(network, protocol, dataset, split_id, path)
        else:
            samples = select_training_samples(protocol, dataset, split_id, path)
        contents = [
            (dataset.writers[writer].content_digest, indices, dataset.labels[writer][indices].tolist())
            for writer, indices in samples.items()
        ]
        digest = compute_digest(dataset.seed, contents)
        if not (network and samples and protocol.has_references):
            return TrainingData(digest)
        impostor_writers = {
            owner
            for writer in set(range(len(dataset.writers))).difference(samples)
            for owner, _ in protocol.list_random_forgeries(dataset, writer)
        }
        return TrainingData(digest, tuple(samples), tuple(sorted(samples.keys() - impostor_writers)))


class FeatureSupersets:
    """Finds features that contain other features as a slice, such as 180 Radon angles for 30."""

    def __init__(self, pipelines: Sequence[Pipeline]) -> None:
        self._families: dict[str, dict[str, ComponentSpec]] = defaultdict(dict)
        self._supersets: dict[tuple[str, str], tuple[slice, ComponentSpec]] = {}
        for pipeline in filter(self._can_slice, pipelines):
            self._families[self._get_family(pipeline)][pipeline.features.model_dump_json()] = (
                pipeline.features
            )

    def find_superset(self, pipeline: Pipeline) -> tuple[slice, ComponentSpec]:
        """Return the rows that select the pipeline's features, and the largest features that contain them."""
        if not self._can_slice(pipeline):
            return slice(None), pipeline.features
        family = self._get_family(pipeline)
        cache_key = family, pipeline.features.model_dump_json()
        if cache_key not in self._supersets:
            specs = self._families[family].values()
            candidates = [(self._find_rows(pipeline.features, spec), spec) for spec in specs]
            self._supersets[cache_key] = max(
                ((rows, spec) for rows, spec in candidates if rows),
                key=lambda candidate: sum(bool(self._find_rows(spec, candidate[1])) for spec in specs),
            )
        return self._supersets[cache_key]

    @staticmethod
    def _find_rows(subset: ComponentSpec, superset: ComponentSpec) -> slice | None:
        if subset == superset:
            return slice(None)
        return _build_features(subset).find_rows_in(_build_features(superset))

    @staticmethod
    def _get_family(pipeline: Pipeline) -> str:
        return pipeline.model_dump_json(include={"preprocessing", "matcher"})

    @staticmethod
    def _can_slice(pipeline: Pipeline) -> bool:
        """Return whether dropping rows of the features only drops dimensions of the classifier's input."""
        matcher, normalisation = pipeline.matcher, pipeline.normalisation
        if not (matcher and normalisation):
            return _build_features(pipeline.features).form == "vector"
        return (
            REGISTRY.build_component(matcher, Matcher).rowwise
            and REGISTRY.build_component(normalisation, Normalisation).columnwise
            and not (_is_trainable(matcher) or _is_trainable(normalisation))
        )


@dataclass(frozen=True)
class _Output:
    """The data that the next component of a pipeline reads."""

    key: str
    inputs: tuple[int, ...] = ()
    """The node that holds the data. It is empty for scans and for supplied vectors."""
    seen: tuple[int, ...] = ()


class TaskGraph:
    """Collects the `computations` of a plan as its systems are added."""

    def __init__(
        self,
        systems: Sequence[System],
        protocol: IndexedProtocol,
        dataset: Dataset,
        split_ids: Sequence[SplitId],
    ) -> None:
        pipelines = [system.pipeline for system in list_pipeline_systems(systems)]
        self._root_key = compute_root_key()
        self._split_ids = split_ids
        self._max_sample_count = max(len(writer.samples) for writer in dataset.writers)
        self._training_sets = TrainingSets(protocol, dataset, split_ids)
        self._supersets = FeatureSupersets(pipelines)
        self._has_fits = any(_is_trainable(spec) for pipeline in pipelines for spec in pipeline.components)
        self._batches: dict[str, int] = {}
        self.computations = list_preparations(systems)
        self._indices = {node.key: index for index, node in enumerate(self.computations)}
        fingerprints = [corpus.fingerprint for corpus in (dataset.corpus, dataset.training) if corpus]
        self.study = compute_digest(
            self._root_key, dataset.seed, protocol.model_dump(exclude=protocol.axes), fingerprints
        )

    def list_training_sets(self) -> tuple[int, ...]:
        """Return the index of each split's training set, or nothing if no component is trainable."""
        groups = self._training_sets.group_splits(()) if self._has_fits else []
        indices = {split: index for index, group in enumerate(groups) for split in group}
        return tuple(indices[split] for split in sorted(indices))

    def add_system(self, system: System, paths: Sequence[InnerFoldPath] = ((),)) -> System:
        """Add the nodes that `system` reads in the inner folds `paths` of every split.

        Return the system with its key, its inputs, its batch and its queue.
        """
        return system.model_copy(update=self._add_method(system.method, system.sees_grey, paths))

    @singledispatchmethod
    def _add_method(
        self, method: Tuning | Fusion | Average, sees_grey: bool, paths: Sequence[InnerFoldPath]
    ) -> dict[str, Any]:
        fold_count = method.inner_folds
        inner_paths = [(*path, (fold, fold_count)) for path in paths for fold in range(fold_count)]
        part_paths = list(dict.fromkeys([*paths, *inner_paths]))
        parts = tuple(self.add_system(part, part_paths) for part in method.parts)
        options = method.model_dump(exclude={"parts"})
        key = compute_digest(COMBINATION_VERSION, options, [part.key for part in parts])
        return {
            "method": method.model_copy(update={"parts": parts}),
            "key": key,
            "batch": self._assign_batch(key),
            "queue": next((part.queue for part in parts if part.queue != CPU_QUEUE), CPU_QUEUE),
        }

    @_add_method.register
    def _add_imported_scores(
        self, method: ImportedScores, sees_grey: bool, paths: Sequence[InnerFoldPath]
    ) -> dict[str, Any]:
        """Imported scores reach the workers as precomputed vectors do."""
        code = CodeVersion(version=COMBINATION_VERSION, source=method.content)
        spec = ComponentSpec(role=Role.FEATURES, name="scores", parameters={}, code=code)
        node = Computation(step=Step.FEATURES, component=spec, key=compute_digest(spec.model_dump()))
        key = compute_digest(node.key, method.model_dump(exclude={"scores"}))
        return {"key": key, "inputs": (self._add_node(node),), "batch": self._assign_batch(key)}

    @_add_method.register
    def _add_pipeline(
        self, method: Pipeline, sees_grey: bool, paths: Sequence[InnerFoldPath]
    ) -> dict[str, Any]:
        rows, features = self._supersets.find_superset(method)
        computed = method.model_copy(update={"features": features})
        inputs: list[int] = []
        inner_inputs: dict[str, int] = {}
        if _depends_on_split(method):
            for path in paths:
                for splits in self._training_sets.group_splits(path):
                    index = self._add_steps(computed, sees_grey, [(split, path) for split in splits])
                    if path:
                        inner_inputs |= {format_inner_fold_name(split, path): index for split in splits}
                    else:
                        inputs.append(index)
        else:
            splits = list(range(len(self._split_ids))) if _has_sparse_table(method) else []
            readers = [(split, path) for path in paths for split in splits]
            inputs.append(self._add_steps(computed, sees_grey, readers))

        key = compute_digest(method.model_dump())
        classifier = REGISTRY.build_component(method.classifier, Classifier)
        # Discriminants share their training, and a single writer's model is quick. Anything else gets its own task.
        has_own_task = bool(method.normalisation and (method.pca or not classifier.from_moments))
        shared_fields = method.model_dump(include={"normalisation", "reference_sets"})
        return {
            "key": key,
            "inputs": tuple(inputs),
            "inner_inputs": inner_inputs,
            "stride": rows.step or 1,
            "stop": rows.stop,
            "batch": self._assign_batch(inputs, shared_fields, classifier.queue, has_own_task and key),
            "queue": classifier.queue,
        }

    def _add_steps(self, pipeline: Pipeline, sees_grey: bool, readers: list[Reader]) -> int:
        """Add the nodes before the classifier for `readers`, which share a training set. Return the last one."""
        signatures = self._add_preprocessing(pipeline, sees_grey, readers)

        key, fit, data = self._add_fit(pipeline.features, signatures, readers)
        images_per_batch = _build_features(pipeline.features).images_per_batch
        node = _create_node(
            Step.FEATURES,
            pipeline.features,
            key,
            inputs=(*signatures.inputs, *fit),
            seen=data.seen,
            skipped=data.unused,
            writers_per_batch=max(images_per_batch // self._max_sample_count, 1),
        )
        features = _Output(key, (self._add_node(node),), data.seen)
        if not (pipeline.matcher and pipeline.normalisation):
            return features.inputs[0]

        if pipeline.matcher == pipeline.features:
            key = compute_digest(features.key, pipeline.matcher.model_dump())
        else:
            key, fit, _ = self._add_fit(pipeline.matcher, features, readers)
        fields: dict[str, Any] = {"inputs": (*features.inputs, *fit), "seen": data.seen, "skipped": data.seen}
        if _has_sparse_table(pipeline):
            reader_keys = [(self._split_ids[split].key, path) for split, path in readers]
            key = compute_digest(key, self.study, reader_keys, pipeline.reference_sets)
            fields |= {"readers": tuple(readers), "reference_sets": pipeline.reference_sets}
        node = _create_node(Step.DISSIMILARITIES, pipeline.matcher, key, **fields)
        table = _Output(key, (self._add_node(node),), data.seen)

        _, fit, _ = self._add_fit(pipeline.normalisation, table, readers)
        return (fit or table.inputs)[0]

    def _add_preprocessing(self, pipeline: Pipeline, sees_grey: bool, readers: list[Reader]) -> _Output:
        spec = pipeline.preprocessing
        if _build_features(pipeline.features).supplied:
            return _Output(compute_digest(self._root_key, spec.model_dump()))
        key, fit, _ = self._add_fit(spec, _Output(self._root_key), readers)
        # Signatures with grey levels also serve the systems that read only masks.
        keeps_grey = sees_grey or compute_digest(key, True) in self._indices
        node = _create_node(
            Step.PREPARE, spec, compute_digest(key, keeps_grey), inputs=fit, keeps_grey=keeps_grey
        )
        return _Output(key, (self._add_node(node),))

    def _add_fit(
        self, spec: ComponentSpec, source: _Output, readers: list[Reader]
    ) -> tuple[str, tuple[int, ...], TrainingData]:
        """Add a `fit` node if the component is trainable.

        Return the key of the component's output, the node's index (or an empty tuple), and the training data.
        """
        key = compute_digest(source.key, spec.model_dump())
        component = REGISTRY.build_component(spec, Component)
        if not isinstance(component, Trainable):
            return key, (), TrainingData("")
        network = component if isinstance(component, NetworkFeatures) else None
        data = self._training_sets.describe_data(readers[0], network)
        fit_key = compute_digest(key, data.digest)
        split, path = readers[0]
        node = _create_node(
            Step.FIT, spec, fit_key, inputs=source.inputs, split=split, nesting=path, seen=source.seen
        )
        return compute_digest(fit_key), (self._add_node(node),), data

    def _add_node(self, node: Computation) -> int:
        if node.key not in self._indices:
            self._indices[node.key] = len(self.computations)
            self.computations.append(node)
        return self._indices[node.key]

    def _assign_batch(self, *shared_values: object) -> int:
        return self._batches.setdefault(compute_digest(*shared_values), len(self._batches))


def _create_node(step: Step, spec: ComponentSpec, key: str, **fields: Any) -> Computation:
    queue = REGISTRY.build_component(spec, Component).queue
    return Computation(step=step, component=spec, key=key, queue=queue, **fields)


def _build_features(spec: ComponentSpec) -> Features:
    return REGISTRY.build_component(spec, Features)


def _is_trainable(spec: ComponentSpec) -> bool:
    return issubclass(REGISTRY.get_class(spec.role, spec.name), Trainable)


def _depends_on_split(pipeline: Pipeline) -> bool:
    """Whether each training set needs its own arrays. A frozen pair network's one table serves every split."""
    trainable_specs = list(filter(_is_trainable, pipeline.components))
    components = [REGISTRY.build_component(spec, Component) for spec in trainable_specs]
    is_frozen = all(
        isinstance(component, NetworkFeatures) and not component.steps for component in components
    )
    return bool(components) and not (is_frozen and _has_sparse_table(pipeline))


def _has_sparse_table(pipeline: Pipeline) -> bool:
    """A trainable normalisation reads pairs that no claim needs, so it gets a complete table."""
    if not (pipeline.matcher and pipeline.normalisation) or _is_trainable(pipeline.normalisation):
        return False
    return REGISTRY.build_component(pipeline.matcher, Matcher).pairs_per_batch > 0
