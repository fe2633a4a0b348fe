"""Measures the cost of a run's jobs: one repetition runs on a few writers, then on twice as many, and so on."""

import math
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np

from paraph.orchestrator.execution import runs
from paraph.orchestrator.execution.dispatch import Dispatcher
from paraph.orchestrator.execution.drafting import draft_variant
from paraph.orchestrator.execution.estimates import Cost, Costs, Estimate
from paraph.orchestrator.execution.executors import LocalExecutor
from paraph.orchestrator.execution.planner import Planner
from paraph.orchestrator.execution.progress import ProgressCallback
from paraph.orchestrator.execution.runs import Run
from paraph.orchestrator.execution.store_snapshot import Scope, StoreSnapshot
from paraph.shared.errors import InputError, ParaphError, StepError
from paraph.shared.files import create_temporary_directory
from paraph.shared.queue.heartbeat import list_live_workers
from paraph.shared.records.corpus import Corpus
from paraph.shared.records.pipeline import ComponentSpec
from paraph.shared.records.plan import Computation, Step, System
from paraph.shared.store import bundle, open_store, paths
from paraph.shared.store.jobs import ArrayJob, Job, Work
from paraph.workers.plan import Plan
from paraph.workers.protocols.sampling import draw_permutation
from paraph.workers.runtime.steps import time_job

MIN_WRITERS = 6
WRITERS_PER_TRAINING_STEP = 3
"""A network is trained for 2 steps on the first sample of writers, then for 4, and so on."""
MAX_BATCHES = 12
"""The number of batches of systems that are measured. Any other system is assumed to cost their mean."""
MIN_MEASURED_SECONDS, MIN_MEASURED_FRACTION = 3, 0.02
"""The sample grows until it has taken both this much CPU time and this fraction of the whole run's."""
TIMEOUT_SECONDS = 120
START_DELAY_SECONDS = 60
"""A run that ends sooner needs no estimate of its time left, so its costs are not measured."""
_MIN_SUPERLINEAR_EXPONENT = 1.25

StopCheck = Callable[[], bool]


class _StoppedError(Exception):
    pass


@dataclass
class _SampleCosts:
    """The costs that were measured on one sample of writers."""

    vector_count: float
    """The mean size of a split."""
    max_steps: int
    """The limit on a network's training steps."""
    costs: dict[str, list[Cost]] = field(default_factory=lambda: defaultdict(list))
    """By a system's key, or by a computation's `_get_cost_key`."""

    @property
    def cpu_seconds(self) -> float:
        return sum(cost.cpu_seconds for costs in self.costs.values() for cost in costs)


def estimate_run(run: Run, executor: LocalExecutor, on_cluster: bool) -> Estimate | str:
    """Estimate a run that is not stored yet, or return the reason why that is impossible.

    The estimate is for the cluster's live workers if there are any, and otherwise for `executor`.
    """
    plan, snapshot = run.plan, StoreSnapshot(run)
    work = snapshot.list_remaining_work()
    if not work:
        return Estimate(seconds=0, processes=executor.process_count, cpu_seconds=0, size_bytes=0)
    costs = measure_costs(run, executor, make_deadline_check(TIMEOUT_SECONDS))
    if isinstance(costs, str):
        return costs
    other_bytes, process_count = len(plan.model_dump_json()), 0
    if on_cluster:
        process_count = sum(worker.processes for worker in list_live_workers(run.store))
        other_bytes += sum(
            Path(plan.get_corpus(writer).root, sample.path).stat().st_size
            for writer in {job.writer for job in work.array_jobs if job.writer is not None}
            if not snapshot.find_object(paths.get_scans_key(plan, writer))
            for sample in plan.writers[writer].samples
        )
    return costs.estimate_work(work, process_count or executor.process_count, other_bytes)


def measure_costs(run: Run, executor: LocalExecutor, should_stop: StopCheck) -> Costs | str:
    """Return the costs of a run's jobs, or the reason why they are unknown. The run's store is only read."""
    plan, work = run.plan, StoreSnapshot(run).list_remaining_work()
    systems, vector_count = _sample_systems(plan, work), _count_vectors(plan)
    if not systems:
        return "no trial is left to measure"
    samples: list[_SampleCosts] = []
    costs, refusal, writer_count = None, "", MIN_WRITERS
    with create_temporary_directory() as directory, closing(executor):
        planner = Planner(open_store(str(directory)), executor, ProgressCallback())
        while not should_stop():
            try:
                samples.append(_measure_sample(planner, run, systems, writer_count, not samples, should_stop))
            except InputError as error:
                refusal = f"a trial on {writer_count} writers was refused: {error}"
            except (StepError, BrokenExecutor) as error:
                return f"a trial on {writer_count} writers failed: {error}"
            except _StoppedError:
                break
            else:
                costs = _extrapolate_costs(plan, vector_count, samples)
                total_seconds = costs.estimate_work(work, 1).cpu_seconds
                required_seconds = max(MIN_MEASURED_SECONDS, MIN_MEASURED_FRACTION * total_seconds)
                if len(samples) > 1 and sum(sample.cpu_seconds for sample in samples) > required_seconds:
                    return costs
            if writer_count >= max(len(corpus.writers) for corpus in plan.corpora):
                return costs or refusal
            writer_count *= 2
    return costs if costs and len(samples) > 1 else f"a trial on {writer_count} writers takes too long"


