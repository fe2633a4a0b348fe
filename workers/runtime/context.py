"""The context in which a step runs: a store, a plan, and the checks that the code still matches the plan."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, cached_property

import numpy as np
from cachetools import LRUCache, cached

from paraph.shared.errors import MismatchError, MissingError, StepError, StoreError
from paraph.shared.records.base import Arrays, Record
from paraph.shared.records.pipeline import ComponentSpec
from paraph.shared.records.plan import Step
from paraph.shared.store import Store, bundle, open_store, paths
from paraph.shared.store.failures import ErrorReport, record_failure
from paraph.shared.store.jobs import Job
from paraph.workers.plan import Plan
from paraph.workers.registry import REGISTRY
from paraph.workers.runtime.batches import JobSeconds
from paraph.workers.runtime.errors import format_error, is_user_interrupt, report_error
from paraph.workers.runtime.file_reads import save_file_reads


@dataclass(frozen=True, eq=False)
class Context:
    store: Store
    plan_id: str
    plan: Plan
    mismatches: list[str]
    """How the code that this process started with differs from the plan's."""
    is_local: bool
    """Whether scans may be read from the corpus's directory. A cluster's workers read only the store."""
    cached_store: Store | None = None
    """The same store, through this machine's cache. It is for arrays, which are written once."""
    stored_index_keys: set[str] = field(default_factory=set)
    """The keys of the system indexes that this process has stored or found."""
    job_seconds: JobSeconds = field(default_factory=dict)
    """What this process has measured."""

    @cached_property
    def plugins(self) -> list[ComponentSpec]:
        """The plan's components that are not built in."""
        return [spec for spec in self.plan.components if spec.code.package]

    def describe_mismatches(self) -> str:
        """Return why this process must not work on the plan now, or an empty string if it may."""
        return "; ".join(REGISTRY.detect_upgrades(self.plugins) or self.mismatches)

    def check_code(self) -> None:
        """Raise a MismatchError if this process's code is not the code that the plan was made with."""
        mismatches = self.describe_mismatches()
        if mismatches:
            raise MismatchError(
                f"This run cannot go on: {mismatches}. Run the command again, or restart Python."
            )

    def prepare_to_save(self) -> None:
        """Call this before storing a result. It checks the code, and records the files that plug-ins have read."""
        self.check_code()
        save_file_reads(self.store, self.plugins)

    def save_bundle(self, key: str, header: Record | None, arrays: Arrays) -> None:
        self.prepare_to_save()
        bundle.save(self.store, key, header, arrays)

    def record_failure(self, step: Step, job: Job, attempts: int, error: ErrorReport) -> None:
        # An error that an upgrade has caused must not be recorded as the job's failure.
        self.check_code()
        record_failure(self.store, self.plan_id, step, job, attempts, error)

    @contextmanager
    def capture_failure(self, step: Step, job: Job, attempts: int) -> Iterator[None]:
        """Record an exception as the job's failure, and raise StepError. Store errors propagate unrecorded."""
        try:
            yield
        except (StepError, StoreError, MissingError, MismatchError):
            raise
        except BaseException as error:
            if is_user_interrupt(error):
                raise
            self.record_failure(step, job, attempts, report_error(error))
            raise StepError(format_error(error)) from error


def _get_cache_weight(context: Context) -> int:
    """Workers alternate between runs, so the cache holds 40 small plans or 2 large ones."""
    return min(max(sum(len(writer.samples) for writer in context.plan.writers), 5_000), 100_000)


@cached(LRUCache(200_000, _get_cache_weight))
def open_context(location: str, plan_id: str, submission: str | None = None) -> Context:
    """Load a plan from the store at `location`. `submission` is given only on a cluster."""
    raise_mmap_threshold()
    store, cached_store = open_cached_store(location), None
    if submission:
        from paraph.shared.store.cache import CachedStore

        cached_store = CachedStore(store, submission)
    plan = bundle.load(cached_store or store, paths.get_plan_key(plan_id), Plan).header
    mismatches = REGISTRY.describe_installation(plan).list_differences(plan)
    return Context(store, plan_id, plan, mismatches, not submission, cached_store)


open_cached_store = cache(open_store)


def raise_mmap_threshold() -> None:
    """Allocate and free 30 MiB to raise glibc's dynamic mmap threshold, so that later arrays reuse the heap."""
    np.empty(30 * 2**20, np.uint8)
