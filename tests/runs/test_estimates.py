"""A dry run's estimate, and the time left. The costs are given or counted here, so no test depends on a clock."""

import os

import pytest

from paraph import draw_corpus
from paraph.orchestrator.execution import cost_estimation
from paraph.orchestrator.execution.estimates import STARTUP_SECONDS, Cost, Costs, estimate_time_left
from paraph.orchestrator.execution.runs import open_run
from paraph.orchestrator.execution.store_snapshot import StoreSnapshot
from paraph.shared.store import bundle, paths

SMALL_GRID = ["protocol.references=3", "protocol.repetitions=4", "system.angles=6", "system.classifier=ldf"]


@pytest.mark.parametrize(
    ("cost", "expected"),
    [
        (lambda size: 5, 5),
        (lambda size: 5 + size, 1005),
        (lambda size: size**2, 10**6),
        (lambda size: size**3, 20 * 10**6),
    ],
)
def test_cost_is_extrapolated_linearly_or_with_an_exponent_of_at_most_two(cost, expected):
    assert cost_estimation._extrapolate_cost(10, cost(10), 20, cost(20), 1000) == pytest.approx(expected)


@pytest.mark.slow
def test_dry_run_predicts_the_size_from_half_of_the_writers_and_stores_nothing(lab, tmp_path, monkeypatch):
    corpus = tmp_path / "corpus"
    draw_corpus(corpus, writers=26, genuine=5, forgeries=4)
    monkeypatch.setattr(cost_estimation, "MIN_MEASURED_SECONDS", 0)
    estimate = lab.preview("radon-dtw", corpus, overrides=SMALL_GRID, estimate=True).estimate
    assert not lab.store.list("")
    lab.run("radon-dtw", corpus, overrides=SMALL_GRID)
    size = sum(info.size_bytes for info in lab.store.list("").values())
    assert estimate.size_bytes == pytest.approx(size, rel=0.25)
    assert estimate.seconds == pytest.approx(STARTUP_SECONDS + estimate.cpu_seconds)
    assert lab.preview("radon-dtw", corpus, overrides=SMALL_GRID, estimate=True).estimate.size_bytes == 0


def test_dry_run_says_why_it_has_no_estimate(shell, fault, corpus):
    fault.inject("fit raises")
    output = shell.invoke("run", fault.write_experiment(alone=True), "--corpus", corpus, "--dry-run").stdout
    assert "cannot be estimated, because a trial on 6 writers failed" in output
    assert "told to fail" in output


def test_a_run_whose_trials_have_ended_has_no_costs_to_measure(lab, corpus):
    """The trials of `train` can end before the measurement starts, while its later steps still run."""
    run = open_run(lab.store, lab.run("radon-dtw", corpus, overrides=SMALL_GRID).name)
    assert cost_estimation.measure_costs(run, None, lambda: False) == "no trial is left to measure"


def test_time_left_covers_later_stages_or_names_them(lab, corpus, tmp_path):
    run = open_run(lab.store, lab.run("radon-dtw", corpus, overrides=SMALL_GRID).name)
    # Five of the nine writers' features are left, and the others came 10 s apart, with one long pause.
    features = sorted(lab.store.list("features/"))
    for key in [*features[4:], *lab.store.list("dissimilarities/"), *lab.store.list("results/")]:
        lab.store.delete(key)
    for key, modified_time in zip(features, (0, 10, 5000, 5010), strict=False):
        os.utime(tmp_path / ".paraph" / key, (modified_time, modified_time))

    def get_time_left():
        snapshot = StoreSnapshot(run)
        return estimate_time_left(snapshot, snapshot.list_remaining_work(), processes=1)

    assert get_time_left() == (5 * 10, ["dissimilarities", "trials"])
    costs = Costs(arrays=(Cost(7, 0), Cost(1, 0), Cost(2, 0)), trials=(Cost(3, 0),))
    bundle.save(lab.store, paths.get_costs_key(run.plan_id), costs)
    assert get_time_left() == (10 * (5 * 1 + 9 * 2 + 12 * 3), [])
    lab.delete(run.name)
    assert not lab.store.list(paths.COSTS)