def make_deadline_check(timeout_seconds: float) -> StopCheck:
    """Return a callable that returns True once `timeout_seconds` have elapsed."""
    deadline = time.monotonic() + timeout_seconds
    return lambda: time.monotonic() > deadline


def store_costs(run: Run, executor: LocalExecutor, should_stop: StopCheck) -> None:
    """Measure and store the costs from which `status` computes the time left.

    A run with a plug-in or a network to train is not measured, because it may need a worker's machine.
    """
    needs_worker = any(spec.code.package or spec.steps for spec in run.plan.components)
    if needs_worker or len(run.plan.writers) <= 2 * MIN_WRITERS:
        return
    with suppress(ParaphError, OSError):
        costs = measure_costs(run, executor, should_stop)
        if isinstance(costs, Costs) and not run.is_deleted:
            bundle.save(run.store, paths.get_costs_key(run.plan_id), costs)


@contextmanager
def store_costs_in_background(run: Run, executor: LocalExecutor) -> Iterator[None]:
    """Call `store_costs` in a thread if the block lasts longer than `START_DELAY_SECONDS`."""
    block_ended = threading.Event()
    is_past_deadline = make_deadline_check(START_DELAY_SECONDS + TIMEOUT_SECONDS)

    def store_after_delay() -> None:
        if not block_ended.wait(START_DELAY_SECONDS):
            store_costs(run, executor, lambda: block_ended.is_set() or is_past_deadline())

    thread = threading.Thread(target=store_after_delay, daemon=True)
    thread.start()
    try:
        yield
    finally:
        block_ended.set()
        thread.join()


def _sample_systems(plan: Plan, work: Work) -> list[System]:
    indices = sorted({index for job in work.trial_jobs for index in job.systems})
    batches = sorted({plan.systems[index].batch for index in indices})
    sampled_batches = {batches[index] for index in draw_permutation(len(batches), "pilot")[:MAX_BATCHES]}
    return [plan.systems[index] for index in indices if plan.systems[index].batch in sampled_batches]


def _sample_writers(corpus: Corpus, writer_count: int) -> Corpus:
    """A larger sample contains the smaller ones, so their features are computed once."""
    indices = sorted(draw_permutation(len(corpus.writers), "pilot")[:writer_count])
    return corpus.replace_fields(writers=tuple(corpus.writers[index] for index in indices))


def _measure_sample(
    planner: Planner,
    run: Run,
    systems: list[System],
    writer_count: int,
    needs_warm_up: bool,
    should_stop: StopCheck,
) -> _SampleCosts:
    max_steps = writer_count // WRITERS_PER_TRAINING_STEP
    dispatcher = _plan_sample(planner, run, systems, writer_count, max_steps)
    plan = dispatcher.run.plan
    sample = _SampleCosts(_count_vectors(plan), max_steps)

    def measure_work(sample_run: Run, work: Work, _progress: ProgressCallback) -> None:
        for job in work.jobs:
            if isinstance(job, ArrayJob):
                cost_keys = [_get_cost_key(plan.computations[job.computation])]
            else:
                cost_keys = [systems[index].key for index in job.systems]
            if needs_warm_up and cost_keys[0] not in sample.costs:
                # The first call of a component also imports it.
                _measure_job(planner, sample_run, job, should_stop)
            cost = _measure_job(planner, sample_run, job, should_stop)
            for key in cost_keys:
                sample.costs[key].append(Cost(cost.cpu_seconds / job.size, cost.size_bytes / job.size))

    dispatcher.submit_work(measure_work)
    return sample


def _plan_sample(
    planner: Planner, run: Run, systems: list[System], writer_count: int, max_steps: int
) -> Dispatcher:
    """Register a small version of `run` in the planner's temporary store."""
    # A fixed number of test writers is meant for the whole corpus.
    protocol_changes = {"test_writers": None} if hasattr(run.plan.protocol, "test_writers") else {}
    protocol = run.plan.protocol.model_copy(update=protocol_changes)
    drafted = draft_variant(
        replace(run, store=planner.store, plan=run.plan.model_copy(update={"protocol": protocol})),
        [system.map_components(partial(_limit_steps, max_steps)) for system in systems],
        [_sample_writers(corpus, writer_count) for corpus in run.plan.corpora],
    )
    dispatcher = planner.plan_run(drafted)
    sample_run, _ = runs.register_run(dispatcher.run)
    plan = sample_run.plan
    # Folds share the work of training, so all are run, unless each has its own fit.
    first = plan.splits[0]
    writer_name = None if first.writer is None else plan.writers[first.writer].name
    scope = Scope(first.repetition, first.fold if plan.training_sets else None, writer_name)
    return replace(dispatcher, run=sample_run, scope=scope)


