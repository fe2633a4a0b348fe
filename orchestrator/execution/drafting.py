"""Drafts a run against a store: a new one, or a stored one with other systems, files or code."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from paraph.orchestrator.corpus.hashing import Digests, hash_files
from paraph.orchestrator.corpus.listing import ListedFile
from paraph.orchestrator.corpus.reading import replace_files
from paraph.orchestrator.corpus.selection import check_patterns, split_excluded
from paraph.orchestrator.execution.runs import PendingRun, Run, create_run
from paraph.orchestrator.execution.store_snapshot import StoreSnapshot
from paraph.orchestrator.planning.build import Attachments, create_draft
from paraph.orchestrator.planning.draft import Draft
from paraph.orchestrator.planning.experiment import Experiment
from paraph.orchestrator.planning.toml_input import validate_values
from paraph.shared.records.corpus import Corpus, Sample
from paraph.shared.records.pipeline import ComponentSpec
from paraph.shared.records.plan import System
from paraph.shared.store import Store, paths
from paraph.workers.registry import REGISTRY
from paraph.workers.runtime import local_plugins


class DraftedRun(NamedTuple):
    """A pending run on the client, with the content of the files that the store may lack."""

    run: PendingRun
    attachments: Attachments


def draft_experiment(
    store: Store, experiment: Experiment, systems: Sequence[System], corpora: Sequence[Corpus]
) -> tuple[Draft, Attachments]:
    """Call `create_draft` with what `store` knows about plug-ins and weights."""
    systems = local_plugins.update_code_versions(store, systems)
    return create_draft(
        experiment, systems, corpora, lambda digest: store.exists(paths.get_weights_key(digest))
    )


def draft_variant(
    run: Run | PendingRun,
    systems: Sequence[System],
    corpora: Sequence[Corpus],
    command: Sequence[str] = (),
    name: str | None = None,
) -> DraftedRun:
    """Draft a stored run's experiment with other systems and corpora. It keeps what identification has found."""
    plan, origin = run.plan, run.record.origin
    experiment = Experiment.from_plan(plan, Path(origin.folder))
    draft, attachments = draft_experiment(run.store, experiment, systems, corpora)
    inherited_fields = {
        "shortcuts": plan.shortcuts,
        "measurements": plan.measurements,
        "earlier_scans": {
            writer.name: paths.get_scans_key(plan, index) for index, writer in enumerate(plan.writers)
        },
        "is_for_model": isinstance(plan, Draft) and plan.is_for_model,
    }
    draft = draft.model_copy(update=inherited_fields)
    return DraftedRun(create_run(run.store, draft, origin, command, name), attachments)


def draft_retry(run: Run | PendingRun, exclude: Sequence[str]) -> DraftedRun | None:
    """Draft a run again with the code that is installed now. Return None if its plan or draft is still valid.

    The corpus is not listed again. Only the files that failed are read again, so nothing else can change.
    """
    plan = run.plan
    check_patterns(exclude, [(_list_files(corpus), Path(corpus.root)) for corpus in plan.corpora])
    has_new_code = bool(REGISTRY.describe_installation(plan).list_differences(plan))
    error_text = _read_error_text(run)
    corpora = [_reread_failed_files(corpus, error_text, exclude, has_new_code) for corpus in plan.corpora]
    # The cause of a draft's failure may be in a file of scores or vectors, which has been corrected since.
    rereads_supplied_files = isinstance(plan, Draft) and bool(plan.files and error_text)
    if corpora == plan.corpora and not (
        has_new_code or rereads_supplied_files or local_plugins.have_changed(run.store, plan.components)
    ):
        return None
    run.check_plugins_loaded(include_protocol=corpora != plan.corpora)
    systems = [system.map_components(_update_to_installed) for system in plan.systems]
    options = [argument for pattern in exclude for argument in ("--exclude", pattern)]
    command = [*run.record.command, *options] if run.record.command else []
    return draft_variant(run, systems, corpora, command, run.name)


def _read_error_text(run: Run | PendingRun) -> str:
    if isinstance(run, Run):
        return "\n".join(failure.error for failure in StoreSnapshot(run).failures)
    planning_failure = run.load_failure()
    return planning_failure.message if planning_failure else ""


def _list_files(corpus: Corpus) -> list[ListedFile]:
    usable = [ListedFile(writer.name, sample) for writer in corpus.writers for sample in writer.samples]
    return usable + [ListedFile(file.writer, file.sample) for file in corpus.unreadable]


def _reread_failed_files(
    corpus: Corpus, error_text: str, exclude: Sequence[str], has_new_code: bool
) -> Corpus:
    """Return the corpus without `exclude`, and with the failed or unreadable files that may now give another result."""
    files, excluded = split_excluded(_list_files(corpus), exclude, Path(corpus.root))
    unreadable = {file.sample.name: file for file in corpus.unreadable}
    error_words = f" {error_text}".replace("\n", " ")
    failed_samples = [
        sample for _, sample in files if sample.name in unreadable or f" {sample.name}" in error_words
    ]
    reread_names = set()
    if Path(corpus.root).is_dir():
        digests = hash_files(corpus.root, [sample.path for sample in failed_samples])
        reread_names = {
            sample.name for sample in failed_samples if has_new_code or _has_changed(sample, digests)
        }
    if not excluded and not reread_names:
        return corpus
    kept_files, still_unreadable = [], []
    for writer, sample in files:
        if sample.name in reread_names:
            kept_files.append(ListedFile(writer, replace(sample, digest="", picture="")))
        elif sample.name in unreadable:
            still_unreadable.append(unreadable[sample.name])
        else:
            kept_files.append(ListedFile(writer, sample))
    corpus = replace_files(corpus.replace_fields(excluded=(*corpus.excluded, *excluded)), kept_files)
    return corpus.replace_fields(unreadable=(*still_unreadable, *corpus.unreadable))


def _has_changed(sample: Sample, digests: Digests) -> bool:
    """The sample of a file that could not be opened has an empty digest."""
    digest = digests[sample.path]
    return sample.digest != (digest if isinstance(digest, str) else "")


def _update_to_installed(spec: ComponentSpec) -> ComponentSpec:
    component = validate_values(
        REGISTRY.get_class(spec.role, spec.name),
        spec.parameters,
        lambda field: (
            f"The installed {spec.role} {spec.name!r} does not accept this run's parameters: {field}"
        ),
    )
    return REGISTRY.get_spec(spec.role, spec.name, component).model_copy(update={"weights": spec.weights})
