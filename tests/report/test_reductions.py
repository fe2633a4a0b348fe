"""The stored reductions, from which the collector builds the rates without reading a score."""

import os
import shutil

import pytest

import paraph
from paraph.shared.errors import MissingError
from paraph.shared.store import reductions
from paraph.workers.runtime.context import open_context
from paraph.workers.runtime.reductions import run_reduction
from tests.report.readers import delete_splits


def record_read_prefixes(store, monkeypatch):
    """Return a set that receives the first component of each key that is read, except for system indexes."""
    prefixes, get = set(), store.get

    def record_and_get(key):
        if "/roster." not in key:
            prefixes.add(key.partition("/")[0])
        return get(key)

    monkeypatch.setattr(store, "get", record_and_get)
    return prefixes


@pytest.fixture
def unreduced_store(copied_store):
    shutil.rmtree(copied_store / "reductions")
    return copied_store


def test_collector_reads_no_scores_after_workers_have_reduced_them(tuned, unreduced_store, monkeypatch):
    context = open_context(str(unreduced_store), tuned.run.plan_id)
    for group in range(len(reductions.list_reduction_groups(tuned.plan))):
        run_reduction(context, group)
    lab = paraph.Lab(unreduced_store)
    prefixes = record_read_prefixes(lab.store, monkeypatch)
    results = lab.results("tuned")
    assert (results.summary, results.trials, results.kinds) == (tuned.summary, tuned.trials, tuned.kinds)
    assert (results.hosts, results.finished) == (tuned.hosts, tuned.finished)
    assert prefixes == {"runs", "plans", "reductions"}


def test_rates_do_not_depend_on_how_splits_are_grouped(grid, unreduced_store, monkeypatch):
    assert len(reductions.list_reduction_groups(grid.plan)) == 3
    monkeypatch.setattr(reductions, "MIN_SPLITS_PER_GROUP", 1)
    groups = reductions.list_reduction_groups(grid.plan)
    assert len(groups) == 6
    assert sorted(split for group in groups for split in group) == list(range(len(grid.plan.splits)))
    results = paraph.Lab(unreduced_store).results("grid")
    assert (results.summary, results.trials) == (grid.summary, grid.trials)


def test_outdated_or_damaged_reduction_is_computed_again(copied_store, grid):
    lab = paraph.Lab(copied_store)
    for path in copied_store.glob("reductions/*/0.npz"):
        path.write_bytes(b"damaged")
    assert lab.results("grid").summary == grid.summary
    delete_splits(copied_store, grid.run, "r2-k3-f2")
    assert {(row["references"], row["trials_done"]) for row in lab.results("grid").summary} == {
        (1, 6),
        (3, 5),
        (5, 6),
    }


def test_scores_damaged_after_their_reduction_are_reported_and_can_be_retried(copied_store, grid, tmp_path):
    lab = paraph.Lab(copied_store, jobs=1, progress=False)
    lab.results("grid")
    for path in copied_store.glob(f"results/{grid.plan.study}/*r2-k3-f2.*"):
        metadata = path.stat()
        path.write_bytes(bytes(metadata.st_size))
        os.utime(path, ns=(metadata.st_atime_ns, metadata.st_mtime_ns))
    with pytest.raises(MissingError, match=r"split r.-k3-f. of grid are damaged.*paraph retry grid"):
        lab.report("grid", out=tmp_path / "out", html=False, scores=True)
    assert lab.retry("grid").summary == grid.summary
