"""Plans a run in two steps. `create_draft` reads the user's files, and `build_plan` needs only their measurements."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from paraph.orchestrator.corpus.identification import apply_measurements, check_disjoint, validate_corpora
from paraph.orchestrator.corpus.label_leakage import find_label_leaks
from paraph.orchestrator.planning.draft import Draft, FileReference
from paraph.orchestrator.planning.experiment import Experiment
from paraph.orchestrator.planning.protocols import freeze_protocol
from paraph.orchestrator.planning.score_file import ScoreFile, attach_scores, check_complete, list_score_files
from paraph.orchestrator.planning.task_graph import TaskGraph, compute_root_key, list_preparations
from paraph.orchestrator.planning.vectors import VectorFile, attach_vectors, list_vector_files
from paraph.orchestrator.planning.weights import resolve_weights
from paraph.shared.digests import compute_digest, hash_bytes
from paraph.shared.errors import InputError
from paraph.shared.files import FileContent, read_file
from paraph.shared.records.base import Arrays
from paraph.shared.records.corpus import Corpus, Label, Measurements
from paraph.shared.records.pipeline import CPU_QUEUE
from paraph.shared.records.plan import InnerFoldPath, SplitId, System
from paraph.workers.pipeline.decomposition import decompose_system
from paraph.workers.plan import Plan
from paraph.workers.protocols.base import Dataset, IndexedProtocol
from paraph.workers.protocols.inner_folds import generate_inner_split
from paraph.workers.registry import REGISTRY

MAX_TRIALS = 1_000_000
MAX_SPLITS = 200_000
MAX_ARRAYS = 1_000_000
MAX_SUPPLIED_FILE_BYTES = 2**31


@dataclass(frozen=True)
class Attachments:
    """The content of the user's files that a draft names, apart from the scans. Both dicts are by digest."""

    weights: Mapping[str, Arrays] = field(default_factory=dict)
    files: Mapping[str, bytes] = field(default_factory=dict)
    """Those of `Draft.files`."""


@dataclass(frozen=True)
class PlannedRun:
    """A plan, and the arrays from the user's files that must reach the store before it runs."""

    plan: Plan
    supplied_files: dict[str, VectorFile | ScoreFile]
    """Precomputed vectors and imported scores, by their digest."""


def create_draft(
    experiment: Experiment,
    systems: Sequence[System],
    corpora: Sequence[Corpus],
    has_weights: Callable[[str], bool],
) -> tuple[Draft, Attachments]:
    """Check all that needs no decoded image, and read the files that the systems name.

    Parameters
    ----------
    systems : the expanded grid.
    corpora : the corpus to evaluate, then the training corpus if there is one.
    has_weights : returns whether the store has the initial weights with a digest.
    """
    protocol, directory = experiment.protocol, experiment.directory
    corpora = [protocol.relabel_corpus(corpus) for corpus in corpora]
    dataset = _create_dataset(corpora, experiment.seed)
    if all(corpus.writers for corpus in corpora):
        if dataset.training:
            check_disjoint(dataset.corpus, dataset.training)
        list_splits(protocol, dataset, len(systems))

    systems = [decompose_system(system) for system in systems]
    systems, weights = resolve_weights(systems, directory, REGISTRY, has_weights)
    references, contents = {}, {}
    for name in sorted({*list_vector_files(systems), *list_score_files(systems)}):
        path = directory / Path(name).expanduser()
        data = read_file(path, str(path), MAX_SUPPLIED_FILE_BYTES)
        references[name] = FileReference(path=str(path), digest=hash_bytes(data))
        contents[references[name].digest] = data
    plugins = [spec for system in systems for spec in system.method.components if spec.code.package]
    plugin_queues = (REGISTRY.get_class(spec.role, spec.name).queue for spec in plugins)
    draft = Draft(
        **_describe_inputs(experiment, dataset),
        protocol=protocol,
        systems=tuple(systems),
        root_key=compute_root_key(),
        # A plug-in's preprocessing may be slow or need its own queue, so it runs as a step of the plan.
        preparations=tuple(node for node in list_preparations(systems) if not node.component.code.package),
        files=references,
        queues=tuple(dict.fromkeys([CPU_QUEUE, *plugin_queues])),
    )
    return draft, Attachments(weights, contents)


