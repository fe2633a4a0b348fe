"""What the Runs page selects from a status that is too large to show whole."""

import pytest

from paraph.orchestrator.dashboard import views
from paraph.orchestrator.execution import monitoring
from paraph.orchestrator.execution.status import Counts, FailureStatus, FoldStatus
from paraph.orchestrator.execution.store_snapshot import Scope
from paraph.shared.store.training import TrainingLog


def build_fold(repetition, writer, state):
    counts = Counts(**{"total": 1, "done": 0, "failed": 0, "blocked": 0, "waiting": 0} | {state: 1})
    return FoldStatus(repetition=repetition, fold=None, writer=writer, trials=counts)


def build_failure(**trial):
    return FailureStatus(step="train", trial=trial, host="host", attempts=1, error="error")


def test_large_grid_keeps_its_failed_and_unfinished_folds_in_order(monkeypatch):
    monkeypatch.setattr(monitoring, "MAX_FOLDS", 4)
    states = ["done", "done", "done", "waiting", "done", "blocked", "failed"]
    folds = [build_fold(index // 4 + 1, str(index), state) for index, state in enumerate(states)]
    groups = views.group_folds(monitoring.select_folds(folds))
    assert {number: [fold.writer for fold in group] for number, group in groups.items()} == {
        1: ["0", "3"],
        2: ["5", "6"],
    }


def test_every_failure_is_on_exactly_one_page():
    failures = [build_failure(repetition=number, fold=1) for number in range(60)]
    pages = [views.select_failures(failures, Scope(), number) for number in (1, 2, 3)]
    assert [failure for page in pages for failure in page.failures] == failures
    assert views.select_failures(failures, Scope(), 99) == pages[-1]


def test_scope_selects_its_own_failures_and_those_that_block_every_fold():
    failures = [
        build_failure(repetition=1, fold=1),
        build_failure(repetition=1, fold=2),
        build_failure(writer="7"),
    ]
    assert views.select_failures(failures, Scope(1, 2), 1).failures == failures[1:]


def test_writer_name_stays_one_query_value():
    assert (
        views.format_query(build_fold(2, "a&fold=1 #", "failed")) == "?repetition=2&writer=a%26fold%3D1+%23"
    )


@pytest.mark.parametrize(
    ("losses", "expected"),
    [([4, 2, 1], "25.0,0.0 50.0,50.0 75.0,75.0"), ([1, -1], "25.0,0.0 50.0,100.0"), ([0], "25.0,0.0")],
)
def test_loss_curve_spans_the_planned_steps(losses, expected):
    log = TrainingLog(steps=4, losses=losses, seconds_per_step=1, host="host", device="CPU", resumed_at=0)
    assert views.build_loss_curve(log).points == expected
