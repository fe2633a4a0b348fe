"""What a worker does with a draft. It reads only the store, and knows nothing of the queue."""

from contextlib import suppress

from paraph.orchestrator.execution import runs
from paraph.orchestrator.execution.deletion import wait_for_deletions
from paraph.orchestrator.execution.dispatch import Dispatcher
from paraph.orchestrator.execution.planner import complete_draft, load_draft_files, load_measurements
from paraph.orchestrator.execution.progress import ProgressCallback
from paraph.orchestrator.execution.store_snapshot import Scope
from paraph.orchestrator.planning.draft import Draft
from paraph.shared.errors import MismatchError, MissingError
from paraph.shared.records.corpus import Measurements
from paraph.shared.store import Store, bundle, paths
from paraph.shared.store.jobs import Work
from paraph.shared.store.scans import copy_scans
from paraph.workers.plan import Plan
from paraph.workers.registry import REGISTRY
from paraph.workers.runtime.context import open_cached_store
from paraph.workers.runtime.errors import COMPONENT_ERRORS, format_error
from paraph.workers.runtime.identification import identify_writer


def measure_uploaded_writer(store: Store, draft: Draft, writer: int) -> Measurements:
    """Identify and preprocess a writer's uploaded scans, and store the results."""
    scan_keys = draft.list_scan_keys(writer)
    measurements = identify_writer(None, draft.writers[writer], draft.preparations, store.location, scan_keys)
    bundle.save(store, draft.measurement_keys[writer], measurements)
    return measurements


def store_plan(pending: runs.PendingRun, scope: Scope) -> Work | None:
    """Build and store a run's plan, and return the work that it lacks in `scope`, or None if the run is gone."""
    store, draft, progress = pending.store, pending.plan, ProgressCallback()
    measurements = load_measurements(store, draft)
    for damaged_writer in draft.measurement_keys.keys() - measurements.keys():
        measurements[damaged_writer] = measure_uploaded_writer(store, draft, damaged_writer)
    planned = complete_draft(store, draft, measurements, load_draft_files(store, pending.plan_id, draft))
    run = pending.attach_plan(planned.plan)
    run.save_plan()
    wait_for_deletions(store, progress)
    if not runs.find_plan_record(store, run.name, run.plan_id):
        store.delete(paths.get_plan_key(run.plan_id))
        return None
    _copy_used_scans(store, draft, run.plan)
    return Dispatcher(run, scope, planned.supplied_files, progress).prepare_work()


def load_and_store_plan(location: str, record: runs.RunRecord, scope: Scope) -> Work | None:
    """Call `store_plan` in a plug-in's process. Raise MismatchError if it cannot import the plug-ins."""
    store = open_cached_store(location)
    draft = runs.load_draft(store, record.plan_id)
    try:
        for spec in draft.components:
            REGISTRY.get_class(spec.role, spec.name)
    except COMPONENT_ERRORS as error:
        raise MismatchError(format_error(error)) from None
    for message in REGISTRY.detect_upgrades(draft.components):
        raise MismatchError(message)
    return store_plan(runs.PendingRun(store, record, draft), scope)


def _copy_used_scans(store: Store, draft: Draft, plan: Plan) -> None:
    """The key of a writer's scans depends on their files, so it changes when identification sets some aside."""
    draft_indices = {
        (draft.get_corpus(index) is draft.corpus, writer.name): index
        for index, writer in enumerate(draft.writers)
    }
    for index, writer in enumerate(plan.writers):
        draft_index = draft_indices[plan.get_corpus(index) is plan.corpus, writer.name]
        if plan.contents[index] != draft.contents[draft_index]:
            # A step that needs missing scans reports that itself.
            with suppress(MissingError):
                copy_scans(store, draft.list_scan_keys(draft_index), plan, index)