def build_plan(
    draft: Draft,
    measurements: Mapping[int, Measurements],
    earlier_measurements: Sequence[Measurements],
    file_contents: Mapping[str, bytes],
) -> PlannedRun:
    """Set aside duplicates and undecodable files, attach the user's files, list the splits and build the task graph.

    Parameters
    ----------
    measurements : for each writer in `draft.measurement_keys`.
    earlier_measurements : in a retry, those under the keys `draft.measurements`.
    file_contents : the bytes of `draft.files`, by digest.
    """
    identified = []
    for corpus in draft.corpora:
        outcomes = {
            draft.writers[writer].name: outcome
            for writer, outcome in measurements.items()
            if draft.get_corpus(writer) is corpus
        }
        identified.append(apply_measurements(corpus, outcomes, earlier_measurements))
    dataset = _create_dataset(validate_corpora(identified), draft.seed)
    protocol = freeze_protocol(draft.protocol, dataset)
    experiment = replace(Experiment.from_plan(draft, Path()), protocol=protocol)

    files = {
        name: FileContent(Path(file.path), file_contents[file.digest]) for name, file in draft.files.items()
    }
    systems, vector_files = attach_vectors(draft.systems, dataset, files)
    systems, score_files = attach_scores(systems, dataset, files)
    supplied_files: dict[str, VectorFile | ScoreFile] = {**vector_files, **score_files}

    plan = assemble_plan(experiment, systems, dataset, list_splits(protocol, dataset, len(systems)))
    check_complete(plan, score_files)

    leaks = draft.shortcuts
    if not leaks and any(system.sees_grey for system in systems):
        leaks = tuple(find_label_leaks(plan.corpus.writers, identified[0].measurements))
    annotations = {
        "shortcuts": leaks,
        "notes": plan.notes + tuple(note for file in supplied_files.values() for note in file.notes),
        "measurements": tuple(dict.fromkeys([*draft.measurements, *draft.measurement_keys.values()])),
    }
    return PlannedRun(plan.model_copy(update=annotations), supplied_files)


def list_splits(protocol: IndexedProtocol, dataset: Dataset, system_count: int) -> list[SplitId]:
    """Return the protocol's splits, or raise an InputError if there are too many."""
    max_count = min(MAX_SPLITS, MAX_TRIALS // system_count)
    split_ids = list(islice(protocol.list_splits(dataset), max_count + 1))
    if len(split_ids) > max_count:
        raise InputError(
            f"The grid has {system_count:,} systems and more than {max_count:,} splits. The limits are "
            f"{MAX_TRIALS:,} trials and {MAX_SPLITS:,} splits. Lower protocol.repetitions, or shorten a list."
        )
    return split_ids


def assemble_plan(
    experiment: Experiment, systems: Sequence[System], dataset: Dataset, split_ids: Sequence[SplitId]
) -> Plan:
    """Build the task graph of `systems` on these splits of an identified dataset, and return it as a plan."""
    protocol = experiment.protocol.resolve_random_forgeries(any(system.sees_grey for system in systems))
    for split_id in {(split_id.references, split_id.setting): split_id for split_id in split_ids}.values():
        _check_inner_folds(systems, partial(generate_inner_split, protocol, dataset, split_id), ())

    graph = TaskGraph(systems, protocol, dataset, split_ids)
    planned_systems = tuple(graph.add_system(system) for system in systems)
    array_count = len(graph.computations) * len(dataset.writers)
    if array_count > MAX_ARRAYS:
        raise InputError(
            f"The run needs {array_count:,} arrays, one for each writer and set of features, and the limit is "
            f"{MAX_ARRAYS:,}. A trainable component has a set for each split, so use fewer splits or systems."
        )
    return Plan(
        **_describe_inputs(experiment, dataset),
        protocol=protocol,
        notes=tuple(protocol.list_notes(dataset)),
        study=graph.study,
        compared=tuple(
            _digest_table_scans(protocol, dataset, index) for index in range(len(dataset.writers))
        ),
        computations=tuple(graph.computations),
        systems=planned_systems,
        splits=tuple(split_ids),
        training_sets=graph.list_training_sets(),
    )


def _describe_inputs(experiment: Experiment, dataset: Dataset) -> dict[str, Any]:
    """Return the fields of `PlanInputs` that a draft and a plan fill in alike."""
    return {
        "experiment": experiment.name,
        "text": experiment.text,
        "overrides": experiment.overrides,
        "seed": experiment.seed,
        "corpus": dataset.corpus,
        "training": dataset.training,
        "code": REGISTRY.source_digest,
        "libraries": REGISTRY.library_versions,
        "contents": tuple(writer.content_digest for writer in dataset.writers),
    }


def _create_dataset(corpora: Sequence[Corpus], seed: int) -> Dataset:
    corpus, *training = corpora
    return Dataset(corpus, training[0] if training else None, seed)


def _check_inner_folds(
    systems: Iterable[System], generate_fold: Callable[[InnerFoldPath], object], path: InnerFoldPath
) -> None:
    """Generate the first inner fold at every depth, which raises an InputError if it has too few writers."""
    parts_by_fold_count: dict[int, list[System]] = defaultdict(list)
    for system in systems:
        if system.method.inner_folds:
            parts_by_fold_count[system.method.inner_folds] += system.method.parts
    for fold_count, parts in parts_by_fold_count.items():
        first_fold = (*path, (0, fold_count))
        generate_fold(first_fold)
        _check_inner_folds(parts, generate_fold, first_fold)


def _digest_table_scans(protocol: IndexedProtocol, dataset: Dataset, writer_index: int) -> str:
    """Return a digest of the scans in a writer's dissimilarity table, random forgeries included."""
    writer = dataset.writers[writer_index]
    random_forgeries = [
        dataset.writers[owner].samples[sample].content
        for owner, sample in protocol.list_random_forgeries(dataset, writer_index)
    ]
    return compute_digest(writer.content_digest, writer.count_samples(Label.GENUINE), random_forgeries)
