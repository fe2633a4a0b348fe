"""All cluster tests share one Redis and one MinIO. Those that need no special worker share a worker too."""

import signal
from contextlib import closing

import pytest

from paraph.shared.store import paths
from tests.cluster.decoder import DecoderHook
from tests.cluster.harness import ClusterHarness
from tests.cluster.servers import ClusterServers
from tests.commands import Shell
from tests.faults import FaultInjector

TEST_TIMEOUT_SECONDS = 600


@pytest.fixture(scope="session")
def cluster_servers(tmp_path_factory):
    with closing(ClusterServers(tmp_path_factory.mktemp("servers"))) as servers:
        yield servers


@pytest.fixture(scope="session")
def shared_fault(tmp_path_factory):
    return FaultInjector(tmp_path_factory.mktemp("fault"))


@pytest.fixture(scope="session")
def local_tables(shared_fault, corpus, tmp_path_factory):
    """The tables of the default experiment, from a local run with no fault."""
    shell = Shell(tmp_path_factory.mktemp("local"), shared_fault.env)
    shell.invoke("run", shared_fault.write_experiment(), "--corpus", corpus, "--out", "local", "--no-html")
    return shell.read_tables("local")


@pytest.fixture
def timeout():
    """Fail a test that hangs. A client in this process would wait for a dead worker indefinitely."""
    previous_handler = signal.signal(signal.SIGALRM, lambda *_: pytest.fail("The test timed out."))
    signal.alarm(TEST_TIMEOUT_SECONDS)
    yield
    signal.alarm(0)
    signal.signal(signal.SIGALRM, previous_handler)


@pytest.fixture
def cluster(cluster_servers, shared_fault, corpus, local_tables, tmp_path, timeout):
    """An empty store with no worker."""
    with closing(ClusterHarness(cluster_servers, shared_fault, corpus, tmp_path, local_tables)) as harness:
        yield harness


@pytest.fixture(scope="session")
def decoder_hook(shared_fault, tmp_path_factory):
    return DecoderHook(tmp_path_factory.mktemp("hook"), shared_fault.env["PYTHONPATH"])


@pytest.fixture(scope="session")
def shared_worker(cluster_servers, shared_fault, decoder_hook, corpus, local_tables, tmp_path_factory):
    directory = tmp_path_factory.mktemp("worker")
    harness = ClusterHarness(
        cluster_servers, shared_fault, corpus, directory, local_tables, "s3://paraph/shared"
    )
    with closing(harness):
        yield harness.start_worker(concurrency=2, env=decoder_hook.env)


@pytest.fixture
def running_cluster(
    cluster_servers, shared_fault, shared_worker, decoder_hook, corpus, local_tables, tmp_path, timeout
):
    """An empty store with a warm worker of two processes, `.worker`, which the test must leave running."""
    assert shared_worker.poll() is None, shared_worker.log_path.read_text()
    harness = ClusterHarness(
        cluster_servers, shared_fault, corpus, tmp_path, local_tables, "s3://paraph/shared"
    )
    harness.worker = shared_worker
    with closing(harness):
        harness.wait_for_workers(1)
        heartbeat_keys = harness.store.list(paths.WORKERS).keys()
        yield harness
    # Without their plans, the queued tasks end at once. Running tasks may still store their output.
    for key in harness.store.list(paths.PLANS):
        harness.store.delete(key)
    shared_fault.clear_fault()
    decoder_hook.wait_path.unlink(missing_ok=True)
    harness.wait_until_idle()
    decoder_hook.reset()
    # This includes the heartbeat of a killed worker, which would count as live until its timeout.
    for key in harness.store.list("").keys() - heartbeat_keys:
        harness.store.delete(key)


@pytest.fixture(scope="session")
def user_code_cluster(cluster_servers, shared_fault, corpus, local_tables, tmp_path_factory):
    """One worker of one process that accepts user code. It is never restarted, and its store is never emptied."""
    directory = tmp_path_factory.mktemp("user-code")
    with closing(ClusterHarness(cluster_servers, shared_fault, corpus, directory, local_tables)) as harness:
        harness.start_worker(env={"PARAPH_ALLOW_USER_CODE": "1", "PARAPH_TASK_MEMORY_MIB": "900"})
        harness.wait_for_workers(1)
        yield harness
