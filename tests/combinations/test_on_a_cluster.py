from contextlib import closing

import pytest

from tests.cluster.harness import ClusterHarness
from tests.cluster.servers import ClusterServers
from tests.combinations.test_imported_scores import IMPORTED_SYSTEM, write_distances
from tests.commands import Shell, wait_for_exit


@pytest.mark.slow
def test_a_failed_candidate_is_named_and_after_a_retry_the_tables_are_those_of_a_local_run(
    corpus, fault, tmp_path
):
    file = fault.write_experiment('kind = "pairs"\nrepetitions = 2\nrandom_forgeries = 0', alone=True)
    extra_systems = f'obedient = [true, false]; tune = "obedient"; [[system]]; {IMPORTED_SYSTEM}; '
    extra_systems += '[[system]]; fuse = ["faulty", "imported"]'
    file.write_text(file.read_text() + extra_systems.replace("; ", "\n"))
    write_distances(corpus, file.with_name("scores.csv"))
    run = ("run", file, "--corpus", corpus, "--name", "mine", "--no-html")
    local = Shell(tmp_path, fault.env)
    local.invoke(*run, "--out", "local", "--jobs", 1)

    with (
        closing(ClusterServers(tmp_path)) as servers,
        closing(ClusterHarness(servers, fault, corpus, tmp_path, local.read_tables("local"))) as cluster,
    ):
        fault.inject("fit raises")
        cluster.start_worker()
        wait_for_exit(cluster.shell.start(*run), status=1)
        status = cluster.shell.get_status("mine")
        assert status["trials"] == {"total": 6, "done": 2, "failed": 4, "blocked": 0, "waiting": 0}
        assert all("obedient = True" in failure["error"] for failure in status["failures"])
        fault.clear_fault()
        cluster.assert_matches_local_run(cluster.start_retry())
