"""Builds a pending run's plan from the stored measurements. Clients and workers both do it with this module."""

from collections import deque
from collections.abc import Iterable, Mapping
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from paraph.orchestrator.execution.dispatch import Dispatcher
from paraph.orchestrator.execution.drafting import DraftedRun
from paraph.orchestrator.execution.executors import LocalExecutor
from paraph.orchestrator.execution.progress import ProgressCallback
from paraph.orchestrator.execution.runs import PendingRun
from paraph.orchestrator.execution.store_snapshot import Scope
from paraph.orchestrator.planning.build import PlannedRun, build_plan
from paraph.orchestrator.planning.draft import Draft
from paraph.shared.errors import InputError, MissingError
from paraph.shared.records.corpus import Measurements
from paraph.shared.store import Store, bundle, paths
from paraph.workers.runtime.identification import identify_writer

_READ_THREAD_COUNT = 8
_FILE_ARRAY_NAME = "bytes"


@dataclass(frozen=True)
class Planner:
    """Plans runs on this machine. It identifies their samples on `executor`, and caches the measurements in `store`."""

    store: Store
    executor: LocalExecutor
    progress: ProgressCallback
    read_only: bool = False
    """Whether measurements and prepared signatures are discarded instead of stored, as in a dry run."""

    def plan_run(self, drafted: DraftedRun) -> Dispatcher:
        """Return the dispatcher of a run that is not registered yet. A stored plan of the same draft is reused."""
        pending, attachments = drafted
        # Supplied arrays that were lost can only be restored by parsing their file.
        stored_run = None if pending.plan.files else pending.load_planned()
        if stored_run:
            return Dispatcher(stored_run, Scope(), {}, self.progress, attachments.weights)
        measurements = self._measure_writers(pending.plan)
        file_contents = attachments.files or load_draft_files(self.store, pending.plan_id, pending.plan)
        planned = complete_draft(self.store, pending.plan, measurements, file_contents)
        run = pending.attach_plan(planned.plan)
        return Dispatcher(run, Scope(), planned.supplied_files, self.progress, attachments.weights)

    def _measure_writers(self, draft: Draft) -> dict[int, Measurements]:
        """Load each writer's measurements from the store, and compute those that it lacks."""
        measurements = load_measurements(self.store, draft)
        location = None if self.read_only else self.store.location
        remote_roots = {
            corpus.root for corpus in draft.corpora if location and not Path(corpus.root).is_dir()
        }
        indices, calls = {}, deque[tuple[object, ...]]()
        for index in draft.measurement_keys:
            if index not in measurements:
                root, writer = draft.get_corpus(index).root, draft.writers[index]
                indices[id(writer)] = index
                local_root = None if root in remote_roots else root
                calls.append((local_root, writer, draft.preparations, location, draft.list_scan_keys(index)))
        for (_, writer, *_), future in self.executor.map_unordered(identify_writer, calls):
            index = indices[id(writer)]
            try:
                measurements[index] = future.result()
            except BrokenExecutor:
                raise InputError(describe_reader_death(writer.name)) from None
            if not self.read_only:
                bundle.save(self.store, draft.measurement_keys[index], measurements[index])
            self.progress.update_stage(
                format_reading_stage(draft), len(measurements), len(draft.measurement_keys)
            )
        return measurements


def check_scans_available(run: PendingRun) -> None:
    """Raise an InputError if a writer must be decoded, and neither this machine nor the store has the scans."""
    draft = run.plan
    remote_roots = {corpus.root for corpus in draft.corpora if not Path(corpus.root).is_dir()}
    if not remote_roots:
        return
    stored_keys = run.store.list(paths.SCANS).keys()
    for writer in run.list_unmeasured_writers():
        root = draft.get_corpus(writer).root
        if root in remote_roots and stored_keys.isdisjoint(draft.list_scan_keys(writer)):
            name = draft.writers[writer].samples[0].path
            raise InputError(
                f"{name} does not exist (as {Path(root, name)}), and the store has no copy. Restore the corpus, or "
                "use the machine that has it."
            )


def complete_draft(
    store: Store, draft: Draft, measurements: Mapping[int, Measurements], file_contents: Mapping[str, bytes]
) -> PlannedRun:
    """Call `build_plan`, and add the computations of a model if the draft asks for them."""
    earlier_measurements = _load_objects(store, draft.measurements if measurements else ())
    planned = build_plan(draft, measurements, list(earlier_measurements.values()), file_contents)
    if not draft.is_for_model:
        return planned
    from paraph.orchestrator.planning.model_plan import add_model_computations

    return PlannedRun(add_model_computations(planned.plan), planned.supplied_files)


def load_measurements(store: Store, draft: Draft) -> dict[int, Measurements]:
    """Return the intact stored measurements of the draft's writers."""
    stored_keys = store.list(draft.measurements_prefix)
    loaded = _load_objects(store, (key for key in draft.measurement_keys.values() if key in stored_keys))
    return {writer: loaded[key] for writer, key in draft.measurement_keys.items() if key in loaded}


def save_draft_files(store: Store, plan_id: str, contents: Mapping[str, bytes]) -> None:
    """Store the user's files of vectors and scores, which are given by digest, beside a draft."""
    for digest, data in contents.items():
        arrays = {_FILE_ARRAY_NAME: np.frombuffer(data, np.uint8)}
        bundle.save_arrays(store, paths.get_draft_key(plan_id, digest), arrays)


def load_draft_files(store: Store, plan_id: str, draft: Draft) -> dict[str, bytes]:
    """Return the files that `save_draft_files` stored, by digest."""
    keys = {file.digest: paths.get_draft_key(plan_id, file.digest) for file in draft.files.values()}
    return {
        digest: bundle.load_arrays(store, key)[_FILE_ARRAY_NAME].tobytes() for digest, key in keys.items()
    }


def format_reading_stage(draft: Draft) -> str:
    """Return the label of identification's progress bar."""
    return f"reading {' and '.join(corpus.name for corpus in draft.corpora)}"


def describe_reader_death(writer_name: str) -> str:
    """Return the message for a writer whose scans have killed the process that decoded them."""
    return (
        f"The process that read the scans of writer {writer_name} crashed or ran out of memory. "
        "Check those files, or leave them out with --exclude."
    )


def _load_objects(store: Store, keys: Iterable[str]) -> dict[str, Measurements]:
    measurements = {}

    def load_object(key: str) -> None:
        with suppress(MissingError):
            measurements[key] = bundle.load(store, key, Measurements).header

    with ThreadPoolExecutor(_READ_THREAD_COUNT) as threads:
        list(threads.map(load_object, keys))
    return dict(sorted(measurements.items()))
