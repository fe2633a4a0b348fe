"""A plug-in that ends its process, or starts others, has the same outcome in a local pool and on a cluster."""

import psutil
import pytest

from paraph.shared.store.failures import PROCESS_DEATH_MESSAGE
from tests.cluster.commands import filter_running
from tests.cluster.harness import format_overrides
from tests.commands import wait_until

pytestmark = pytest.mark.slow

EXPECTED_FAILURES = {
    "exits": ("SystemExit", 1),
    "interrupts": ("KeyboardInterrupt", 1),
    "cancels": ("CancelledError", 1),
    "runs out of memory": ("MemoryError", 1),
    "quits": (PROCESS_DEATH_MESSAGE.partition(":")[0], 3),
}
"""The start of the message, and the number of attempts."""


@pytest.mark.parametrize("executor", ["pool", "cluster"])
def test_any_way_of_ending_is_a_recorded_failure_and_processes_may_be_started(cluster, executor):
    if executor == "pool":
        del cluster.shell.env["PARAPH_BROKER"]
    else:
        worker = cluster.start_worker()

    def run_actions(*actions, status):
        overrides = format_overrides(
            "protocol.folds=2", "system.classifier=unruly", f"system.action={list(actions)}"
        )
        options = ["--jobs=2"] if executor == "pool" else []
        cluster.run(
            *overrides, *options, experiment=cluster.fault.write_experiment(alone=True), status=status
        )

    run_actions(*EXPECTED_FAILURES, status=1)
    status = cluster.shell.get_status("mine")
    assert status["trials"]["failed"] == 2 * len(EXPECTED_FAILURES)
    failures = {
        (failure["trial"]["action"], (failure["error"].partition(":")[0], failure["attempts"]))
        for failure in status["failures"]
    }
    assert failures == set(EXPECTED_FAILURES.items())
    run_actions("starts processes", status=0)
    if executor == "cluster":
        descendants = psutil.Process(worker.pid).children(recursive=True)
        worker.terminate()
        assert worker.wait(60) == 0
        wait_until(lambda: not filter_running(descendants), seconds=20)
