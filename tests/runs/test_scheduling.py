"""The scheduler and the batches that all executors share. A fake clock stands in for the cost of jobs."""

import random
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import pytest

from paraph import Lab
from paraph.orchestrator.execution.store_snapshot import StoreSnapshot
from paraph.shared.errors import StepError
from paraph.shared.records.plan import Step
from paraph.shared.store import open_store, results
from paraph.shared.store.failures import MAX_ATTEMPTS
from paraph.shared.store.jobs import ArrayJob, ReductionJob, TrialJob
from paraph.shared.store.reductions import list_reduction_groups
from paraph.workers.runtime import batches
from paraph.workers.runtime.batches import BATCH_SECONDS, Batch, run_batch
from paraph.workers.runtime.job_graph import JobGraph
from paraph.workers.runtime.scheduling import Scheduler, split_by_factoring

EXPERIMENT = {
    "protocol": {"kind": "writer-independent", "repetitions": 4, "references": [1, 3]},
    "system": [
        {
            "name": "radon",
            "preprocessing": "otsu",
            "features": "radon",
            "angles": 2,
            "classifier": ["ldf", "qdf"],
        },
        {
            "name": "pca",
            "preprocessing": "otsu",
            "features": "pixel-pca",
            "components": 3,
            "classifier": "ldf",
        },
    ],
}


@pytest.fixture(scope="module")
def finished_run(corpus, tmp_path_factory):
    return Lab(tmp_path_factory.mktemp("store"), jobs=1, progress=False).run(EXPERIMENT, corpus).run


@pytest.fixture
def run(finished_run, tmp_path):
    """The same run in an empty store."""
    return replace(finished_run, store=open_store(str(tmp_path)))


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(seconds=0)
    monkeypatch.setattr(batches, "time", SimpleNamespace(monotonic=lambda: clock.seconds))
    return clock


def create_scheduler(run, process_count=2):
    return Scheduler(
        run.plan, JobGraph.from_work(run.plan, StoreSnapshot(run).list_remaining_work()), process_count
    )


def simulate(run, run_job, generator, process_count=2):
    """Run all batches in a random order, and return them. A MemoryError stands for the death of the process."""
    scheduler = create_scheduler(run, process_count)
    state, queue, history, job_seconds = scheduler.create_state(), scheduler.list_first_batches(), [], {}
    while queue:
        batch = queue.pop(generator.randrange(len(queue)))
        history.append(batch)
        try:
            queue += scheduler.list_next_batches(
                batch, run_batch(batch, run_job, job_seconds), state.record_ended
            )
        except MemoryError:
            queue += scheduler.handle_process_death(run.store, run.plan_id, batch, state.record_ended)
    assert state.has_ended.all()
    return history


def list_trials(job):
    return job.split_into_units() if isinstance(job, TrialJob) else [job]


def list_read_arrays(plan, job):
    """Return the array jobs whose output `job` reads."""
    inputs = [
        source for index in job.get_inputs(plan) for source in ArrayJob.list_for_computation(plan, index)
    ]
    writer = getattr(job, "writer", None)
    return [source for source in inputs if writer is None or source.writer in (None, writer)]


@pytest.mark.parametrize("seed", range(8))
def test_each_job_runs_once_after_its_inputs_unless_one_has_failed(run, clock, seed):
    plan, generator = run.plan, random.Random(seed)
    work = StoreSnapshot(run).list_remaining_work()
    failing_job = generator.choice(work.array_jobs) if seed % 2 else None
    call_counts = Counter()

    def run_job(job):
        if isinstance(job, ReductionJob):
            splits = list_reduction_groups(plan)[job.group]
            assert failing_job or all(
                call_counts[TrialJob(splits=(split,), systems=(0,))] for split in splits
            )
        else:
            assert all(
                call_counts[source] and source != failing_job for source in list_read_arrays(plan, job)
            )
        call_counts.update(list_trials(job))
        clock.seconds += generator.expovariate(10 ** (seed % 3))
        if job == failing_job:
            raise StepError("failed")

    simulate(run, run_job, generator, process_count=generator.choice([1, 2, 64]))
    assert set(call_counts.values()) == {1}
    unusable = {failing_job.computation} if failing_job else set()
    for index, computation in enumerate(plan.computations):
        if unusable.intersection(computation.inputs):
            unusable.add(index)
    for unit in (unit for job in work.jobs for unit in list_trials(job)):
        assert call_counts[unit] or unit.get_inputs(plan) & unusable


def test_a_writers_steps_follow_each_other_in_one_batch(run):
    batch = create_scheduler(run).list_first_batches()[0]
    assert [(job.writer, job.get_step(run.plan)) for job in batch.jobs.values()] == [
        (writer, step) for writer in range(3) for step in (Step.PREPARE, Step.FEATURES, Step.DISSIMILARITIES)
    ]
    assert batch.format_label(run.plan).startswith("writer=synthetic-001 writer=synthetic-002 ")


@pytest.mark.parametrize(("item_count", "process_count"), [(1, 4), (9, 2), (55, 2), (6400, 64)])
def test_factoring_gives_every_process_several_parts_and_ends_with_single_items(item_count, process_count):
    parts = list(split_by_factoring(range(item_count), process_count))
    sizes = list(map(len, parts))
    assert [item for part in parts for item in part] == list(range(item_count))
    assert sizes == sorted(sizes, reverse=True) and sizes[-1] == 1
    assert min(2 * process_count, item_count) <= len(parts) <= 8 * process_count


def test_batch_merges_trial_jobs_of_known_cost_and_stops_in_time(clock):
    batch = Batch(jobs={index: TrialJob(splits=(index,), systems=(index % 2,)) for index in range(40)})
    calls = []

    def run_job(job):
        calls.append(job.splits)
        clock.seconds += len(job.splits) * BATCH_SECONDS / 8

    assert run_batch(batch, run_job, {}).ended == [0, 1, 2, 4, 6, 8, 10, 12]
    assert calls == [(0,), (1,), (2, 4, 6, 8, 10, 12)]
    assert run_batch(batch, run_job, None).ended == list(range(8))
    assert calls[3:] == [(index,) for index in range(8)]


def test_trial_that_kills_its_process_fails_alone(run, clock):
    call_counts, poison_trial = Counter(), TrialJob(splits=(1,), systems=(1,))

    def run_job(job):
        if poison_trial in list_trials(job):
            call_counts[poison_trial] += 1
            raise MemoryError
        call_counts.update(list_trials(job))

    history = simulate(run, run_job, random.Random(0), process_count=1)
    assert call_counts[poison_trial] == max(batch.attempt for batch in history) == MAX_ATTEMPTS
    assert sum(isinstance(job, TrialJob) for job in call_counts) == run.plan.trial_count
    assert [failure.job for failure in StoreSnapshot(run).failures] == [poison_trial]


def test_splits_of_one_condition_share_an_object_whose_name_fits_a_file_system(finished_run, monkeypatch):
    plan, splits = finished_run.plan, range(len(finished_run.plan.splits))
    listing = results.list_results(finished_run.store, plan)
    assert len({listed.key for listed in listing}) <= len(listing) / 3
    assert [
        {plan.splits[split].references for split in group} for group in results.group_by_object(plan, splits)
    ] == [
        {1},
        {3},
    ]
    monkeypatch.setattr(results, "MAX_SPLIT_KEYS_LENGTH", 5 * len("r1-k1-f1."))
    assert list(map(len, results.group_by_object(plan, splits))) == [5, 5, 2] * 2