def _measure_job(planner: Planner, run: Run, job: Job, should_stop: StopCheck) -> Cost:
    store, results_prefix = run.store, paths.get_results_prefix(run.plan)
    for key in store.list(results_prefix):
        store.delete(key)
    completed = list(
        planner.executor.map_unordered(time_job, deque([(store.location, run.plan_id, job)]), should_stop)
    )
    if not completed:
        raise _StoppedError
    cpu_seconds = completed[0][1].result()
    if isinstance(job, ArrayJob):
        return Cost(cpu_seconds, len(store.get(job.get_key(run.plan))))
    return Cost(cpu_seconds, sum(info.size_bytes for info in store.list(results_prefix).values()))


def _count_vectors(plan: Plan) -> float:
    """Return the number of vectors that a split trains and tests on, as a mean over K or over the settings."""
    split_by_condition = {
        (split_id.references, split_id.setting): index for index, split_id in enumerate(plan.splits)
    }
    counts = []
    for split in map(plan.generate_split, split_by_condition.values()):
        all_claims = [claims for group in (*split.training, split.testing) for claims in group]
        counts.append(sum(len(claims.sample) * max(len(claims.references), 1) for claims in all_claims))
    return fmean(counts)


def _get_cost_key(computation: Computation) -> str:
    """Return a key that is the same for a computation of the run and of its sample, which has fewer steps."""
    spec = computation.component
    return f"{computation.step} {bool(spec.steps)} {spec.model_dump_json(exclude={'parameters': {'steps'}})}"


def _limit_steps(max_steps: int, spec: ComponentSpec) -> ComponentSpec:
    if spec.steps <= max_steps:
        return spec
    return spec.model_copy(update={"parameters": spec.parameters | {"steps": max_steps}})


def _extrapolate_costs(plan: Plan, vector_count: float, samples: list[_SampleCosts]) -> Costs:
    """A writer's arrays cost the same in any corpus. Fits and trials grow with the split, or with the steps."""

    def estimate_cost(key: str, grows: bool, steps: int = 0) -> Cost | None:
        measured = [sample for sample in samples if key in sample.costs]
        if not measured:
            return None
        if not grows:
            return _average_costs([cost for sample in measured for cost in sample.costs[key]])
        last_two = [measured[0], *measured][-2:]
        small_size, large_size = (sample.max_steps if steps else sample.vector_count for sample in last_two)
        small_cost, large_cost = (_average_costs(sample.costs[key]) for sample in last_two)
        size, max_exponent = (steps, 1) if steps else (vector_count, 2)
        return Cost(
            *(
                _extrapolate_cost(small_size, small_value, large_size, large_value, size, max_exponent)
                for small_value, large_value in zip(small_cost, large_cost, strict=True)
            )
        )

    array_costs = [
        estimate_cost(_get_cost_key(node), node.step is Step.FIT, node.component.steps)
        for node in plan.computations
    ]
    trial_costs = [estimate_cost(system.key, grows=True) for system in plan.systems]
    return Costs(
        arrays=_impute_costs(array_costs, [node.step for node in plan.computations]),
        trials=_impute_costs(trial_costs, [Step.SCORE] * len(trial_costs)),
    )


def _impute_costs(costs: Sequence[Cost | None], steps: Sequence[Step]) -> tuple[Cost, ...]:
    """Replace each cost that was not measured with the mean for its step."""
    pairs = list(zip(steps, costs, strict=True))
    means = {
        step: _average_costs(
            [cost for cost_step, cost in pairs if cost and cost_step is step] or [Cost(0, 0)]
        )
        for step in set(steps)
    }
    return tuple(cost or means[step] for step, cost in pairs)


def _average_costs(costs: list[Cost]) -> Cost:
    return Cost(*np.mean(costs, axis=0).tolist())


def _extrapolate_cost(
    small_size: float,
    small_cost: float,
    large_size: float,
    large_cost: float,
    size: float,
    max_exponent: int = 2,
) -> float:
    """Return the cost at `size`, from the costs at two smaller sizes.

    It follows a straight line, or a power law if it clearly grows faster, as a kernel SVM's does.
    """
    if large_size <= small_size or size <= large_size or not small_cost:
        return large_cost * (size / large_size if small_size == large_size else 1)
    exponent = min(math.log(large_cost / small_cost) / math.log(large_size / small_size), max_exponent)
    if exponent > _MIN_SUPERLINEAR_EXPONENT:
        return large_cost * (size / large_size) ** exponent
    slope = min(max(large_cost - small_cost, 0) / (large_size - small_size), large_cost / large_size)
    return large_cost + (size - large_size) * slope
